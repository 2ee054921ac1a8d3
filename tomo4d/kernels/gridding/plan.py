"""Where each projection's Fourier samples fall on the Cartesian grid. Computed once per geometry.

Sample k of the projection at angle a lies at k·(cos a, −sin a)/padded cycles per pixel, along
(columns, rows). A real image needs half the plane, so rays with cos a < 0 are mirrored and
conjugated. The grid is a stack of *lines*: one per column frequency, from −1 to grid/2 + 1.
"""

from dataclasses import dataclass
from functools import cache
from types import ModuleType

import numpy as np

from tomo4d.kernels.arrays import Array
from tomo4d.kernels.gridding.lane_fft import fast_length

TAPS = 4
FIRST_LINE = -1
OVERSAMPLING = 1.25
_STEPS = 1024  # Positions within a cell are rounded to this many steps.
_SHAPE = 0.97 * np.pi * TAPS * (1 - 0.5 / OVERSAMPLING)  # Barnett et al. 2019, equation 4.5


@dataclass(frozen=True, eq=False)
class Plan:
    """Per-sample arrays are sorted by `cell`, so that both devices walk the grid in order."""

    xp: ModuleType
    size: int
    padded: int
    grid: int
    angles: np.ndarray
    source: Array  # int32: angle · padded/2 + k
    cell: Array  # int32: line · grid + position of the first tap
    steps: Array  # uint16 pairs: the row of `tap_weights` across lines, and along them
    sign: Array  # float32: −1 where the sample is conjugated
    tap_weights: Array
    pixel_index: Array  # int32: where each row or column sits in a transform of length `grid`
    pixel_scale: Array  # float32: undoes the taps' fall-off across the image

    @property
    def lines(self) -> int:
        return self.grid // 2 + TAPS - 1

    @property
    def frequencies(self) -> int:
        return self.padded // 2

    def spans(self, box: tuple[slice, slice], radius: float) -> np.ndarray:
        """For each row of `box`, the start and stop of its columns within `radius` of the axis."""
        rows, columns = ((np.arange(self.size) - (self.size - 1) / 2)[side] for side in box)
        reach = np.sqrt(np.maximum(radius**2 - rows**2, 0))[:, None] * [-1, 1]
        return np.searchsorted(columns, reach)


def _kernel(distance: np.ndarray) -> np.ndarray:
    """The exponential of a semicircle."""
    return np.exp(_SHAPE * (np.sqrt(np.maximum(1 - (2 * distance / TAPS) ** 2, 0)) - 1))


@cache
def _tap_distances() -> np.ndarray:
    return np.arange(TAPS) - 1 - (np.arange(_STEPS)[:, None] + 0.5) / _STEPS


def _fall_off(pixels: np.ndarray, grid: int) -> np.ndarray:
    nodes, weights = np.polynomial.legendre.leggauss(32)
    distance = nodes * TAPS / 2
    waves = np.cos(2 * np.pi * np.outer(pixels, distance) / grid)
    return (waves * (_kernel(distance) * weights * TAPS / 2)).sum(axis=1)


def make_plan(xp: ModuleType, size: int, padded: int, angles: np.ndarray) -> Plan:
    grid = fast_length(OVERSAMPLING * size)
    sign = np.where(np.cos(angles) < 0, -1.0, 1.0)
    radius = xp.arange(padded // 2) * (grid * _STEPS / padded)

    def position(direction: np.ndarray) -> Array:
        return xp.floor(xp.outer(xp.asarray(sign * direction), radius)).astype(xp.int32).ravel()

    across, along = position(np.cos(angles)), position(-np.sin(angles))
    cell = across // _STEPS * grid + (along // _STEPS - 1) % grid
    # One sort of packed keys is several times faster than a stable argsort.
    keys = xp.sort(cell.astype(xp.int64) << 32 | xp.arange(cell.size))
    source = keys.astype(xp.int32)
    steps = xp.stack([across % _STEPS, along % _STEPS], axis=1).astype(xp.uint16)
    pixels = np.arange(size) - size // 2
    return Plan(
        xp=xp,
        size=size,
        padded=padded,
        grid=grid,
        angles=angles,
        source=source,
        cell=(keys >> 32).astype(xp.int32),
        steps=steps.take(source, axis=0),
        sign=xp.asarray(sign, xp.float32).take(source // (padded // 2)),
        tap_weights=xp.asarray(_kernel(_tap_distances()), xp.float32),
        pixel_index=xp.asarray(pixels % grid, xp.int32),
        pixel_scale=xp.asarray(1 / _fall_off(pixels, grid), xp.float32),
    )


def sample_factors(plan: Plan, center: float, response: np.ndarray, weights: np.ndarray) -> Array:
    """Each sample's complex factor: the filter's `response`, its angle's weight, and the shift."""
    xp, cos, sin = plan.xp, np.cos(plan.angles), np.sin(plan.angles)
    frequency = np.arange(plan.frequencies) / plan.padded
    both_signs = np.where(frequency > 0, 2, 1) / plan.padded
    per_frequency = response * both_signs * np.exp(2j * np.pi * frequency * center)
    # In an even-sized image the pixel at index 0 of the transform is half a pixel off the axis.
    off_axis = (plan.size // 2 - (plan.size - 1) / 2) * (cos - sin)
    phase = xp.outer(
        xp.asarray(2 * np.pi * off_axis, xp.float32), xp.asarray(frequency, xp.float32)
    )
    factors = xp.empty(phase.shape, xp.complex64)
    factors.real, factors.imag = xp.cos(phase), xp.sin(phase)
    factors *= xp.asarray(per_frequency, xp.complex64)
    factors *= xp.asarray(weights, xp.float32)[:, None]
    return factors.ravel().take(plan.source)
