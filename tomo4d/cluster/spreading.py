"""Spreading one stage's blocks over an executor's workers, within their memory and past losses."""

import logging
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

from tomo4d.cluster import device
from tomo4d.cluster.executor import Capacity, Executor
from tomo4d.errors import InputError, RunError

log = logging.getLogger("tomo4d")
USABLE_MEMORY = 0.7
MOST_LOSSES = 5  # of one block
_TICK_SECONDS = 0.25
_CENSUS_SECONDS = 1


@dataclass(frozen=True, repr=False)  # Dask names a task by its repr, which would list every image.
class _OnWorker:
    work: Callable[[], Any]
    device: str
    threads: int

    def __call__(self) -> Any:
        """Expected errors are returned, since a scheduler would log them as crashes."""
        with device.working_on(self.device, self.threads):
            try:
                return self.work()
            except (InputError, RunError) as error:
                return error
            except Exception as error:
                if not device.is_out_of_memory(error):
                    raise
                shortage = MemoryError(str(error).partition("\n")[0])
        if self.device == "cuda":  # Only now, when the traceback no longer holds the arrays.
            device.release_gpu_memory()
        return shortage


class _Sent(NamedTuple):
    block: int
    worker: str
    slots: int  # how many blocks its worker could have at once


def wait_for_workers(executor: Executor, tick: Callable[[], None]) -> dict[str, Capacity]:
    start = time.monotonic()
    while not (ready := executor.ready()):
        if time.monotonic() - start > executor.patience:
            raise RunError(
                f"The cluster has had no worker for {executor.patience:.0f} s. Start some, and"
                " repeat the command."
            )
        tick()
        time.sleep(_TICK_SECONDS)
    return ready


class Spread:
    def __init__(
        self, executor: Executor, works: Sequence[Callable[[], Any]], memory_each: int, where: str
    ) -> None:
        self._executor, self._works, self._device = executor, works, where
        self._memory_each = max(memory_each, 1)
        self._waiting = deque(range(len(works)))
        self._running: dict[Future[Any], _Sent] = {}
        self._losses: Counter[int] = Counter()
        self._short_alone: set[int] = set()
        self._most_slots = len(works)
        self._ready: dict[str, Capacity] = {}
        self._counted = -math.inf

    def results(self, tick: Callable[[], None]) -> Generator[tuple[int, Any]]:
        while self._waiting or self._running:
            if time.monotonic() - self._counted > _CENSUS_SECONDS or not self._ready:
                self._count_workers(tick)
            self._send()
            for future in wait(self._running, _TICK_SECONDS, FIRST_COMPLETED).done:
                sent = self._running.pop(future)
                if future.cancelled() or isinstance(future.exception(), self._executor.losses):
                    self._ready.pop(sent.worker, None)
                    self._lost(sent)
                elif isinstance(result := future.result(), MemoryError):
                    self._short_of_memory(sent, result)
                elif isinstance(result, InputError | RunError):
                    raise result
                else:
                    yield sent.block, result
            tick()

    def _count_workers(self, tick: Callable[[], None]) -> None:
        self._ready = self._executor.ready()
        for future, sent in list(self._running.items()):
            if sent.worker not in self._ready and not future.done():
                future.cancel()
                self._lost(self._running.pop(future))
        if not self._ready and not self._running:
            self._ready = wait_for_workers(self._executor, tick)
        self._counted = time.monotonic()

    def _share(self, has: Capacity) -> tuple[int, int]:
        """How many blocks a worker takes at once, and the threads of each."""
        fitting = int(USABLE_MEMORY * has.memory / self._memory_each)
        fitting = max(min(fitting, self._most_slots), 1)
        at_once = min(has.threads, fitting, -(-len(self._works) // len(self._ready)))
        # Extra blocks keep the cores busy while others wait for the disk or the scheduler.
        return min(-(-3 * at_once // 2), fitting), has.threads // at_once

    def _send(self) -> None:
        load = Counter(sent.worker for sent in self._running.values())
        shares = {name: self._share(has) for name, has in self._ready.items()}
        while self._waiting and (free := [n for n in shares if load[n] < shares[n][0]]):
            worker, index = min(free, key=load.__getitem__), self._waiting.popleft()
            slots, threads = shares[worker]
            work = _OnWorker(self._works[index], self._device, threads)
            self._running[self._executor.submit(work, worker)] = _Sent(index, worker, slots)
            load[worker] += 1

    def _lost(self, sent: _Sent) -> None:
        self._losses[sent.block] += 1
        if self._losses[sent.block] >= MOST_LOSSES:
            raise RunError(
                f"One block was lost with its worker {MOST_LOSSES} times. Give the workers more"
                " memory or time, and repeat the command to continue."
            )
        # The system kills a worker that takes too much memory, and that looks like any other loss.
        self._retry_with_fewer(sent, "A worker was lost")

    def _short_of_memory(self, sent: _Sent, error: MemoryError) -> None:
        if sent.block in self._short_alone:
            raise RunError(
                f"One block alone does not fit a worker's memory ({error}). Give the workers more,"
                " or ask for less with --bin or --roi."
            )
        if sent.slots == 1:  # It may fit now that the worker has freed what earlier blocks left.
            self._short_alone.add(sent.block)
        self._retry_with_fewer(sent, "A worker ran out of memory")

    def _retry_with_fewer(self, sent: _Sent, why: str) -> None:
        self._waiting.appendleft(sent.block)
        slots = max(sent.slots // 2, 1)
        if slots < self._most_slots or sent.slots == 1:
            self._most_slots = slots
            log.warning("%s. Its blocks are redone, with %d at once on each worker.", why, slots)
