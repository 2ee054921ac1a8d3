"""The workers that a job's settings ask for, whichever engine they belong to."""

import logging
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import wait
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from tomo4d.cluster import device
from tomo4d.cluster.executor import Executor, InProcess, keeping_signals, require_extra
from tomo4d.cluster.spreading import Spread, wait_for_workers
from tomo4d.errors import InputError
from tomo4d.io.config import read_site
from tomo4d.settings.compute import ComputeSettings

log = logging.getLogger("tomo4d")
_SMALL_BLOCKS = 1 << 30  # bytes, for one on every core: no limit on memory that Dask knows is lower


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
        self._own: Executor | None = None
        self._engine: Executor | None = None
        if (settings.engine, settings.cluster) == ("dask", "local"):
            self._own = InProcess()
        else:
            self._engine = self._start()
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

    def _executor(self, blocks: int, memory_each: int = 0) -> Executor:
        """Dask takes half a second to start and 8 ms a block, so small blocks do without it."""
        if self._own and blocks == 1:
            return self._own
        if self._own and self._local_gpus <= 1:
            self._blas = self._blas or threadpool_limits(1, "blas")  # The blocks fill the cores.
            if memory_each * self.resources.threads <= _SMALL_BLOCKS:
                return self._own
        self._engine = self._engine or self._start()
        return self._engine

    @cached_property
    def resources(self) -> Resources:
        """The least that any worker has. A GPU is used only if every worker has one."""
        executor, found = self._executor(blocks=1), list[Any]()
        while not found:  # Until one lives long enough to answer.
            ready = wait_for_workers(executor, lambda: None)
            ask = partial(_device_or_refusal, self._settings.device)
            asked = {name: executor.submit(ask, name) for name in ready}
            while wait(asked.values(), 1).not_done:
                asked = {name: asked[name] for name in asked.keys() & executor.ready().keys()}
            found = [
                future.result()
                for future in asked.values()
                if not isinstance(future.exception(), executor.losses)
            ]
        if refusal := next((each for each in found if isinstance(each, InputError)), None):
            raise refusal
        threads, memory = map(min, zip(*ready.values(), strict=True))
        return Resources(len(ready), threads, memory, *min(found))  # "cpu" sorts first.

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


def _device_or_refusal(wanted: str) -> Any:
    try:
        return device.resolve(wanted)
    except InputError as error:
        return error
