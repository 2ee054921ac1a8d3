"""The OUT folder: its manifest, its lock and its progress."""

import errno
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import filelock

from tomo4d.errors import InputError, RunError
from tomo4d.io.files import leftovers, read_json, remove, sealed, unsealed, write_json
from tomo4d.io.records import Records
from tomo4d.io.shards import damaged
from tomo4d.io.undo import PRIVATE, Journal

FORMAT, FORMAT_VERSION = "tomo4d-run", 2
_LOCK_SECONDS = 1  # `status` holds the lock for an instant.
_WRITER_SECONDS = 600
_NO_ROOM = "The disk is full, or over its quota"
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
        return self.root / PRIVATE

    @property
    def records(self) -> Records:
        return Records(self.root)

    @property
    def slurm(self) -> Path:
        """Where `submit` keeps its script, its job's number and the logs."""
        return self.private / "slurm"

    def manifest(self) -> dict[str, Any]:
        """The content of run.json; empty for a new OUT, and an error for a folder that is not ours.

        If run.json is lost, a spare copy says which results a rerun would replace.
        """
        if content := self._stated():
            return content
        if self.root.exists() and not self.private.is_dir():
            if (self.root / "run.json").exists() and (self.root / "volumes.ome.zarr").exists():
                return {}
            refuse_if_occupied(self.root)
        spare = self._ours(unsealed(read_json(self.private / "run.json")))
        return spare and spare | {"complete": False}

    def _stated(self) -> dict[str, Any]:
        """Valid JSON of another length was edited on purpose. Of the same length, it was damaged."""
        path, spare = self.root / "run.json", self.private / "run.json"
        if not isinstance(content := read_json(path), dict):
            return {}
        if spare.is_file() and path.stat().st_size != spare.stat().st_size:
            content.pop("checksum", None)
        return self._ours(unsealed(content))

    def _ours(self, content: dict[str, Any] | None) -> dict[str, Any]:
        if not content or content.get("format") != FORMAT:
            return {}
        if content["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.root} was made by a newer tomo4d. Upgrade to use it.")
        return content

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
            path = self.root / "run.json"
            if (content or path.exists()) and not self._stated():
                raise damaged(path)
            raise InputError(f"{self.root} holds no finished run. Repeat its command to finish it.")
        if not (self.root / "volumes.ome.zarr").exists():
            if content["job"] in ("reconstruct", "run", "segment", "refine"):
                raise damaged(self.root / "volumes.ome.zarr")
            raise InputError(f"{self.root} holds no volumes: it was made by `{content['job']}`.")
        return content

    def write_manifest(self, content: dict[str, Any]) -> None:
        header = {"format": FORMAT, "format_version": FORMAT_VERSION}
        content = sealed(header | content | header)
        write_json(self.private / "run.json", content)
        write_json(self.root / "run.json", content)

    def remove_manifest(self) -> None:
        remove(self.root / "run.json")
        remove(self.private / "run.json")

    @contextmanager
    def locked(self) -> Iterator[Path]:
        """Hold OUT, and put it back as it was if the command is refused.

        The file that is yielded exists for as long as workers may go on.
        """
        self.manifest()
        lock_file = self.private / "lock"
        made = list(takewhile(lambda path: not path.exists(), [lock_file, *lock_file.parents]))
        self.private.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(lock_file).acquire(_LOCK_SECONDS)
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {self.root}. Wait for it, or choose another OUT."
            ) from None
        with lock:
            try:
                with self._journalled(), self._permitted() as permit:
                    yield permit
            except InputError:
                with suppress(OSError):  # Someone else has put a file there.
                    for path in made:
                        path.rmdir() if path.is_dir() else path.unlink(missing_ok=True)
                raise

    @contextmanager
    def _journalled(self) -> Iterator[None]:
        journal = Journal(self.root)
        self._dismiss_workers()
        journal.close()
        try:
            with self._explaining_a_full_disk():
                # The journal holds each replaced file until the end, and there was no room for that.
                if not self.progress().get("error", "").startswith(_NO_ROOM):
                    journal.begin()
                write_json(self._progress_path, {"stages": {}, "ended": False})
                yield
                self._update_progress(ended=True)
        except Exception as error:
            if isinstance(error, InputError) and journal.is_open:
                journal.roll_back()
                # Nobody sees a submitted job's messages, so `status` must tell of its refusal.
                if not (self.slurm.is_dir() and "SLURM_JOB_ID" in os.environ):
                    raise
            journal.close()
            with suppress(OSError):
                self._update_progress(error=str(error) or type(error).__name__)
            raise
        finally:
            journal.close()

    @contextmanager
    def _permitted(self) -> Iterator[Path]:
        permit = self.private / f"running-{uuid.uuid4().hex}"
        permit.touch()
        try:
            yield permit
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
                f"{_NO_ROOM}, at {self.root} or its scratch folder. Free"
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
        return {"stages": {}} | (unsealed(read_json(self._progress_path)) or {})

    def note_progress(self, stage: str, done: float, total: int) -> None:
        stages = self.progress()["stages"] | {stage: {"done": done, "blocks": total}}
        self._update_progress(stages=stages, stage=stage)

    def _update_progress(self, **changes: Any) -> None:
        write_json(self._progress_path, self.progress() | changes)

    def finished(self, stage: str, name: str, key: str) -> dict[str, Any] | None:
        """The block's result, if it was made from the same inputs and its files are intact."""
        return self.records.finished(stage, name, key)

    def forget(self, stage: str, name: str) -> None:
        remove(self.records.path(stage, name))


def refuse_if_occupied(folder: Path, own: frozenset[str] = frozenset()) -> None:
    if not folder.is_dir() or {entry.name for entry in folder.iterdir()} - own - {".DS_Store"}:
        raise InputError(
            f"{folder} already holds something else. Choose a new or empty folder for -o."
        )
