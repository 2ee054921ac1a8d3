"""Any HDF5 file, with its datasets named by the user."""

from pathlib import Path

from tomo4d.errors import InputError
from tomo4d.io.hdf5 import is_hdf5, open_hdf5, require
from tomo4d.io.scans.hdf5_datasets import scans_from
from tomo4d.io.scans.scan import Scan
from tomo4d.settings.tomography import ScanSettings

RANK = 0


def read(path: Path, settings: ScanSettings) -> list[Scan]:
    if not settings.datasets or not is_hdf5(path):
        return []
    if "data" not in settings.datasets:
        raise InputError("--datasets must name the projections, as data=PATH.")
    with open_hdf5(path) as file:
        named = {str(role): require(file, name) for role, name in settings.datasets.items()}
        return scans_from(path, named, settings)
