"""The angles, times and monitor counts of TIFF scans, from the text files that come with them."""

import re
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.scans.als_header import apply_header
from tomo4d.io.scans.angle_list import angle_range, read_angle_list
from tomo4d.io.scans.imat_log import find_imat_log, is_imat_log, read_imat_log
from tomo4d.io.scans.scan import Scan
from tomo4d.io.scans.tiff_order import Ordered
from tomo4d.settings.tomography import ScanSettings


class AngleLogs:
    """Each file is read once, however many scans share it."""

    def __init__(self, root: Path, settings: ScanSettings) -> None:
        self._root, self._settings = root, settings
        self._read = cache(lambda path: read_angle_list(path, settings.angle_unit))
        self._found = cache(self._find)

    def _find(self, image: Path) -> Path | None:
        if given := self._settings.angles:
            path = Path(given).expanduser()
            return path if not angle_range(given) and path.is_file() else None
        for place in self._places(image):
            pattern = r"(?i)[^.]*(angle|theta).*\.(txt|csv|tsv|dat)"
            lists = [file for file in place.iterdir() if re.fullmatch(pattern, file.name)]
            if len(lists) == 1:
                return lists[0]
        return find_imat_log(image.parent, image.stem, "projection")

    def _places(self, image: Path) -> list[Path]:
        return list(dict.fromkeys([image.parent, self._root, image.parent.parent]))

    def degrees(self, files: list[Path], total: int) -> np.ndarray | None:
        """The angles of one folder's images. `total` counts those of all folders."""
        if ends := angle_range(self._settings.angles or ""):
            return np.linspace(*ends, len(files))
        if (path := self._found(files[0])) is None:
            return None
        listed = np.degrees(self._read(path)[0])
        return None if len(listed) == total > len(files) else listed

    def apply(self, scan: Scan, ordered: Ordered, flats: list[Path]) -> None:
        image = ordered.files[0]
        headers = (found for place in self._places(image) for found in sorted(place.glob("*.sct")))
        if header := next(headers, None):
            text = header.read_text(encoding="utf-8", errors="replace")
            fields = dict(re.findall(r"^-(\S+)[ \t]+(.*)", text, re.MULTILINE))
            apply_header(scan, fields, [file.name for file in flats])
            scan.format = "ALS 8.3.2 TIFF"
        path = self._found(image)
        if path and not self._settings.angles and not header:
            scan.angles, scan.unit_guess = self._read(path)
            scan.notes.append(f"The angles come from {path}.")
        if path and is_imat_log(path) and ordered.counter is not None:
            _apply_imat(scan, path, ordered.counter, flats)
        elif ordered.degrees is not None:
            scan.angles, scan.angles_matched, scan.unit_guess = (
                np.radians(ordered.degrees),
                True,
                None,
            )
            scan.notes.append("Each image has the angle that its name holds.")
            if (
                path
                and (absent := len(self._read(path)[0]) - len(ordered.degrees))
                and scan.numbers is None
            ):
                scan.warnings.append(
                    f"{absent} of the angles in {path} have no image in {scan.path}."
                )


def _apply_imat(scan: Scan, path: Path, numbers: np.ndarray, flats: list[Path]) -> None:
    log = read_imat_log(path)
    if len(log.numbers) != len(numbers):
        if (absent := np.setdiff1d(numbers, log.numbers)).size:
            raise InputError(
                f"{path} has no line for projection {absent[0]} of {scan.path}. Remove that image, or"
                " give its log with --angles."
            )
        log = log.select(np.searchsorted(log.numbers, numbers))
    elif len(set((log.numbers - numbers).tolist())) > 1:
        raise InputError(
            f"{path} and the images in {scan.path} each lack numbers that the other has. Remove the"
            " images that have no line in the log."
        )
    scan.format, scan.angles, scan.angles_matched = "IMAT TIFF", np.radians(log.degrees), True
    scan.monitor, scan.unit_guess = log.monitor, None
    scan.times = log.seconds if np.isfinite(log.seconds).all() else None
    if flats and len(flats) == len(scan.flats):
        scan.flat_monitor = _flat_monitor(flats)


def _flat_monitor(flats: list[Path]) -> np.ndarray | None:
    """Each folder of flats has a log of its own."""
    logs = []
    for folder, members in groupby(flats, lambda file: file.parent):
        files = list(members)
        path = find_imat_log(folder, files[0].stem, "radiography")
        monitor = read_imat_log(path).monitor if path else None
        if monitor is None or len(monitor) != len(files):
            return None
        logs.append(monitor)
    return np.concatenate(logs)
