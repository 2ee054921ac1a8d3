"""The user's labels: which classes they hold, and where."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io import hdf5
from tomo4d.io.painting import UNPAINTED, is_painting
from tomo4d.io.volumes import Volume, open_volumes
from tomo4d.kernels.arrays import batches
from tomo4d.settings.tomography import MAX_CLASSES

_READ_VOXELS = 1 << 24
_COUNTED_SLICES = 64


@dataclass(frozen=True)
class Labels:
    volume: Volume
    values: list[int]  # the user's value for each class, rising
    counts: np.ndarray  # (slice, class): labelled voxels
    key: str

    def read(self, places: np.ndarray, unlabelled: int, axis: int = 0) -> np.ndarray:
        """Planes across `axis`, as uint8 class indices. Blank slices and other values are `unlabelled`."""
        if axis:
            slabs = (self.volume.read(part) for part in _slabs(self.volume.shape))
            given = np.concatenate([slab.take(places, axis) for slab in slabs])
            return self._indices(np.moveaxis(given, axis, 0), unlabelled)
        indices = np.full((len(places), *self.volume.shape[1:]), unlabelled, np.uint8)
        for plane, z in zip(indices, places.tolist(), strict=True):
            if self.counts[z].any():
                plane[...] = self._indices(self.volume.read(slice(z, z + 1))[0], unlabelled)
        return indices

    def _indices(self, given: np.ndarray, unlabelled: int) -> np.ndarray:
        indices = np.full(given.shape, unlabelled, np.uint8)
        for index, value in enumerate(self.values):
            indices[given == value] = index
        return indices

    def counts_along(self, axis: int) -> np.ndarray:
        """`counts` as if `axis` were z. For y and x they are of some slices only."""
        if not axis:
            return self.counts
        labelled = np.flatnonzero(self.counts.any(axis=1))
        counts = np.zeros((self.volume.shape[axis], len(self.values)), int)
        for z in labelled[:: -(-len(labelled) // _COUNTED_SLICES)].tolist():
            plane = self.volume.read(slice(z, z + 1))[0]
            counts += np.stack([(plane == value).sum(axis=2 - axis) for value in self.values], 1)
        return counts * counts[:, np.nonzero(self.values)[0]].any(axis=1, keepdims=True)


def _slabs(shape: tuple[int, ...]) -> list[slice]:
    return batches(shape[0], max(_READ_VOXELS // (shape[1] * shape[2]), 1))


def open_labels(
    location: str, shape: tuple[int, ...], ignored: int | None, t: int | None = None
) -> Labels:
    """Check the whole volume and count its classes. A slice that is all zero is unlabelled.

    Of labels with a time axis, `t` picks one time point. What `view` left unpainted is ignored.
    """
    scribbled = ignored is None and is_painting(location)
    ignored = UNPAINTED if scribbled else ignored
    volumes = open_volumes([_with_dataset(location)], shape)
    if len(volumes) > 1 and (t is None or t >= len(volumes)):
        raise InputError(
            f"The labels in {location} have {len(volumes)} time points. Give one volume, or name"
            " the painted one with --labels-frame."
        )
    volume = volumes[t if t and len(volumes) > 1 else 0]
    if volume.shape != shape:
        remedy = "Paint on a reconstruction made with the same --rows, --roi and --bin."
        if sorted(volume.shape) == sorted(shape):
            remedy = (
                "Their axes are swapped. Save them in z, y, x order, or with their axes' names."
            )
        raise InputError(
            f"The labels in {location} have shape {volume.shape}, but the volumes have {shape}"
            f" (z, y, x). {remedy}"
        )
    census, content = [], hashlib.sha256()
    for part in _slabs(shape):
        for plane in volume.read(part):
            census.append(count_labels(plane, location) if plane.any() else Counter())
            content.update(plane.astype(np.int64).tobytes() if census[-1] else b"-")
    values = sorted(set().union(*census) - {ignored})
    if scribbled and len(values) < 2:
        raise InputError(
            f"{location} has {len(values)} of the two or more classes that are needed. In `tomo4d"
            " view`, paint some of every class, the air too, each with its own number from 1."
        )
    check_classes(len(values), location)
    counts = np.array([[plane[value] for value in values] for plane in census])
    return Labels(volume, values, counts, f"{content.hexdigest()}-{ignored}")


def _with_dataset(location: str) -> str:
    """An HDF5 file may hold the volume too. Its one array with "label" in its name is then meant."""
    path = Path(location).expanduser()
    if not (path.is_file() and hdf5.is_hdf5(path)):
        return location
    with hdf5.open_hdf5(path) as file:
        names = [name for name in hdf5.stacks(file) if "label" in name.lower()]
    return f"{location}::{names[0]}" if len(names) == 1 else location


def check_classes(count: int, location: object) -> None:
    if not 2 <= count <= MAX_CLASSES:
        raise InputError(
            f"The labels in {location} have {count} classes; there must be 2 to {MAX_CLASSES}."
        )


def count_labels(labels: np.ndarray, location: object) -> Counter[int]:
    values, counts = np.unique(labels, return_counts=True)
    if (
        len(values) > MAX_CLASSES + 1
        or (values != np.rint(values.astype(float))).any()
        or abs(values.astype(float)).max() >= 2**31
    ):
        raise InputError(
            f"{location} does not look like labels: they must be whole numbers, with at most"
            f" {MAX_CLASSES} different ones."
        )
    return Counter(dict(zip(values.astype(int).tolist(), counts.tolist(), strict=True)))
