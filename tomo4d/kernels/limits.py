"""The cores and memory that this process may use, which on a shared machine are not all there are."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's control groups and their ancestors, whose limits hold for it too.

    SLURM and systemd set theirs on an ancestor. Dask and Ray look for memory only at the root.
    """
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # Version 2 names none.
            group = Path(name.lstrip("/"))
            yield from (_CGROUPS / controllers / each for each in (group, *group.parents))


def _numbers(*files: Path) -> list[int]:
    """None where a file is absent, or says `max` for no limit."""
    with suppress(OSError, ValueError):
        return [int(word) for file in files for word in file.read_text().split()]
    return []


def _from_slurm(name: str) -> int:
    """Not every SLURM enforces what it gave a job. It is 0 outside a job."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _slurm_cores() -> int:
    return _from_slurm("CPUS_ON_NODE") or _from_slurm("CPUS_PER_TASK")


def allotted_cores(present: int) -> int:
    limits = [present, _slurm_cores()]
    for group in _cgroups("cpu"):
        version_1 = group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        if quota := _numbers(group / "cpu.max") or _numbers(*version_1):
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limit for limit in limits if limit > 0)


def allotted_memory(present: int) -> int:
    """In bytes."""
    megabytes = (
        _from_slurm("MEM_PER_NODE"),
        _from_slurm("MEM_PER_CPU") * _slurm_cores(),
        _from_slurm("MEM_PER_GPU") * _from_slurm("GPUS_ON_NODE"),
    )
    limits = [present, *(size << 20 for size in megabytes)]
    for group in _cgroups("memory"):
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            limits += _numbers(group / name)
    return min(limit for limit in limits if limit > 0)
