"""CSV files that are safe to open in a spreadsheet, and reading them back."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.io.files import replacing
from tomo4d.kernels.arrays import batches

Columns = dict[str, np.ndarray]
TABLES = "classes", "objects", "tracks", "events"
SPREADSHEET_ROWS = 1_048_575  # below the header
_ROWS_AT_ONCE = 10_000
_TEXT_COLUMNS = ("name", "began", "ended", "event")
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|nov(ember)?|dec(ember)?"
)
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_MISREAD = re.compile(
    rf"\s*[=+\-@'#].*|\s*(true|false)\s*|(?=.*\d)([\d\s.,:/%$€£()+\-e]|{_MONTH}|[ap]m)+",
    re.IGNORECASE | re.DOTALL,
)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _MISREAD.fullmatch(value) else value
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.12g}"
    return value


def _write(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]], texts: str) -> None:
    """Excel needs a byte order mark to see UTF-8. Simple readers trip on it, so ASCII has none."""
    encoding = "utf-8" if texts.isascii() else "utf-8-sig"
    with replacing(path) as partial, partial.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)


def write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    _write(path, rows[0], (map(_cell, row.values()) for row in rows), str(rows))


def write_columns(path: Path, parts: Iterable[Columns], texts: Iterable[str]) -> None:
    """A table of any length, part by part. `texts` are all the users' words that it may hold."""
    remaining = iter(parts)
    first = next(remaining)
    rows = (
        row
        for part in chain([first], remaining)
        for some in batches(len(next(iter(part.values()))), _ROWS_AT_ONCE)
        for row in zip(*(_cells(name, part[name][some]) for name in first), strict=True)
    )
    _write(path, first, rows, "".join(texts))


def _cells(column: str, values: np.ndarray) -> list[Any]:
    """Measurements get seven digits. Times may need more."""
    listed = values.tolist()
    if column in _TEXT_COLUMNS:
        known = {text: _cell(text) for text in set(listed)}
        return [known[text] for text in listed]
    if values.dtype.kind != "f":
        return listed
    form = ".12g" if column.endswith("time_s") else ".7g"
    return [format(value, form) if value == value else "" for value in listed]


def _typed(column: str, text: str) -> Any:
    if column in _TEXT_COLUMNS:
        return text.removeprefix("'")
    return int(text) if text.lstrip("-").isdecimal() else float(text) if text else None


def table_rows(path: Path, columns: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    """One of OUT's tables, row by row: numbers as numbers, None where empty, and names as given."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            yield {column: _typed(column, row[column]) for column in columns or row}


def read_table(path: str | Path, columns: Sequence[str] = ()) -> list[dict[str, Any]]:
    return list(table_rows(Path(path).expanduser(), columns))
