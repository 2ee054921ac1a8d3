"""Which object each voxel belongs to, as one file of runs for a time point."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from imagecodecs import zstd_decode, zstd_encode

from tomo4d.io.files import replacing
from tomo4d.io.store import Image
from tomo4d.kernels.objects.runs import Runs, across_slabs


class MapWriter:
    """A slab is stored before its objects are finished, so the tables to their numbers come last."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def _put(self, name: str, numbers: np.ndarray) -> None:
        self._archive.writestr(name, zstd_encode(numbers.astype("<i4", copy=False).tobytes(), 1))

    def add_slab(self, index: int, runs: Runs) -> None:
        self._put(f"runs-{index}", runs.packed())

    def finish(self, tables: list[np.ndarray], classes: np.ndarray) -> None:
        for index, table in enumerate(tables):
            self._put(f"numbers-{index}", table)
        self._put("classes", classes)


@contextmanager
def writing_map(path: Path) -> Iterator[MapWriter]:
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        yield MapWriter(archive)


class ObjectMap:
    """Objects are numbered from 1, and `classes` begins with an entry for 0."""

    def __init__(self, path: Path, labels: Image) -> None:
        self._path, self._labels = path, labels
        self.slab = lru_cache(2)(self._slab)
        (self.classes,) = self._get("classes")

    def _get(self, *names: str) -> list[np.ndarray]:
        with zipfile.ZipFile(self._path) as archive:
            return [np.frombuffer(bytearray(zstd_decode(archive.read(n))), "<i4") for n in names]

    def _slab(self, index: int) -> Runs:
        packed, numbers = self._get(f"runs-{index}", f"numbers-{index}")
        return Runs.unpacked(packed.reshape(2, -1), *self._labels.shape[2:]).renamed(numbers)

    def planes(self, wanted: slice) -> Runs:
        return across_slabs(self.slab, self._labels.depth, wanted)
