"""NXtomo, and NeXus files that have its `image_key` without naming a definition."""

from pathlib import Path

import h5py
import numpy as np
from natsort import natsorted

from tomo4d.io.hdf5 import is_hdf5, open_hdf5, require, text, walk
from tomo4d.io.scans import hdf5_parts as parts
from tomo4d.io.scans.scan import Scan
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
                scans.append(_scan(path, entry, detector, settings))
        return scans


def _detector(entry: h5py.Group) -> h5py.Group | None:
    """The group with the images and their keys. Other instruments log keys too, but no images."""
    others = [f"instrument/{name}" for name in entry.get("instrument", [])]
    groups = map(entry.get, ["instrument/detector", *others, "data"])
    keyed = [g for g in groups if isinstance(g, h5py.Group) and {"data", "image_key"} <= set(g)]
    with_images = [group for group in keyed if getattr(group.get("data"), "ndim", 0) == 3]
    return next(iter(with_images or keyed), None)


def _rotation(entry: h5py.Group, detector: h5py.Group) -> h5py.Dataset | None:
    for name in "sample/rotation_angle", "data/rotation_angle":
        if entry.get(name, getlink=True):
            return require(entry, name)
    plotted = entry.get(Path(detector.name).name)
    logs = [name for word in _ANGLE_WORDS for name in sorted(plotted or []) if word in name.lower()]
    return next((plotted[name] for name in logs if plotted.get(name) is not None), None)


def _scan(path: Path, entry: h5py.Group, detector: h5py.Group, settings: ScanSettings) -> Scan:
    every = parts.images(require(detector, "data"))
    # ESRF gives alignment images the key of a projection, and −1 in `image_key_control`.
    keys = parts.log(require(detector, "image_key")).astype(int)
    if "image_key_control" in detector and len(
        control := parts.log(require(detector, "image_key_control"))
    ) == len(keys):
        keys[control == -1] = -1
    rotation = None if settings.angles else _rotation(entry, detector)
    if being_written := entry.file.swmr_mode:
        count = min(len(every), len(keys), len(keys if rotation is None else rotation))
        every, keys = every.select(range(count)), keys[:count]
    scan = parts.keyed_scan(path, "NXtomo", every, keys, rotation, settings)
    scan.being_written = being_written

    def own(*names: str) -> list[str]:
        return [f"{detector.name}/{name}" for name in names]

    clocks = own(
        "start_time",
        "frame_start_time",
        "time_stamp",
        "timestamp",
        "time",
        "../actualTime/actualTime",
    )
    scan.times = parts.timestamps(entry, clocks, keys == parts.PROJECTION)
    sizes = ["sample/x_pixel_size", *own("x_pixel_size", "y_pixel_size")]
    scan.pixel_size_mm = parts.quantity(entry, sizes, LENGTH_MM)
    if not scan.pixel_size_mm and any(entry.get(name) is not None for name in sizes):
        scan.notes.append("Its pixel size has no usable unit or value; give it with --pixel-size.")
    if any(np.any(detector.get(name, False)) for name in ("x_flipped", "y_flipped")):
        scan.warnings.append(
            f"{path.name} says that its images are flipped. Volumes follow the images as they are "
            "stored, so they are turned or mirrored against the laboratory."
        )
    scan.distance_mm = parts.quantity(
        entry, ["sample/propagation_distance", *own("distance")], LENGTH_MM
    )
    energies = [
        "instrument/beam/incident_energy",
        "beam/incident_energy",
        "instrument/monochromator/energy",
    ]
    scan.energy_kev = parts.quantity(entry, energies, ENERGY_KEV, "keV")
    return scan
