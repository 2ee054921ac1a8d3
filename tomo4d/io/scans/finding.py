"""From what the user typed (files, folders, globs) to scans as their readers see them."""

import glob
import os
import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

import h5py

from tomo4d.errors import InputError, NotAScanError
from tomo4d.io import hdf5
from tomo4d.io.scans import readers
from tomo4d.io.scans.readers import tiff_images
from tomo4d.io.scans.roles import names_only
from tomo4d.io.scans.scan import ROLES, Scan
from tomo4d.io.scans.tiff_names import in_order
from tomo4d.io.tiff import is_tiff
from tomo4d.settings.tomography import ScanSettings


def expand(pattern: str) -> list[Path]:
    """A name that exists is taken as it is, even with brackets in it."""
    path = Path(pattern).expanduser().absolute()
    found = [path] if path.exists() else [Path(p) for p in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not found:
        raise InputError(
            f"Nothing matches {pattern}." if "*" in pattern else f"{pattern} does not exist."
        )
    return in_order(found)


@cache
def _readers() -> list[ModuleType]:
    found = pkgutil.iter_modules(readers.__path__, f"{readers.__name__}.")
    return sorted((import_module(module.name) for module in found), key=lambda reader: reader.RANK)


def read_file(path: Path, settings: ScanSettings) -> list[Scan]:
    return next((scans for reader in _readers() if (scans := reader.read(path, settings))), [])


def find_scans(patterns: list[str], settings: ScanSettings, skip: set[Path]) -> list[Scan]:
    """`skip` holds what a glob or folder must not pick up: the reference, the labels and the output."""

    def wanted(path: Path) -> bool:
        return skip.isdisjoint([path.resolve(), *path.resolve().parents])

    typed = [pattern.partition("::")[::2] for pattern in patterns]
    named = {Path(name).expanduser().absolute() for name, _ in typed}
    chosen = [(path, entry) for name, entry in typed for path in expand(name)]
    chosen = [(p, e) for p, e in chosen if e or (len(chosen) == 1 and p in named) or wanted(p)]
    paths = [path for path, _ in chosen]
    tiffs = [path for path in paths if is_tiff(path)]
    if len(tiffs) > 1:
        root = Path(os.path.commonpath(tiffs))
        return tiff_images.read_files(tiffs, root, settings)

    scans = []
    for path, entry in chosen:
        if path.is_dir():
            found = _read_folder(path, settings, wanted if wanted(path) else lambda path: True)
        else:
            found = read_file(path, settings)
        if not found and (
            len(paths) == 1 or (path in named and not _holds_references(path, paths))
        ):
            raise NotAScanError(_not_a_scan(path))
        scans += of_entry(found, entry) if entry else found
    if not scans:
        raise InputError(f"{', '.join(patterns)} holds no scan, other than the reference.")
    return scans


def of_entry(scans: list[Scan], entry: str) -> list[Scan]:
    """Those in one group of a file, as in FILE::/entry0001."""
    group = f"/{entry.strip('/')}/"
    if not (found := [scan for scan in scans if f"{scan.entry}/".startswith(group)]) and scans:
        listing = ", ".join(list(dict.fromkeys(scan.entry for scan in scans))[:8])
        raise InputError(
            f"{scans[0].path} has no scan in {entry}. Its entries: {listing or 'none'}."
        )
    return found


def _holds_references(path: Path, others: list[Path]) -> bool:
    return any(names_only(path.stem, role, other.stem) for other in others for role in ROLES)


def _read_folder(
    folder: Path, settings: ScanSettings, wanted: Callable[[Path], bool]
) -> list[Scan]:
    entries = [
        e for e in in_order(list(folder.iterdir())) if wanted(e) and not e.name.startswith(".")
    ]
    containers = [
        entry for entry in entries if entry.suffix.lower() in hdf5.SUFFIXES and entry.is_file()
    ]
    scans = [scan for file in containers for scan in read_file(file, settings)]
    if any(scan.projections for scan in scans):
        return scans
    for _ in range(2):  # Each time point may have a folder, with others inside it.
        entries = [
            inner
            for entry in entries
            for inner in (entry.iterdir() if entry.is_dir() else [entry])
            if wanted(inner) and not inner.name.startswith(".")
        ]
        if tiffs := list(filter(is_tiff, entries)):
            return tiff_images.read_files(tiffs, folder, settings)
    return scans


def distinct_stacks(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Each once, by its shallowest path."""
    found = {item.id: (name, item) for name, item in reversed(hdf5.stacks(file).items())}
    return dict(sorted(found.values(), key=lambda pair: pair[0]))


def _not_a_scan(path: Path) -> str:
    if not hdf5.is_hdf5(path):
        return (
            f"{path} is not a scan. Give an HDF5, NeXus, TIFF, NumPy or MATLAB file, or a folder of"
            " TIFFs."
        )
    with hdf5.open_hdf5(path) as file:
        listing = ", ".join(
            f"/{name} {item.shape}" for name, item in list(distinct_stacks(file).items())[:8]
        )
    return (
        f"{path} is not NXtomo, Data Exchange or ALS 8.3.2. Name its parts with --datasets"
        f" data=PATH,flats=PATH,darks=PATH,angles=PATH. Its image stacks: {listing or 'none'}."
    )
