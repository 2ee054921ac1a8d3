"""Whether some projections can all be views of one sample.

The projections are blurred until there are more of them than a slice so coarse needs. The slice
that fits them best is then found, and projected again. What it leaves unexplained, no sample that
stood still could have produced.

The slice is a sum of Zernike polynomials, whose projections are Chebyshev polynomials. So one
small linear system does it all, exactly, for any angles and any part of the field of view.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from tomo4d.kernels.noise import projection_noise

_BLUR = 1.0  # the detector's width over the number of views, times this
_PITCH = 1.9  # blurs between samples
_FINEST = 3.5  # radians per blur; the blur leaves nothing beyond
_WIDE = 2.5  # a sample that overhangs is given this many times the field's radius
_RIDGE = 0.003  # of the variance of a sample
_MOST_UNEXPLAINED = 0.3
_PLAINLY = 2.5  # times the misfit beyond the noise


class Fit(NamedTuple):
    """Root mean squares of the blurred projections' slopes."""

    misfit: float  # allowing for what the slice would have absorbed of any values at all
    noise: float
    variation: float  # what changes from one view to another
    center: float

    @property
    def share(self) -> float:
        """Of the variation, how much is unexplained."""
        return self.misfit / self.variation

    @property
    def ratio(self) -> float:
        return self.misfit / self.noise

    @property
    def unexplained(self) -> float:
        """The share, without the noise."""
        return self.share * float(np.sqrt(max(1 - 1 / max(self.ratio, 1) ** 2, 0)))

    @property
    def sound(self) -> bool:
        return self.ratio < 1.3 or self.share < 0.06

    @property
    def poor(self) -> bool:
        return self.ratio > 1.6 and self.share > 0.2

    @property
    def telling(self) -> bool:
        """Whether something is seen to turn."""
        return self.variation > 2 * self.noise and self.unexplained < _MOST_UNEXPLAINED

    def outdoes(self, other: Fit) -> bool:
        """Whether this fit is good, and the other plainly worse."""
        noise = min(self.noise, self.misfit)
        excess = max(self.misfit**2 - noise**2, noise**2 / 5, (0.025 * self.variation) ** 2)
        good = self.unexplained < _MOST_UNEXPLAINED
        return good and other.misfit**2 - noise**2 > _PLAINLY**2 * excess

    def scaled_to(self, other: Fit) -> Fit:
        """For a comparison with other projections, or other values."""
        scale = other.variation / self.variation
        return Fit(self.misfit * scale, self.noise * scale, other.variation, self.center)


class Trial:
    """A few views, as (row, view, column) line integrals, with the angles that they were given.

    Only slopes along the detector are kept, which a change of the beam's intensity leaves alone.
    """

    def __init__(self, sinograms: np.ndarray, angles: np.ndarray) -> None:
        self.sinograms = sinograms
        count, columns = sinograms.shape[1:]
        self.blur = float(np.clip(_BLUR * columns / count, 1, columns / 8))
        inner = columns - 1 - 2 * self.blur
        places = self.blur + np.linspace(0, inner, int(inner / self.blur / _PITCH) + 2)
        away = (np.arange(columns - 1)[:, None] + 0.5 - places) / self.blur
        # It falls to zero at the detector's edges, where a step would let fine detail through.
        inward = np.minimum(np.arange(columns - 1), np.arange(columns - 1)[::-1]) + 0.5
        bell = np.exp(-(away**2) / 2) * np.tanh(inward / self.blur)[:, None] ** 2
        self._weights = -np.diff(bell, axis=0, prepend=0, append=0)
        self.slopes = sinograms @ self._weights
        self._bends = np.gradient(sinograms, axis=2) @ self._weights
        self._white = np.random.default_rng(0).normal(size=(1, count, columns)) @ self._weights
        level = projection_noise(_varying(sinograms), angles)
        self.row_noise = level / np.sqrt(columns)  # of a row's mean
        self.noise = max(level * _rms(self._white), 1e-3 * _rms(self.slopes), 1e-6)
        self.varying = _varying(self.slopes)
        self.variation = max(_rms(self.varying), 1e-9)
        self.overhang = _overhang(sinograms, level)

    def fit(
        self, angles: np.ndarray, center: float, exact: bool = False, stripes: bool = True
    ) -> Fit:
        """Unless the centre is `exact`, each row may correct it by up to a blur.

        With `stripes`, whatever a column shows in every view counts as explained.
        """
        stack = np.concatenate([self.slopes, self._bends, self._white])
        left = _RIDGE * self._solve(angles, center, _varying(stack) if stripes else stack, stripes)
        rows = len(self.slopes)
        misfits, changes = left[:rows], left[rows:-1]
        if not exact:
            weights = (changes**2).sum(axis=(1, 2)) + 1e-30
            shifts = (-(misfits * changes).sum(axis=(1, 2)) / weights).clip(-self.blur, self.blur)
            misfits = misfits + shifts[:, None, None] * changes
            center += float(np.average(shifts, weights=weights))
        kept = _rms(left[-1]) / _rms(self._white)
        return Fit(_rms(misfits) / kept, self.noise, self.variation, center)

    def _solve(
        self, angles: np.ndarray, center: float, stack: np.ndarray, stripes: bool
    ) -> np.ndarray:
        views, places = stack.shape[1:]
        system = self._covariance(angles, center)
        if stripes:
            system.reshape(views, places, views, places)[:, range(places), :, range(places)] += 1
        system[np.diag_indices_from(system)] += _RIDGE
        factor = scipy.linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        given = stack.reshape(len(stack), -1).T.astype(np.float32)
        return scipy.linalg.cho_solve(factor, given, check_finite=False).T.reshape(stack.shape)

    def _covariance(self, angles: np.ndarray, center: float) -> np.ndarray:
        """Between any two samples, if the slice's coefficients are random."""
        offsets = np.arange(self.sinograms.shape[2]) - center
        reach = abs(offsets).max() + 1
        discs = {reach: 1.0} | ({_WIDE * reach: self.overhang} if self.overhang else {})
        orders = np.arange(1, _FINEST * max(discs) / self.blur, dtype=np.float32)
        across = 0.0
        for radius, weight in discs.items():
            shapes = (
                np.sin(np.outer(orders, np.float32(np.arccos(offsets / radius)))) @ self._weights
            )
            shapes /= orders[:, None] ** 0.75
            shapes[orders > _FINEST * radius / self.blur] = 0
            variance = (orders[:, None] * shapes**2).sum(axis=0).mean()
            across = across + weight / variance * shapes[:, :, None] * shapes[:, None]
        # Folded into a quarter turn, where single precision is enough for this quotient.
        cosines = np.cos(angles[:, None] - angles)[..., None]
        apart = np.float32(np.arccos(abs(cosines)) + 1e-7)
        around = np.sin(orders * apart) / np.sin(apart)
        around[..., 1::2] *= np.float32(np.sign(cosines))
        covariance = np.tensordot(around, np.float32(across), 1).swapaxes(1, 2)
        return covariance.reshape(len(angles) * self._weights.shape[1], -1)


def change_of_row_sums(sinograms: np.ndarray) -> float:
    """Per column, and beyond what the beam does to all rows. A turn about the vertical gives none."""
    means = sinograms.mean(axis=2)
    return _rms(_varying(means - means.mean(axis=0)))


def _overhang(sinograms: np.ndarray, noise: float) -> float:
    """From 0 to 1: how much changes at the detector's edges, beside what changes between them."""
    views = _varying(sinograms - sinograms[..., :2].mean(axis=2, keepdims=True))
    edges = np.mean(views[..., -2:].mean(axis=2) ** 2) - 1.5 * noise**2
    share = float(edges / (np.mean(views**2) + 1e-30))
    return min(share, 1) if share > 0.01 else 0.0


def _varying(stack: np.ndarray) -> np.ndarray:
    return stack - stack.mean(axis=1, keepdims=True)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
