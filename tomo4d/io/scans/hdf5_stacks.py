"""HDF5 datasets as stacks of images."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.hdf5 import axis_names, backing, open_hdf5
from tomo4d.io.scans.axes import COLUMN, IMAGE, ROW, TIME, axis_roles
from tomo4d.io.scans.hdf5_direct import read_directly
from tomo4d.io.scans.scan import MAX_IMAGES, Images, check_stack

MAX_TIME_POINTS = 100_000


@dataclass(frozen=True)
class Hdf5Stack:
    files: tuple[Path, ...]
    dataset: str
    shape: tuple[int, int, int]
    dtype: np.dtype
    packed: tuple[int, int]
    stored_axes: tuple[int, ...]  # the role of each of the dataset's axes
    time_index: tuple[int, ...] = ()  # along each `TIME` axis

    def read(self, images: slice, rows: slice, out: np.ndarray) -> None:
        order = [axis for axis in self.stored_axes if axis != TIME]
        usual = order == [IMAGE, ROW, COLUMN]
        plain = usual and not self.time_index
        if plain and read_directly(self.files[0], self.dataset, images, rows, out, self.dtype):
            return
        fixed = iter(self.time_index)
        selection = tuple(
            next(fixed) if axis == TIME else (images, rows, slice(None))[axis]
            for axis in self.stored_axes
        )
        with open_hdf5(self.files[0]) as file:
            if usual:
                file[self.dataset].read_direct(out, selection)
            else:
                values = file[self.dataset][selection]
                out[...] = values.transpose(np.argsort(order)).reshape(out.shape)


def time_points(
    dataset: h5py.Dataset,
    sinograms: bool = False,
    log: h5py.Dataset | None = None,
    plots: tuple[h5py.Group, ...] = (),
) -> list[Hdf5Stack]:
    """One stack, or one for each step along a fourth axis. `log` has a value for each image.

    The axes' names give their order, unless `sinograms` says that it is (row, angle, column).
    """
    name, sides = f"{dataset.file.filename}: {dataset.name}", dataset.shape or ()
    if len(sides) < 2:
        check_stack(name, sides, dataset.dtype)
    names = axis_names(dataset, *plots)
    if sinograms and not (names and len(sides) == 2):
        names = [*[""] * len(sides), "y", "theta", "x"][-len(sides) :]
    axes = axis_roles(name, sides, names, getattr(log, "shape", None) or ())

    def ordered(lengths: tuple[int, ...]) -> tuple[int, int, int]:
        along = dict(zip(axes, lengths, strict=True))
        return along.get(IMAGE, 1), along.get(ROW, 1), along.get(COLUMN, 1)

    check_stack(name, ordered(sides), dataset.dtype)
    steps = [side for side, axis in zip(sides, axes, strict=True) if axis == TIME]
    if not 0 < math.prod(steps) <= min(MAX_TIME_POINTS, MAX_IMAGES // ordered(sides)[0]):
        raise InputError(
            f"{name} has shape {sides}. The limits are {MAX_IMAGES:,} images, in 1 to"
            f" {MAX_TIME_POINTS:,} time points."
        )
    files, chunks = backing(dataset)
    packed = ordered((*[1] * len(sides), *chunks)[-len(sides) :])[:2] if chunks else (1, 1)
    first = Hdf5Stack(tuple(files), dataset.name, ordered(sides), dataset.dtype, packed, axes)
    return [replace(first, time_index=index) for index in np.ndindex(*steps)]


def images(dataset: h5py.Dataset | None) -> Images:
    """All of a dataset's images; none if it is absent or empty."""
    return Images.of(time_points(dataset) if dataset is not None and dataset.size else [])
