"""CSV files that say something about images, as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.text import NUMBER

MAX_BYTES = 200_000_000
_TITLE_LINES = 30
_OTHER_NAMES = {"file": "image", "filename": "image", "file_name": "image"}
_OTHER_NAMES |= {"xmin": "x1", "ymin": "y1", "xmax": "x2", "ymax": "y2", "participant": "subject"}
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MISSING = {"", "nan", "na", "n/a", "null", "none", "-", "."}
_YES, _NO = {"1", "1.0", "yes", "y", "true"}, {"0", "0.0", "no", "n", "false"}


def _heading(cell: str) -> str:
    name = re.sub(r"\W+", "_", cell.lower()).strip("_")
    return _OTHER_NAMES.get(name, name)


def _name_key(name: str) -> str:
    """A spreadsheet turns the name 007 into 7."""
    name = unicodedata.normalize("NFKC", name).casefold().replace("\\", "/").removeprefix("./")
    return name.lstrip("0") if name.isdecimal() else name


@dataclass(frozen=True)
class Sheet:
    path: Path
    lines: list[int]
    columns: dict[str, list[str]]
    separator: str

    def has(self, *names: str) -> bool:
        return all(name in self.columns for name in names)

    def require(self, *names: str) -> None:
        if missing := [name for name in names if name not in self.columns]:
            raise InputError(
                f"{self.path} has no column {', '.join(missing)}. Its columns are"
                f" {', '.join(self.columns)}."
            )

    def refuse(self, row: int, name: str, why: str) -> InputError:
        cell = self.columns[name][row][:40]
        return InputError(f"{self.path}, line {self.lines[row]}: {name} is '{cell}', {why}.")

    def texts(self, name: str) -> np.ndarray:
        return np.array(self.columns.get(name, [""] * len(self.lines)), object)

    def numbers(self, name: str, optional: bool = False) -> np.ndarray:
        """An `optional` column may be absent or have gaps, which give NaN."""
        if not optional:
            self.require(name)
        cells = [cell.lower().replace("−", "-") for cell in self.texts(name)]
        commas = [cell for cell in cells if "," in cell]
        is_unclear = any("." in cell for cell in cells) or (
            self.separator != ";" and all(map(_MAYBE_THOUSANDS.fullmatch, commas))
        )
        values = np.full(len(cells), np.nan)
        for row, cell in enumerate(cells):
            if optional and cell in _MISSING:
                continue
            if not NUMBER.fullmatch(cell) or np.isinf(value := float(cell.replace(",", "."))):
                raise self.refuse(row, name, "which is not a plain number")
            if "," in cell and is_unclear:
                raise self.refuse(row, name, "which may have a thousands separator. Remove those")
            values[row] = value
        return values

    def flags(self, name: str) -> np.ndarray:
        self.require(name)
        cells = [cell.lower() for cell in self.columns[name]]
        if odd := [row for row, cell in enumerate(cells) if cell not in _YES | _NO]:
            raise self.refuse(odd[0], name, "but it must be 1 or 0")
        return np.array([cell in _YES for cell in cells])

    def sizes(self, name: str) -> np.ndarray:
        """An optional column of lengths."""
        values = self.numbers(name, optional=True)
        if (values <= 0).any():
            raise self.refuse(int(np.argmax(values <= 0)), name, "but it must be above 0")
        return values

    def rows_of(self, images: Sequence[Path]) -> tuple[dict[Path, list[int]], list[str]]:
        """Each image's rows, and the names that fit no image. A name may lack folders and ending."""
        called = defaultdict(list)
        for image in images:
            tails = ["/".join(image.parts[start:]) for start in range(1, len(image.parts))]
            tails += [image.as_posix()]
            for key in {_name_key(n) for t in tails for n in (t, t.removesuffix(image.suffix))}:
                called[key].append(image)
        rows, strangers = defaultdict(list), dict[str, None]()
        for row, name in enumerate(self.columns["image"]):
            fitting = called.get(_name_key(name), [])
            if len(fitting) > 1:
                raise self.refuse(row, "image", f"which fits both {fitting[0]} and {fitting[1]}")
            if fitting:
                rows[fitting[0]].append(row)
            else:
                strangers[name] = None
        return dict(rows), list(strangers)


def _find_headings(path: Path, lines: list[str]) -> tuple[int, str]:
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for separator in ",;\t|":
            names = list(filter(None, map(_heading, line.split(separator))))
            if "image" in names and len(names) > 1:
                return number, separator
    raise InputError(
        f"{path} has no line of headings with a column called image, between commas, semicolons"
        " or tabs."
    )


def read_sheet(path: Path) -> Sheet:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is missing, or over {MAX_BYTES // 10**6} MB.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
    lines = io.StringIO(text).readlines()
    first, separator = _find_headings(path, lines)
    reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True)
    try:
        names = [_heading(cell) for cell in next(reader)]
        numbered = [(first + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {first + reader.line_num}: {error}.") from None
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path} has two columns called {twice[0]}.")
    rows = {n: row for n, row in numbered if any(row) and not _is_remark(row, names)}
    if not rows:
        raise InputError(f"{path} has headings, but no rows.")
    for number, row in rows.items():
        if any(row[len(names) :]):
            raise InputError(
                f"{path}, line {number}: there are more cells than headings. A number or a sentence"
                " with a comma needs quotes round it, or semicolons between the cells."
            )
        row += [""] * (len(names) - len(row))
    columns = {name: [row[n] for row in rows.values()] for n, name in enumerate(names) if name}
    return Sheet(path, list(rows), columns, separator)


def _is_remark(row: list[str], names: list[str]) -> bool:
    """A comment, or the headings again where two files were joined."""
    if row[0].startswith("#") and not any(row[1:]):
        return True
    return _heading(row[0]) == names[0] and list(map(_heading, row)) == names
