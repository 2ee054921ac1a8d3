"""TIFF folders and stacks, with the flats, darks and angles that lie beside them."""

import re
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.scans import tiff_names
from tomo4d.io.scans.als_header import apply_header
from tomo4d.io.scans.angle_list import read_angle_list
from tomo4d.io.scans.scan import MAX_IMAGES, Images, References, Role, Scan, check_stack
from tomo4d.io.tiff import is_tiff, tiff_stack
from tomo4d.settings.tomography import ScanSettings

RANK = 5


@dataclass(frozen=True)
class Sinograms:
    """Images that each hold one detector row, seen as projections."""

    rows: Images
    files: tuple[Path, ...]
    shape: tuple[int, int, int]
    dtype: np.dtype
    packed: tuple[int, int]

    def read(self, images: slice, rows: slice, out: np.ndarray) -> None:
        chosen = self.rows.select(range(rows.start, rows.stop))
        out[...] = chosen.read(np.arange(images.start, images.stop)).swapaxes(0, 1)


def read(path: Path, settings: ScanSettings) -> list[Scan]:
    return read_files([path], path.parent, settings) if is_tiff(path) else []


def read_files(files: list[Path], root: Path, settings: ScanSettings) -> list[Scan]:
    """One scan for each multi-page file, or for each folder of single images."""
    if len(files) > MAX_IMAGES:
        raise InputError(f"{root} holds over {MAX_IMAGES:,} images.")
    found = tiff_names.sort_files(files, root)
    if tiff_stack(found.projections[0]).shape[0] > 1 and not settings.sinograms:
        sets = [[file] for file in found.projections]
    else:
        sets = [
            list(members) for _, members in groupby(found.projections, lambda file: file.parent)
        ]
    scans = [_scan(members, found, root, settings) for members in sets]
    if found.strays:
        names = ", ".join(file.name for file in found.strays[:5])
        scans[0].notes.append(f"{len(found.strays)} other images are left out: {names}.")
    return scans


def references_among(files: list[Path], role: Role) -> dict[Path, References]:
    return {file: References(Images.of([tiff_stack(file)])) for file in files}


def _scan(files: list[Path], found: tiff_names.Sorted, root: Path, settings: ScanSettings) -> Scan:
    folder = files[0].parent
    images = Images.of(map(tiff_stack, files))
    scan = Scan(files[0] if len(files) == 1 else folder, "TIFF", images)
    if settings.sinograms or len(images) == 1:
        shape = images.shape[0], len(images), images.shape[1]
        check_stack(scan.path, shape, images.dtype)
        scan.format = "TIFF sinograms"
        scan.projections = Images.of([Sinograms(images, tuple(files), shape, images.dtype, (1, 1))])
    else:
        _note_gaps(scan, files, found)

    def references(role: str) -> list[Path]:
        given = getattr(found, role)
        near = [file for file in given if file.parent == folder]
        shared = [
            file for file in given if file.parent not in {p.parent for p in found.projections}
        ]
        return near or shared or _beside(role, files[0], scan)

    flats = [] if settings.flats else references("flats")
    scan.flats = Images.of(map(tiff_stack, flats))
    scan.darks = Images.of(map(tiff_stack, [] if settings.darks else references("darks")))
    if flats and len(flats) == len(scan.flats):
        scan.flat_places = tiff_names.flat_places(flats, files)

    for place in dict.fromkeys([folder, root, folder.parent]):
        if headers := sorted(place.glob("*.sct")):
            text = headers[0].read_text(encoding="utf-8", errors="replace")
            apply_header(
                scan,
                dict(re.findall(r"^-(\S+)[ \t]+(.*)", text, re.MULTILINE)),
                [f.name for f in flats],
            )
            scan.format = "ALS 8.3.2 TIFF"
            break
        lists = [
            f
            for f in place.iterdir()
            if re.fullmatch(r"(?i)[^.]*(angle|theta).*\.(txt|csv|tsv|dat)", f.name)
        ]
        if len(lists) == 1 and not settings.angles:
            scan.angles, scan.unit_guess = read_angle_list(lists[0], settings.angle_unit)
            scan.notes.append(f"The angles come from {lists[0]}.")
            break
    return scan


def _beside(role: str, projection: Path, scan: Scan) -> list[Path]:
    """Flats or darks that were not among the given files: in the same folder, or one up."""
    if scan.format == "TIFF sinograms":
        return []
    sample = re.sub(r"\d+", "#", projection.stem.casefold())

    def named(path: Path) -> bool:
        return tiff_names.role_of(re.sub(r"\d+", "#", path.stem.casefold()), sample) == role

    for folder in projection.parent, projection.parent.parent:
        entries = [
            entry for entry in folder.iterdir() if named(entry) and _may_hold(entry, projection)
        ]
        inside = [
            file for entry in entries for file in (entry.iterdir() if entry.is_dir() else [entry])
        ]
        if files := list(filter(is_tiff, inside)):
            scan.notes.append(
                f"The {role} come from {entries[0]}" + (" and others." if len(entries) > 1 else ".")
            )
            return tiff_names.in_order(files)
    return []


def _may_hold(entry: Path, projection: Path) -> bool:
    """A neighbouring folder counts only by a plain name: `white_sand` is another sample."""
    plain = re.fullmatch(
        r"(?i)(flat|dark|white)s?[-_ ]?(fields?)?[-_ ]?(before|after)?", entry.name
    )
    return entry != projection.parent and bool(plain or not entry.is_dir())


def _note_gaps(scan: Scan, files: list[Path], found: tiff_names.Sorted) -> None:
    numbers = tiff_names.numbers(files)
    if numbers is None or len(files) < 3:
        return
    steps = np.diff(numbers)
    if not steps.all():
        twin = int(np.flatnonzero(steps == 0)[0])
        raise InputError(
            f"{files[twin]} and {files[twin + 1].name} have the same number. Remove one."
        )
    # Flats and darks may have used up some numbers in the middle of the scan.
    others = [tiff_names.numbers(kind) for kind in (found.flats, found.darks) if kind]
    used = np.setdiff1d(np.concatenate([[], *(n for n in others if n is not None)]), numbers)
    places, step = numbers - np.searchsorted(used, numbers), int(steps.min())
    steps = np.diff(places)
    if (steps == step).all() or np.mean(steps == step) < 0.8 or (steps % step).any():
        return
    scan.numbers = (places - places[0]) // step
    gaps = [
        f"{numbers[i] + step}" + (f" to {numbers[i + 1] - step}" if steps[i] > 2 * step else "")
        for i in np.flatnonzero(steps > step)[:10]
    ]
    scan.warnings.append(
        f"Images are missing from {scan.path}: number {', '.join(gaps)}. The others keep their own"
        " angles."
    )
