"""The OUT folder: its manifest, its lock, and the records that say which blocks are done."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from tomo4d.errors import InputError
from tomo4d.io.files import leftovers, read_json, write_json

FORMAT, FORMAT_VERSION = "tomo4d-run", 1


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def private(self) -> Path:
        return self.root / ".tomo4d"

    def manifest(self) -> dict[str, Any]:
        """The content of run.json; empty for a new OUT, and an error for a folder that is not ours."""
        content = read_json(self.root / "run.json")
        if isinstance(content, dict) and content.get("format") == FORMAT:
            if content["format_version"] > FORMAT_VERSION:
                raise InputError(f"{self.root} was made by a newer tomo4d. Upgrade to use it.")
            return content
        if self.root.exists() and not self.private.is_dir():
            refuse_if_occupied(self.root)
        return {}

    def write_manifest(self, content: dict[str, Any]) -> None:
        write_json(
            self.root / "run.json", {"format": FORMAT, "format_version": FORMAT_VERSION} | content
        )

    @contextmanager
    def locked(self) -> Iterator[Path]:
        """Hold OUT. The file that is yielded exists for as long as workers may go on."""
        self.manifest()
        self.private.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.private / "lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {self.root}. Wait for it, or choose another OUT."
            ) from None
        with lock:
            for stale in [*self.private.glob("running-*"), *leftovers(self.root)]:
                stale.unlink()
            permit = self.private / f"running-{uuid.uuid4().hex}"
            permit.touch()
            try:
                yield permit
            finally:
                permit.unlink(missing_ok=True)

    def _record_path(self, stage: str, name: str) -> Path:
        return self.private / "records" / stage / f"{name}.json"

    def finished(self, stage: str, name: str, key: str) -> dict[str, Any] | None:
        """The block's result, if it was made from the same inputs and its files are still there."""
        record = read_json(self._record_path(stage, name))
        if not record or record["key"] != key:
            return None
        files = [(self.root / file, size) for file, size in record["files"].items()]
        return (
            record["result"]
            if all(f.is_file() and f.stat().st_size == n for f, n in files)
            else None
        )

    def forget(self, stage: str, name: str) -> None:
        self._record_path(stage, name).unlink(missing_ok=True)

    def record(
        self, stage: str, name: str, key: str, result: dict[str, Any], files: list[Path]
    ) -> None:
        sizes = {
            str(f.relative_to(self.root) if f.is_relative_to(self.root) else f): f.stat().st_size
            for f in files
        }
        write_json(self._record_path(stage, name), {"key": key, "result": result, "files": sizes})


def refuse_if_occupied(folder: Path, own: frozenset[str] = frozenset()) -> None:
    if not folder.is_dir() or {entry.name for entry in folder.iterdir()} - own - {".DS_Store"}:
        raise InputError(
            f"{folder} already holds something else. Choose a new or empty folder for -o."
        )
