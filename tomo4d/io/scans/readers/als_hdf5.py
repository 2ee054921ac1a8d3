"""The older HDF5 layout of ALS beamline 8.3.2: one group, with a dataset for each image."""

import re
from pathlib import Path

import h5py
from natsort import natsorted

from tomo4d.io.hdf5 import is_hdf5, open_hdf5, require, text, walk
from tomo4d.io.scans.als_header import apply_header
from tomo4d.io.scans.hdf5_stacks import time_points
from tomo4d.io.scans.scan import Images, Scan
from tomo4d.settings.tomography import ScanSettings

RANK = 3


def read(path: Path, settings: ScanSettings) -> list[Scan]:
    if not is_hdf5(path):
        return []
    with open_hdf5(path) as file:
        groups = (item for _, item in walk(file, 4) if isinstance(item, h5py.Group))
        group = next((group for group in groups if "nangles" in group.attrs), None)
        if group is None:
            return []
        names: dict[str, list[str]] = {"": [], "bak": [], "drk": []}
        for name in natsorted(group):
            if found := re.search(r"(bak|drk)?(_\d+)+\.tif$", name):
                names[found[1] or ""].append(name)
        projections, flats, darks = (
            Images.of(time_points(require(group, n))[0] for n in kind) for kind in names.values()
        )
        scan = Scan(path, "ALS 8.3.2 HDF5", projections, flats=flats, darks=darks)
        apply_header(scan, {name: text(value) for name, value in group.attrs.items()}, names["bak"])
        return [scan]
