"""Where pictures come from: a file, or numbered images that together are a clip."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import digest, fingerprint
from tomo4d.io.vision.images import VIDEOS, Frame, count_frames, read_frames, read_image

ALL = slice(None)
_LAST_NUMBER = re.compile(r"(\d+(?:\.\d+)?)(?=\D*$)")
_GAP = 1.5  # times the usual step between two frames' numbers


@dataclass(frozen=True)
class Source(ABC):
    path: Path  # Messages, sheets and results call it this. It need not be a file.

    @property
    @abstractmethod
    def files(self) -> list[Path]:
        """When one of them changes, so may the pictures."""

    @abstractmethod
    def image(self) -> Frame:
        """Its only frame, or its first."""

    @abstractmethod
    def identity(self) -> str:
        """The same for a copy under another name."""

    def count(self) -> int:
        return 1

    def frames(self, part: slice = ALL) -> Iterator[Frame]:
        return (self.image() for _ in range(1)[part])

    @property
    def is_long(self) -> bool:
        return False

    @property
    def moves(self) -> bool:
        try:
            return self.is_long or self.count() > 1
        except InputError:  # It is reported when it is read.
            return False

    @property
    def facts(self) -> dict[str, Any]:
        """What a prediction says of its input."""
        return {}


@dataclass(frozen=True)
class File(Source):
    """An image, a stack of pages or a video."""

    chosen: range = range(2**31)

    @property
    def files(self) -> list[Path]:
        return [self.path]

    @property
    def is_long(self) -> bool:
        return self.path.suffix.lower() in VIDEOS

    def image(self) -> Frame:
        if not self.is_long:
            return read_image(self.path)
        if not (first := list(self.frames(slice(1)))):
            raise InputError(f"{self.path} has no frames, or none that --frames selects.")
        return first[0]

    def identity(self) -> str:
        try:
            return fingerprint([self.path])
        except OSError:
            return ""

    def count(self) -> int:
        chosen, total = self.chosen, count_frames(self.path)
        return 1 if total == 1 else len(range(chosen.start, min(chosen.stop, total), chosen.step))

    def frames(self, part: slice = ALL) -> Iterator[Frame]:
        wanted = self.chosen[part]
        return read_frames(self.path, slice(wanted.start, wanted.stop, wanted.step))


@dataclass(frozen=True)
class Clip(Source):
    parts: tuple[Source, ...]

    @property
    def files(self) -> list[Path]:
        return [file for part in self.parts for file in part.files]

    def image(self) -> Frame:
        return self.parts[0].image()

    def identity(self) -> str:
        return digest([part.identity() for part in self.parts])

    def count(self) -> int:
        return len(self.parts)

    def frames(self, part: slice = ALL) -> Iterator[Frame]:
        for number in range(len(self.parts))[part]:
            yield self.parts[number].image()._replace(number=number)


def as_clips(sources: Sequence[Source]) -> list[Source]:
    """Images whose names differ only in their last number become a clip. The rest stay as they are.

    A gap in the numbers starts another clip. It is called after its folder, if it is the only one
    there, and otherwise after its first frame.
    """
    families, others = defaultdict(list), list[Source]()
    for source in sources:
        name = source.path.stem if source.path.suffix[1:2].isalpha() else source.path.name
        if source.is_long or not (number := _LAST_NUMBER.search(name)):
            others.append(source)
        else:
            key = source.path.parent, _LAST_NUMBER.sub("\0", name), source.path.suffix.lower()
            families[key].append((float(number[0]), source))
    folders = defaultdict(list)
    for (folder, *_), family in families.items():
        for run in _runs(family):
            if run[1:] and not run[0].moves:
                folders[folder].append(run)
            else:
                others += run
    return [
        Clip(run[0].path if runs[1:] else folder, tuple(run))
        for folder, runs in folders.items()
        for run in runs
    ] + others


def _runs(family: list[tuple[float, Source]]) -> list[list[Source]]:
    numbers, sources = zip(*sorted(family, key=lambda each: each[0]), strict=True)
    steps = np.diff(numbers)
    starts = (np.flatnonzero(steps > _GAP * np.median(steps)) + 1).tolist() if len(steps) else []
    return [list(sources[a:b]) for a, b in zip([0, *starts], [*starts, None], strict=True)]
