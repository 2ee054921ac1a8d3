"""The logs of IMAT at ISIS, as text or CSV: a line for each image, with its angle and monitor."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.scans.clocks import clock
from tomo4d.io.scans.scan import beam_readings
from tomo4d.io.text import MAX_LOG_BYTES, NUMBER, plain_lines, starts_with

_IMAGE = re.compile(r"(?i)(projection|radiography)\W+(\d+)")
_ANGLE = re.compile(rf"(?i)angle\s*:\s*({NUMBER.pattern})")
_COUNTS = re.compile(r"(?i)monitor \d+ before\s*:\s*(\d+)\D+monitor \d+ after\s*:\s*(\d+)")


class ImatLog(NamedTuple):
    numbers: np.ndarray
    degrees: np.ndarray  # NaN for flats and darks
    seconds: np.ndarray
    counts: np.ndarray  # of the beam monitor, during the exposure

    def select(self, chosen: np.ndarray) -> ImatLog:
        return ImatLog(*(column[chosen] for column in self))

    @property
    def monitor(self) -> np.ndarray | None:
        return beam_readings(self.counts)


def is_imat_log(path: Path) -> bool:
    return starts_with(path, r"(?i)(projection|radiography)\W+\d+.*monitor \d+ before")


def read_imat_log(path: Path) -> ImatLog:
    """In the order of the images' numbers. An image that was taken again replaces the first."""
    rows = {}
    for number, line in enumerate(plain_lines(path, "log", MAX_LOG_BYTES), 1):
        image, angle, counts = (pattern.search(line) for pattern in (_IMAGE, _ANGLE, _COUNTS))
        if not (angle or counts):
            continue
        if not image or (not angle and image[1].casefold() == "projection"):
            raise InputError(
                f"Line {number} of {path} lacks its image's number or angle: {line.strip()[:60]!r}."
            )
        rows[int(image[2])] = (
            float(angle[1].rstrip(",").replace(",", ".")) if angle else np.nan,
            clock(line[: image.start()].strip(" \t,;|\"'")) or np.nan,
            int(counts[2]) - int(counts[1]) if counts else np.nan,
        )
    numbers = sorted(rows)
    return ImatLog(np.array(numbers), *np.array([rows[n] for n in numbers], float).reshape(-1, 3).T)


def find_imat_log(folder: Path, image: str, kind: str) -> Path | None:
    """The log of a folder of projections, or of flats: in it, or beside it."""
    for place in folder, folder.parent:
        texts = (f for f in sorted(place.iterdir()) if f.suffix.lower() in (".txt", ".csv", ".log"))
        logs = [f for f in texts if is_imat_log(f) and starts_with(f, rf"(?i){kind}\W+\d")]
        stem = re.sub(r"[-_ .\d]+$", "", image).casefold()
        named = [log for log in logs if log.name.casefold().startswith(folder.name.casefold())]
        named = named or [log for log in logs if folder.name.casefold() in log.name.casefold()]
        logs = named or (logs if place == folder or kind == "projection" else [])
        logs = [log for log in logs if stem and stem in log.name.casefold()] or logs
        if len({log.with_suffix("") for log in logs}) > 1 and kind == "projection":
            raise InputError(
                f"{logs[0]} and {logs[-1].name} could each be the log of {folder}. Give the right"
                " one with --angles."
            )
        if logs:
            return logs[0]
    return None
