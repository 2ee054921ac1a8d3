"""Angles in a text file, as people and spreadsheets save them."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.scans.imat_log import is_imat_log, read_imat_log
from tomo4d.io.scans.units import UnitGuess, in_radians, named_angle_unit
from tomo4d.io.text import MAX_LOG_BYTES, NUMBER, plain_lines

_END = r"\s*([-+]?(?:\d+\.?\d*|\.\d+))\s*"


def angle_range(text: str) -> tuple[float, float] | None:
    found = re.fullmatch(f"{_END}:{_END}", text)
    return (float(found[1]), float(found[2])) if found else None


def read_angle_list(path: Path, unit: str | None) -> tuple[np.ndarray, UnitGuess | None]:
    """Radians from one column or one row of degrees, under any title and headings, or from IMAT's log."""
    if is_imat_log(path):
        degrees = read_imat_log(path).degrees
        if np.isnan(degrees).any():
            raise InputError(f"{path} is a log of flats or darks. Give that of the projections.")
        return np.radians(degrees), None
    values, label = _angles(path, "".join(plain_lines(path, "angles", MAX_LOG_BYTES)))
    likely = "degrees" if np.ptp(values) >= 15 else None
    return in_radians(values, unit or named_angle_unit(label), likely)


class _Line(NamedTuple):
    number: int
    cells: list[str]

    def value(self, column: int) -> float:
        cell = self.cells[column] if column < len(self.cells) else ""
        bare = re.sub(r"\s*(°|deg(rees?)?)$", "", cell)
        return float(bare.replace(",", ".")) if NUMBER.fullmatch(bare) else np.nan

    @property
    def values(self) -> np.ndarray:
        return np.array([self.value(column) for column in range(len(self.cells))])


def _lines(text: str) -> list[_Line]:
    # A comment ends a line, but a line that starts with # may be the heading.
    bare = [re.sub(r"(?<=\S)\s+#.*", "", line).strip("# []") for line in text.splitlines()]
    kept = [(number, line) for number, line in enumerate(bare, 1) if line.strip(" \t,;|\"'")]
    numeric = [line for _, line in kept if NUMBER.match(line.lstrip("\"' ,;"))]
    marks = ";|\t" if _has_decimal_commas(numeric) else ";|\t,"
    delimited = any(mark in line for _, line in kept[-3:] for mark in marks)
    separator = f"[{marks}]" if delimited else r"\s+(?![\s(\[°]|deg)"
    split = [(number, re.split(separator, line.strip(" ").rstrip(marks))) for number, line in kept]
    return [_Line(number, [cell.strip("\"' ") for cell in cells]) for number, cells in split]


def _angles(path: Path, text: str) -> tuple[np.ndarray, str]:
    """The angles, and the words that head them."""
    lines = _lines(text)
    with_numbers = [line for line in lines if np.isfinite(line.values).any()]
    if not with_numbers:
        raise InputError(f"{path} holds no angles.")
    pure = [line for line in with_numbers if np.isfinite(line.values).all()]
    if pure == lines[-1:] and len(with_numbers) <= 2:
        return pure[0].values, " ".join(cell for line in lines[:-1] for cell in line.cells)

    width = Counter(len(line.cells) for line in reversed(with_numbers)).most_common(1)[0][0]
    first = lines.index(next(line for line in with_numbers if len(line.cells) == width))
    heading, body = lines[:first], lines[first:]
    body = body[:-1] if np.isnan(body[-1].values).all() else body  # a closing remark
    table = np.array([[line.value(column) for column in range(width)] for line in body])
    aligned = [line.cells for line in heading if len(line.cells) == width or width == 1]
    names = [
        " ".join(" ".join(cells) if width == 1 else cells[c] for cells in aligned)
        for c in range(width)
    ]
    column = _column(path, names, table)
    for line, value in zip(body, table[:, column], strict=True):
        if np.isnan(value) or len(line.cells) > max(
            width, *(len(above.cells) for above in heading[-1:]), 0
        ):
            raise InputError(
                f"Line {line.number} of {path} is not an angle: {' '.join(line.cells)[:40]!r}."
            )
    return table[:, column], names[column]


def _has_decimal_commas(lines: list[str]) -> bool:
    """'0,5' is one number, unless what precedes the commas merely counts the rows."""
    body = "\n".join(lines)
    if "," not in body or re.search(r"\d\.\d|, |\",", body):
        return False
    if re.search(r"\d\"?[;|\t ]+\"?-?\d", body):
        return True
    cells = [line.strip("\"';,").split(",") for line in lines]
    if len(lines) < 2 or max(map(len, cells)) != 2:
        return False
    counts = [row[0] for row in cells] in (
        [str(n + first) for n in range(len(cells))] for first in (0, 1)
    )
    seconds = {row[-1] for row in cells}
    return not (counts and len(seconds) > 2)


def _column(path: Path, names: list[str], table: np.ndarray) -> int:
    columns = np.flatnonzero(np.isfinite(table).mean(axis=0) >= 0.5).tolist()
    columns = [
        c for c in columns if re.search(r"(?i)angle|theta|omega|rot|deg|phi", names[c])
    ] or columns
    if len(columns) > 1:
        counters = [
            c for c in columns if table[0, c] in (0, 1) and (np.diff(table[:, c]) == 1).all()
        ]
        columns = [c for c in columns if c not in counters[:1] and np.ptp(table[:, c]) != 0]
    if len(columns) != 1:
        raise InputError(
            f"{path} has {table.shape[1]} columns. Head the right one 'angle', or keep only that one."
        )
    return columns[0]
