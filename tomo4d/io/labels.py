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


@dataclass(frozen=True)
class Labels:
    volume: Volume
    values: list[int]  # the user's value for each class, rising
    counts: np.ndarray  # (slice, class): labelled voxels
    key: str

    def read(self, slices: np.ndarray, unlabelled: int) -> np.ndarray:
        """Class indices as uint8, with `unlabelled` for every other value and in blank slices."""
        indices = np.full((len(slices), *self.volume.shape[1:]), unlabelled, np.uint8)
        for plane, z in zip(indices, slices.tolist(), strict=True):
            if self.counts[z].any():
                given = self.volume.read(slice(z, z + 1))[0]
                for index, value in enumerate(self.values):
                    plane[given == value] = index
        return indices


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
        raise InputError(
            f"The labels in {location} have shape {volume.shape}, but the volumes have {shape} "
            "(z, y, x). Paint on a reconstruction made with the same --rows, --roi and --bin."
        )
    census, content = [], hashlib.sha256()
    for part in batches(shape[0], max(_READ_VOXELS // (shape[1] * shape[2]), 1)):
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
