"""TIFF folders and stacks, with the flats, darks and logs that lie beside them."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.scans import tiff_logs, tiff_names
from tomo4d.io.scans.angle_list import angle_range
from tomo4d.io.scans.neighbours import files_in, neighbours
from tomo4d.io.scans.roles import numbers_in, role_of
from tomo4d.io.scans.scan import MAX_IMAGES, ROLES, Images, References, Role, Scan
from tomo4d.io.scans.tiff_order import Ordered, arrange
from tomo4d.io.scans.tiff_stacks import from_sinograms, time_points_of
from tomo4d.io.scans.tomcat_log import TomcatLog, find_tomcat_log
from tomo4d.io.tiff import is_tiff, tiff_stack
from tomo4d.settings.tomography import ScanSettings

RANK = 5


def read(path: Path, settings: ScanSettings) -> list[Scan]:
    return read_files([path], path.parent, settings) if is_tiff(path) else []


def read_files(files: list[Path], root: Path, settings: ScanSettings) -> list[Scan]:
    """One scan for each multi-page file, or for each folder of single images."""
    if len(files) > MAX_IMAGES:
        raise InputError(f"{root} holds over {MAX_IMAGES:,} images.")
    found = tiff_names.sort_files(files, root)
    stacked = tiff_stack(found.projections[0]).shape[0] > 1
    if stacked and not (settings.sinograms and len(found.projections) > 1):
        sets = {file: [file] for file in found.projections}
    else:
        sets = {f: list(members) for f, members in groupby(found.projections, lambda p: p.parent)}
    reading = _Reading(found, sets, root, settings, tiff_logs.AngleLogs(root, settings))
    scans = [scan for members in sets.values() for scan in reading.scans(members)]
    if found.strays:
        names = ", ".join(file.name for file in found.strays[:5])
        scans[0].notes.append(f"{len(found.strays)} other images are left out: {names}.")
    return scans


def references_among(files: list[Path], role: Role) -> dict[Path, References]:
    """Of the files that --flats or --darks names, which may be the whole of another scan."""
    if not files:
        return {}
    root = Path(os.path.commonpath([file.parent for file in files]))
    names = [str(file.relative_to(root).with_suffix("")) for file in files]
    sample = os.path.commonprefix(names)  # noqa: RUF071
    roles = [role_of(name, sample) for name in names]
    chosen = [file for file, own in zip(files, roles, strict=True) if own == role]
    if not chosen and len(files) > 3 and (log := find_tomcat_log(files[0])):
        ordered = arrange(files, None, False)[0]
        if ordered.counter is not None and len(files) > log.count("projections"):
            chosen = _split_sequence(ordered, log.places(ordered.files[0], ordered.counter), log)[
                role
            ]
    if not chosen and any(roles) and role_of(root.name) != role:
        raise InputError(
            f"--{role} names {root}, which holds a scan with no {role} of its own. Give a quoted"
            f" glob for the {role}."
        )
    chosen = chosen or [file for file, own in zip(files, roles, strict=True) if own is None]
    return {file: References(Images.of([tiff_stack(file)])) for file in chosen}


def _split_sequence(ordered: Ordered, places: np.ndarray, log: TomcatLog) -> dict[str, list[Path]]:
    dark, taken = places < -log.count("flats"), (places >= 0) & (places < log.count("projections"))
    kinds = {"darks": dark, "flats": ~dark & ~taken, "projections": taken}
    return {kind: [ordered.files[i] for i in np.flatnonzero(on)] for kind, on in kinds.items()}


@dataclass
class _Reading:
    found: tiff_names.Sorted
    sets: dict[Path, list[Path]]  # the projections, by their folder or their one file
    root: Path
    settings: ScanSettings
    logs: tiff_logs.AngleLogs
    _pages: dict[tuple[Path, ...], Images] = field(default_factory=dict)

    def scans(self, files: list[Path]) -> list[Scan]:
        if len(files) > 1 and not self.settings.sinograms:
            listed = self.logs.degrees(files, len(self.found.projections))
            is_range = angle_range(self.settings.angles or "") is not None
            return [self._folder(ordered) for ordered in arrange(files, listed, is_range)]
        path = files[0] if len(files) == 1 else files[0].parent
        pages = Images.of(map(tiff_stack, arrange(files, None, False)[0].files))
        rows = self.settings.sinograms or len(pages) == 1
        if len(files) > 1:
            stacks = [from_sinograms(path, pages)]
        else:
            stacks = time_points_of(path, pages, self.settings.sinograms)
        scans = [Scan(path, "TIFF sinograms" if rows else "TIFF", images) for images in stacks]
        for scan in scans:
            flats = self._add_references(scan, Ordered(files), {})
            self.logs.apply(scan, Ordered(files), flats)
        return scans

    @cached_property
    def _by_folder(self) -> dict[Role, dict[Path, list[Path]]]:
        grouped: dict[Role, dict[Path, list[Path]]] = {role: {} for role in ROLES}
        for role in ROLES:
            for file in getattr(self.found, role):
                grouped[role].setdefault(file.parent, []).append(file)
        return grouped

    def _images(self, files: list[Path]) -> Images:
        """Many scans may share their flats, whose headers are then read once."""
        if tuple(files) not in self._pages:
            self._pages[tuple(files)] = Images.of(map(tiff_stack, files))
        return self._pages[tuple(files)]

    def _folder(self, ordered: Ordered) -> Scan:
        whole, own = ordered, {}
        log = None if ordered.counter is None else find_tomcat_log(ordered.files[0])
        if log and ordered.counter is not None:
            places = log.places(ordered.files[0], ordered.counter)
            own = _split_sequence(ordered, places, log)
            taken = (places >= 0) & (places < log.count("projections"))
            ordered = Ordered(own["projections"], ordered.counter[taken])
        scan = Scan(whole.files[0].parent, "TIFF", Images.of(map(tiff_stack, ordered.files)))
        flats = self._add_references(scan, ordered, own)
        self._note_gaps(scan, ordered)
        if log:
            log.apply(scan, places[taken])
        self.logs.apply(scan, ordered, flats)
        return scan

    def _add_references(
        self, scan: Scan, ordered: Ordered, own: dict[str, list[Path]]
    ) -> list[Path]:
        """It returns the flats' files."""
        flats, darks = (
            []
            if getattr(self.settings, role)
            else own.get(role) or self._references(role, scan, ordered.files[0])
            for role in ROLES
        )
        scan.flats, scan.darks = self._images(flats), self._images(darks)
        if flats and (places := tiff_names.flat_places(flats, ordered.counter)) is not None:
            pages = [source.shape[0] for source in scan.flats.sources]
            scan.flat_places = np.minimum(places, len(scan.projections)).repeat(pages)
        return flats

    def _references(self, role: Role, scan: Scan, projection: Path) -> list[Path]:
        """The nearest to the scan: in its own folder, with its own number, or shared by all."""
        folder, by_folder = projection.parent, self._by_folder[role]
        place = projection if projection in self.sets else folder
        given = near = by_folder.get(folder, [])
        if not near:
            apart = [other for other in by_folder if other not in self.sets]
            for above in (folder, *folder.parents):
                if inside := [other for other in apart if other.is_relative_to(above)]:
                    rivals = (s for s in self.sets if s != place and above in s.parents)
                    theirs = {above / s.relative_to(above).parts[0] for s in rivals}
                    ours = (f for f in inside if theirs.isdisjoint([f, *f.parents]))
                    given = [file for other in ours for file in by_folder[other]]
                    break
        if len(self.sets) > 1 and not (near and place == folder):
            given = self._with_number_of(place, given)
        return given or _beside(role, projection, scan)

    def _with_number_of(self, place: Path, files: list[Path]) -> list[Path]:
        """`flat_2` is for `scan_2`, if the flats are numbered as the scans are."""

        def label(path: Path, is_file: bool) -> tuple[int, ...]:
            name = path.relative_to(self.root)
            return tuple(numbers_in(str(name.with_suffix("") if is_file else name)))

        stacked = place.is_file()
        labels = [label(file if stacked else file.parent, stacked) for file in files]
        if set(labels) != {label(other, stacked) for other in self.sets}:
            return files
        return [f for f, own in zip(files, labels, strict=True) if own == label(place, stacked)]

    def _note_gaps(self, scan: Scan, ordered: Ordered) -> None:
        numbers = ordered.counter
        if numbers is None or len(numbers) < 3:
            return
        # Flats and darks may have used up some numbers in the middle of the scan.
        kinds = (
            self._by_folder[role].get(scan.path) or getattr(self.found, role) for role in ROLES
        )
        others = [tiff_names.numbers(kind) for kind in kinds if kind]
        used = np.setdiff1d(np.concatenate([[], *(n for n in others if n is not None)]), numbers)
        places, step = numbers - np.searchsorted(used, numbers), int(np.diff(numbers).min())
        steps = np.diff(places)
        if (steps == step).all() or (steps % step).any():
            return
        scan.numbers = (places - places[0]) // step
        gaps = [
            f"{numbers[i] + step}" + (f" to {numbers[i + 1] - step}" if steps[i] > 2 * step else "")
            for i in np.flatnonzero(steps > step)[:10]
        ]
        scan.warnings.append(
            f"Images are missing from {scan.path}: number {', '.join(gaps)}. The others keep their"
            " own angles."
        )


def _beside(role: Role, projection: Path, scan: Scan) -> list[Path]:
    """Flats or darks that were not among the given files: in the same folder, or one up."""
    if scan.format == "TIFF sinograms":
        return []
    folder, single = projection.parent, scan.path != projection

    def loose(place: Path) -> list[Path]:
        """Single images go by any name with the word in it. A stack may be another sample."""
        named = (
            f for f in place.iterdir() if role_of(f.stem, projection.stem) == role and is_tiff(f)
        )
        return [
            f for f in tiff_names.in_order(list(named)) if single or tiff_stack(f).shape[0] == 1
        ]

    for find in (
        lambda: (not single and neighbours(projection, role, is_tiff)) or loose(folder),
        lambda: neighbours(folder / "#", role, is_tiff),
        lambda: neighbours(folder, role, is_tiff) + loose(folder.parent),
    ):
        if files := list(dict.fromkeys(filter(is_tiff, files_in(entries := find())))):
            more = " and others." if len(set(entries)) > 1 else "."
            scan.notes.append(f"The {role} come from {entries[0]}{more}")
            return files
    return []
