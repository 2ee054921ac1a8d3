"""Reading some projections of a scan: from the scan itself, or from where they were unpacked."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np

from tomo4d.cluster import device
from tomo4d.io.files import write_array
from tomo4d.io.scans.scan import Images, Scan
from tomo4d.kernels.corrections import zingers
from tomo4d.kernels.corrections.chain import Corrections, Recorded
from tomo4d.kernels.corrections.paganin import paganin
from tomo4d.kernels.transfers import download
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.calibrate import Calibration

BATCH_BYTES = 1 << 27


@dataclass(frozen=True)
class Unpacked:
    """Uncompressed batches of projections, from which slabs of rows can be read cheaply.

    A detector compresses each projection whole, and phase retrieval needs each one whole.
    """

    folder: Path
    batch: int
    rows: np.ndarray
    phase_length_px: float | None = None

    def path(self, number: int) -> Path:
        return self.folder / f"{number}.npy"


@dataclass(frozen=True)
class Exposure:
    images: Images
    indices: np.ndarray  # rising, into the scan's projections
    angles: np.ndarray
    calibration: Calibration | None  # None for line integrals
    unpacked: Unpacked | None

    def read(self, rows: np.ndarray, halo: int = 0) -> Recorded:
        """`rows` must be consecutive if there is a `halo`."""
        keep = slice(None)
        if halo and not self._retrieved:
            first = max(rows[0] - halo, 0)
            keep = slice(rows[0] - first, rows[-1] + 1 - first)
            rows = np.arange(first, min(rows[-1] + 1 + halo, self.images.shape[0]))
        values = self._values(rows)
        if self._retrieved or self.calibration is None:
            return Recorded(values, keep)
        return self.calibration.around(values, self.indices, rows, keep)

    def as_recorded(self) -> Exposure:
        """The same projections without phase retrieval."""
        return replace(self, unpacked=None) if self._retrieved else self

    @property
    def _retrieved(self) -> bool:
        return self.unpacked is not None and self.unpacked.phase_length_px is not None

    def _values(self, rows: np.ndarray) -> np.ndarray:
        if self.unpacked is None:
            return self.images.read(rows)
        numbers, offsets = np.divmod(self.indices, self.unpacked.batch)
        held, parts = np.searchsorted(self.unpacked.rows, rows), []
        for number in np.unique(numbers):
            members, path = np.flatnonzero(numbers == number), self.unpacked.path(number)
            if self._retrieved or path.exists():
                parts.append(np.load(path, mmap_mode="r")[np.ix_(offsets[members], held)])
            else:
                parts.append(self.images.select(members).read(rows))
        return np.concatenate(parts)


@dataclass(frozen=True)
class Source:
    """A scan that is ready to be read."""

    scan: Scan
    key: str
    calibration: Calibration | None
    unpacked: Unpacked | None = None

    def exposure(self, indices: np.ndarray | range) -> Exposure:
        assert self.scan.angles is not None
        indices = np.asarray(indices)
        images = self.scan.projections.select(indices)
        return Exposure(images, indices, self.scan.angles[indices], self.calibration, self.unpacked)

    def unpacking(self, indices: np.ndarray, remove_zingers: bool) -> list[Block]:
        """The blocks that unpack these projections, if they need it."""
        if (unpacked := self.unpacked) is None:
            return []
        blocks = []
        for number in np.unique(indices // unpacked.batch).tolist():
            members = np.arange(
                number * unpacked.batch,
                min((number + 1) * unpacked.batch, len(self.scan.projections)),
            )
            direct = Source(self.scan, self.key, self.calibration).exposure(members)
            work = partial(_unpack, direct, unpacked, number, remove_zingers)
            name = f"{unpacked.folder.name}-{number}"
            blocks.append(Block(name, f"{name}-{len(members)}", work))  # A last batch may grow.
        return blocks


def _unpack(exposure: Exposure, unpacked: Unpacked, number: int, remove_zingers: bool) -> Done:
    if (length := unpacked.phase_length_px) is None:
        return Done({}, [write_array(unpacked.path(number), exposure.images.read(unpacked.rows))])
    recorded = exposure.read(np.arange(exposure.images.shape[0]), zingers.HALO)

    def retrieve(xp: ModuleType) -> tuple[np.ndarray, dict[str, int]]:
        transmission, repaired = Corrections(zingers=remove_zingers).clean(recorded, xp)
        kept = paganin(transmission, length)[xp.asarray(unpacked.rows)]
        return download(xp.ascontiguousarray(kept.swapaxes(0, 1))), repaired

    values, repaired = device.compute(retrieve)
    return Done({"repaired": repaired}, [write_array(unpacked.path(number), values)])
