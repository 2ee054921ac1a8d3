"""One axis for a series, from each time point's own estimate.

A half turn finds the axis midway between its first view and its mirrored last one. A sample that moves
between the two shifts that estimate by half as much. The first views of consecutive time points tell
that from a moving axis: measured from the axis, they stay put unless the sample moved.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.fft

from tomo4d.kernels.center import Estimate
from tomo4d.kernels.detector import blurred

_SAMPLES, _UPSAMPLING = 256, 4
_LIKE_ANGLES = np.cos(np.radians(10))
_NEGLIGIBLE, _SMALLEST_JUMP = 0.1, 0.5  # pixels
# In units of twice the log-likelihood: what drift, and motion within turns, must each explain.
_DRIFT_COST, _MOTION_COST = 8, 2
_DRIFTS = np.concatenate([[0], np.geomspace(1e-4, 1e2, 19)])  # variances of a step, in pixels²
_SCATTERS = (0, 0.05, 0.1)  # pixels that estimates may stray beyond their own errors
# The share of the sample's motion that falls within turns, and the doubt about that share.
_MOTIONS = ((0, 0), (0, 0.5), (0.5, 0.1), (0.5, 0.4), (1, 0.1), (1, 0.4), (2, 0.1))


class FirstView(NamedTuple):
    """The slopes of a time point's first projection, evenly spaced around its own centre."""

    angle: float
    spacing: float  # columns
    slopes: list[float]


def first_view(view: np.ndarray, angle: float, center: float) -> FirstView:
    spacing = max(len(view) / _SAMPLES, 1)
    places = center + spacing * (np.arange(_SAMPLES) - (_SAMPLES - 1) / 2)
    slopes = np.gradient(blurred(view, 1.2 * spacing))
    slopes = np.interp(places, np.arange(len(view)), slopes, left=0, right=0)
    return FirstView(float(angle), spacing, (slopes / (abs(slopes).max() or 1)).round(3).tolist())


def follow(estimates: list[Estimate], views: Sequence[FirstView]) -> list[Estimate]:
    """The likeliest of a steady, a drifting and a jumping axis. A steady one gets one value."""
    centers, errors = np.array(estimates).T
    known = np.isfinite(errors)
    if known.sum() < 2:
        return [estimates[known.argmax()]] * len(estimates) if known.any() else estimates
    steps = np.array([_step(*pair) for pair in pairwise(views)])
    facing = np.sign(np.cos(np.diff([view.angle for view in views])))
    steps[~(known[:-1] & known[1:])] = np.nan
    typical = np.median(errors[known])
    centers -= np.clip(_bias(np.where(facing < 0, steps[:, 0], np.nan)), -3 * typical, 3 * typical)
    moved, changed = _motion(np.nan_to_num(steps), facing)
    share, doubt, scatter, drift = np.array(
        [(*motion, s, d) for motion in _MOTIONS for s in _SCATTERS for d in _DRIFTS]
    ).T
    # (time point, hypothesis)
    seen = centers[:, None] + share * moved[:, None] / 2
    noise = errors[:, None] ** 2 + scatter**2 + (doubt * changed[:, None] / 2) ** 2
    jumps = _jumps(seen, noise, known)
    means, variances, cost = _filter(seen, noise, drift + jumps)
    cost += _DRIFT_COST * ((drift > 0) + (jumps > 0).sum(axis=0)) + _MOTION_COST * (doubt > 0)
    best = cost.argmin()
    mean, variance, walk = means[:, best], variances[:, best], drift[best] + jumps[:, best]
    for t in reversed(range(len(centers) - 1)):
        gain = variance[t] / (variance[t] + walk[t + 1])
        mean[t] += gain * (mean[t + 1] - mean[t])
        variance[t] += gain**2 * (variance[t + 1] - variance[t] - walk[t + 1])
    if np.ptp(mean) < _NEGLIGIBLE:
        mean, variance = np.full_like(mean, mean.mean()), variance + mean.var()
    # Time points share their systematic error, so pooling is credited with halving it at most.
    floor = np.clip(_NEGLIGIBLE, typical / 2, typical)
    rivals = np.average((share - share[best]) ** 2, weights=np.exp((cost[best] - cost) / 2))
    # Steady motion misleads all time points alike, if they all start from the same side.
    unseen = 0 if share[best] else moved.mean() / 4
    errors = np.sqrt(np.maximum(variance, floor**2) + np.maximum(rivals * moved**2 / 4, unseen**2))
    return [Estimate(float(c), float(e)) for c, e in zip(mean, errors, strict=True)]


def _bias(shifts: np.ndarray) -> float:
    """What all estimates are off by, from the shifts between first views that face each other.

    Those have no gap in angle between them, as the ends of a half turn do. Over a full turn, the
    sample's own motion cancels.
    """
    turns = (shifts[:-1] + shifts[1:]) / 4
    if len(turns := turns[np.isfinite(turns)]) < 2:
        return 0.0
    bias = np.median(turns)
    doubt = 2.6 * np.median(abs(turns - bias)) / np.sqrt(len(turns) - 1)
    return float(bias) if abs(bias) > 2 * doubt else 0.0


def _motion(steps: np.ndarray, facing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far the sample may have moved within each time point, and changed in any way, in pixels."""
    arriving, leaving = steps * np.stack([facing, np.ones_like(facing)], axis=1), steps
    before, after = (
        np.concatenate([leaving[:1], arriving]),
        np.concatenate([leaving, arriving[-1:]]),
    )
    # Motion within a time point shows on both sides of it. A remounted sample shows on one side.
    lesser = np.where(abs(before) < abs(after), before, after)
    moved, changed = (lesser * (before * after > 0)).T
    return moved, changed


def _step(first: FirstView, second: FirstView) -> tuple[float, float]:
    """The shift that best takes one view to the other, and one as large as all their difference."""
    facing = np.cos(second.angle - first.angle)
    a, b = np.array(first.slopes), np.array(second.slopes)
    if abs(facing) < _LIKE_ANGLES or not (a.any() and b.any()):
        return np.nan, np.nan
    b = b if facing > 0 else -b[::-1]
    a, b = a / np.linalg.norm(a), b / np.linalg.norm(b)
    spectra, length = scipy.fft.rfft([a, b], 2 * _SAMPLES), 2 * _SAMPLES * _UPSAMPLING
    match = scipy.fft.irfft(spectra[1] * spectra[0].conj(), length)
    before, peak, after = match.take((best := match.argmax()) + np.arange(-1, 2), mode="wrap")
    shift = best + (before - after) / (before - 2 * peak + after) / 2
    shift = (shift / _UPSAMPLING + _SAMPLES) % (2 * _SAMPLES) - _SAMPLES
    change = np.linalg.norm(a - b) / np.linalg.norm(np.diff(a))
    return shift * first.spacing, max(change, abs(shift)) * first.spacing


def _jumps(seen: np.ndarray, noise: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The squares of the steps that are beyond doubt, and far larger than the others."""
    steps, doubt = np.diff(seen[known], axis=0), noise[known][1:] + noise[known][:-1]
    usual = np.maximum(np.median(abs(steps), axis=0), np.sqrt(doubt))
    jumps = np.zeros_like(seen)
    jumps[np.flatnonzero(known)[1:]] = steps**2 * (
        abs(steps) > np.maximum(4 * usual, _SMALLEST_JUMP)
    )
    return jumps


def _filter(
    seen: np.ndarray, noise: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Kalman's, for a random walk: its means and variances, and each hypothesis's cost."""
    means, variances = np.empty((2, *seen.shape))
    mean, variance, cost = seen[0], np.full(seen.shape[1], 1e8), np.zeros(seen.shape[1])
    for t in range(len(seen)):
        variance = variance + steps[t]
        if np.isfinite(noise[t, 0]):
            total, surprise = variance + noise[t], seen[t] - mean
            cost += np.log(total) + surprise**2 / total
            mean, variance = mean + variance / total * surprise, variance * noise[t] / total
        means[t], variances[t] = mean, variance
    return means, variances, cost
