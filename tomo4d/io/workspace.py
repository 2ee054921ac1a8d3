"""The OUT folder: its manifest, its lock, and the records that say which blocks are done."""

import errno
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from tomo4d.errors import InputError, RunError
from tomo4d.io.files import leftovers, read_json, write_json

FORMAT, FORMAT_VERSION = "tomo4d-run", 1
_LOCK_SECONDS = 1  # `status` holds the lock for an instant.
_WRITER_SECONDS = 600
# By its words, since TensorStore raises ValueError, and NumPy only counts what it could not write.
_DISK_FULL = re.compile(
    rf"{os.strerror(errno.ENOSPC)}|{os.strerror(errno.EDQUOT)}|\d+ requested and \d+ written"
)


def is_disk_full(error: BaseException) -> bool:
    return bool(_DISK_FULL.search(str(error)))


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def private(self) -> Path:
        return self.root / ".tomo4d"

    @property
    def slurm(self) -> Path:
        """Where `submit` keeps its script, its job's number and the logs."""
        return self.private / "slurm"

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

    def require_run(self) -> None:
        """A run that was queued, or stopped early, has no run.json yet."""
        if not self.root.exists():
            raise InputError(f"{self.root} does not exist.")
        if not self.private.is_dir() and not (self.root / "run.json").is_file():
            raise InputError(f"{self.root} holds no run. Name the folder that was given as -o.")

    def finished_run(self) -> dict[str, Any]:
        """The run.json of an OUT whose images can be read."""
        self.require_run()
        if not (content := self.manifest()).get("complete"):
            raise InputError(f"{self.root} holds no finished run. Repeat its command to finish it.")
        if not (self.root / "volumes.ome.zarr").exists():
            raise InputError(f"{self.root} holds no volumes: it was made by `{content['job']}`.")
        return content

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
            lock = filelock.FileLock(self.private / "lock").acquire(_LOCK_SECONDS)
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {self.root}. Wait for it, or choose another OUT."
            ) from None
        with lock:
            self._dismiss_workers()
            permit = self.private / f"running-{uuid.uuid4().hex}"
            try:
                with self._explaining_a_full_disk():
                    write_json(self._progress_path, {"stages": {}, "ended": False})
                    permit.touch()
                    yield permit
                    self._update_progress(ended=True)
            except Exception as error:
                with suppress(OSError):
                    self._update_progress(error=str(error) or type(error).__name__)
                raise
            finally:
                self._dismiss_workers()

    def _dismiss_workers(self) -> None:
        """Workers outlive a killed run. None may write once another run has OUT."""
        for permit in self._permits():
            permit.unlink(missing_ok=True)
        for lock in list(self.private.glob("writing-*")):
            with self._as_only_writer(lock):
                pass
        for partial in list(leftovers(self.root)):
            partial.unlink(missing_ok=True)

    def _permits(self) -> list[Path]:
        return list(self.private.glob("running-*"))

    @contextmanager
    def writing(self, stage: str, name: str, check_permit: Callable[[], None]) -> Iterator[None]:
        """A worker that is given up for lost may still be at work. Its block waits for it, as OUT does."""
        check_permit()
        with (
            self._explaining_a_full_disk(),
            self._as_only_writer(self.private / f"writing-{stage}-{name}"),
        ):
            check_permit()
            yield

    @contextmanager
    def _as_only_writer(self, path: Path) -> Iterator[None]:
        try:
            lock = filelock.FileLock(path).acquire(_WRITER_SECONDS)
        except filelock.Timeout:
            raise RunError(
                f"A lost worker, or one of an earlier run, has held {path} for {_WRITER_SECONDS} s."
                " Stop it, and repeat the command."
            ) from None
        with lock:
            yield
            path.unlink(missing_ok=True)

    @contextmanager
    def _explaining_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, RuntimeError) as error:
            if not is_disk_full(error):
                raise
            raise RunError(
                f"The disk is full, or over its quota, at {self.root} or its scratch folder. Free"
                " some space and repeat the command; finished blocks are kept."
            ) from None

    def in_use(self) -> bool:
        if not self._permits():
            return False
        try:
            with filelock.FileLock(self.private / "lock", blocking=False):
                return False
        except filelock.Timeout, PermissionError:  # Another user's lock cannot be tried.
            return True

    @property
    def _progress_path(self) -> Path:
        return self.private / "progress.json"

    def progress(self) -> dict[str, Any]:
        """The latest run's `stages` in the order in which they began, whether it `ended`, any `error`."""
        return read_json(self._progress_path) or {"stages": {}}

    def note_progress(self, stage: str, done: float, total: int) -> None:
        stages = self.progress()["stages"] | {stage: {"done": done, "blocks": total}}
        self._update_progress(stages=stages, stage=stage)

    def _update_progress(self, **changes: Any) -> None:
        write_json(self._progress_path, self.progress() | changes)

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
