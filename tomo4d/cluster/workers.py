"""Spreading a stage's blocks over an executor, within the workers' memory."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tomo4d.cluster import device
from tomo4d.cluster.executor import Executor, InProcess
from tomo4d.errors import InputError
from tomo4d.settings.compute import ComputeSettings

_USABLE_MEMORY = 0.7
_TICK_SECONDS = 0.25


@dataclass(frozen=True, repr=False)  # Dask names a task by its repr, which would list every image.
class _OnWorker:
    work: Callable[[], Any]
    device: str
    threads: int

    def __call__(self) -> Any:
        with device.working_on(self.device, self.threads):
            try:
                return self.work()
            except InputError as error:  # Returned, since a scheduler would log it as a crash.
                return error


class Workers:
    def __init__(self, settings: ComputeSettings) -> None:
        cluster, wanted_device = settings.cluster, settings.device
        self._cluster, self._wanted_device = cluster, wanted_device
        self._own = InProcess(wanted_device) if cluster == "local" else None
        self._dask: Executor | None = None
        self.resources = self._executor(blocks=1).resources

    def _executor(self, blocks: int) -> Executor:
        if self._own and blocks == 1:
            return self._own
        if not self._dask:
            from tomo4d.cluster.dask_executor import DaskExecutor

            self._dask = DaskExecutor(self._cluster, self._wanted_device)
        return self._dask

    def run(
        self,
        works: Sequence[Callable[[], Any]],
        memory_each: int,
        tick: Callable[[], None],
        stop: Callable[[], None],
    ) -> Generator[tuple[int, Any], None, None]:
        """Yield each work's index and result as it ends. After a failure, `stop` asks the rest to end."""
        executor = self._executor(len(works))
        has = executor.resources
        fitting = max(int(_USABLE_MEMORY * has.memory / max(memory_each, 1)), 1)
        at_once = min(has.threads, fitting, -(-len(works) // has.workers))
        # Extra blocks keep the cores busy while others wait for the disk or the scheduler.
        window = min(-(-3 * at_once // 2), fitting) * has.workers
        waiting = enumerate(_OnWorker(work, has.device, has.threads // at_once) for work in works)
        running: dict[Future[Any], int] = {}
        try:
            while True:
                running |= {
                    executor.submit(w): index for index, w in islice(waiting, window - len(running))
                }
                if not running:
                    return
                for future in wait(running, _TICK_SECONDS, FIRST_COMPLETED).done:
                    index, result = running.pop(future), future.result()
                    if isinstance(result, InputError):
                        raise result
                    yield index, result
                tick()
        finally:
            if running:  # Nothing may still be writing when OUT is unlocked.
                stop()
                wait(running)

    def close(self) -> None:
        for executor in filter(None, (self._own, self._dask)):
            executor.close()
