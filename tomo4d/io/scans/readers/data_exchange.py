"""Data Exchange, as the APS, ALS beamline 8.3.2 and TOMCAT write it."""

from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.hdf5 import is_hdf5, open_hdf5, require, text
from tomo4d.io.scans import exchange_header as header
from tomo4d.io.scans import hdf5_parts as parts
from tomo4d.io.scans.hdf5_parts import DARK, FLAT, PROJECTION
from tomo4d.io.scans.hdf5_stacks import time_points
from tomo4d.io.scans.roles import role_of
from tomo4d.io.scans.scan import MAX_IMAGES, ROLES, Images, References, Role, Scan
from tomo4d.settings.tomography import ScanSettings

RANK = 1
_FORMAT = "Data Exchange"
_EPICS_EPOCH = 631_152_000  # 1990, in seconds since 1970
_GROUPS_APART = 10  # projections; flats any closer were taken in one go, while the stage turned


def read(path: Path, settings: ScanSettings) -> list[Scan]:
    if not is_hdf5(path):
        return []
    with open_hdf5(path) as file:
        if not isinstance(exchange := file.get("exchange"), h5py.Group):
            return []
        data = require(exchange, "data") if "data" in list(exchange) else None
        if data is None or not data.size or (data.shape[:-2] == (1,) and not parts.taken(data)):
            scan = _scan(path, exchange, Images(), parts.Logs(0), settings)
            return [scan] if data is not None or scan.flats or scan.darks else []
        sinograms = settings.sinograms or data.ndim == 2
        stacks = time_points(data, sinograms, exchange.get("theta"))
        return [
            _scan(path, exchange, Images.of([stack]), parts.Logs.of(stacks, index), settings)
            for index, stack in enumerate(stacks)
        ]


def _scan(
    path: Path, exchange: h5py.Group, data: Images, logs: parts.Logs, settings: ScanSettings
) -> Scan:
    file, keys = exchange.file, _keys(exchange.file, logs)
    named = {role: parts.named_references(exchange, role) for role in ROLES}
    rotation = require(exchange, "theta") if "theta" in list(exchange) else None
    if keys is not None and len(keys) == len(data) and not any(named.values()):
        scan = parts.keyed_scan(path, _FORMAT, data, keys)
        scan.angles, scan.unit_guess = parts.angles(rotation, logs, settings, keys == PROJECTION)
    else:
        scan = Scan(path, _FORMAT, data)
        scan.angles, scan.unit_guess = parts.angles(rotation if data else None, logs, settings)
        for role, references in named.items():
            scan.adopt(role, references or _in_other_groups(exchange, role, data))
    sizes = [len(scan.projections), len(scan.flats), len(scan.darks)]
    ordered = keys is not None and [np.sum(keys == k) for k in (PROJECTION, FLAT, DARK)] == sizes
    if keys is not None and ordered:
        scan.flat_places = np.cumsum(keys == PROJECTION)[keys == FLAT] if scan.flats else None
    else:
        keys = np.repeat([PROJECTION, FLAT, DARK], sizes)
        if scan.flat_places is None and scan.flats:
            scan.flat_places = _flat_places(exchange, sizes[1], sizes[0])
    if scan.angles is None and data:
        scan.angles = header.planned_angles(file)
    scan.being_written = file.swmr_mode
    header.apply(scan, file, logs, keys, ordered)
    scan.times = _times(file, logs, keys if ordered else keys[: sizes[0]])
    return scan


def _in_other_groups(exchange: h5py.Group, role: Role, data: Images) -> References:
    """Such as `exchange_1`. Only whole numbers are sure to be counts that still need them."""
    file = exchange.file
    for group in map(file.get, file) if data and data.dtype.kind != "f" else ():
        if isinstance(group, h5py.Group) and group != exchange:
            # A link there that leads nowhere is no part of this scan.
            with suppress(InputError):
                found = parts.named_references(group, role)
                if found.images and found.images.shape == data.shape:
                    return found
    return References()


def _keys(file: h5py.File, logs: parts.Logs) -> np.ndarray | None:
    """The kind of every image, in the order in which they were taken."""
    if parts.is_numeric(keys := file.get("exchange/image_key")):
        return logs.values(keys)
    if parts.is_numeric(kinds := file.get("process/acquisition/image_type")):
        values = logs.values(kinds)
        return np.select([values == 0, values == 1], [FLAT, PROJECTION], values)
    places = file.get("defaults/HDF5FrameLocation")
    if not isinstance(places, h5py.Dataset) or places.ndim != 1 or places.size > MAX_IMAGES:
        return None
    names, order = np.unique(places[()], return_inverse=True)
    kind = {None: PROJECTION, "flats": FLAT, "darks": DARK}
    return np.array([kind[role_of(text(name))] for name in names], int)[order]


def _flat_places(exchange: h5py.Group, flats: int, count: int) -> np.ndarray | None:
    """From the angles at which the flats were taken, or else from the plan in the header."""
    theta, own = (exchange.get(name) for name in ("theta", "theta_white"))
    if (
        parts.is_numeric(theta)
        and parts.is_numeric(own)
        and (theta.size, own.size) == (count, flats)
    ):
        turn, taken = parts.log(theta).astype(float), parts.log(own).astype(float)
        turn, taken = (angles * np.sign(turn[-1] - turn[0]) for angles in (turn, taken))
        places = np.where(taken >= turn[-1], count, np.searchsorted(turn, taken))
        steps = np.diff(places)
        if (np.diff(turn) > 0).all() and steps.any() and (steps[steps != 0] >= _GROUPS_APART).all():
            return places
    return header.planned_flat_places(exchange.file, flats, count)


def _times(file: h5py.File, logs: parts.Logs, keys: np.ndarray) -> np.ndarray | None:
    whole, part = (
        logs.each(file.get(f"defaults/NDArrayEpicsTS{n}"), keys) for n in ("Sec", "nSec")
    )
    if whole is not None and part is not None and whole.size and np.ptp(whole + part) > 0:
        return (_EPICS_EPOCH + whole + part * 1e-9)[keys == PROJECTION]
    clocks = ["process/acquisition/image_date", "measurement/instrument/time_stamp"]
    ends = "process/acquisition/start_date", "process/acquisition/end_date"
    return parts.timestamps(file, clocks, logs, keys == PROJECTION, ends)
