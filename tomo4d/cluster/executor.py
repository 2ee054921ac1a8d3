"""The one interface that every engine offers, and the simplest engine."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import psutil

from tomo4d.cluster import device
from tomo4d.kernels.arrays import thread_count


class Resources(NamedTuple):
    workers: int
    threads: int  # of each worker
    memory: int  # bytes, of each worker
    device: str
    description: str


class Executor(Protocol):
    resources: Resources

    def submit(self, work: Callable[[], Any]) -> Future[Any]: ...

    def close(self) -> None: ...


class InProcess:
    """One block at a time, with every thread. It spares a one-block stage a scheduler's start-up."""

    def __init__(self, wanted_device: str) -> None:
        memory = psutil.virtual_memory().total
        self.resources = Resources(1, thread_count(), memory, *device.resolve(wanted_device))
        self._pool = ThreadPoolExecutor(1, "tomo4d")

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        return self._pool.submit(work)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
