"""The one interface that every engine offers, and the simplest engine."""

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
from tomo4d.kernels.limits import allotted_memory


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


def own_memory() -> int:
    """The bytes that this process may use."""
    limits = [psutil.virtual_memory().total]
    if psutil.LINUX:  # as `ulimit -m` and `ulimit -v` set them
        limits += [
            psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_RSS, psutil.RLIMIT_AS)
        ]
    return allotted_memory(min(limit for limit in limits if limit > 0))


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
        self._has = Capacity(thread_count(), own_memory())
        self._pool = ThreadPoolExecutor(2 * self._has.threads, "tomo4d")

    def ready(self) -> dict[str, Capacity]:
        return {"this process": self._has}

    def submit(self, work: Callable[[], Any], worker: str) -> Future[Any]:
        return self._pool.submit(work)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
