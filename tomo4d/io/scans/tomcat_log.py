"""The log of TOMCAT at the SLS, whose darks, flats and projections are one numbered sequence."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.scans.clocks import clock
from tomo4d.io.scans.scan import MAX_IMAGES, Scan, Translation
from tomo4d.io.text import MAX_LOG_BYTES, NUMBER, plain_lines, starts_with


@dataclass(frozen=True)
class TomcatLog:
    path: Path
    fields: dict[str, float]  # by their names in lower case, without units
    start: float | None
    end: float | None

    def count(self, kind: str) -> int:
        number = self.fields.get(f"number of {kind}")
        if number is None or not 0 <= number <= MAX_IMAGES:
            raise InputError(f"{self.path} does not give the 'Number of {kind}'.")
        return int(number)

    def places(self, first: Path, numbers: np.ndarray) -> np.ndarray:
        """Each image's place among the projections: negative before them, or beyond their count."""
        darks, flats, count = map(self.count, ("darks", "flats", "projections"))
        if self.fields.get("number of inter-flats") and self.fields.get("flat frequency"):
            raise InputError(
                f"{self.path} has flats between the projections (inter-flats), which are not read."
                " Move the projections, flats and darks to folders of those names, away from the log."
            )
        if numbers[-1] - numbers[0] + 1 == count:  # only the projections
            return numbers - numbers[0]
        # The sample's name may end in digits, which the four or more of the counter follow directly.
        own = (
            first.stem.removeprefix(self.path.stem)
            if first.stem.startswith(self.path.stem)
            else first.stem[-4:]
        )
        if digits := re.search(r"\d+$", own):
            numbers = numbers - numbers[0] + int(digits[0])
        places = numbers - min(numbers[0], 1) - darks - flats
        if places[-1] >= count + flats or places[-1] < 2:
            raise InputError(
                f"{self.path} gives {darks} darks, {flats} flats and {count} projections, but the"
                f" images are numbered {numbers[0]} to {numbers[-1]}. Put the scan's own log there."
            )
        return places

    def apply(self, scan: Scan, places: np.ndarray) -> None:
        """`places` are those of the scan's projections."""
        count, step = self.count("projections"), self.fields.get("angular step")
        first, last = (self.fields.get(f"rot y {end} position") for end in ("min", "max"))
        if first is not None and last is not None and count > 1:
            # The step is logged to three decimals only.
            steps = [(last - first) / (count - 1), (last - first) / count]
            fitting = [s for s in steps if not step or abs(abs(s) - abs(step)) <= 5.1e-4]
            step = fitting[0] if fitting else step
        scan.angles = np.radians((first or 0) + step * places) if step else None
        if self.start and self.end:
            scan.times = self.start + (self.end - self.start) * places / count
        scan.format = "TOMCAT TIFF"
        scan.pixel_size_mm = self.fields.get("actual pixel size", 0) / 1000 or None
        scan.energy_kev = self.fields.get("beam energy") or None
        if (height := self.fields.get("y-coordinate")) is not None:
            scan.translations = [Translation("Y-coordinate", True, np.array([height / 1000]))]


def find_tomcat_log(image: Path) -> TomcatLog | None:
    """In the images' folder, or one up if it bears their name."""

    def fits(log: Path) -> bool:
        return image.name.startswith(log.stem)

    logs = [*sorted(image.parent.glob("*.log")), *filter(fits, image.parent.parent.glob("*.log"))]
    logs = [log for log in logs if starts_with(log, r"(?i)number of (darks|flats)\W")]
    return _read(max(logs, key=lambda log: fits(log) * len(log.stem))) if logs else None


def _read(path: Path) -> TomcatLog:
    fields: dict[str, float] = {}
    start = end = None
    for line in plain_lines(path, "log", MAX_LOG_BYTES):
        if found := re.search(r"(?i)scan .*started on (.*)", line):
            start, fields = clock(found[1]), {}  # A scan that was started again adds to the log.
        elif found := re.search(r"(?i)scan finished at (.*)", line):
            end = clock(found[1])
        name, _, value = line.partition(":")
        if number := NUMBER.match(value.strip()):
            plain = " ".join(re.sub(r"\[.*\]", "", name).casefold().split())
            # The sample's coordinates come before the microscope's, under the same names.
            fields.setdefault(plain, float(number[0].replace(",", ".")))
    return TomcatLog(path, fields, start, end)
