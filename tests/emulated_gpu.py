"""Run the GPU code paths on NumPy arrays, with the CUDA sources compiled as plain C++."""

import ctypes
import subprocess
import sys
from functools import cache

from tomo4d.kernels import cuda, projector
from tomo4d.kernels.gridding import gpu

SHIM = """
#include <algorithm>
#include <cmath>
using std::min; using std::max;
#define __global__
#define __device__
struct float2 { float x, y; };
struct float4 { float x, y, z, w; };
struct ushort2 { unsigned short x, y; };
float2 make_float2(float x, float y) { return {x, y}; }
float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
struct { unsigned x; } blockIdx, blockDim = {1}, threadIdx = {0};
extern "C" void go_to_thread(unsigned index) { blockIdx.x = index; }
"""


def emulate(monkeypatch, folder):
    @cache
    def library(module_file, defines):
        path = folder / f"{library.cache_info().misses}.so"
        command = ["g++", "-O1", "-shared", "-fPIC", "-x", "c++", "-", "-o", path]
        subprocess.run(
            command, input=SHIM + cuda.source_of(module_file, defines), text=True, check=True
        )
        return ctypes.CDLL(str(path))

    def function(module_file, name, defines):
        compiled = library(module_file, defines)

        def run(grid, block, arguments):
            values = [
                (
                    ctypes.c_void_p(a.ctypes.data)
                    if a.ndim
                    else {"i": ctypes.c_int64, "f": ctypes.c_float}[a.dtype.kind](a)
                )
                for a in arguments
            ]
            for thread in range(grid[0] * block[0]):
                compiled.go_to_thread(thread)
                getattr(compiled, name)(*values)

        return run

    monkeypatch.setattr(cuda, "_function", function)
    monkeypatch.setattr(projector.cpu, "Loops", gpu.Loops)
    for name in "_loops", "_projector":
        monkeypatch.setattr(projector, name, getattr(projector, name).__wrapped__)
    for name, module in sys.modules.items():
        if (
            name.startswith("tomo4d.kernels.")
            and name != "tomo4d.kernels.arrays"
            and hasattr(module, "on_gpu")
        ):
            monkeypatch.setattr(module, "on_gpu", lambda array: True)
