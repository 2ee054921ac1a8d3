"""Text files of numbers, as people and spreadsheets save them."""

import math
import re
import unicodedata
from collections.abc import Generator
from pathlib import Path

from tomo4d.errors import InputError

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")  # with a decimal point or comma
MAX_LOG_BYTES = 200_000_000
_HEAD = 8192  # characters


def plain_lines(path: Path, content: str, most_bytes: float = math.inf) -> Generator[str]:
    """With ordinary digits, spaces and minus signs. `content` is what the file should hold."""
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path} is over {most_bytes // 10**6} MB, the limit for the {content}.")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in file:
            if "\0" in line:
                raise InputError(
                    f"{path} is not UTF-8 text. Save the {content} as UTF-8 text or CSV."
                )
            yield unicodedata.normalize("NFKC", line).replace("−", "-")


def starts_with(path: Path, pattern: str) -> bool:
    """Whether `pattern` occurs near the start of a file, which need not be text."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = unicodedata.normalize("NFKC", file.read(_HEAD).replace("\0", ""))
    return re.search(pattern, head) is not None
