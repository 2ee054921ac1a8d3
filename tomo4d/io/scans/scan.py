"""A scan as the rest of the package sees it, whatever its format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Protocol

import numpy as np

from tomo4d.errors import InputError
from tomo4d.kernels.arrays import batches

MAX_SIDE = 32_768
MAX_IMAGES = 5_000_000
_READ_BYTES = 1 << 26


class Source(Protocol):
    """A stack of images in a file. It holds no open handle, so it can be sent to a worker."""

    @property
    def files(self) -> tuple[Path, ...]: ...

    @property
    def shape(self) -> tuple[int, int, int]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def packed(self) -> tuple[int, int]:
        """How many images, and how many rows, are decompressed together."""

    def read(self, images: slice, rows: slice, out: np.ndarray) -> None: ...


def check_stack(name: object, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if len(shape) != 3 or not all(shape) or dtype.kind not in "uif":
        raise InputError(
            f"{name} is not a stack of grey images: it holds {dtype} of shape {shape}."
        )
    if shape[0] > MAX_IMAGES or max(shape[1:]) > MAX_SIDE:
        raise InputError(
            f"{name} has shape {shape}. The limits are {MAX_IMAGES:,} images and {MAX_SIDE:,}"
            " pixels a side."
        )


@dataclass(frozen=True)
class Images:
    """Some images of one size, from any number of sources."""

    items: tuple[tuple[Source, int], ...] = ()

    @classmethod
    def of(cls, sources: Iterable[Source]) -> Images:
        items: list[tuple[Source, int]] = []
        for source in sources:
            if items and source.shape[1:] != items[0][0].shape[1:]:
                first = items[0][0]
                raise InputError(
                    f"{source.files[0]} has images of {source.shape[1:]} pixels, "
                    f"but {first.files[0]} has {first.shape[1:]}."
                )
            items += [(source, index) for index in range(source.shape[0])]
        return cls(tuple(items))

    def __len__(self) -> int:
        return len(self.items)

    def select(self, indices: Sequence[int] | np.ndarray) -> Images:
        return Images(tuple(self.items[index] for index in indices))

    @property
    def sources(self) -> list[Source]:
        return list({id(source): source for source, _ in self.items}.values())

    @property
    def shape(self) -> tuple[int, int]:
        return self.items[0][0].shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*{source.dtype.newbyteorder("=") for source in self.sources})

    def read(self, rows: np.ndarray) -> np.ndarray:
        """(image, row, column) for rising `rows`. No compressed chunk is unpacked twice."""
        out = np.empty((len(self), len(rows), self.shape[1]), self.dtype)
        at = 0
        runs = groupby(enumerate(self.items), lambda item: (id(item[1][0]), item[1][1] - item[0]))
        for _, members in runs:
            run = [item for _, item in members]
            source, first = run[0]
            _read_run(source, first, rows, out[at : at + len(run)])
            at += len(run)
        return out


def _read_run(source: Source, first: int, rows: np.ndarray, out: np.ndarray) -> None:
    together, packed_rows = source.packed
    apart = np.flatnonzero(np.diff(rows) > packed_rows) + 1
    for picks in np.split(np.arange(len(rows)), apart):
        span = slice(int(rows[picks[0]]), int(rows[picks[-1]]) + 1)
        height = span.stop - span.start
        if height == len(rows):
            source.read(slice(first, first + len(out)), span, out)
            continue
        size = max(_READ_BYTES // (height * out[0, 0].nbytes) // together, 1) * together
        for part in batches(len(out), size):
            block = np.empty((part.stop - part.start, height, out.shape[2]), out.dtype)
            source.read(slice(first + part.start, first + part.stop), span, block)
            out[part, picks[0] : picks[-1] + 1] = block[:, rows[picks] - span.start]


@dataclass
class Scan:
    """Readers fill in what the file says; `opening` adds the user's settings and checks the whole."""

    path: Path
    format: str
    projections: Images
    angles: np.ndarray | None = None  # radians, one for each projection
    flats: Images = field(default_factory=Images)
    flat_places: np.ndarray | None = None  # for each flat, how many projections came before it
    darks: Images = field(default_factory=Images)
    dark_level: float | None = None  # counts, where a header gives a number in place of darks
    # Seconds, one for each projection, flat and dark. None where the file does not say.
    exposures: np.ndarray | None = None
    flat_exposures: np.ndarray | None = None
    dark_exposures: np.ndarray | None = None
    # The incoming beam's intensity, such as the ring current, for each projection and flat.
    monitor: np.ndarray | None = None
    flat_monitor: np.ndarray | None = None
    times: np.ndarray | None = None  # seconds, one for each projection
    numbers: np.ndarray | None = None  # each projection's place in the scan, if some are missing
    pixel_size_mm: float | None = None
    energy_kev: float | None = None
    distance_mm: float | None = None
    values: str = "counts"
    open_beam: float = 1.0  # stands in for the flats where there are none
    unwritten: int = 0  # empty projections at its end, which are left out
    being_written: bool = False  # by a SWMR writer, whose logs may be ahead of its images or behind
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def keep_first(self, count: int) -> None:
        """Of the projections, with their logs."""
        self.projections = self.projections.select(range(count))
        for name in "angles", "times", "exposures", "monitor":
            if (log := getattr(self, name)) is not None:
                setattr(self, name, log[:count])

    @property
    def files(self) -> list[Path]:
        sources = self.projections.sources + self.flats.sources + self.darks.sources
        return list(dict.fromkeys(file for source in sources for file in source.files))
