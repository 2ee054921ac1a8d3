"""The one interface that every engine offers, and the simplest engine."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

import psutil

from tomo4d.errors import InputError
from tomo4d.kernels.arrays import thread_count


class Capacity(NamedTuple):
    threads: int
    memory: int  # bytes


class Executor(Protocol):
    """An engine only lists its workers and calls one. `Workers` decides what runs where."""

    losses: tuple[type[Exception], ...] = ()  # what a future raises if its worker died
    patience: float = 60  # seconds to go without any worker

    def ready(self) -> dict[str, Capacity]:
        """The workers that can take work now, by name. It replaces lost ones if it can."""

    def submit(self, work: Callable[[], Any], worker: str) -> Future[Any]: ...

    def close(self) -> None: ...


def allotted(memory: int) -> int:
    """Not every SLURM enforces what it gave a job, so the system may show the whole node."""
    return min(memory, (int(os.environ.get("SLURM_MEM_PER_NODE", 0)) << 20) or memory)


def require_extra(module: str, extra: str, option: str) -> None:
    if not find_spec(module):
        raise InputError(
            f'{option} needs the `{extra}` extra. In a clone of tomo4d: pip install ".[{extra}]"'
        )


@contextmanager
def keeping_signals() -> Iterator[None]:
    """Ray and dask-jobqueue install handlers that turn an interruption into a silent exit."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)


class InProcess(Executor):
    """Threads of this process. They share the cores, since the kernels release the GIL."""

    def __init__(self) -> None:
        self._has = Capacity(thread_count(), allotted(psutil.virtual_memory().total))
        self._pool = ThreadPoolExecutor(2 * self._has.threads, "tomo4d")

    def ready(self) -> dict[str, Capacity]:
        return {"this process": self._has}

    def submit(self, work: Callable[[], Any], worker: str) -> Future[Any]:
        return self._pool.submit(work)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
