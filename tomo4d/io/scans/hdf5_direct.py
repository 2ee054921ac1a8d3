"""Reading the commonest HDF5 layouts straight from the file.

The HDF5 library serves one thread at a time, which would make reading the slowest step on a node
with many cores. It is still what finds the chunks, and what reads every other layout.
"""

import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.hdf5 import open_hdf5
from tomo4d.kernels.arrays import compiled

_DEFLATE, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE


class _Layout(NamedTuple):
    starts: np.ndarray  # each image's first byte; negative if it is not stored plainly
    sizes: np.ndarray
    filters: tuple[int, ...]
    shape: tuple[int, int]


@lru_cache(maxsize=64)
def _layout(path: Path, name: str, _version: tuple[int, int]) -> _Layout | None:
    with open_hdf5(path) as file:
        dataset = file[name]
        plist = dataset.id.get_create_plist()
        filters = tuple(plist.get_filter(index)[0] for index in range(plist.get_nfilters()))
        count, shape = len(dataset), dataset.shape[1:]
        starts, sizes = np.full(count, -1), np.full(count, dataset.nbytes // count)
        plain_type = dataset.id.get_type().equal(
            h5py.h5t.py_create(dataset.dtype.newbyteorder("="))
        )
        if dataset.is_virtual or dataset.external or file.userblock_size or not plain_type:
            return None
        if dataset.chunks is None and (start := dataset.id.get_offset()) is not None:
            return _Layout(start + np.arange(count) * sizes, sizes, (), shape)
        if dataset.chunks != (1, *shape) or filters not in ((), (_DEFLATE,), (_SHUFFLE, _DEFLATE)):
            return None

        def note(chunk: Any) -> None:
            if not chunk.filter_mask and chunk.chunk_offset[0] < count:
                starts[chunk.chunk_offset[0]], sizes[chunk.chunk_offset[0]] = (
                    chunk.byte_offset,
                    chunk.size,
                )

        dataset.id.chunk_iter(note)
        return _Layout(starts, sizes, filters, shape)


def read_directly(
    path: Path, name: str, images: slice, rows: slice, out: np.ndarray, dtype: np.dtype
) -> bool:
    """Fill `out` from a 3D dataset, or return False if that needs the library."""
    status = path.stat()
    layout = _layout(path, name, (status.st_size, status.st_mtime_ns))
    if layout is None or out.dtype != dtype:
        return False
    starts, sizes = layout.starts[images], layout.sizes[images]
    if len(starts) < len(out) or starts.min() < 0 or (starts + sizes).max() > status.st_size:
        return False
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    if not layout.filters:
        _gather(
            content,
            starts + rows.start * out[0, 0].nbytes,
            out.reshape(len(out), -1).view(np.uint8),
        )
        return True
    for image, start, size in zip(out, starts, sizes, strict=True):
        try:
            whole = zlib.decompress(content[start : start + size].data)
        except zlib.error as error:
            raise InputError(f"{path} is damaged: {error}") from None
        if _SHUFFLE in layout.filters:
            planes = np.frombuffer(whole, np.uint8).reshape(dtype.itemsize, *layout.shape)
            for byte, plane in enumerate(planes):
                image.view(np.uint8)[:, byte :: dtype.itemsize] = plane[rows]
        else:
            image[...] = np.frombuffer(whole, dtype).reshape(layout.shape)[rows]
    return True


@compiled
def _gather(content: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(out)):
        source, target = content[starts[index] :], out[index]
        for byte in range(len(target)):
            target[byte] = source[byte]
