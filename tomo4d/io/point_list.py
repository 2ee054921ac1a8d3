"""Points in a text file, as scanners, people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.text import plain_lines

_SEPARATORS = ";\t|, "
_TITLE_LINES = 200
_COMMENT = re.compile(r"^\s*(#|//).*\d.*|\s#.*")


def read_point_list(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """Points, and normals if there are any, from columns under any title and headings.

    NumPy's and trimesh's readers take neither headings nor decimal commas, nor tell normals from colours.
    """
    with closing(plain_lines(path, "points")) as lines:
        start = list(islice(lines, _TITLE_LINES))
        # A space beats a comma only where the commas are decimal ones.
        separator = max(_SEPARATORS, key=lambda mark: _fit(_rows(start, mark)))
        first, numeric = _first_point(path, list(_rows(start, separator)))
        heading = [cells for number, cells in _rows(start, separator) if number < first]
        body = (row for row in _rows(chain(start, lines), separator) if row[0] >= first)
        table = np.fromiter(_values(path, body, numeric), (float, len(numeric)))
    names = [_name(cell) for cells in heading[-1:] for cell in cells]
    if len(names) <= len(numeric) and {"x", "y", "z"} <= set(names):
        columns = [names.index(axis) for axis in "xyz"]
        points, others = table[:, columns], np.delete(table, columns, axis=1)
        if {"nx", "ny", "nz"} <= set(names):
            return points, table[:, [names.index(f"n{axis}") for axis in "xyz"]]
    else:
        table = table[:, numeric]
        counted = int(len(numeric) > 3 and (np.diff(table[:, 0]) == 1).all())
        points, others = table[:, counted : counted + 3], table[:, counted + 3 :]
    triples = (others[:, column : column + 3] for column in reversed(range(others.shape[1] - 2)))
    return points, next(filter(_are_normals, triples), None)


def _rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and cells. A comment without digits may be the heading."""
    bare = (_COMMENT.sub("", line).strip(" #/\r\n") for line in lines)
    bare = (" ".join(line.split()) for line in bare) if separator == " " else bare
    for number, cells in enumerate(csv.reader(bare, delimiter=separator, skipinitialspace=True), 1):
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _numeric(cells: list[str]) -> list[bool]:
    return [_number(cell) is not None for cell in cells]


def _fit(rows: Iterable[tuple[int, list[str]]]) -> tuple[int, int]:
    """How many lines could be points, and how few of their cells are not numbers."""
    points = [kinds for _, cells in rows if sum(kinds := _numeric(cells)) >= 3]
    return len(points), -sum(kinds.count(False) for kinds in points)


def _first_point(path: Path, rows: list[tuple[int, list[str]]]) -> tuple[int, list[bool]]:
    """Its line, even if that is faulty; and which cells of most lines are numbers."""
    # pandas heads unnamed columns 0, 1, 2.
    rows = [
        row for row in rows if not re.fullmatch(r"0,1,2[,3-9]*", ",".join(filter(None, row[1])))
    ]
    every = [kinds for _, cells in rows if sum(kinds := _numeric(cells)) >= 3]
    if not every:
        raise InputError(f"{path} holds no points: each needs a line with its x, y and z.")
    usual = max(every, key=every.count)
    alike = (
        number
        for number, cells in rows
        if len(cells) <= len(usual) and sum(_numeric(cells)) >= sum(usual) - 1
    )
    return next(alike), usual


def _values(
    path: Path, rows: Iterable[tuple[int, list[str]]], numeric: list[bool]
) -> Iterator[list[float | None]]:
    for number, cells in rows:
        values = [_number(cell) for cell in cells]
        if [value is not None for value in values] == numeric:
            yield values
        elif any(value is not None for value in values):  # Words alone are a remark.
            raise InputError(
                f"Line {number} of {path} is not a point like the others: {' '.join(cells)[:60]!r}."
            )


def _name(heading: str) -> str:
    """'X (mm)' is x, and 'normal_x' is nx."""
    word = re.sub(r"\s*[(\[].*|[_ ](mm|m|cm|um|μm|px)$", "", heading.strip().lower())
    return re.sub(r"^n(ormal)?[_ ]?(?=[xyz]$)", "n", word)


def _are_normals(triples: np.ndarray) -> bool:
    lengths = np.linalg.norm(triples, axis=1)
    return bool((abs(lengths - 1) < 0.02).mean() > 0.9 and (triples < 0).any())
