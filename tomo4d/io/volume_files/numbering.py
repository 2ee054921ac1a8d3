"""What the numbers in files' names say: their order, their time points, and what is missing."""

import math
import os
import re
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from tomo4d.errors import InputError
from tomo4d.io.scans.tiff_names import in_order

_SLICE = r"z|slice|plane"
_TIME = r"t|tp|time|timepoint|frame|step|scan"
_WHOLE, _DECIMAL = r"(\d+)", r"(\d+(?:\.\d+)?)"
_DATE_DIGITS = 8
_MOST_NAMED = 5


class _Column(NamedTuple):
    """One of the numbers that vary among some names."""

    values: list[float]
    before: str  # the first name, up to this number
    digits: int
    after: str

    def follows(self, words: str) -> bool:
        return bool(re.search(rf"(?<![a-z])({words})[ _=-]?$", self.before.casefold()))

    @property
    def is_whole(self) -> bool:
        return all(isinstance(value, int) for value in self.values)

    @property
    def is_distinct(self) -> bool:
        return len(set(self.values)) == len(self.values)

    @property
    def step(self) -> float:
        steps = [high - low for low, high in pairwise(sorted(set(self.values)))]
        return math.gcd(*map(int, steps)) if self.is_whole else median_low(steps)

    @property
    def gaps(self) -> list[tuple[float, float]]:
        """The first and last number of each. Decimals may have been rounded."""
        step, present = self.step, pairwise(sorted(set(self.values)))
        return [(low + step, high - step) for low, high in present if high - low > 1.5 * step]

    def missing(self) -> str:
        gaps, form = self.gaps, f"0{self.digits}" if self.is_whole else "g"
        named = ", ".join(
            " to ".join(dict.fromkeys(format(end, form) for end in gap))
            for gap in gaps[:_MOST_NAMED]
        )
        more = " and more" * (len(gaps) > _MOST_NAMED)
        return f"{named}{more} in {self.before}{'#' * self.digits}{self.after}"


def _names(paths: list[Path]) -> list[str]:
    root = os.path.commonpath([path.parent for path in paths])
    return [str(path)[len(root) :].lstrip(os.sep) for path in paths]


def _form(name: str) -> str:
    return re.sub(_DECIMAL, "#", name.casefold())


def _columns(paths: list[Path]) -> list[_Column]:
    """In sample3.9 and sample3.10 the point is no decimal one, since what follows it counts on."""
    names = _names(paths)
    whole = _varying(names, _WHOLE)
    counts = len(whole) == 1 and whole[0].step == 1 and not whole[0].gaps
    return whole if counts else _varying(names, _DECIMAL)


def _varying(names: list[str], number: str) -> list[_Column]:
    parts = [re.split(number, name) for name in names]
    if len({len(own) for own in parts}) > 1:
        return []
    first, found = parts[0], []
    for at in range(1, len(first), 2):
        values = [float(own[at]) if "." in own[at] else int(own[at]) for own in parts]
        if len(set(values)) > 1:
            digits = min(len(own[at]) for own in parts)
            found.append(_Column(values, "".join(first[:at]), digits, "".join(first[at + 1 :])))
    return found


def by_value(paths: list[Path]) -> list[Path]:
    """A shell sorts 10 before 2, and a natural sort 0.5 before 0.25. Any other order is meant."""
    names, columns = _names(paths), _columns(paths)
    # Some languages put a number that ends sooner last.
    as_text = [names, [re.sub(_WHOLE, r"\1~", name) for name in names]]
    sorted_blindly = paths == in_order(paths) or any(own == sorted(own) for own in as_text)
    if not (columns and sorted_blindly) or len({_form(name) for name in names}) > 1:
        return paths
    return [
        paths[i] for i in sorted(range(len(paths)), key=lambda i: [c.values[i] for c in columns])
    ]


def refuse_channels(paths: list[Path]) -> None:
    """As Fiji and Bio-Formats name them. A lone c may as well count cycles."""
    columns = _columns(paths)
    for column in columns:
        lettered = column.follows("c") and not column.is_distinct
        if (
            column.follows("ch|channel")
            or lettered
            or (column.before, column.after[:1]) == ("C", "-")
        ):
            raise InputError(
                f"The files like {paths[0]} are {len(set(column.values))} channels, by their names."
                " Give those of one channel, with a quoted glob."
            )


def volumes_of_slices(paths: list[Path]) -> list[list[Path]]:
    """Single images, grouped into time points by their folders or by a second number."""
    groups: dict[object, list[Path]] = defaultdict(list)
    columns = _columns(paths)
    runs_through = any(
        column.is_distinct for column in _columns([Path("/", p.name) for p in paths])
    )
    if 1 < len({path.parent for path in paths}) < len(paths) and not runs_through:
        for path in paths:
            groups[path.parent].append(path)
        return [volume for own in groups.values() for volume in volumes_of_slices(own)]
    _refuse_strays(paths)
    times = [c for c in columns if c.follows(_TIME) and not c.is_distinct]
    if not times and any(c.follows(_SLICE) and not c.is_distinct for c in columns):
        times = [c for c in columns if not c.follows(_SLICE) and not c.is_distinct]
    if times and len(columns) > 1:
        for value, path in sorted(zip(times[0].values, paths, strict=True), key=lambda p: p[0]):
            groups[value].append(path)
        return [volume for own in groups.values() for volume in volumes_of_slices(own)]
    _refuse_missing_slices(paths, columns)
    return [paths]


def _refuse_strays(paths: list[Path]) -> None:
    forms = [_form(path.stem) for path in paths]
    usual, count = Counter(forms).most_common(1)[0]
    if 2 < count < len(paths):
        stray = next(path for path, form in zip(paths, forms, strict=True) if form != usual)
        raise InputError(
            f"{stray} is not named like the slices, such as {paths[forms.index(usual)].name}, so"
            " its place is unclear. Give the slices with a quoted glob, or rename it."
        )


def _refuse_missing_slices(paths: list[Path], columns: list[_Column]) -> None:
    counters = [column for column in columns if column.is_distinct]
    if counters and all(column.gaps for column in counters):
        missing = min(counters, key=lambda column: len(column.gaps)).missing()
        raise InputError(
            f"Slices are missing from {paths[0].parent}: {missing}. Restore them, or give a part of"
            " the volume that is whole."
        )
    if columns and not counters:
        raise InputError(
            f"No number runs through the slices' names, from {paths[0]} to {paths[-1].name}. If they"
            " are several time points, give each a folder, or name them like t0_z0.tif."
        )


def places_in_time(paths: list[Path]) -> tuple[list[int], str]:
    """Each file's place in a numbered series, from 0, and the numbers that are missing.

    Dates, quantities such as 250N, and numbers with no usual step are not a count.
    """
    rising = [c for c in _columns(paths) if all(a < b for a, b in pairwise(c.values))]
    counts = [
        c for c in rising if c.is_whole and c.digits < _DATE_DIGITS and not c.after[:1].isalpha()
    ]
    for column in counts if all(column.gaps for column in counts) else []:
        places = [int((value - column.values[0]) // column.step) for value in column.values]
        if places[-1] < 3 * len(places) or 2 * len(column.gaps) < len(places):
            return places, column.missing()
    return list(range(len(paths))), ""
