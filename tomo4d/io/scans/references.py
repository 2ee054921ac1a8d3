"""Flats and darks from outside a scan: from --flats and --darks, its neighbours, or its series."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from tomo4d.errors import InputError
from tomo4d.io import hdf5
from tomo4d.io.scans import hdf5_parts, hdf5_stacks
from tomo4d.io.scans.finding import distinct_stacks, expand, of_entry, read_file
from tomo4d.io.scans.neighbours import files_in, neighbours
from tomo4d.io.scans.readers import arrays, tiff_images
from tomo4d.io.scans.roles import places_by_name, role_of
from tomo4d.io.scans.scan import ROLES, Images, References, Role, Scan
from tomo4d.io.tiff import is_tiff
from tomo4d.settings.tomography import ScanSettings

_SAME_MONITOR = 10  # times; readings any further apart are of different instruments
_SAME_PROFILE = 0.1  # of the mean; flats differ from one another by less


def find_references(pattern: str, role: Role) -> References:
    """What --flats or --darks names: images, another scan's flats or darks, or FILE::DATASET."""
    pattern, _, inside = pattern.partition("::")
    if not (found := _from_paths(expand(pattern), role, inside)):
        raise InputError(f"--{role} {pattern} matches no TIFF, HDF5 or NumPy images.")
    return found


def _is_container(path: Path) -> bool:
    return path.suffix.lower() in (*hdf5.SUFFIXES, *arrays.SUFFIXES) and path.is_file()


def _from_paths(entries: list[Path], role: Role, inside: str = "") -> References:
    files = [file for file in files_in(entries) if is_tiff(file) or _is_container(file)]
    subfolders = [inner for inner in files_in(entries) if inner.is_dir()]
    files += filter(is_tiff, files_in([f for f in subfolders if role_of(f.name) == role]))
    containers = list(filter(_is_container, files))
    containers = [file for file in containers if role_of(file.stem) == role] or containers
    found = tiff_images.references_among(list(filter(is_tiff, files)), role)
    found |= {file: _from_file(file, role, inside) for file in containers}
    if not found:
        return References()
    names = [
        f"{f.parent.name} {f.stem}" for f, part in found.items() for _ in range(len(part.images))
    ]
    return replace(References.joined(list(found.values())), places=places_by_name(names))


def _from_file(path: Path, role: Role, inside: str) -> References:
    if path.suffix.lower() in arrays.SUFFIXES:
        return References(arrays.references_in(path, role, inside))
    with hdf5.open_hdf5(path) as file:
        if inside and not isinstance(file.get(inside), h5py.Group):
            return References(hdf5_stacks.images(hdf5.require(file, inside)))
    scans = read_file(path, ScanSettings(angles="0:180"))
    scans = of_entry(scans, inside) if inside else scans
    if own := next((scan.references(role) for scan in scans if scan.references(role)), None):
        return own
    if scans:
        return _projections_as(role, scans[0])
    with hdf5.open_hdf5(path) as file:
        stacks = distinct_stacks(file)
        groups = dict.fromkeys(item.parent for item in stacks.values())
        if named := next(
            filter(None, (hdf5_parts.named_references(g, role) for g in groups)), None
        ):
            return named
        if len(stacks) == 1 and not role_of(Path(name := next(iter(stacks))).name):
            return References(hdf5_stacks.images(stacks[name]))
    raise InputError(
        f"{path} has no stack that is named as {role}. Name one, as --{role} '{path}::/DATASET'."
    )


def _projections_as(role: Role, scan: Scan) -> References:
    """Beamlines often take flats or darks as a scan of their own, in which nothing turns."""
    named = role_of(scan.path.stem)
    if scan.projections and named is None and not (scan.flats or scan.darks):
        turns = read_file(scan.path, ScanSettings(angle_unit="degrees"))[0].angles is not None
        named = None if turns or (role == "flats" and _differ(scan.projections)) else role
    if named != role or not scan.projections:
        raise InputError(
            f"--{role} {scan.path} is a scan with no {role} of its own. If its images are {role},"
            f" name their dataset, as --{role} '{scan.path}::/DATASET'."
        )
    return References(scan.projections, None, scan.exposures, scan.monitor, None, scan.flips)


def _differ(images: Images) -> bool:
    picks = np.unique(np.linspace(0, len(images) - 1, 4).astype(int))
    rows = np.unique(np.linspace(0, images.shape[0] - 1, 32).astype(int))
    bands = np.array_split(images.select(picks).read(rows), min(16, images.shape[1]), axis=2)
    profiles = np.array([band.mean(axis=(1, 2)) for band in bands])
    return bool(np.ptp(profiles / profiles.mean(axis=0).clip(1e-9), axis=1).max() > _SAME_PROFILE)


def with_references(scans: list[Scan], given: dict[Role, References], spare: bool) -> list[Scan]:
    """With `spare`, the `given` ones serve only scans that have none of their own."""
    for role in ROLES:
        for scan in scans:
            if role in given and not (spare and getattr(scan, role)):
                # Before and after say nothing about one scan of several.
                _lend(
                    scan,
                    role,
                    given[role] if len(scans) == 1 else replace(given[role], places=None),
                )
            elif not getattr(scan, role):
                _take_from_neighbours(scan, role)
    # A detector's own file, or one of flats, often lies beside the scan that uses it.
    used = {file.resolve() for s in scans for file in s.files if file.resolve() != s.path.resolve()}
    scans = [s for s in scans if "TIFF" in s.format or s.path.resolve() not in used]
    for role in ROLES:
        _share(scans, role)
    for scan in scans:
        logs = [log for log in (scan.monitor, scan.flat_monitor) if log is not None]
        if (
            scan.monitor is None or np.ptp(np.concatenate(logs)) == 0
        ):  # A constant is a placeholder.
            scan.monitor = scan.flat_monitor = None
    return scans


def _lend(scan: Scan, role: Role, references: References) -> None:
    scan.adopt(role, references)
    if role == "flats" and scan.monitor is not None and scan.flat_monitor is not None:
        ratio = np.median(scan.monitor) / np.median(scan.flat_monitor)
        if not 1 / _SAME_MONITOR < ratio < _SAME_MONITOR:
            scan.flat_monitor = None


def _take_from_neighbours(scan: Scan, role: Role) -> None:
    """For raw counts in one file. The reader of TIFFs has searched already."""
    if "TIFF" in scan.format or not scan.projections or scan.projections.dtype.kind == "f":
        return
    if role_of(scan.path.stem) and scan.angles is None:
        return
    entries = neighbours(scan.path, role, lambda path: is_tiff(path) or _is_container(path))
    found = _from_paths(entries, role)
    if found.images and found.images.shape == scan.projections.shape:
        _lend(scan, role, found)
        scan.notes.append(f"The {role} come from {', '.join(entry.name for entry in entries[:3])}.")


def _share(scans: list[Scan], role: Role) -> None:
    """A scan with no flats or darks of its own takes the latest ones, or else the first to come."""
    lender = next((scan for scan in scans if getattr(scan, role)), None)
    for scan in scans:
        if getattr(scan, role):
            lender = scan
        elif lender:
            _lend(scan, role, lender.references(role).latest())
            if lender.path != scan.path:
                scan.notes.append(f"It has no {role}, so those of {lender.path.name} are used.")
