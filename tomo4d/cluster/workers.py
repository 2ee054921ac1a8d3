"""The workers that a job's settings ask for, whichever engine they belong to."""

import logging
from collections.abc import Callable, Generator, Sequence
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from tomo4d.cluster import device
from tomo4d.cluster.census import Census
from tomo4d.cluster.executor import Executor, InProcess, keeping_signals, require_extra
from tomo4d.cluster.spreading import Spread, wait_for_workers
from tomo4d.errors import InputError
from tomo4d.io.config import read_site
from tomo4d.settings.compute import ComputeSettings

log = logging.getLogger("tomo4d")
_SMALL_BLOCKS = 1 << 30  # bytes, for one on every core


class Resources(NamedTuple):
    workers: int
    threads: int  # of each worker
    memory: int  # bytes, of each worker
    device: str
    description: str


def require_engine(settings: ComputeSettings) -> None:
    """Also for commands that start workers only later: after a queue, a request or a scan."""
    if settings.engine == "ray":
        require_extra("ray", "ray", "--engine ray")
    if settings.cluster == "slurm":
        require_extra("dask_jobqueue", "slurm", "--cluster slurm")


class Workers:
    def __init__(self, settings: ComputeSettings) -> None:
        require_engine(settings)
        self._settings = settings
        self._blas: threadpool_limits | None = None
        self._own: Census | None = None
        self._engine: Census | None = None
        self._find_device = partial(device.resolve, settings.device, _may_use_networks(settings))
        if (settings.engine, settings.cluster) == ("dask", "local"):
            self._own = Census(InProcess(), self._find_device)
        else:
            self._engine = Census(self._start(), self._find_device)
        if settings.cluster == "slurm":  # It has been checked, and queues only once OUT is locked.
            return
        try:
            self.resources  # noqa: B018  (a missing GPU is refused before OUT is touched)
        except BaseException:
            self.close()
            raise

    @keeping_signals()
    def _start(self) -> Executor:
        settings = self._settings
        if settings.engine == "ray":
            from tomo4d.cluster.ray_executor import RayExecutor

            return RayExecutor(settings.cluster, settings.device)
        if settings.cluster == "slurm":
            from tomo4d.cluster.slurm_executor import SlurmExecutor

            return SlurmExecutor(read_site(settings.site))
        from tomo4d.cluster.dask_executor import DaskExecutor

        return DaskExecutor(settings.cluster, self._local_gpus)

    @cached_property
    def _local_gpus(self) -> int:
        gpus = device.gpu_count() if self._own and self.resources.device == "cuda" else 0
        if gpus > 1 and not find_spec("dask_cuda"):
            log.warning(
                'Only one of %d GPUs is used. For all of them: pip install "dask-cuda>=26.10", or'
                " add --engine ray.",
                gpus,
            )
            return 1
        return gpus

    def _executor(self, blocks: int, memory_each: int = 0) -> Census:
        """Dask takes half a second to start and 8 ms a block, so small blocks do without it."""
        if self._own and blocks == 1:
            return self._own
        if self._own and self._local_gpus <= 1:
            self._blas = self._blas or threadpool_limits(1, "blas")  # The blocks fill the cores.
            if memory_each * self.resources.threads <= _SMALL_BLOCKS:
                return self._own
        if self._own and not self._engine:
            self._engine = Census(self._start(), self._find_device, self._own.chosen)
        assert self._engine
        return self._engine

    @cached_property
    def resources(self) -> Resources:
        """The least that any worker has. If some have a GPU, only those are used."""
        census = self._executor(blocks=1)
        ready = wait_for_workers(census, lambda: None)
        assert census.chosen
        where, description, why_not_gpu = census.chosen
        if self._settings.device == "cuda" != where:
            raise InputError(f"--device cuda needs a GPU, but {why_not_gpu}.")
        threads, memory = map(min, zip(*ready.values(), strict=True))
        return Resources(len(ready), threads, memory, where, description)

    def run(
        self, works: Sequence[Callable[[], Any]], memory_each: int, tick: Callable[[], None]
    ) -> Generator[tuple[int, Any]]:
        """Yield each work's index and result as it ends. Work may be called again after a loss."""
        executor = self._executor(len(works), memory_each)
        return Spread(executor, works, memory_each, self.resources.device).results(tick)

    def close(self) -> None:
        for executor in filter(None, (self._own, self._engine)):
            executor.close()
        if self._blas:
            self._blas.restore_original_limits()


def _may_use_networks(settings: ComputeSettings) -> bool:
    """Other jobs never wait for torch to be imported."""
    trains_or_loads = hasattr(settings, "steps") or hasattr(settings, "model")
    return trains_or_loads or getattr(settings, "interpolation", "").startswith("udnn")
