"""A scan as the rest of the package sees it, whatever its format."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.scans.units import UnitGuess
from tomo4d.kernels.arrays import batches

MAX_SIDE = 32_768
MAX_IMAGES = 5_000_000
_READ_BYTES = 1 << 26

type Role = Literal["flats", "darks"]
ROLES: tuple[Role, Role] = ("flats", "darks")


class Flips(NamedTuple):
    up_down: bool = False
    left_right: bool = False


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


@dataclass(frozen=True)
class _View:
    """Another source's images, rearranged."""

    stored: Source

    @property
    def files(self) -> tuple[Path, ...]:
        return self.stored.files

    @property
    def dtype(self) -> np.dtype:
        return self.stored.dtype


@dataclass(frozen=True)
class Flipped(_View):
    """A source whose rows or columns are read in reverse."""

    flips: Flips

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.stored.shape

    @property
    def packed(self) -> tuple[int, int]:
        return self.stored.packed

    def read(self, images: slice, rows: slice, out: np.ndarray) -> None:
        if self.flips.up_down:
            rows = slice(self.shape[1] - rows.stop, self.shape[1] - rows.start)
        self.stored.read(images, rows, out)
        out[...] = np.flip(out, tuple(1 + np.flatnonzero(self.flips)))


@dataclass(frozen=True)
class Transposed(_View):
    """A source whose columns are read as rows. Each image has to be read whole."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.stored.shape[0], self.stored.shape[2], self.stored.shape[1]

    @property
    def packed(self) -> tuple[int, int]:
        return self.stored.packed[0], self.shape[1]

    def read(self, images: slice, rows: slice, out: np.ndarray) -> None:
        sides = self.stored.shape[1:]
        for part in batches(len(out), max(_READ_BYTES // (sides[0] * sides[1] * out.itemsize), 1)):
            whole = np.empty((part.stop - part.start, *sides), out.dtype)
            chosen = slice(images.start + part.start, images.start + part.stop)
            self.stored.read(chosen, slice(0, sides[0]), whole)
            out[part] = whole[..., rows].swapaxes(1, 2)


def how_read(source: Source) -> tuple[str, Any]:
    """Which array of its files a source reads, and along which axes; not where the files are."""
    if isinstance(source, Flipped):
        return str(source.flips), how_read(source.stored)
    if isinstance(source, Transposed):
        return "transposed", how_read(source.stored)
    fields = {k: v for k, v in vars(source).items() if k not in ("files", "rows", "shape")}
    return type(source).__name__, fields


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

    def __add__(self, other: Images) -> Images:
        return Images(self.items + other.items)

    def flipped(self, flips: Flips) -> Images:
        return self._through(lambda source: Flipped(source, flips)) if any(flips) else self

    def transposed(self) -> Images:
        return self._through(Transposed)

    def _through(self, wrap: Callable[[Source], Source]) -> Images:
        wrapped = {id(source): wrap(source) for source in self.sources}
        return Images(tuple((wrapped[id(source)], index) for source, index in self.items))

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


def positive(values: np.ndarray | None) -> np.ndarray | None:
    """A log of exposures, unless it holds a placeholder such as 0, −1 or NaN."""
    if values is None or not len(values) or not (np.isfinite(values) & (values > 0)).all():
        return None
    return np.asarray(values, float)


def beam_readings(values: np.ndarray) -> np.ndarray | None:
    """A monitor's log, unless it is a placeholder or counts the images. The beam may be lost at times."""
    counts_images = len(values) > 4 and (np.diff(values) == 1).all()
    read = np.flatnonzero(np.isfinite(values))
    if not len(values) or counts_images or np.sum(values[read] > 0) < 0.8 * len(values):
        return None
    return np.maximum(np.interp(range(len(values)), read, values[read]), 0.0)


@dataclass(frozen=True)
class References:
    """Flats or darks, with the logs that must follow them to another scan."""

    images: Images = field(default_factory=Images)
    places: np.ndarray | None = None  # as `Scan.flat_places`; anything larger is after the scan
    exposures: np.ndarray | None = None
    monitor: np.ndarray | None = None
    level: float | None = None  # counts, where a header gives a number in place of images
    flips: Flips | None = None

    def __bool__(self) -> bool:
        return bool(self.images or self.level)

    @classmethod
    def joined(cls, parts: Sequence[References]) -> References:
        def logs(name: str) -> np.ndarray | None:
            found = [getattr(part, name) for part in parts]
            return None if any(log is None for log in found) else np.concatenate(found)

        images = Images(tuple(item for part in parts for item in part.images.items))
        first = parts[0]
        return cls(images, None, logs("exposures"), logs("monitor"), first.level, first.flips)

    def latest(self) -> References:
        """The last group that was taken."""
        if self.places is None:
            return self
        last = np.flatnonzero(self.places == self.places.max())
        exposures, monitor = (
            None if log is None else log[last] for log in (self.exposures, self.monitor)
        )
        return References(self.images.select(last), None, exposures, monitor, None, self.flips)


class Translation(NamedTuple):
    """Where one of the sample stage's motors stood."""

    name: str
    vertical: bool
    mm: np.ndarray  # one for each projection, or one for all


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
    flat_level: float | None = None  # the same for flats
    # Seconds, one for each projection, flat and dark. None where the file does not say.
    exposures: np.ndarray | None = None
    flat_exposures: np.ndarray | None = None
    dark_exposures: np.ndarray | None = None
    # The incoming beam's intensity, such as the ring current, for each projection and flat. It is
    # a rate where there are exposures, so that their product is the light that an image received.
    monitor: np.ndarray | None = None
    flat_monitor: np.ndarray | None = None
    times: np.ndarray | None = None  # seconds, one for each projection
    numbers: np.ndarray | None = None  # each projection's place in the scan, if some are missing
    angles_matched: bool = False  # the reader has paired --angles with the images, by their names
    flips: Flips | None = None  # of the stored images, which `opening` undoes
    translations: list[Translation] = field(default_factory=list)
    pixels_per_turn: float | None = None  # of rise, where a header calls the scan helical
    entry: str = ""  # the HDF5 group, in a file that may hold several scans
    pixel_size_mm: float | None = None
    energy_kev: float | None = None
    distance_mm: float | None = None
    unit_guess: UnitGuess | None = None  # where nothing states the angles' unit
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

    def references(self, role: Role) -> References:
        if role == "darks":
            logs = None, self.dark_exposures, None
            return References(self.darks, *logs, self.dark_level, self.flips)
        return References(
            self.flats, self.flat_places, self.flat_exposures, self.flat_monitor, self.flat_level,
            self.flips,
        )  # fmt: skip

    def adopt(self, role: Role, given: References) -> None:
        """Take these flats or darks in place of its own."""
        images, level = given.images, None if given.images else given.level
        if self.flips and given.flips:  # Images that do not say are stored as this scan's are.
            images = images.flipped(Flips(*np.not_equal(self.flips, given.flips).tolist()))
        if role == "darks":
            self.darks, self.dark_exposures, self.dark_level = images, given.exposures, level
            return
        self.flats, self.flat_exposures, self.flat_level = images, given.exposures, level
        self.flat_monitor, self.flat_places = given.monitor, None
        if given.places is not None:
            self.flat_places = np.minimum(given.places, len(self.projections))

    @property
    def files(self) -> list[Path]:
        sources = self.projections.sources + self.flats.sources + self.darks.sources
        return list(dict.fromkeys(file for source in sources for file in source.files))
