"""Text files of numbers, as people and spreadsheets save them."""

import re
import unicodedata
from collections.abc import Generator
from pathlib import Path

from tomo4d.errors import InputError

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")  # with a decimal point or comma


def plain_lines(path: Path, content: str) -> Generator[str]:
    """With ordinary digits, spaces and minus signs. `content` is what the file should hold."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in file:
            if "\0" in line:
                raise InputError(
                    f"{path} is not UTF-8 text. Save the {content} as UTF-8 text or CSV."
                )
            yield unicodedata.normalize("NFKC", line).replace("−", "-")
