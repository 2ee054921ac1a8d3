"""Writing files whole or not at all, and recognising them again."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from tomo4d.io.undo import Journal

_SAMPLED_FILES, _SAMPLES, _SAMPLE_BYTES = 16, 32, 4096
_READ_BYTES = 1 << 20


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name to write to, which takes the place of `path` only if all went well."""
    journal = Journal.around(path)
    for folder in takewhile(lambda folder: not folder.exists(), path.parents):
        if journal:
            journal.note_new(folder)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.partial.{path.name}")
    try:
        yield partial
        if journal:
            journal.keep(path)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """A file or a folder, if it is there. In an OUT, it comes back if the command is refused."""
    is_folder = path.is_dir() and not path.is_symlink()
    if journal := Journal.around(path):
        for file in files_in(path) if is_folder else [path]:
            journal.keep(file)
    if is_folder:
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def files_in(path: Path) -> list[Path]:
    """The file itself, or those anywhere in the folder."""
    return [path] if path.is_file() else sorted(f for f in path.rglob("*") if f.is_file())


def leftovers(folder: Path) -> Iterator[Path]:
    """What `replacing` left behind when its process was killed."""
    return folder.rglob(f".{'[0-9a-f]' * 8}.partial.*")


def nearest_existing(path: Path) -> Path:
    """The path itself, or else the folder in which it would be made."""
    return next(place for place in (path, *path.parents) if place.exists())


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, default=_plain, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """The content, or None if the file is absent or is not JSON."""
    try:
        return json.loads(path.read_bytes())
    except OSError, ValueError:
        return None


def sealed(content: dict[str, Any]) -> dict[str, Any]:
    """With a checksum of the rest, which does not depend on how the JSON is laid out."""
    rest = {name: value for name, value in content.items() if name != "checksum"}
    return rest | {"checksum": digest(json.loads(json.dumps(rest, default=_plain)))}


def unsealed(content: Any) -> dict[str, Any] | None:
    """Without its checksum, or None if that is wrong. What version 0.4 wrote has none."""
    if not isinstance(content, dict):
        return None
    rest = {name: value for name, value in content.items() if name != "checksum"}
    return rest if "checksum" not in content or content["checksum"] == digest(rest) else None


def checksum(file: Path) -> int:
    """CRC-32C of every byte."""
    value = 0
    with file.open("rb") as stream:
        while part := stream.read(_READ_BYTES):
            value = google_crc32c.extend(value, part)
    return value


def write_array(path: Path, array: np.ndarray) -> Path:
    with replacing(path) as partial:
        np.save(partial, array)
    return path


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> Path:
    with replacing(path) as partial:
        np.savez(partial, allow_pickle=False, **arrays)
    return path


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)


def digest(*parts: Any) -> str:
    text = json.dumps(parts, default=_plain, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def fingerprint(files: Sequence[Path]) -> str:
    """Sizes and samples of the content: cheap for terabytes, and the same after a move or a copy."""
    sizes = [file.stat().st_size for file in files]
    content = hashlib.sha256()
    for index in range(0, len(files), -(-len(files) // _SAMPLED_FILES)):
        with files[index].open("rb") as stream:
            for offset in np.linspace(0, max(sizes[index] - _SAMPLE_BYTES, 0), _SAMPLES, dtype=int):
                stream.seek(offset)
                content.update(stream.read(_SAMPLE_BYTES))
    return digest(sizes, content.hexdigest())


def modified(files: Sequence[Path]) -> list[int]:
    """Catches an edit that falls between the fingerprint's samples. A move keeps these times."""
    return [int(file.stat().st_mtime) for file in files]
