"""The broad stripes that best explain the rings of a coarse slice.

A ring brightens or darkens outwards along every spoke of a half circle, and the sample's own edges cross
only some of them. So the slice's steps along spokes are fitted robustly, by offsets that are about as
strong as the opposed columns say. Steps that are far stronger or sharper than that are left as tubes.
"""

from functools import cache

import numpy as np
import scipy.linalg
from scipy.ndimage import maximum_filter1d

from tomo4d.kernels.angles import angle_weights
from tomo4d.kernels.arrays import compiled
from tomo4d.kernels.corrections.opposed_columns import Mismatch, covariance
from tomo4d.kernels.detector import ramp

_SPOKES, _SECTORS = 48, 6
_DIRECTIONS = 2 * np.pi * (np.arange(_SPOKES) + 0.5) / _SPOKES
_STEP = 2  # bins
_REDUNDANCY = 3  # Neighbouring steps overlap, so this many count as one.
_STRONG, _SHARP = 3.0, 2.0  # standard deviations, beyond which a ring belongs to the sample
_UNSUPPORTED, _SUPPORTED = 0.3, 0.55  # shares of the expected half rings that the slice shows


def offsets(
    views: np.ndarray, turned: np.ndarray, full_turn: bool, mismatch: Mismatch
) -> np.ndarray:
    """For each bin of `views`, (angle, bin), whose middle is the axis."""
    filtering, response, by_sector = _model(views.shape[1], full_turn)
    steps = _steps(views @ filtering.T * angle_weights(turned)[:, None], turned)
    odd, prior = _odd_part(mismatch)
    left = steps - np.tensordot(response, odd.astype(np.float32), 1)
    common = np.median(left, axis=1, keepdims=True)
    spread = (1.48 * np.median(abs(left - common), axis=1, keepdims=True)) ** 2
    spread = np.maximum(spread, np.quantile(spread, 0.25)) + 1e-14
    # Near the axis, many spokes cross the same few pixels.
    counts = np.minimum((2 * np.arange(len(steps)) + _STEP) / _SPOKES, 1)[:, None] / _REDUNDANCY
    support = 1.0 if full_turn else _support(steps, steps - left, spread, counts)
    if not support:
        return np.zeros_like(odd)

    rings = by_sector.mean(axis=1)
    expected = rings @ prior @ rings.T + np.diag((spread / counts)[:, 0] / _SPOKES)
    counts = counts * ~_tubes(common[:, 0], expected)[:, None]
    design, residual = by_sector.reshape(-1, len(odd)), left - common
    for _ in range(2):
        weights = counts / (spread + residual**2 / 2)
        total, pull = np.reshape([weights, weights * left], (2, len(design), -1)).sum(2, np.float32)
        normal = np.eye(len(odd)) + prior @ ((design.T * total) @ design)
        rest = np.linalg.solve(normal, prior @ (pull @ design))
        residual = left - np.tensordot(response, rest.astype(np.float32), 1)
    return support * (odd + rest)


def _odd_part(mismatch: Mismatch) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest offsets given the opposed columns alone, and the covariance of what is left."""
    bins = len(mismatch.odd) // 2

    def folded(values: np.ndarray) -> np.ndarray:
        return (values - values[::-1])[:bins] / 2

    prior = covariance(mismatch.strength)
    shared = folded(prior)
    measured = folded(shared.T + folded(covariance(mismatch.chance)).T)
    gain = np.linalg.solve(measured + 1e-3 * mismatch.chance.mean() * np.eye(bins), shared).T
    return gain @ mismatch.odd[:bins], prior - gain @ shared


def _support(
    steps: np.ndarray, expected: np.ndarray, spread: np.ndarray, counts: np.ndarray
) -> float:
    """From 0 to 1: whether the slice has the half rings, as it does not if the sample only changed."""
    seen = steps - np.median(steps, axis=1, keepdims=True)
    expected = expected - expected.mean(axis=1, keepdims=True)
    # Either cause draws streaks where the half turn begins and ends.
    away, share = abs(np.sin(_DIRECTIONS)) > 0.5, 0.5
    for _ in range(3):
        weights = away * counts * expected / (spread + (seen - share * expected) ** 2 / 2)
        share = np.vdot(weights, seen) / (np.vdot(weights, expected) + 1e-30)
    return float(np.interp(share, [_UNSUPPORTED, _SUPPORTED], [0, 1]))


def _tubes(common: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The radii whose `common` step is too strong or too sharp for its `expected` covariance."""
    n = len(common)
    sharpen = np.eye(n) - (np.eye(n, k=_STEP) + np.eye(n, k=-_STEP)) / 2
    sharpen[:_STEP] = sharpen[-_STEP:] = 0
    strong = common**2 > _STRONG**2 * expected.diagonal()
    sharp = (sharpen @ common) ** 2 > _SHARP**2 * np.vecdot(sharpen @ expected, sharpen)
    return maximum_filter1d(strong, 5) | maximum_filter1d(sharp, 3)


@cache
def _model(count: int, full_turn: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ramp filter as a matrix, and the steps that each bin's offset makes, by spoke and by sector."""
    kernel = np.fft.irfft(ramp(8 * count))[: 3 * count]
    continued = np.eye(count)[np.arange(-count, 2 * count).clip(0, count - 1)]
    filtering = scipy.linalg.toeplitz(kernel)[count : 2 * count] @ continued
    angles = (np.arange(90) + 0.5) * np.pi / 90
    response = np.stack(
        [_steps(np.tile(row * np.pi / 90, (90, 1)), angles) for row in filtering.T], axis=2
    )
    if full_turn:
        response = (response + np.roll(response, _SPOKES // 2, axis=1)) / 2
    response = response.astype(np.float32)
    return filtering, response, response.reshape(len(response), _SECTORS, -1, count).mean(axis=2)


def _steps(filtered: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """(radius, spoke): how the backprojection changes outwards."""
    image = _backprojected(filtered, np.cos(angles - _DIRECTIONS[:, None])).T
    return image[_STEP:] - image[:-_STEP]


@compiled
def _backprojected(filtered: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    bins = filtered.shape[1] // 2
    image = np.zeros((len(cosines), bins - 1))
    for spoke in range(len(cosines)):
        for view in range(len(filtered)):
            row, cosine = filtered[view], cosines[spoke, view]
            for radius in range(bins - 1):
                place = bins - 0.5 + radius * cosine
                at = np.uint32(place)
                image[spoke, radius] += row[at] + (row[at + np.uint32(1)] - row[at]) * (place - at)
    return image
