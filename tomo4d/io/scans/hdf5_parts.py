"""The parts that HDF5 scan formats have in common: logs, quantities and named references."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tomo4d.errors import InputError, UnfinishedError
from tomo4d.io.hdf5 import backing, require, text
from tomo4d.io.scans import units
from tomo4d.io.scans.axes import IMAGE, TIME
from tomo4d.io.scans.clocks import clock
from tomo4d.io.scans.hdf5_stacks import Hdf5Stack, images
from tomo4d.io.scans.roles import places_by_name, role_of
from tomo4d.io.scans.scan import (
    MAX_IMAGES,
    Images,
    References,
    Role,
    Scan,
    Translation,
    beam_readings,
    positive,
)
from tomo4d.settings.tomography import ScanSettings

PROJECTION, FLAT, DARK = 0, 1, 2
_CURRENT_MA = {"a": 1e3, "ampere": 1e3, "ma": 1, "milliampere": 1}


def is_numeric(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and item.dtype.kind in "uif" and bool(item.size)


def unit_of(dataset: h5py.Dataset) -> str:
    return text(dataset.attrs.get("units", dataset.attrs.get("unit")))


def log(dataset: h5py.Dataset) -> np.ndarray:
    _check_log(dataset)
    return np.ravel(dataset[()])


def _check_log(dataset: h5py.Dataset) -> None:
    if dataset.size > MAX_IMAGES or dataset.dtype.kind not in "uif":
        raise InputError(
            f"{dataset.file.filename}: {dataset.name} is not a list of numbers, one per image."
        )
    backing(dataset)


@dataclass(frozen=True)
class Logs:
    """Reads the logs of one stack, which may be one time point of several in its dataset."""

    count: int  # of images
    index: int = 0
    steps: int = 1
    time_first: bool = True

    @classmethod
    def of(cls, stacks: list[Hdf5Stack], index: int) -> Logs:
        order = [axis for axis in stacks[index].stored_axes if axis in (TIME, IMAGE)]
        return cls(stacks[index].shape[0], index, len(stacks), order[:1] != [IMAGE])

    def values(self, dataset: h5py.Dataset) -> np.ndarray:
        if self.steps == 1:
            return log(dataset)
        _check_log(dataset)
        shape = dataset.shape[:: 1 if self.time_first else -1]
        if len(shape) == 2 and self.steps in shape:
            first = self.time_first == (shape[0] == self.steps)
            return dataset[self.index] if first else dataset[:, self.index]
        if shape == (self.steps * self.count,):
            return dataset[self.index * self.count : (self.index + 1) * self.count]
        if shape == (self.steps,) != (self.count,):
            return dataset[self.index : self.index + 1]
        return log(dataset)

    def each(self, dataset: Any, keys: np.ndarray) -> np.ndarray | None:
        """A value for each key, from a log of all images, of the projections, or of one number."""
        if not is_numeric(dataset) or dataset.size > MAX_IMAGES:
            return None
        values = self.values(dataset).astype(float)
        if len(values) in (1, len(keys)) or (dataset.file.swmr_mode and len(values) > len(keys)):
            return np.resize(values, len(keys))
        if len(values) != np.sum(keys == PROJECTION):
            return None
        spread = np.full(len(keys), np.nan)
        spread[keys == PROJECTION] = values
        return spread


def angles(
    dataset: h5py.Dataset | None,
    logs: Logs,
    settings: ScanSettings,
    chosen: np.ndarray | None = None,
) -> units.Angles:
    """Radians. `chosen` marks the projections, if the log also covers flats and darks."""
    if dataset is None or settings.angles:
        return None, None
    values = logs.values(dataset)
    if chosen is not None and dataset.file.swmr_mode:
        values = values[: len(chosen)]
    if chosen is not None and len(values) == len(chosen):
        values = values[chosen]
    elif chosen is not None and len(values) not in (1, chosen.sum()):
        raise InputError(
            f"{dataset.file.filename} has {len(chosen)} images ({chosen.sum()} projections) but "
            f"{len(values)} angles. Give the projections' angles with --angles."
        )
    label = f"{unit_of(dataset)} {Path(dataset.name).name}"
    return units.to_radians(values, label, dataset.file.filename, settings)


def keyed_scan(path: Path, format: str, every: Images, keys: np.ndarray) -> Scan:
    """A scan whose projections, flats and darks share one stack, and are told apart by `keys`."""
    if len(keys) != len(every):
        raise UnfinishedError(
            f"{path} has {len(every)} images but {len(keys)} image keys. "
            "It is still being written, or the scan was stopped."
        )
    projections, flats, darks = (
        every.select(np.flatnonzero(keys == key)) for key in (PROJECTION, FLAT, DARK)
    )
    scan = Scan(path, format, projections, flats=flats, darks=darks)
    scan.flat_places = np.cumsum(keys == PROJECTION)[keys == FLAT] if flats else None
    if others := len(keys) - len(projections) - len(flats) - len(darks):
        scan.notes.append(f"{others} alignment or invalid images are left out.")
    return scan


def named_references(group: h5py.Group, role: Role, sample: str = "") -> References:
    """The images in a group whose names say flat or dark, such as `data_white_pre` or `img_bkg`."""
    names = [
        name
        for name in group
        if role_of(name, sample) == role
        and (group.get(name) is None or getattr(group[name], "ndim", 0) > 1)
        and not re.search(r"theta|angle|time|date", name)
    ]
    names = [name for name in names if not re.search(r"avg|mean|median", name)] or names
    found = {name: taken(require(group, name)) for name in names}
    places = places_by_name([name for name in names for _ in range(len(found[name]))])
    return References(sum(found.values(), Images()), places)


def taken(dataset: h5py.Dataset) -> Images:
    """A dataset's images. tomoScan leaves one image of zeros where none were taken."""
    found = images(dataset)
    return Images() if len(found) == 1 and not np.any(dataset[()]) else found


def add_beam_logs(
    scan: Scan, logs: Logs, keys: np.ndarray, exposure: Any, monitors: Iterable[Any]
) -> None:
    """The exposure times, and the first of the `monitors` that logs every projection."""
    seconds = logs.each(exposure, keys)
    if seconds is not None:
        seconds = seconds * (units.factor(unit_of(exposure), units.TIME_S) or 1)
        scan.exposures, scan.flat_exposures, scan.dark_exposures = (
            positive(seconds[keys == key]) for key in (PROJECTION, FLAT, DARK)
        )
    lit = (keys == PROJECTION) | (keys == FLAT)
    for dataset in monitors:
        beam = logs.each(dataset, keys)
        if beam is None or dataset.size == 1:
            continue
        if (scale := units.factor(unit_of(dataset), _CURRENT_MA)) is not None:
            beam = beam * scale
        elif seconds is not None and _is_integral(beam[lit], seconds[lit], unit_of(dataset)):
            beam[lit] /= seconds[lit]
        if beam_readings(beam[keys == PROJECTION if scan.projections else lit]) is not None:
            scan.monitor, scan.flat_monitor = (
                beam_readings(beam[keys == k]) for k in (PROJECTION, FLAT)
            )
            return


def _is_integral(beam: np.ndarray, seconds: np.ndarray, unit: str) -> bool:
    """NXtomo's monitor is the counts during an exposure, but beamlines also log a current there."""
    known = np.isfinite(beam) & (beam > 0)
    if not known.any() or positive(seconds[known]) is None:
        return False
    if unit.casefold() in ("count", "counts", "cts"):
        return True
    return bool(np.log(beam[known] / seconds[known]).std() < 0.99 * np.log(beam[known]).std())


def translation(dataset: Any, vertical: bool, logs: Logs, keys: np.ndarray) -> list[Translation]:
    """The motor's positions, if they were logged. Without a unit, they are in millimetres."""
    values = logs.each(dataset, keys)
    if values is None or not (scale := units.factor(unit_of(dataset) or "mm", units.LENGTH_MM)):
        return []
    mm = values[keys == PROJECTION] * scale
    return [Translation(dataset.name, vertical, mm)] if np.isfinite(mm).any() else []


def quantity(
    group: h5py.Group, names: Iterable[str], table: dict[str, float], default_unit: str = ""
) -> float | None:
    """The first positive number among the datasets `names` whose unit is known."""
    for dataset in filter(is_numeric, map(group.get, names)):
        scale = units.factor(unit_of(dataset) or default_unit, table)
        value = float(np.median(log(dataset)))
        if scale and 0 < value < np.inf:
            return value * scale
    return None


def timestamps(
    group: h5py.Group,
    names: Iterable[str],
    logs: Logs,
    chosen: np.ndarray,
    ends: tuple[str, str] = ("start_time", "end_time"),
) -> np.ndarray | None:
    """Seconds for the `chosen` images: from a log, or spread between the start and end times."""
    start, end = (clock(text(group.get(name))) for name in ends)
    for dataset in map(group.get, names):
        if is_numeric(dataset) and dataset.size <= MAX_IMAGES:
            scale = units.factor(unit_of(dataset) or "s", units.TIME_S) or np.nan
            seconds = logs.values(dataset).astype(float) * scale
            # Anything under a year counts from the scan's start; anything over, from 1970.
            origin = clock(text(dataset.attrs.get("start"))) or start or 0
            seconds += origin if seconds[0] < 3e7 else 0
        elif isinstance(dataset, h5py.Dataset) and dataset.size in (len(chosen), chosen.sum()):
            seconds = np.array([clock(text(stamp)) for stamp in np.ravel(dataset[()])], float)
        else:
            continue
        if len(seconds) == 1 < logs.steps and dataset.size > 1 and np.isfinite(seconds[0]):
            return seconds.repeat(chosen.sum())
        seconds = seconds[chosen] if len(seconds) == len(chosen) else seconds
        if (
            len(seconds) == chosen.sum() > 0
            and np.isfinite(seconds).all()
            and seconds[-1] > seconds[0]
        ):
            return seconds
    if start is None:
        return None
    share = (logs.index + np.linspace(0, 1, len(chosen))[chosen]) / logs.steps
    return start + share * (max(end or start, start) - start)
