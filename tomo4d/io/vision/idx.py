"""IDX files, in which MNIST and its relatives come: many small grey images, and their classes."""

import gzip
import math
import re
import struct
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from tomo4d.errors import InputError
from tomo4d.io.files import digest
from tomo4d.io.vision.images import Frame, check_size
from tomo4d.io.vision.sources import Source

MAX_BYTES = 1 << 30
_IMAGES = re.compile(r"(.*)images([-.])idx3-ubyte(\.gz)?")
_FOR_TESTS = re.compile(r"t10k|test")
_UNSIGNED_BYTES = 0x800


def is_idx(path: Path) -> bool:
    return bool(_IMAGES.fullmatch(path.name))


def is_test_set(path: Path) -> bool:
    return is_idx(path) and bool(_FOR_TESTS.search(path.name))


@lru_cache(2)
def _read(path: Path, axes: int, modified: int) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            kind, *shape = struct.unpack(f">{1 + axes}I", file.read(4 + 4 * axes))
            if kind == _UNSIGNED_BYTES + axes and 0 < math.prod(shape) <= MAX_BYTES:
                return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
    except OSError, EOFError, ValueError, struct.error, zlib.error:
        pass
    raise InputError(f"{path} is damaged, or is not an IDX file of up to {MAX_BYTES >> 30} GB.")


def _array(path: Path, axes: int) -> np.ndarray:
    return _read(path, axes, path.stat().st_mtime_ns)


@dataclass(frozen=True)
class Packed(Source):
    file: Path
    index: int

    @property
    def files(self) -> list[Path]:
        return [self.file]

    def image(self) -> Frame:
        return Frame(Image.fromarray(_array(self.file, 3)[self.index]).convert("RGB"))

    def identity(self) -> str:
        return digest(_array(self.file, 3)[self.index].tobytes().hex())


def unpack(file: Path) -> list[tuple[Source, str]]:
    """Each image, and its class if the file of labels is there."""
    images, match = _array(file, 3), _IMAGES.fullmatch(file.name)
    assert match
    check_size(file, *images.shape[1:])
    start, mark, ending = match.groups("")
    labels = file.with_name(f"{start}labels{mark}idx1-ubyte{ending}")
    classes = _array(labels, 1).tolist() if labels.exists() else [""] * len(images)
    if len(classes) != len(images):
        raise InputError(f"{file} has {len(images)} images, but {labels} {len(classes)} labels.")
    return [
        (Packed(file.with_name(f"{start}{index:05}"), file, index), str(label))
        for index, label in enumerate(classes)
    ]
