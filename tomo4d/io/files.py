"""Writing files whole or not at all, and recognising them again."""

import hashlib
import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

_SAMPLED_FILES, _SAMPLES, _SAMPLE_BYTES = 16, 32, 4096


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name to write to, which takes the place of `path` only if all went well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.partial.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
