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
from tomo4d.io.scans.hdf5_parts import images
from tomo4d.io.scans.readers import tiff_images
from tomo4d.io.scans.scan import Images, Scan
from tomo4d.io.scans.tiff_names import in_order
from tomo4d.io.tiff import is_tiff, tiff_stack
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


def _read(path: Path, settings: ScanSettings) -> list[Scan]:
    return next((scans for reader in _readers() if (scans := reader.read(path, settings))), [])


def find_scans(patterns: list[str], settings: ScanSettings, skip: set[Path]) -> list[Scan]:
    """`skip` holds what a glob or folder must not pick up: the reference, the labels and the output."""

    def wanted(path: Path) -> bool:
        return skip.isdisjoint([path.resolve(), *path.resolve().parents])

    named = {Path(pattern).expanduser().absolute() for pattern in patterns}
    paths = [path for pattern in patterns for path in expand(pattern)]
    paths = [path for path in paths if (len(paths) == 1 and path in named) or wanted(path)]
    tiffs = [path for path in paths if is_tiff(path)]
    if len(tiffs) > 1:
        root = Path(os.path.commonpath(tiffs))
        return tiff_images.read_files(tiffs, root, settings)

    scans = []
    for path in paths:
        if path.is_dir():
            found = _read_folder(path, settings, wanted if wanted(path) else lambda path: True)
        else:
            found = _read(path, settings)
        if not found and (path in named or len(paths) == 1):
            raise NotAScanError(_not_a_scan(path))
        scans += found
    if not scans:
        raise InputError(f"{', '.join(patterns)} holds no scan, other than the reference.")
    # A detector's own file often lies beside the NeXus file that links to it.
    linked = {file for scan in scans for file in scan.files if file != scan.path.resolve()}
    return [
        scan
        for scan in scans
        if scan.format.startswith("TIFF") or scan.path.resolve() not in linked
    ]


def _read_folder(
    folder: Path, settings: ScanSettings, wanted: Callable[[Path], bool]
) -> list[Scan]:
    entries = [
        e for e in in_order(list(folder.iterdir())) if wanted(e) and not e.name.startswith(".")
    ]
    containers = [
        entry for entry in entries if entry.suffix.lower() in hdf5.SUFFIXES and entry.is_file()
    ]
    if scans := [scan for file in containers for scan in _read(file, settings)]:
        return scans
    files = [file for entry in entries for file in (entry.iterdir() if entry.is_dir() else [entry])]
    tiffs = [file for file in files if is_tiff(file) and wanted(file)]
    return tiff_images.read_files(tiffs, folder, settings) if tiffs else []


def _stacks(file: h5py.File) -> dict[str, h5py.Dataset]:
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
            f"/{name} {item.shape}" for name, item in list(_stacks(file).items())[:8]
        )
    return (
        f"{path} is not NXtomo, Data Exchange or ALS 8.3.2. Name its parts with --datasets"
        f" data=PATH,flats=PATH,darks=PATH,angles=PATH. Its image stacks: {listing or 'none'}."
    )


def find_references(pattern: str, role: str) -> Images:
    """The flats or darks that --flats or --darks names: TIFFs, another scan's, or FILE::DATASET."""
    pattern, _, dataset = pattern.partition("::")
    paths = [
        file
        for path in expand(pattern)
        for file in (in_order(list(path.iterdir())) if path.is_dir() else [path])
    ]
    found = list(Images.of(tiff_stack(path) for path in paths if is_tiff(path)).items)
    for path in (path for path in paths if path.suffix.lower() in hdf5.SUFFIXES):
        scans = [] if dataset else _read(path, ScanSettings(angles="0:180"))
        with hdf5.open_hdf5(path) as file:
            if scans:
                found += (getattr(scans[0], role) or scans[0].projections).items
            elif dataset or len(stacks := _stacks(file)) == 1:
                found += images(hdf5.require(file, dataset or next(iter(stacks)))).items
            else:
                raise InputError(
                    f"{path} holds several stacks. Name one, as --{role} '{path}::/DATASET'."
                )
    if not found:
        raise InputError(f"--{role} {pattern} matches no TIFF or HDF5 images.")
    return Images(tuple(found))
