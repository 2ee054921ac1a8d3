"""SLURM's own commands, and the directives that a site asks for."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, Self

from tomo4d.errors import InputError, RunError
from tomo4d.settings.site import GPU_OPTIONS, Site

# A user's filters would hide jobs, and a job would inherit the sizes of the one that submits it.
_MISLEADING = "SQUEUE_", "SCANCEL_", "SINFO_", "SLURM_MEM_PER_", "SLURM_CPUS_", "SLURM_GPUS_ON_NODE"


class JobId(NamedTuple):
    number: str
    cluster: str = ""  # by default the one that this machine belongs to

    @classmethod
    def parse(cls, text: str) -> Self:
        """From what `sbatch --parsable` or `str` gives."""
        return cls(*text.strip().split(";"))

    def __str__(self) -> str:
        return ";".join(filter(None, self))


def call(*line: str, script: str = "") -> str:
    if not shutil.which(line[0]):
        raise InputError(f"SLURM's {line[0]} is not on this machine. Run this on a login node.")
    # SLURM_CLUSTERS says where new jobs go. A job that exists is asked for where it is.
    hidden = _MISLEADING if line[0] in ("sbatch", "sinfo") else (*_MISLEADING, "SLURM_CLUSTERS")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    done = subprocess.run(line, input=script, capture_output=True, text=True, env=environment)
    if not done.returncode:
        return done.stdout
    said = f"SLURM refused: {' '.join(done.stderr.split())}"
    if line[0] != "sbatch":
        raise RunError(said)
    if re.search(r"\bmem(ory)?\b", said, re.IGNORECASE):
        said += " Change `memory` in the --site file. With `memory: default`, SLURM decides."
    raise InputError(said)


def own_cluster() -> str:
    return re.findall(r"^ClusterName\s*= (\S+)", call("scontrol", "show", "config"), re.MULTILINE)[
        0
    ]


def submit(*arguments: str, script: str = "") -> JobId:
    # Some sites' sbatch first says something of its own.
    return JobId.parse(call("sbatch", "--parsable", *arguments, script=script).split()[-1])


def _where(cluster: str) -> list[str]:
    """Naming a cluster needs SLURM's database, which not every site has."""
    return [f"--clusters={cluster}"] if cluster and cluster != own_cluster() else []


def states(jobs: Collection[JobId]) -> dict[JobId, str]:
    """Of those that have not ended, also in hidden partitions, other clusters or a colleague's name."""
    found: dict[JobId, str] = {}
    for cluster in {job.cluster for job in jobs}:
        numbers = {job.number for job in jobs if job.cluster == cluster}
        line = ["squeue", "--all", "--noheader", "--format=%i %T", f"--jobs={','.join(numbers)}"]
        try:
            said = call(*line, *_where(cluster) or ["--federation"])
        except RunError as error:
            if "Invalid job id" not in str(error):  # as it says of one that it has forgotten
                raise
            continue
        rows = re.findall(r"^(\d+) (\w+)$", said, re.MULTILINE)
        found |= {JobId(number, cluster): state for number, state in rows}
    return found


def cancel(job: JobId) -> None:
    call("scancel", *_where(job.cluster), job.number)


def log_option(folder: Path) -> str:
    """For sbatch's command line, where a path needs no quoting, though % and \\ are still special."""
    if "\\" in str(folder):
        raise InputError(f"SLURM cannot write a log in {folder}, whose name has a backslash.")
    return f"--output={str(folder).replace('%', '%%')}/%j.log"


def directives(site: Site, name: str, cores: int, memory: int, gpus: int | None) -> list[str]:
    """`gpus` is None for a job that must have none, whatever the site's options ask for."""
    options = [
        option
        for option in site.options
        if not option.startswith("--gres=")
        and (gpus is not None or option.partition("=")[0] not in GPU_OPTIONS)
    ]
    resources = [each for each in site.resources if gpus is not None or not each.startswith("gpu")]
    if gpus and not site.options_ask_for_gpus:
        resources.append(f"gpu:{gpus}")
    # SLURM takes only one of --mem, --mem-per-cpu and --mem-per-gpu.
    has_memory = site.memory == "default" or any(re.match(r"--mem(=|-per-)", o) for o in options)
    asked = {
        "job-name": name,
        "partition": site.partition,
        "account": site.account,
        "time": site.time,
        "nodes": 1,
        "ntasks": 1,
        "cpus-per-task": cores,
        "mem": not has_memory and f"{-(-memory // (1 << 20))}M",
        "gres": ",".join(resources),
    }
    return [f"--{key}={value}" for key, value in asked.items() if value] + options
