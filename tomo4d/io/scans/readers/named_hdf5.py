"""Any HDF5 file, with its datasets named by the user."""

from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.hdf5 import is_hdf5, open_hdf5, require
from tomo4d.io.scans import hdf5_parts as parts
from tomo4d.io.scans.scan import Images, Scan
from tomo4d.settings.tomography import ScanSettings

RANK = 0


def read(path: Path, settings: ScanSettings) -> list[Scan]:
    if not settings.datasets or not is_hdf5(path):
        return []
    if "data" not in settings.datasets:
        raise InputError("--datasets must name the projections, as data=PATH.")
    with open_hdf5(path) as file:
        named = {role: require(file, name) for role, name in settings.datasets.items()}
        every = Images.of(
            [parts.stack(named["data"], settings.sinograms or named["data"].ndim == 2)]
        )
        keys = parts.log(named["keys"]) if "keys" in named else np.zeros(len(every))
        scan: Scan = parts.keyed_scan(path, "HDF5", every, keys, named.get("angles"), settings)
        if "flats" in named:
            scan.flats, scan.flat_places = parts.images(named["flats"]), None
        scan.darks = parts.images(named.get("darks")) or scan.darks
        scan.times = parts.timestamps(
            file, [settings.datasets.get("times", "/")], keys == parts.PROJECTION
        )
        return [scan]
