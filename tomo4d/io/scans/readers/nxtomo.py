"""NXtomo, and NeXus files that have its `image_key` without naming a definition."""

from pathlib import Path

import h5py
import numpy as np
from natsort import natsorted

from tomo4d.io.hdf5 import is_hdf5, open_hdf5, require, text, walk
from tomo4d.io.scans import hdf5_parts as parts
from tomo4d.io.scans import nexus_geometry
from tomo4d.io.scans.hdf5_stacks import time_points
from tomo4d.io.scans.scan import Images, Scan
from tomo4d.io.scans.units import ENERGY_KEV, LENGTH_MM
from tomo4d.settings.tomography import ScanSettings

RANK = 2
_ANGLE_WORDS = ("rotation_angle", "theta", "angle", "omega", "_rot")


def read(path: Path, settings: ScanSettings) -> list[Scan]:
    if not is_hdf5(path):
        return []
    with open_hdf5(path) as file:
        groups = {name: item for name, item in walk(file, 2) if isinstance(item, h5py.Group)}
        entries = [
            groups[name]
            for name in natsorted(groups)
            if "instrument" in groups[name] or "data" in groups[name]
        ]
        declared = [
            e for e in entries if text(e.get("definition") or e.attrs.get("definition")) == "NXtomo"
        ]
        scans: list[Scan] = []
        for entry in declared or entries:
            # Without a definition, an entry's sub-groups would be found again on their own.
            if (declared or entry.name.count("/") == 1 or not scans) and (
                detector := _detector(entry)
            ):
                scans += _scans(path, entry, detector, settings)
        return scans


def _detector(entry: h5py.Group) -> h5py.Group | None:
    """The group with the images and their keys. Other instruments log keys too, but no images."""
    others = [f"instrument/{name}" for name in entry.get("instrument", [])]
    groups = map(entry.get, ["instrument/detector", *others, "data"])
    keyed = [g for g in groups if isinstance(g, h5py.Group) and {"data", "image_key"} <= set(g)]
    with_images = [group for group in keyed if getattr(group.get("data"), "ndim", 0) >= 3]
    return next(iter(with_images or keyed), None)


def _rotation(entry: h5py.Group, detector: h5py.Group) -> h5py.Dataset | None:
    for name in "sample/rotation_angle", "data/rotation_angle":
        if entry.get(name, getlink=True):
            return require(entry, name)
    plotted = entry.get(Path(detector.name).name)
    logs = [name for word in _ANGLE_WORDS for name in sorted(plotted or []) if word in name.lower()]
    return next((plotted[name] for name in logs if plotted.get(name) is not None), None)


def _scans(
    path: Path, entry: h5py.Group, detector: h5py.Group, settings: ScanSettings
) -> list[Scan]:
    """One, or one for each time point of a 4D dataset."""
    data, key_log = require(detector, "data"), require(detector, "image_key")
    plots = tuple(
        g for g in map(entry.get, ["data", Path(detector.name).name]) if isinstance(g, h5py.Group)
    )
    stacks = time_points(data, log=key_log, plots=plots) if data.size else []
    rotation = None if settings.angles else _rotation(entry, detector)
    scans = []
    for index in range(len(stacks) or 1):
        logs = parts.Logs.of(stacks, index) if stacks else parts.Logs(0)
        every, keys = Images.of(stacks[index : index + 1]), logs.values(key_log).astype(int)
        # ESRF gives alignment images the key of a projection, and −1 in `image_key_control`.
        if "image_key_control" in detector:
            control = logs.values(require(detector, "image_key_control"))
            keys[control == -1 if len(control) == len(keys) else []] = -1
        if entry.file.swmr_mode:
            count = min(
                len(every), len(keys), len(keys if rotation is None else logs.values(rotation))
            )
            every, keys = every.select(range(count)), keys[:count]
        scan = parts.keyed_scan(path, "NXtomo", every, keys)
        scan.angles, scan.unit_guess = parts.angles(
            rotation, logs, settings, keys == parts.PROJECTION
        )
        scan.entry, scan.being_written = entry.name, entry.file.swmr_mode
        _add_logs(scan, entry, detector, logs, keys)
        _add_optics(scan, entry, detector)
        scans.append(scan)
    return scans


def _add_logs(
    scan: Scan, entry: h5py.Group, detector: h5py.Group, logs: parts.Logs, keys: np.ndarray
) -> None:
    names = ("start_time", "frame_start_time", "time_stamp", "timestamp", "time")
    clocks = [f"{detector.name}/{name}" for name in (*names, "../actualTime/actualTime")]
    scan.times = parts.timestamps(entry, clocks, logs, keys == parts.PROJECTION)
    monitors = [
        "control/data",
        "monitor/data",
        "instrument/monitor/data",
        "instrument/source/current",
    ]
    parts.add_beam_logs(scan, logs, keys, _exposure(entry, detector), map(entry.get, monitors))
    scan.translations = nexus_geometry.translations(entry, logs, keys)


def _exposure(entry: h5py.Group, detector: h5py.Group) -> h5py.Dataset | None:
    own = (detector.get(name) for name in ("count_time", "exposure_time"))
    if (found := next(filter(parts.is_numeric, own), None)) is not None:
        return found
    # Diamond's NXtomo is a sub-entry, which leaves the exposures with the camera in the main one.
    instrument = entry.parent.get("instrument")
    devices = instrument if isinstance(instrument, h5py.Group) else []
    logs = [
        log for name in devices if parts.is_numeric(log := instrument.get(f"{name}/count_time"))
    ]
    return logs[0] if len(logs) == 1 else None


def _add_optics(scan: Scan, entry: h5py.Group, detector: h5py.Group) -> None:
    scan.flips = nexus_geometry.flips(entry, detector)
    sizes = ["sample/x_pixel_size", *(f"{detector.name}/{axis}_pixel_size" for axis in "xy")]
    scan.pixel_size_mm = parts.quantity(entry, sizes, LENGTH_MM)
    if not scan.pixel_size_mm and any(entry.get(name) is not None for name in sizes):
        scan.notes.append("Its pixel size has no usable unit or value; give it with --pixel-size.")
    scan.distance_mm = parts.quantity(
        entry, ["sample/propagation_distance", f"{detector.name}/distance"], LENGTH_MM
    )
    energies = [
        "instrument/beam/incident_energy",
        "beam/incident_energy",
        "instrument/monochromator/energy",
    ]
    scan.energy_kev = parts.quantity(entry, energies, ENERGY_KEV, "keV")
