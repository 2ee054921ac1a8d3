"""Angles in a text file, as people and spreadsheets save them."""

import re
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.scans.units import named_angle_unit

MAX_BYTES = 200_000_000
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def read_angle_list(path: Path, unit: str | None) -> np.ndarray:
    """Radians from one column or one row of degrees, under any title and headings."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB, too large for a list of angles.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save the angles as UTF-8 text or CSV.")
    heading, table = _table(path, text.replace("−", "-"))
    values, label = (
        (table[0], " ".join(heading)) if len(table) == 1 else _column(path, heading, table)
    )
    unit = unit or named_angle_unit(label)
    if unit is None and np.ptp(values) < 15:
        raise InputError(
            f"The angles in {path} span only {np.ptp(values):g}, which looks like radians. "
            "Add --angle-unit radians, or --angle-unit degrees."
        )
    return values if unit == "radians" else np.radians(values)


def _table(path: Path, text: str) -> tuple[list[str], np.ndarray]:
    lines = [
        (n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip(" \t,;|\"'")
    ]
    numeric = [line for _, line in lines if _NUMBER.match(line.lstrip("\"'[ ,;"))]
    separator = r"\s*[;|\t]\s*|\s+" if _has_decimal_commas(numeric) else r"\s*[;|\t,]\s*|\s+"
    heading: list[str] = []
    rows: list[list[float]] = []
    for number, line in lines:
        bare = re.sub(r"\s*(°|deg(rees?)?\b)", "", line.split("#")[0])
        cells = [cell for c in re.split(separator, bare) if (cell := c.strip("\"'[]"))]
        values = [float(cell.replace(",", ".")) for cell in cells if _NUMBER.fullmatch(cell)]
        # A row may name its image beside the angle, but a title's words are not a file's name.
        words = [
            cell for cell in cells if not _NUMBER.fullmatch(cell) and not re.search(r"\d", cell)
        ]
        if values and not words:
            rows.append(values)
            if len(values) != len(rows[0]):
                raise InputError(
                    f"Line {number} of {path} has {len(values)} numbers, but the first row has"
                    f" {len(rows[0])}."
                )
            text_cells = [not _NUMBER.fullmatch(cell) for cell in cells]
            if len(rows) == 1 and len(heading) == len(cells):
                heading = [
                    name for name, is_text in zip(heading, text_cells, strict=True) if not is_text
                ]
        elif not rows:
            heading = [name for name in re.split(r"\s*[;|\t,]\s*", line.lstrip("# ")) if name]
            heading = heading if len(heading) > 1 else re.split(r"\s+(?![(\[])", line.lstrip("# "))
        elif cells and number != lines[-1][0]:
            raise InputError(f"Line {number} of {path} is not an angle: {line[:40]!r}.")
    if not rows:
        raise InputError(f"{path} holds no angles.")
    return heading, np.array(rows)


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


def _column(path: Path, heading: list[str], table: np.ndarray) -> tuple[np.ndarray, str]:
    columns = list(range(table.shape[1]))
    names = heading if len(heading) == len(columns) else [" ".join(heading)] * len(columns)
    named = [
        c for c in columns if re.search(r"angle|theta|omega|rot|deg|phi", names[c], re.IGNORECASE)
    ]
    columns = named or columns
    if len(columns) > 1:
        counters = [
            c for c in columns if table[0, c] in (0, 1) and (np.diff(table[:, c]) == 1).all()
        ]
        columns = [c for c in columns if c not in counters[:1] and np.ptp(table[:, c]) > 0]
    if len(columns) != 1:
        raise InputError(
            f"{path} has {table.shape[1]} columns of numbers. Head the right one 'angle', or keep"
            " only that one."
        )
    return table[:, columns[0]], names[columns[0]]
