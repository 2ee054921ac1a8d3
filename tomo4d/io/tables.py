"""CSV files that are safe to open in a spreadsheet."""

import csv
import io
from pathlib import Path
from typing import Any

from tomo4d.io.files import write_text


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
        else value
    )


def write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(map(_as_text, row.values()) for row in rows)
    write_text(path, text.getvalue())
