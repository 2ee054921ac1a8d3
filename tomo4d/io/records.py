"""The records that say which blocks are done, and whether their files are still as written."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tomo4d.errors import DamagedError
from tomo4d.io.files import checksum, read_json, remove, sealed, unsealed, write_json
from tomo4d.io.shards import WrittenShard, is_shard, shard_checksum
from tomo4d.io.undo import PRIVATE

# An edited shard is valid Zarr with other values, as painting on it leaves it.
Condition = Literal["intact", "missing", "damaged", "edited"]


def _checksum(file: Path) -> int:
    if isinstance(file, WrittenShard):
        return file.checksum
    return shard_checksum(file) if is_shard(file) else checksum(file)


def _times(file: Path) -> list[int]:
    """Every write changes the second, even if it puts the first back."""
    status = file.stat()
    return [status.st_mtime_ns, status.st_ctime_ns]


@dataclass(frozen=True)
class Records:
    root: Path

    @property
    def folder(self) -> Path:
        return self.root / PRIVATE / "records"

    def path(self, stage: str, name: str) -> Path:
        return self.folder / stage / f"{name}.json"

    def write(
        self, stage: str, name: str, key: str, result: dict[str, Any], files: list[Path]
    ) -> None:
        named = {
            str(f.relative_to(self.root) if f.is_relative_to(self.root) else f): f for f in files
        }
        record = {
            "key": key,
            "result": result,
            "files": {name: file.stat().st_size for name, file in named.items()},
            "checksums": {name: _checksum(file) for name, file in named.items()},
            "times": {name: _times(file) for name, file in named.items()},
        }
        write_json(self.path(stage, name), sealed(record))

    def finished(self, stage: str, name: str, key: str) -> dict[str, Any] | None:
        record = _read(path := self.path(stage, name))
        if not record or record["key"] != key:
            return None
        if "checksums" not in record and any(is_shard(Path(name)) for name in record["files"]):
            return None  # Version 0.4 wrote its shards without checksums.
        conditions = self._conditions(path, record, list(record["files"]))
        return record["result"] if set(conditions.values()) <= {"intact"} else None

    def size(self, stage: str, name: str) -> int:
        """The bytes of the files that the block last wrote."""
        return sum((_read(self.path(stage, name)) or {"files": {}})["files"].values())

    def files(self) -> Iterator[tuple[str, Path]]:
        """Each file that a block wrote, with its stage."""
        for path, record in self._all():
            yield from ((path.parent.name, self.root / name) for name in record["files"])

    def conditions(self, files: set[Path]) -> dict[Path, Condition]:
        """Of those `files` that any record names. An outdated record may name one too."""
        found: dict[Path, Condition] = {}
        for path, record in self._all():
            names = [name for name in record["files"] if self.root / name in files]
            for file, condition in self._conditions(path, record, names).items():
                found[file] = "intact" if found.get(file) == "intact" else condition
        return found

    def clear(self) -> None:
        remove(self.folder)

    def _all(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        paths = sorted(self.folder.glob("*/[!.]*.json"))
        return ((path, record) for path in paths if (record := _read(path)))

    def _conditions(
        self, path: Path, record: dict[str, Any], names: list[str]
    ) -> dict[Path, Condition]:
        """A file is read only if its size or times have changed, and once if it is intact."""
        before = dict(record.get("times", {}))
        found = {self.root / name: self._condition(record, name) for name in names}
        if record.get("times", {}) != before:
            write_json(path, sealed(record))
        return found

    def _condition(self, record: dict[str, Any], name: str) -> Condition:
        if not (file := self.root / name).is_file():
            return "missing"
        size, times = file.stat().st_size, _times(file)
        if size == record["files"][name] and times == record.get("times", {}).get(name, times):
            return "intact"
        try:
            if _checksum(file) != record.get("checksums", {}).get(name):
                return "edited" if is_shard(file) else "damaged"
        except DamagedError:
            return "damaged"
        record["files"][name], record["times"][name] = size, times
        return "intact"


def _read(path: Path) -> dict[str, Any] | None:
    record = unsealed(read_json(path))
    return record if record and {"key", "result", "files"} <= record.keys() else None
