"""Scans from HDF5 datasets that follow no standard."""

from pathlib import Path

import h5py
import numpy as np

from tomo4d.io.scans import hdf5_parts as parts
from tomo4d.io.scans.hdf5_stacks import images, time_points
from tomo4d.io.scans.scan import ROLES, Images, References, Scan
from tomo4d.settings.tomography import ScanSettings


def scans_from(path: Path, named: dict[str, h5py.Dataset], settings: ScanSettings) -> list[Scan]:
    """`named` is by the roles of --datasets. Flats and darks are also sought beside the data."""
    data, scans = named["data"], []
    sinograms = settings.sinograms or data.ndim == 2
    stacks = time_points(data, sinograms, named.get("keys", named.get("angles")))
    for index, stack in enumerate(stacks):
        logs = parts.Logs.of(stacks, index)
        keys = logs.values(named["keys"]) if "keys" in named else np.zeros(logs.count)
        scan, chosen = (
            parts.keyed_scan(path, "HDF5", Images.of([stack]), keys),
            keys == parts.PROJECTION,
        )
        scan.angles, scan.unit_guess = parts.angles(named.get("angles"), logs, settings, chosen)
        for role in ROLES:
            if role in named:
                scan.adopt(role, References(images(named[role])))
            elif not getattr(scan, role):
                scan.adopt(role, parts.named_references(data.parent, role, Path(data.name).name))
        clocks = [settings.datasets.get("times", "/")]
        scan.times = parts.timestamps(data.file, clocks, logs, chosen)
        scans.append(scan)
    return scans
