"""Which device an array is on, and how work on it is spread over threads."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import numba
import numpy as np

from tomo4d.kernels.limits import allotted_cores

type Array = Any  # A NumPy or CuPy array; CuPy ships no type stubs.

compiled: Any = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})

_CORES = allotted_cores(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def on_gpu(array: Array) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def namespace(array: Array) -> ModuleType:
    """The module, NumPy or CuPy, that `array` belongs to."""
    return device_namespace("cuda" if on_gpu(array) else "cpu")


def device_namespace(device: str) -> ModuleType:
    if device == "cuda":
        import cupy

        # Each new reduction would otherwise compile CUB, for seconds. Ours are short, and a whole
        # array's sum or maximum still uses the CUB routines that CuPy ships compiled.
        cupy._core.set_reduction_accelerators([])
        return cupy
    return np


def to_host(array: Array) -> np.ndarray:
    return array.get() if on_gpu(array) else np.asarray(array)


def thread_count() -> int:
    """Threads a kernel may use: the innermost `limit_threads`, OMP_NUM_THREADS, or all it may have."""
    from_environment = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    return _thread_limit.get() or int(from_environment or 0) or _CORES


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    token = _thread_limit.set(count)
    try:
        yield
    finally:
        _thread_limit.reset(token)


def run_threaded[Item](work: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Call `work` on every item. Numba's own pool is avoided: Dask's threads cannot share it."""
    items = list(items)
    threads = min(thread_count(), len(items))
    if threads <= 1:
        for item in items:
            work(item)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, items))


def batches(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover range(count)."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def middle(count: int, most: int) -> slice:
    """At most `most` from the middle of range(count)."""
    first = max(count - most, 0) // 2
    return slice(first, min(first + most, count))
