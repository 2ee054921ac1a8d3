"""Which mesh files in OUT are ours, so that stale ones go and the user's own stay."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tomo4d.errors import InputError
from tomo4d.io.files import read_json, remove, write_json
from tomo4d.tasks.run import Work


class MeshFiles:
    def __init__(self, work: Work) -> None:
        # A run that is stopped loses run.json's copy of the list.
        self._out, self._ledger = work.out, work.runner.workspace.private / "meshes.json"
        earlier = read_json(self._ledger) or work.earlier.get("meshed", {})
        self.options: dict[str, Any] = earlier.get("options", {})
        self._overwrite = work.settings.overwrite
        self._ours = {self._out / name for name in earlier.get("files", []) if ".." not in name}

    def claim(self, paths: list[Path]) -> None:
        """Before writing any of them."""
        taken = [path for path in paths if path not in self._ours and path.exists()]
        if taken and not self._overwrite:
            raise InputError(
                f"{taken[0]} is not known to be tomo4d's, so it is not replaced. Move it, and any"
                " like it, out of the way, or add --overwrite."
            )
        self._ours.update(paths)
        self._note(self._ours, self.options)

    def settle(self, written: list[Path], options: dict[str, Any]) -> dict[str, Any]:
        """Remove our other files. It returns the `options` and `files` for run.json."""
        for path in self._ours.difference(written):
            if path.is_relative_to(self._out):
                remove(path)
                with suppress(OSError):  # It still holds something.
                    path.parent.rmdir()
        return self._note(written, options)

    def _note(self, paths: Iterable[Path], options: dict[str, Any]) -> dict[str, Any]:
        names = sorted(path.relative_to(self._out).as_posix() for path in paths)
        write_json(self._ledger, entry := {"options": options, "files": names})
        return entry
