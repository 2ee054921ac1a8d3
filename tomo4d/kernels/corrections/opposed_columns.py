"""What columns on opposite sides of the axis disagree by, where they measured the same rays.

Stripes make a disagreement that is odd about the axis. A sample that changes makes an even one too, and
one that turns quickly makes steps at any angle, so those two tell how much is chance. Profiles here are
binned, with the axis in their middle.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.linalg

_WIDTHS = np.array([0.5, 1.2, 2.5, 5, 10, 20])  # in bins: the blurs between which the scales lie
_SPREADS = np.radians([1.5, 5])  # of the views that are compared, on a half turn
_TRIALS = 6
_FAINTEST = 3e-4  # of the range of a projection
_FINER = 0.4  # A scale may hide this share of the variance that the next coarser one shows.


class Mismatch(NamedTuple):
    """Of one sinogram. The variances are (scale, bin)."""

    odd: np.ndarray  # the odd part of the stripes, as measured
    chance: np.ndarray  # the variance of that measurement
    strength: np.ndarray  # the variance of the odd part itself
    evidence: float  # for any stripes: roughly the logarithm of a likelihood ratio


def weights(turned: np.ndarray, full_turn: bool) -> np.ndarray:
    """Rows of weights for the projections, which give the profiles that `compare` takes."""
    span, places = turned.max(), (np.arange(_TRIALS) + 0.5) / _TRIALS
    overlap = span - np.pi

    def opposed(place: float, spread: float) -> list[np.ndarray]:
        offsets = np.concatenate([turned, turned - np.pi]) - place
        return np.split(_step(offsets, np.repeat([1, -1], len(turned)), spread), 2)

    if full_turn:
        return np.concatenate([opposed(p * overlap, overlap / _TRIALS / 2) for p in places])
    rows = []
    for spread in _SPREADS:
        rows += opposed(overlap / 2, spread)
        for place in (0.1 + 0.8 * places) * span:
            cut = (turned[turned < place].max() + turned[turned >= place].min()) / 2
            rows.append(_step(turned - cut, np.sign(turned - cut), spread))
    width = max(_SPREADS[0], span / len(turned))
    ends = np.exp(-(((turned - overlap / 2 - [[0], [np.pi]]) / width) ** 2)) + 1e-30
    return np.concatenate([rows, ends / ends.sum(axis=1, keepdims=True)])


def _step(offsets: np.ndarray, side: np.ndarray, spread: float) -> np.ndarray:
    """The weights that fit a parabola with a step between the two sides, and give the step."""
    third_nearest = max(np.sort(abs(offsets[side == each]))[:3].max() for each in (1, -1))
    t = offsets / max(spread, 0.7 * third_nearest)
    bell = np.exp(-(t**2) / 4)
    return np.linalg.pinv(np.stack([side / 2, t**0, t, t**2], axis=1) * bell[:, None])[0] * bell


def compare(profiles: np.ndarray, full_turn: bool) -> list[Mismatch]:
    slices, _, count = profiles.shape
    if full_turn:
        direct, mirrored = profiles[:, 0::2], profiles[:, 1::2, ::-1]
        view, aligned = (direct - mirrored) / 2, _aligned(direct, -mirrored)
        each, inexact = _unshifted(direct + mirrored, view)
        inexact = inexact.mean(axis=1, keepdims=True)
        step = each.mean(axis=1, keepdims=True)
        trials = (each - step)[:, None] / np.sqrt(_TRIALS - 1)
    else:
        first, last = profiles[:, -2:-1], profiles[:, -1:, ::-1]
        view, aligned = (first + last) / 2, _aligned(first, last)
        each = profiles[:, :-2].reshape(slices, len(_SPREADS), -1, count)
        step, inexact = _unshifted(each[:, :, 0] + each[:, :, 1, ::-1], view)
        trials = each[:, :, 2:]
    passes, around, _ = _scales(count)
    # (slice, spread, scale, bin). The step is twice the odd part.
    half = _by_scale(passes, step[..., None, :]) / 2
    odd, even = (half - half[..., ::-1]) / 2, (half + half[..., ::-1]) / 2
    usual = np.square(_by_scale(passes, trials[..., None, :])).mean(axis=2) / 8
    usual += np.square(_by_scale(passes, inexact[..., None, :]))
    chance = np.maximum(*_by_scale(around, np.stack([(usual + usual[..., ::-1]) / 2, even**2])))
    chance += (_FAINTEST * np.ptp(view, axis=(1, 2))[:, None, None, None]) ** 2 + 1e-14
    odd, chance = np.average(odd, axis=1, weights=1 / chance), chance.min(axis=1)

    power = _by_scale(around, odd**2)
    ratio = np.maximum(power / chance, 1)
    evidence = (ratio - 1 - np.log(ratio)).sum(axis=2) @ (1 / (12 * _WIDTHS[:-1] + 4))
    # Any odd part is zero on the axis, so the level of the whole detector counts everywhere.
    strength = np.maximum(power - chance, 0)
    strength += np.median(strength, axis=2, keepdims=True)
    for k in reversed(range(len(passes) - 1)):
        hidden = np.minimum(_FINER * strength[:, k + 1], power[:, k].mean(axis=1, keepdims=True))
        strength[:, k] = np.maximum(strength[:, k], hidden)
    return list(map(Mismatch, odd.sum(axis=1), chance, strength, evidence * aligned, strict=True))


def covariance(variances: np.ndarray) -> np.ndarray:
    """Of smooth offsets whose odd parts have these variances, (scale, bin)."""
    shapes = _scales(variances.shape[1])[2] * np.sqrt(variances, dtype=np.float32)[:, None]
    factor = np.concatenate(shapes, axis=1)
    return (factor @ factor.T).astype(float)


def _aligned(direct: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
    """Whether the views fit nearly best where they are. A larger shift would pass for stripes."""
    a, b = np.diff(direct), np.diff(mirrored)
    lags = np.arange(-(reach := a.shape[2] // 4), reach + 1)
    misfits = np.array([np.square(a - np.roll(b, lag, axis=2)).sum(axis=(1, 2)) for lag in lags])
    return misfits[reach] < 1.5 * misfits[abs(lags) > 1].min(axis=0)


def _unshifted(step: np.ndarray, view: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Less what a wrong centre or a moved sample explains, and how far off that may be."""
    slope = np.gradient(view, axis=-1)
    bend = np.diff(slope)
    shift = np.vecdot(np.diff(step), bend) / (np.vecdot(bend, bend) + 1e-30)
    explained = slope * shift[..., None]
    return step - explained, explained * np.minimum(abs(shift[..., None]) / 8, 0.5)


def _by_scale(matrices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each scale's matrix times its row of `values`, (..., scale or 1, bin)."""
    rows = values.reshape(-1, *values.shape[-2:]).swapaxes(0, 1)
    return (rows @ matrices.mT).swapaxes(0, 1).reshape(*values.shape[:-2], *matrices.shape[:2])


@cache
def _scales(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each scale, the matrices that pass it, that average around it, and that hold its bumps."""

    def blurs(widths: np.ndarray) -> np.ndarray:
        bells = scipy.linalg.toeplitz(np.exp(-((np.arange(count) / widths[:, None]) ** 2) / 2))
        bells[bells < 1e-6] = 0  # Subnormal numbers are slow to multiply.
        return bells / bells.sum(axis=2, keepdims=True)

    passes = -np.diff([np.eye(count), *blurs(_WIDTHS[1:])], axis=0)
    bumps = blurs(_WIDTHS[:-1])
    # The odd part has half the variance, and each scale's bumps add to those of its neighbours.
    bumps *= np.sqrt(0.6) / np.linalg.norm((passes @ bumps)[:, count // 2], axis=1)[:, None, None]
    return passes, blurs(2 * _WIDTHS[1:] + 2), bumps.astype(np.float32)
