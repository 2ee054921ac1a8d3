"""The parts that HDF5 scan formats have in common: image stacks, logs and quantities."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import h5py
import numpy as np

from tomo4d.errors import InputError, UnfinishedError
from tomo4d.io.hdf5 import backing, open_hdf5, text
from tomo4d.io.scans import units
from tomo4d.io.scans.hdf5_direct import read_directly
from tomo4d.io.scans.scan import MAX_IMAGES, Images, Scan, check_stack
from tomo4d.settings.tomography import ScanSettings

PROJECTION, FLAT, DARK = 0, 1, 2


@dataclass(frozen=True)
class Hdf5Stack:
    files: tuple[Path, ...]
    dataset: str
    shape: tuple[int, int, int]
    dtype: np.dtype
    packed: tuple[int, int]
    stored_axes: tuple[int, ...]  # which of (image, row, column) the dataset's axes are

    def read(self, images: slice, rows: slice, out: np.ndarray) -> None:
        usual = self.stored_axes == (0, 1, 2)
        if usual and read_directly(self.files[0], self.dataset, images, rows, out, self.dtype):
            return
        selection = tuple((images, rows, slice(None))[axis] for axis in self.stored_axes)
        with open_hdf5(self.files[0]) as file:
            if usual:
                file[self.dataset].read_direct(out, selection)
            else:
                values = file[self.dataset][selection]
                out[...] = values.transpose(np.argsort(self.stored_axes)).reshape(out.shape)


def stack(dataset: h5py.Dataset, sinograms: bool = False) -> Hdf5Stack:
    """A 3D dataset, one image, or with `sinograms` either of those in (row, angle, column) order."""
    axes = ((1, 0, 2) if sinograms else (0, 1, 2))[-dataset.ndim :]
    name = f"{dataset.file.filename}: {dataset.name}"

    def ordered(sides: tuple[int, ...]) -> tuple[int, int, int]:
        images, rows, columns = (
            dict(zip(axes, sides, strict=True)).get(axis, 1) for axis in range(3)
        )
        return images, rows, columns

    check_stack(
        name,
        ordered(dataset.shape) if dataset.ndim in (2, 3) else dataset.shape or (),
        dataset.dtype,
    )
    files, chunks = backing(dataset)
    packed = ordered((1, *chunks)[-dataset.ndim :])[:2] if chunks else (1, 1)
    return Hdf5Stack(
        tuple(files), dataset.name, ordered(dataset.shape), dataset.dtype, packed, axes
    )


def images(dataset: h5py.Dataset | None) -> Images:
    """All of a dataset's images; none if it is absent or empty."""
    return Images.of([stack(dataset)] if dataset is not None and dataset.size else [])


def log(dataset: h5py.Dataset) -> np.ndarray:
    if dataset.size > MAX_IMAGES or dataset.dtype.kind not in "uif":
        raise InputError(
            f"{dataset.file.filename}: {dataset.name} is not a list of numbers, one per image."
        )
    backing(dataset)
    return np.ravel(dataset[()])


def angles(
    dataset: h5py.Dataset | None, settings: ScanSettings, chosen: np.ndarray | None = None
) -> np.ndarray | None:
    """Radians. `chosen` marks the projections, if the log also covers flats and darks."""
    if dataset is None or settings.angles:
        return None
    values = log(dataset)
    if chosen is not None and dataset.file.swmr_mode:
        values = values[: len(chosen)]
    if chosen is not None and len(values) == len(chosen):
        values = values[chosen]
    elif chosen is not None and len(values) != chosen.sum():
        raise InputError(
            f"{dataset.file.filename} has {len(chosen)} images ({chosen.sum()} projections) but "
            f"{len(values)} angles. Give the projections' angles with --angles."
        )
    label = (
        text(dataset.attrs.get("units", dataset.attrs.get("unit"))) + " " + Path(dataset.name).name
    )
    return units.to_radians(values, label, dataset.file.filename, settings)


def keyed_scan(
    path: Path,
    format: str,
    every: Images,
    keys: np.ndarray,
    rotation: h5py.Dataset | None,
    settings: ScanSettings,
) -> Scan:
    """A scan whose projections, flats and darks share one stack, and are told apart by `keys`."""
    if len(keys) != len(every):
        raise UnfinishedError(
            f"{path} has {len(every)} images but {len(keys)} image keys. "
            "It is still being written, or the scan was stopped."
        )
    chosen = keys == PROJECTION
    projections, flats, darks = (
        every.select(np.flatnonzero(keys == key)) for key in (PROJECTION, FLAT, DARK)
    )
    scan = Scan(path, format, projections, angles(rotation, settings, chosen), flats, darks=darks)
    scan.flat_places = np.cumsum(chosen)[keys == FLAT]
    if others := len(keys) - len(projections) - len(flats) - len(darks):
        scan.notes.append(f"{others} alignment or invalid images are left out.")
    return scan


def quantity(
    group: h5py.Group, names: Iterable[str], table: dict[str, float], default_unit: str = ""
) -> float | None:
    """The first positive number among the datasets `names` whose unit is known."""
    for dataset in map(group.get, names):
        if isinstance(dataset, h5py.Dataset) and dataset.dtype.kind in "uif" and dataset.size:
            scale = units.factor(text(dataset.attrs.get("units")) or default_unit, table)
            value = float(np.median(log(dataset)))
            if scale and 0 < value < np.inf:
                return value * scale
    return None


def timestamps(group: h5py.Group, names: Iterable[str], chosen: np.ndarray) -> np.ndarray | None:
    """Seconds for the `chosen` images: from a log, or spread between the start and end times."""
    start, end = (_clock(text(group.get(name))) for name in ("start_time", "end_time"))
    for dataset in map(group.get, names):
        if not isinstance(dataset, h5py.Dataset) or dataset.size not in (len(chosen), chosen.sum()):
            continue
        if dataset.dtype.kind in "uif":
            scale = units.factor(text(dataset.attrs.get("units")) or "s", units.TIME_S) or np.nan
            seconds = log(dataset).astype(float) * scale
            # Anything under a year counts from the scan's start; anything over, from 1970.
            origin = _clock(text(dataset.attrs.get("start"))) or start or 0
            seconds += origin if seconds[0] < 3e7 else 0
        else:
            seconds = np.array([_clock(text(stamp)) for stamp in dataset[()]], float)
        seconds = seconds[chosen] if len(seconds) == len(chosen) else seconds
        if np.isfinite(seconds).all() and seconds.size and seconds[-1] > seconds[0]:
            return seconds
    if start is None:
        return None
    return np.linspace(start, max(end or start, start), len(chosen))[chosen]


def _clock(stamp: str) -> float | None:
    try:
        return datetime.fromisoformat(stamp.strip()).timestamp()
    except ValueError:
        return None
