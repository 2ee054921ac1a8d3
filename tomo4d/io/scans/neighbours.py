"""Files and folders of flats or darks that lie beside a scan."""

from collections.abc import Callable
from pathlib import Path

from tomo4d.io.scans.roles import names_only, numbers_in, role_of
from tomo4d.io.scans.scan import Role
from tomo4d.io.scans.tiff_names import in_order


def neighbours(scan: Path, role: Role, readable: Callable[[Path], bool]) -> list[Path]:
    """Those whose names add only the role to the scan's. `flat_2` belongs to `scan_2` alone."""
    sample = scan.name if scan.is_dir() else scan.stem
    words = (entry for entry in scan.parent.iterdir() if role_of(entry.name, sample) == role)
    named = {
        entry: numbers_in(name)
        for entry in in_order(list(words))
        if names_only(name := entry.name if entry.is_dir() else entry.stem, role, sample)
        and (entry.is_dir() or readable(entry))
        and not name.startswith(".")
    }
    own = numbers_in(sample)
    paired = [entry for entry, numbers in named.items() if own and numbers[: len(own)] == own]
    return paired or [entry for entry, numbers in named.items() if not (own and any(numbers))]


def files_in(entries: list[Path]) -> list[Path]:
    return [
        file
        for entry in entries
        for file in (in_order(list(entry.iterdir())) if entry.is_dir() else [entry])
        if not file.name.startswith(".")
    ]
