"""A square of a slice as a smaller problem of its own, for a region of interest or a small sample."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tomo4d.kernels.angles import missing_wedge
from tomo4d.kernels.arrays import Array, to_host
from tomo4d.kernels.detector import blurred, windows
from tomo4d.kernels.projector import Projector, projector_for

_RIM = 16  # pixels around the box, which take up what the rest of the slice leaves unexplained
_WORTHWHILE = 0.5  # of the slice's side
_SMALL_SAMPLE = 0.75  # of the slice's side; a wider one converges as well in the whole slice
_SHADED = 0.1  # of the thickest path
_WIDEST_WEDGE = np.pi / 4  # With more missing, shadows do not tell how far the sample reaches.
_BLUR = 2  # columns
_NOISE_GAIN = (2 * np.pi**0.5 * _BLUR) ** 0.5  # how many times that blur lowers the noise
_SHARP, _FAINT = 8, 0.3  # in units of the noise: of a blurred ray, and of a whole projection's mean


@dataclass(frozen=True)
class Part:
    whole: Projector
    rows: slice
    columns: slice

    @classmethod
    def around(cls, box: tuple[slice, slice], size: int, whole: Projector) -> Part | None:
        """`box` lies in a slice of `size`, in the middle of `whole`'s. A large box gives nothing."""
        sides, margin = [range(size)[side] for side in box], (whole.size - size) // 2
        side = max(map(len, sides)) + 2 * _RIM
        if side > _WORTHWHILE * whole.size:
            return None
        return cls._at([margin + (own.start + own.stop - side) // 2 for own in sides], side, whole)

    @classmethod
    def holding_sample(cls, sinograms: Array, noise: float, whole: Projector) -> Part | None:
        """Around whatever casts a clear shadow. A sample that is not small gives nothing."""
        shadows = to_host(blurred(sinograms, _BLUR).max(axis=0))
        shaded = shadows > max(_SHADED * shadows.max(), _SHARP * noise / _NOISE_GAIN)
        if not shaded.any(axis=1).all() or missing_wedge(whole.angles) > _WIDEST_WEDGE:
            return None
        last = whole.columns - 1 - shaded[:, ::-1].argmax(axis=1)
        ends = np.stack([shaded.argmax(axis=1), last]) - whole.center
        slides = np.stack([-np.sin(whole.angles), np.cos(whole.angles)], axis=1)
        middle = np.linalg.lstsq(slides, ends.mean(axis=0), rcond=1e-3)[0]
        # In steps, so that neighbouring slabs share a plan.
        side = _RIM * int(np.ceil(2 * abs(ends - slides @ middle).max() / _RIM + 2))
        if side > _SMALL_SAMPLE * whole.size:
            return None
        return cls._at(np.rint(middle + (whole.size - side) / 2).astype(int).tolist(), side, whole)

    @classmethod
    def _at(cls, corner: list[int], side: int, whole: Projector) -> Part:
        rows, columns = np.clip(corner, 0, whole.size - side).tolist()
        return cls(whole, slice(rows, rows + side), slice(columns, columns + side))

    def of(self, volume: Array) -> Array:
        return volume[:, self.rows, self.columns]

    @property
    def side(self) -> int:
        return self.rows.stop - self.rows.start

    @cached_property
    def projector(self) -> Projector:
        width = int(np.ceil(self.side * 2**0.5))
        return projector_for(self.whole.xp, self.whole.angles, width, (width - 1) / 2, self.side)

    @property
    def spans(self) -> np.ndarray:
        return self.whole.spans((self.rows, self.columns))

    @property
    def _shadow(self) -> np.ndarray:
        """The detector column on which the square's middle lands, at each angle."""
        x, y = ((s.start + s.stop - self.whole.size) / 2 for s in (self.columns, self.rows))
        return self.whole.center + x * np.cos(self.whole.angles) - y * np.sin(self.whole.angles)

    def sinograms(self, whole: Array) -> Array:
        """As `projector` takes them."""
        return windows(whole, self._shadow - self.projector.center, self.projector.columns)

    def explains(self, missing: Array, noise: float) -> bool:
        """Whether every ray that passes the square by is missing no more than noise."""
        xp, angles = self.whole.xp, self.whole.angles
        reach = (self.side / 2 - _RIM + 3 * _BLUR) * (abs(np.cos(angles)) + abs(np.sin(angles)))
        passing = abs(np.arange(self.whole.columns) - self._shadow[:, None]) > reach[:, None]
        counted = xp.asarray(passing, xp.float32)
        sharp = abs(blurred(missing, _BLUR) * counted).max() * _NOISE_GAIN
        faint = abs((missing * counted).sum(axis=2) / counted.sum(axis=1).clip(1, None)).mean()
        return float(sharp) < _SHARP * noise and float(faint) < _FAINT * noise
