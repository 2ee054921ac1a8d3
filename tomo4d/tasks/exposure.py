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
from tomo4d.kernels.corrections.slits import Lit
from tomo4d.kernels.transfers import download
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.calibrate import Calibration, stored_lit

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
    lit: Lit
    doses: np.ndarray  # each projection's light, over that of the flats
    seconds: np.ndarray | None

    def read(self, rows: np.ndarray, halo: int = 0) -> Recorded:
        """The columns that have beam. A row without any is read as the nearest that has.

        `rows` must be consecutive if there is a `halo`.
        """
        lit, wanted = self.lit.rows, rows.clip(self.lit.rows[0], self.lit.rows[-1])
        held = np.unique(wanted)
        if halo and not self._retrieved:
            held = np.arange(max(held[0] - halo, lit.start), min(held[-1] + 1 + halo, lit.stop))
        at = np.searchsorted(held, wanted)
        keep = slice(int(at[0]), int(at[-1]) + 1) if np.diff(at).all() else at
        if self._retrieved:
            return Recorded(self._values(held), keep)
        values = self._values(held)[..., self.lit.columns.start : self.lit.columns.stop]
        recorded = Recorded(values, keep)
        if self.calibration is None:
            return recorded
        return self.calibration.around(recorded, held, self.indices, self.doses, self.seconds)

    def select(self, picks: np.ndarray) -> Exposure:
        return replace(
            self,
            images=self.images.select(picks),
            indices=self.indices[picks],
            angles=self.angles[picks],
            doses=self.doses[picks],
            seconds=None if self.seconds is None else self.seconds[picks],
        )

    def as_recorded(self) -> Exposure:
        """The same projections without phase retrieval."""
        return replace(self, unpacked=None) if self._retrieved else self

    @property
    def _retrieved(self) -> bool:
        return self.unpacked is not None and self.unpacked.phase_length_px is not None

    def _values(self, rows: np.ndarray) -> np.ndarray:
        if self.unpacked is None or not np.isin(rows, self.unpacked.rows).all():
            assert not self._retrieved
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
    own_lit: Lit | None = None  # for line integrals, which have no calibration

    @classmethod
    def calibrated(cls, scan: Scan, key: str, folder: Path, result: dict) -> Source:
        """From what `calibrate` returned and wrote in `folder`."""
        if scan.values == "attenuation":
            return cls(scan, key, None, None, stored_lit(result))
        return cls(scan, key, Calibration.stored(folder, scan, result))

    @property
    def lit(self) -> Lit:
        if self.calibration:
            return self.calibration.lit
        return self.own_lit or Lit.whole(self.scan.projections.shape)

    def exposure(self, indices: np.ndarray | range) -> Exposure:
        scan, indices = self.scan, np.asarray(indices)
        assert scan.angles is not None
        doses = np.ones(len(indices))
        if self.calibration and scan.values == "counts":
            doses = self.calibration.usual.doses(scan.exposures, scan.monitor, indices)
        return Exposure(
            scan.projections.select(indices),
            indices,
            scan.angles[indices],
            self.calibration,
            self.unpacked,
            self.lit,
            doses,
            None if scan.exposures is None else scan.exposures[indices],
        )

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
            direct = replace(self, unpacked=None).exposure(members)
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
