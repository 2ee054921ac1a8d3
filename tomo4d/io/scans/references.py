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
from tomo4d.io.scans.roles import is_unsure, places_by_name, role_of
from tomo4d.io.scans.scan import ROLES, Images, References, Role, Scan
from tomo4d.io.tiff import is_tiff
from tomo4d.settings.tomography import ScanSettings

_SAME_MONITOR = 10  # times; readings any further apart are of different instruments
_SAME_PROFILE = 0.1  # of the mean; flats differ from one another by less


def find_references(pattern: str, role: Role) -> References:
    """What --flats or --darks names: images, another scan's flats or darks, or FILE::DATASET."""
    pattern, _, inside = pattern.partition("::")
    paths = expand(pattern)
    if not (found := _from_paths(paths, role, inside)):
        raise InputError(f"--{role} {pattern} matches no TIFF, HDF5 or NumPy images.")
    first = found.images.sources[0].files[0] if found.images else paths[0]
    unnamed = is_tiff(first) and not role_of(f"{first.parent.name} {first.stem}")
    if role == "flats" and unnamed and len(found.images) > 2 and _differ(found.images):
        raise InputError(
            f"The images of --flats {pattern} differ as projections do. Give only the flats, or put"
            " them in a folder called flats."
        )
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
    named = None if is_unsure(scan.path.stem) else role_of(scan.path.stem)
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
    profiles = profiles[
        :, profiles.mean(axis=0) >= profiles.mean() / 2
    ]  # The beam may have been off.
    return bool(np.ptp(profiles / profiles.mean(axis=0).clip(1e-9), axis=1).max() > _SAME_PROFILE)


def with_references(scans: list[Scan], given: dict[Role, References], spare: bool) -> list[Scan]:
    """With `spare`, the `given` ones serve only scans that have none of their own."""
    # A detector's own file, or one of flats, often lies beside the scan that uses it.
    used = {f for s in scans if "TIFF" not in s.format for f in s.files if f != s.path.resolve()}
    for scan in scans:
        _drop_reference_scan(scan)
        for role in ROLES:
            if role in given and not (spare and getattr(scan, role)):
                # Before and after say nothing about one scan of several.
                alone = len(scans) == 1
                _lend(scan, role, given[role] if alone else replace(given[role], places=None))
            elif not getattr(scan, role):
                used |= {path.resolve() for path in _take_from_neighbours(scan, role)}
    scans = [scan for scan in scans if scan.path.resolve() not in used]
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


def _drop_reference_scan(scan: Scan) -> None:
    """TIFFs called `ref` may be flats, or a reference scan."""
    if "TIFF" not in scan.format:
        return
    sample = scan.projections.items[0][0].files[0].stem
    files = [source.files[0] for source, _ in scan.flats.items]
    unsure = np.array(
        [is_unsure(f"{f.parent.name * (f.parent != scan.path)} {f.stem}", sample) for f in files]
    )
    if unsure.sum() > 2 and _differ(scan.flats.select(np.flatnonzero(unsure))):
        scan.adopt("flats", References(scan.flats.select(np.flatnonzero(~unsure))))
        scan.notes.append(f"Images like {files[unsure.argmax()]} are not flats, and are left out.")


def _take_from_neighbours(scan: Scan, role: Role) -> list[Path]:
    """For raw counts in one file; the reader of TIFFs has searched already. It returns those used."""
    raw = scan.projections and scan.projections.dtype.kind != "f"
    if "TIFF" in scan.format or not raw or (role_of(scan.path.stem) and scan.angles is None):
        return []
    entries = neighbours(scan.path, role, lambda path: is_tiff(path) or _is_container(path))
    entries = [entry for entry in entries if not is_unsure(entry.stem, scan.path.stem)]
    found = _from_paths(entries, role)
    if not found.images or found.images.shape != scan.projections.shape:
        return []
    _lend(scan, role, found)
    scan.notes.append(f"The {role} come from {', '.join(entry.name for entry in entries[:3])}.")
    return entries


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
