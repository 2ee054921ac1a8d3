"""A stand-in for CuPy that computes with NumPy, and refuses what CuPy refuses.

Host and device arrays do not mix, and nothing reaches the host unasked. Where the real CuPy is
installed, which needs no GPU, every call is also checked against its names and signatures.
"""

import inspect
import os
import re
import sys
from collections import Counter
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

import numpy as np
import scipy.fft

# CI keeps CuPy in a folder of its own, since every command would otherwise look for a GPU.
with patch.object(sys, "path", [*sys.path, os.environ.get("TOMO4D_TEST_CUPY", "")]):
    REAL = import_module("cupy") if find_spec("cupy") else None
MOVED = Counter()  # bytes "up" and "down"
_UFUNC_KEYWORDS = {"out", "dtype", "casting"}
_PLAIN_ATTRIBUTES = {"shape", "dtype", "ndim", "size", "nbytes", "itemsize", "flags", "strides"}


def _inner(value, host_allowed=False):
    if isinstance(value, DeviceArray):
        return value.values
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (list, tuple):
        return type(value)(_inner(item, host_allowed) for item in value)
    return value


def _outer(value):
    """CuPy has no scalars: a reduction gives an array without axes."""
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(np.asarray(value))
    return type(value)(map(_outer, value)) if type(value) in (list, tuple) else value


@cache
def _documented(function):
    """A compiled function's signature is the first line of its docstring."""
    line = re.match(r"[\w.]*\((.*)\)", function.__doc__ or "")
    return line and "**" not in line[1] and set(re.findall(r"\w+", line[1]))


def _check(real, arguments, keywords):
    if isinstance(real, REAL.ufunc):
        assert keywords.keys() <= _UFUNC_KEYWORDS, f"cupy.{real.name} has no {keywords}"
    elif inspect.isfunction(real):
        inspect.signature(real).bind(*arguments, **keywords)
    elif names := _documented(real):
        assert keywords.keys() <= names, f"{real} has no {keywords}"


def _call(function, real, *arguments, **keywords):
    if real:
        _check(real, arguments, keywords)
    return _outer(function(*_inner(arguments), **{n: _inner(v) for n, v in keywords.items()}))


class DeviceArray:
    __cuda_array_interface__ = property(lambda self: self.values.__array_interface__)
    __array_priority__ = 100

    def __init__(self, values):
        self.__dict__["values"] = values

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *arguments, **keywords):
        assert method == "__call__"
        return _call(ufunc, REAL and getattr(REAL, ufunc.__name__), *arguments, **keywords)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        real, found = REAL and getattr(REAL.ndarray, name), getattr(self.values, name)
        if name in _PLAIN_ATTRIBUTES:
            return found
        if name in ("item", "tolist"):
            MOVED["down"] += self.nbytes
        return partial(_call, found, real) if callable(found) else _outer(found)

    def __setattr__(self, name, value):
        assert name in ("real", "imag")
        setattr(self.values, name, _inner(value))

    def __getitem__(self, index):
        return _outer(self.values[_inner(index, host_allowed=True)])

    def __setitem__(self, index, value):
        self.values[_inner(index, host_allowed=True)] = _inner(value)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def get(self, out=None):
        MOVED["down"] += self.nbytes
        if out is None:
            return self.values.copy()
        out[...] = self.values
        return out

    def set(self, host):
        assert (host.shape, host.dtype) == (self.shape, self.dtype)
        MOVED["up"] += host.nbytes
        self.values[...] = host


def _forward(name):
    setattr(DeviceArray, name, lambda self, *other: _call(getattr(self.values, name), None, *other))


for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():  # noqa: SIM905
    for _form in "", "r", "i":
        _forward(f"__{_form}{_name}__")
for _name in "lt le gt ge eq ne neg abs invert len bool int float".split():  # noqa: SIM905
    _forward(f"__{_name}__")


class _Module(ModuleType):
    def __init__(self, name, host, real, **own):
        super().__init__(name)
        self.__dict__.update(own, _host=host, _real=real)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        real, found = self._real and getattr(self._real, name), getattr(self._host, name)
        plain = isinstance(found, type) or not callable(found)
        return found if plain else partial(_call, found, real)


def _asarray(given, dtype=None):
    if isinstance(given, DeviceArray):
        return DeviceArray(np.asarray(given.values, dtype))
    made = np.array(given, dtype)
    MOVED["up"] += made.nbytes
    return DeviceArray(made)


def modules(raw_module):
    """What to put in `sys.modules`. `raw_module` stands in for `cupy.RawModule`."""
    card = SimpleNamespace(id=0, mem_info=(0, 24 << 30), use=lambda: None)
    runtime = SimpleNamespace(
        getDeviceProperties=lambda _: {"name": b"an emulated GPU"}, getDeviceCount=lambda: 1
    )
    cupy = _Module(
        "cupy",
        np,
        REAL,
        __spec__=find_spec("numpy"),
        asarray=_asarray,
        from_dlpack=lambda tensor: DeviceArray(np.from_dlpack(tensor)),
        fft=_Module("cupy.fft", scipy.fft, REAL and REAL.fft),
        linalg=_Module("cupy.linalg", np.linalg, REAL and REAL.linalg),
        cuda=SimpleNamespace(Device=lambda: card, runtime=runtime),
        _core=SimpleNamespace(set_reduction_accelerators=lambda _: None),
        RawModule=raw_module,
    )
    return {"cupy": cupy, "cupyx": SimpleNamespace(empty_pinned=np.empty)}
