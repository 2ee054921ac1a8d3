"""Putting single images in the order in which they were taken, by the numbers in their names."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tomo4d.errors import InputError

_NUMBER = re.compile(r"(?i)((?:(?<![a-z\d])[-+])?\d+)(?:[.,](\d+)|p(\d+)(?=_?deg))?")
_SPLIT_NUMBER = re.compile(r"(?i)(?<!\d)(?=((?:(?<![a-z\d])-)?\d+)[_p](\d+))")
_DENSE = 0.6  # of a counter's steps are its smallest; the others pass over missing images


class Field(NamedTuple):
    """One of the numbers that change from name to name."""

    values: np.ndarray
    decimals: int
    is_angle: bool  # by a word beside it

    @property
    def is_distinct(self) -> bool:
        return len(np.unique(self.values)) == len(self.values)

    @property
    def counts(self) -> bool:
        if self.decimals or self.is_angle or not self.is_distinct:
            return False
        steps = np.diff(np.sort(self.values))
        return bool(np.mean(steps == steps.min()) >= _DENSE and not (steps % steps.min()).any())


class Ordered(NamedTuple):
    files: list[Path]
    counter: np.ndarray | None = None  # each file's number
    degrees: np.ndarray | None = None  # each file's angle, where its name holds it


def fields(files: list[Path]) -> list[Field]:
    found = [list(_NUMBER.finditer(file.stem)) for file in files]
    if len({len(row) for row in found}) != 1:
        return []
    varying = []
    for column in zip(*found, strict=True):
        wholes, parts = [m[1] for m in column], [m[2] or m[3] or "" for m in column]
        first = column[0]
        before, after = first.string[: first.start()], first.string[first.end() :]
        is_angle = bool(
            re.match(r"(?i)[-_ ]?(deg|°)", after)
            or re.search(r"(?i)(ang|angle|theta|omega)[-_ =]?$", before)
        )
        if len(set(wholes)) == 1 and all(parts) and not is_angle:  # scan1.10 follows scan1.9
            wholes, parts = parts, [""] * len(parts)
        values = np.array([f"{w}.{p}" for w, p in zip(wholes, parts, strict=True)], float)
        if np.ptp(values) > 0:
            varying.append(Field(values, max(map(len, parts)), is_angle))
    return varying


def _without_points(files: list[Path], varying: list[Field]) -> list[Field]:
    """Angles as they are written where a name may hold no point: 12_25, 12p25 or 012250."""
    found = [
        Field(field.values / 10**decimals, decimals, True)
        for field in varying
        for decimals in (1, 2, 3, 4)
        if not field.decimals and not field.counts
    ]
    pairs = [_SPLIT_NUMBER.findall(file.stem) for file in files]
    for column in zip(*pairs, strict=True) if len(set(map(len, pairs))) == 1 else ():
        values = np.array([f"{whole}.{part}" for whole, part in column], float)
        if np.ptp(values) > 0:
            found.append(Field(values, max(len(part) for _, part in column), True))
    return found


def arrange(files: list[Path], listed: np.ndarray | None, is_range: bool) -> list[Ordered]:
    """One scan, or one for each time point. `listed` holds the degrees that the user or a log gave."""
    varying = fields(files)
    counters = [field for field in varying if field.counts]
    if len(varying) == 1 and not varying[0].is_distinct and not varying[0].decimals:
        order = np.argsort(varying[0].values)
        twin = np.flatnonzero(np.diff(varying[0].values[order]) == 0)[0]
        first, second = (files[index] for index in order[twin : twin + 2])
        raise InputError(f"{first} and {second.name} have the same number. Remove one.")
    if len(varying) == 1 and counters and np.diff(np.sort(counters[0].values)).min() == 1:
        return [_by(files, counters[0])]
    if listed is not None and (
        paired := _paired(files, varying, counters, listed)
        or _paired(files, _without_points(files, varying), counters, listed)
    ):
        return [paired]
    if len({np.argsort(field.values).tobytes() for field in counters}) > 1:
        raise InputError(
            f"The names in {files[0].parent}, like {files[1].name}, hold two numbers that could each"
            " count the images. Give --angles FILE, in the order in which they were taken."
        )
    if not counters and len(varying) == 2 and (grid := _grid(files, varying, listed, is_range)):
        return grid
    keys = [field.values for field in (counters[:1] or varying)]
    order = np.lexsort(keys[::-1]) if keys else np.arange(len(files))
    ordered = _by(files, counters[0]) if counters else Ordered([files[index] for index in order])
    angle = next(
        (f for f in varying if f.is_angle or (f.decimals and np.ptp(f.values) >= 90)), None
    )
    if angle is None or listed is None:
        return [
            ordered._replace(degrees=angle.values[order]) if angle and angle.is_angle else ordered
        ]
    held = angle.values[order]
    if _is_monotonic(held) != _is_monotonic(listed) and (is_range or not counters):
        raise InputError(
            f"The names in {files[0].parent}, like {files[1].name}, hold angles that are not"
            " those given. Give --angles FILE, with the angles that the names hold."
        )
    same_span = abs(np.ptp(held) - np.ptp(listed)) <= 10.0**-angle.decimals
    if is_range and not counters and same_span:  # Images are missing, or unevenly spaced.
        return [ordered._replace(degrees=np.interp(held, held[[0, -1]], listed[[0, -1]]))]
    return [ordered]


def _is_monotonic(degrees: np.ndarray) -> bool:
    steps = np.diff(np.unwrap(degrees, period=360))
    return bool((steps >= 0).all() or (steps <= 0).all())


def _by(files: list[Path], counter: Field) -> Ordered:
    order = np.argsort(counter.values)
    return Ordered([files[index] for index in order], counter.values[order].astype(np.int64))


def _paired(
    files: list[Path], varying: list[Field], counters: list[Field], listed: np.ndarray
) -> Ordered | None:
    """If one of the fields holds the listed angles, each image gets its own."""
    for counter in counters if len(listed) == len(files) else []:
        order = np.argsort(counter.values)
        for field in (field for field in varying if field is not counter):
            if (abs(field.values[order] - listed) < 10.0**-field.decimals).all():
                return _by(files, counter)._replace(degrees=listed)
    for field in varying:
        others = [counter for counter in counters if counter is not field]
        if (field.counts and others) or (lines := _lines_of(field, listed)) is None:
            continue
        order = np.argsort(others[0].values if others else lines)
        numbers = others[0].values[order].astype(np.int64) if others else None
        return Ordered([files[index] for index in order], numbers, listed[lines[order]])
    return None


def _lines_of(field: Field, listed: np.ndarray) -> np.ndarray | None:
    """For each of the field's values, the one entry of `listed` that it is a rounding of."""
    by_size = np.argsort(listed, kind="stable")
    angles, tolerance = listed[by_size], 10.0**-field.decimals
    if len(listed) == len(field.values):
        places = np.argsort(np.argsort(field.values, kind="stable"))
        if (np.diff(angles)[np.diff(np.sort(field.values)) == 0] > 1e-3).any():
            return None
    elif field.is_distinct and field.decimals and len(field.values) > 0.8 * len(listed):
        places = np.searchsorted((angles[1:] + angles[:-1]) / 2, field.values)
    else:
        return None
    close = (abs(angles[places] - field.values) < tolerance).all()
    return by_size[places] if close and len(np.unique(places)) == len(places) else None


def _grid(
    files: list[Path], varying: list[Field], listed: np.ndarray | None, is_range: bool
) -> list[Ordered]:
    """Names with two counters: one for the projections, and a shorter one for their repeats."""
    sizes = [len(np.unique(field.values)) for field in varying]
    if sizes[0] * sizes[1] > 1.25 * len(files):
        return []
    outer, inner = varying if sizes[0] <= sizes[1] else varying[::-1]
    whole = listed is not None and not is_range and len(listed) == len(files)
    span = np.ptp(listed) if listed is not None and is_range else 0
    if whole and listed is not None and np.mean(np.diff(listed) == 0) > 0.4:
        outer, inner = (inner, outer) if sizes[0] > sizes[1] else (outer, inner)
    elif (outer is varying[1] and not whole) or (min(sizes) == 2 and 270 < span <= 360):
        raise InputError(
            f"The names in {files[0].parent}, like {files[-1].name}, hold two counters, which could"
            " be of time points, of parts of one turn, or of repeats at each angle. Give --angles"
            " FILE with one angle for each image, or a folder for each time point."
        )
    order = np.lexsort([inner.values, outer.values])
    if whole or span > 360:
        return [Ordered([files[index] for index in order])]
    groups = np.split(order, np.flatnonzero(np.diff(outer.values[order])) + 1)
    return [part for group in groups for part in _one([files[i] for i in group], listed, is_range)]


def _one(files: list[Path], listed: np.ndarray | None, is_range: bool) -> list[Ordered]:
    if listed is not None and is_range:
        listed = np.linspace(listed[0], listed[-1], len(files))
    return arrange(files, listed, is_range)
