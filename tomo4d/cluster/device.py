"""The device as a worker sees it: which one there is, and running array code on it."""

import ctypes
import platform
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tomo4d.errors import explained
from tomo4d.kernels.arrays import device_namespace, limit_threads, thread_count

_GPU_BYTES_PER_BLOCK = 12 << 30
# Torch, cuFFT, the CUDA runtime and the system each have an error of their own for it.
_NO_MEMORY = re.compile(r"out of memory|can(no|')t allocate memory|ALLOC_FAILED", re.IGNORECASE)
_current: ContextVar[str] = ContextVar("device", default="cpu")


class Found(NamedTuple):
    device: str
    description: str
    why_not_gpu: str = ""


def resolve(wanted: str, networks: bool = False) -> Found:
    """A GPU if one is wanted and computes, with torch too if there are `networks`. Else the CPU."""
    if wanted == "cpu":
        return Found("cpu", "the CPU")
    why = "CuPy is not installed; it comes with the `cuda` extra"
    if find_spec("cupy"):
        try:
            why = "CuPy found no GPU"
            xp = device_namespace("cuda")
            name = xp.cuda.runtime.getDeviceProperties(0)["name"].decode()
            why = f"CuPy cannot compute on {name}"
            _try_arrays(xp)
            if networks:
                why = f"torch cannot compute on {name}"
                _try_a_network()
            return Found("cuda", name)
        except Exception as error:  # The driver and each CUDA library have errors of their own.
            why += f": {explained(error).splitlines()[0].rstrip('. ')}"
    return Found("cpu", f"the CPU ({why})", why)


def _try_arrays(xp: ModuleType) -> None:
    """A GPU gives its name even where the compiler, cuFFT or cuBLAS is missing or too old for it."""
    ones = xp.ones((4, 4), xp.float32)
    if float(xp.abs(xp.fft.rfft(ones @ ones)).sum()) != 64:
        raise ArithmeticError("a trial sum is wrong")


def _try_a_network() -> None:
    import torch

    ones = torch.ones(1, 1, 4, 4).to("cuda")
    torch.nn.functional.conv2d(ones, ones).item()


def gpu_count() -> int:
    return int(device_namespace("cuda").cuda.runtime.getDeviceCount())


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


def release_gpu_memory() -> None:
    """CuPy and torch each keep what they have freed, where the other cannot use it."""
    device_namespace("cuda").get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def current() -> str:
    return _current.get()


@contextmanager
def working_on(device: str, threads: int) -> Iterator[None]:
    _keep_freed_memory()
    token = _current.set(device)
    try:
        with limit_threads(threads):
            yield
    finally:
        _current.reset(token)


@cache
def _keep_freed_memory() -> None:
    """Dask's workers tell glibc to give memory back at once, so every array faults in new pages."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 128 << 20)


def compute[Result](work: Callable[[ModuleType], Result]) -> Result:
    """Call `work` with NumPy or CuPy.

    Only a few threads ever touch a GPU. That bounds its memory, cuFFT's per-thread plans included,
    while the other threads read and write.
    """
    xp = device_namespace(current())
    return work(xp) if xp is np else _gpu_threads().submit(_with_host_threads, work, xp).result()


def _with_host_threads[Result](work: Callable[[ModuleType], Result], xp: ModuleType) -> Result:
    with limit_threads(min(thread_count(), 4)):
        return work(xp)


@cache
def _gpu_threads() -> ThreadPoolExecutor:
    total = device_namespace("cuda").cuda.Device().mem_info[1]
    return ThreadPoolExecutor(int(np.clip(total // _GPU_BYTES_PER_BLOCK, 1, 4)), "tomo4d-gpu")
