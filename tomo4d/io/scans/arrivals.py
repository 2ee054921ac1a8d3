"""Polling a folder for scans, and telling a complete one from one that is still being written.

Nothing here takes a lock, even for an instant: a writer that met it would fail.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from tomo4d.errors import NotAScanError, UnfinishedError, explained
from tomo4d.io import hdf5
from tomo4d.io.files import digest
from tomo4d.io.scans.scan import Scan
from tomo4d.io.scans.tiff_names import in_order
from tomo4d.settings.facility import PollSettings

_TEMPORARY = (".tmp", ".part", ".partial", ".filepart", "~")
_LONGEST_PAUSE = 60  # seconds between attempts on a scan that does not change


class Arrival(NamedTuple):
    path: Path
    state: Literal["complete", "growing", "waiting", "ignored", "failed"]
    reason: str = ""
    signature: str = ""  # of a complete scan's files
    projections: int = 0


@dataclass
class _Entry:
    signature: str = ""
    due: float = 0.0
    pause: float = 0.0
    linked: list[Path] = field(default_factory=list)  # the files that hold its images
    last: Arrival | None = None


class Arrivals:
    def __init__(
        self,
        folder: Path,
        settings: PollSettings,
        read: Callable[[Path], list[Scan]],
        skip: set[Path],
        follow: bool = False,
    ) -> None:
        """With `follow`, a file that a SWMR writer holds is `growing` each time that it changes."""
        self._follow = follow
        self._folder, self._settings, self._read, self._skip = folder, settings, read, skip
        self._entries: dict[Path, _Entry] = {}
        self._changed = self._looked = time.monotonic()

    def quiet_seconds(self) -> float:
        """Since every entry had settled and been looked at; negative until then."""
        return self._looked - self._changed - self._settings.settle

    def poll(self) -> Iterator[Arrival]:
        """Each entry whose state is not what it was last said to be."""
        self._looked = time.monotonic()
        paths = self._candidates()
        self._entries = {path: self._entries.get(path) or _Entry() for path in paths}
        for path, entry in self._entries.items():
            # Complete scans pile up, so they are looked at ever more rarely.
            known = entry.last if entry.last and entry.last.state == "complete" else None
            early = time.monotonic() < entry.due
            if known and early:
                continue
            changed = self.changed(path)
            grew = changed and entry.last == Arrival(path, "growing")  # or has just been closed
            if grew or (self._follow and (changed or not early) and hdf5.can_follow(path)):
                entry.last = Arrival(path, "growing")
                if changed:
                    yield entry.last
                continue
            if changed or early:
                continue
            arrival = known or self._examine(path, entry)
            # It may have grown meanwhile, or have linked files that must settle too.
            if not known and self.changed(path):
                continue
            entry.pause = min(2 * entry.pause, _LONGEST_PAUSE)
            entry.due = time.monotonic() + entry.pause
            if arrival != entry.last:
                entry.last = arrival
                yield arrival

    def queue(self) -> tuple[list[Path], list[Path]]:
        """The entries before the first that is yet to be written or to settle, and the rest."""
        paths = list(self._entries)
        waits = [not e.last or e.last.state == "waiting" for e in self._entries.values()]
        first = [*waits, True].index(True)
        return paths[:first], paths[first:]

    def changed(self, path: Path) -> bool:
        """Whether it differs from when it was last looked at. If so, it has to settle again."""
        entry, marker = self._entries[path], self._marker(path)
        signature = _signature([path, *entry.linked, *([marker] if marker else [])])
        if signature == entry.signature:
            return False
        # By our own clock: a file server's may differ.
        self._changed, entry.pause = time.monotonic(), self._settings.settle
        if entry.last and entry.last.state == "complete":
            entry.last = None
        entry.signature, entry.due = signature, self._changed + entry.pause
        return True

    def _marker(self, path: Path) -> Path | None:
        ending = self._settings.marker
        return path.with_name(path.name + ending) if ending else None

    def _candidates(self) -> list[Path]:
        endings = (*_TEMPORARY, *filter(None, [self._settings.marker]))
        return in_order(
            [
                path
                for path in self._folder.glob(self._settings.pattern)
                if not any(part.startswith(".") for part in path.relative_to(self._folder).parts)
                and not path.name.endswith(endings)
                and self._skip.isdisjoint([path.resolve(), *path.resolve().parents])
            ]
        )

    def _examine(self, path: Path, entry: _Entry) -> Arrival:
        try:
            if (marker := self._marker(path)) and not marker.exists():
                raise UnfinishedError(f"There is no {marker.name} yet.")
            _refuse_if_being_written(_files([path]))
            scans = self._read(path)
            own = path.resolve()
            files = dict.fromkeys(file.resolve() for scan in scans for file in scan.files)
            entry.linked = [file for file in files if not file.is_relative_to(own)]
            _refuse_if_being_written(entry.linked)
            if missing := sum(scan.unwritten for scan in scans):
                raise UnfinishedError(
                    f"The last {missing} projections of {path} are empty. If the scan was stopped,"
                    " give it to `tomo4d reconstruct`."
                )
        except UnfinishedError as error:
            return Arrival(path, "waiting", str(error))
        except NotAScanError as error:
            return Arrival(path, "ignored", str(error))
        except Exception as error:  # Whatever is wrong with one scan, the others go on.
            return Arrival(path, "failed", explained(error))
        count = sum(len(scan.projections) for scan in scans)
        return Arrival(path, "complete", "", _signature([path, *entry.linked]), count)


def _files(paths: list[Path]) -> list[Path]:
    return [
        file
        for path in paths
        for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
        if not file.name.startswith(".") and file.is_file()
    ]


def _signature(paths: list[Path]) -> str:
    found = []
    for file in _files(paths):
        # Opened, because NFS answers a plain stat from a cache that may be a minute old.
        with suppress(OSError), file.open("rb", buffering=0) as opened:
            status = os.fstat(opened.fileno())
            found.append((file.name, status.st_size, status.st_mtime_ns))
    return digest(found)


def _refuse_if_being_written(files: list[Path]) -> None:
    for file in files:
        if file.suffix.lower() in hdf5.SUFFIXES and hdf5.has_writer(file):
            raise UnfinishedError(f"{file} is still being written, or its writer did not close it.")
