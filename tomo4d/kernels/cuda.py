"""Launching the CUDA kernels that sit beside their modules as `.cu` files.

Every kernel takes its thread count first and uses no shared memory, so the tests can run the same
source on a CPU.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

_BLOCK = 128
PRELUDE = r"""
typedef long long int64;
#define KERNEL extern "C" __global__ void
#define THREAD(index, count) \
    const int64 index = blockIdx.x * (int64)blockDim.x + threadIdx.x; \
    if (index >= count) return
"""


def source_of(module_file: str | Path, defines: str = "") -> str:
    return (
        PRELUDE + defines + "\n" + Path(module_file).with_suffix(".cu").read_text(encoding="utf-8")
    )


@cache
def _function(module_file: str, name: str, defines: str) -> Any:
    import cupy

    return cupy.RawModule(code=source_of(module_file, defines)).get_function(name)


def launch(module_file: str, name: str, threads: int, *arguments: Any, defines: str = "") -> None:
    """Run one kernel. Python ints arrive as `int64`, floats as `float`; arrays must be contiguous."""
    if not all(a.flags.c_contiguous for a in arguments if hasattr(a, "flags")):
        raise ValueError(f"{name} was given an array that is not contiguous")
    if threads:
        typed = [_typed(argument) for argument in (threads, *arguments)]
        _function(module_file, name, defines)((-(-threads // _BLOCK),), (_BLOCK,), tuple(typed))


def _typed(argument: Any) -> Any:
    if isinstance(argument, int | np.integer):
        return np.int64(argument)
    return np.float32(argument) if isinstance(argument, float | np.floating) else argument
