"""A journal of what a command changes in OUT, so that a refusal can put every file back.

It is a folder, `.tomo4d/undo`, so workers on other machines add to it too. It knows only of files
that tomo4d writes: a painting or a log that changes meanwhile is left alone.
"""

import os
import shutil
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PRIVATE = ".tomo4d"


@dataclass(frozen=True)
class Journal:
    root: Path

    @property
    def _folder(self) -> Path:
        return self.root / PRIVATE / "undo"

    @property
    def _originals(self) -> Path:
        return self._folder / "originals"

    @property
    def _refused(self) -> Path:
        return self._folder / "refused"

    @classmethod
    def around(cls, path: Path) -> Journal | None:
        """That of the OUT which holds `path`, while a command is at work there."""
        root = next((folder for folder in path.parents if (folder / PRIVATE).is_dir()), None)
        return cls(root) if root and cls(root).is_open else None

    @property
    def is_open(self) -> bool:
        return self._folder.is_dir()

    def begin(self) -> None:
        self._folder.mkdir()

    def keep(self, file: Path) -> None:
        """Before `file` is written or removed. Where there are no hard links, it is moved away."""
        original = self._originals / file.relative_to(self.root)
        if original.exists():
            return
        if not file.exists():
            self.note_new(file)
            return
        original.parent.mkdir(parents=True, exist_ok=True)
        try:
            original.hardlink_to(file)
        except OSError:
            shutil.move(file, original)

    def note_new(self, path: Path) -> None:
        # A list for each thread, since appending is not atomic on a shared file system.
        name = f"new-{socket.gethostname()}-{threading.get_native_id()}"
        with (self._folder / name).open("ab") as names:
            names.write(os.fsencode(path.relative_to(self.root)) + b"\0")

    def roll_back(self) -> None:
        """If it is killed, `close` finishes it."""
        self._refused.touch()
        lists = [path.read_bytes().split(b"\0")[:-1] for path in self._folder.glob("new-*")]
        new = sorted({os.fsdecode(name) for names in lists for name in names}, reverse=True)
        for path in (base / name for name in new for base in (self.root, self._originals)):
            if path.is_dir():
                with suppress(OSError):  # It holds someone else's file.
                    path.rmdir()
            else:
                path.unlink(missing_ok=True)
        originals = [path for path in self._originals.rglob("*") if not path.is_dir()]
        # run.json says that the rest can be read, so it comes back last.
        for original in sorted(originals, key=lambda path: path.name == "run.json"):
            path = self.root / original.relative_to(self._originals)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(original, path)
        self._discard()

    def close(self) -> None:
        """What was changed stays changed, unless it was being rolled back."""
        if self._refused.exists():
            self.roll_back()
        else:
            self._discard()

    def _discard(self) -> None:
        self._refused.unlink(missing_ok=True)
        if self.is_open:
            shutil.rmtree(self._folder)
