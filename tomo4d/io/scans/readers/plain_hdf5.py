"""HDF5 files whose datasets' names say what they hold, such as those of NSLS-II's FXI."""

import re
from pathlib import Path

import h5py

from tomo4d.io.hdf5 import is_hdf5, open_hdf5, stacks
from tomo4d.io.scans.hdf5_datasets import scans_from
from tomo4d.io.scans.roles import role_of
from tomo4d.io.scans.scan import Scan
from tomo4d.settings.tomography import ScanSettings

RANK = 3.5


def read(path: Path, settings: ScanSettings) -> list[Scan]:
    if not is_hdf5(path):
        return []
    with open_hdf5(path) as file:
        found = {Path(name): item for name, item in stacks(file).items()}
        plain = [name for name in found if found[name].ndim > 2 and not role_of(name.name)]
        if len(plain) != 1:
            return []
        group = file[str(plain[0].parent)] if plain[0].parent.name else file
        logs = [
            item
            for name, item in group.items()
            if isinstance(item, h5py.Dataset) and item.ndim == 1 and item.size > 1
            if re.search(r"(?i)angle|theta|omega", name) and not role_of(name)
        ]
        # With neither flats nor angles, it may as well be a volume.
        if len(logs) != 1 and not any(
            role_of(n.name) == "flats" for n in found if n.parent == plain[0].parent
        ):
            return []
        named = {"data": found[plain[0]]} | ({"angles": logs[0]} if len(logs) == 1 else {})
        return scans_from(path, named, settings)
