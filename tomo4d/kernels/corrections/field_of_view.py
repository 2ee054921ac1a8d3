"""Samples that do not fit the detector, and axes that are off-centre."""

from typing import NamedTuple

import numpy as np

from tomo4d.kernels.arrays import Array, namespace

_SMALLEST_LEVEL = 0.005  # line integral; anything less is left as it is


class Edges(NamedTuple):
    air_level: float | None  # what the flat field left in the air, if any air is seen
    covered: tuple[bool, bool]  # whether the sample reaches past the first and the last column


def inspect_edges(bands: list[np.ndarray], sample_seen: bool) -> Edges:
    """Tell air from sample at the detector's sides, in bands of (row, angle, column) line integrals.

    Air is level, both along the row and from one projection to the next. So is the inside of a
    uniform sample, so nothing counts as air unless something was `sample_seen` to turn.
    """
    width = max(bands[0].shape[2] // 50, 1)
    views = np.stack([band.mean(axis=0) for band in bands])
    sides = np.stack([views, views[..., ::-1]])
    outer, inner = (sides[..., at : at + width].mean(axis=3) for at in (0, width))
    levels, peaks = outer.mean(axis=2), views.mean(axis=1).max(axis=1)
    noise = np.median(abs(np.diff(views, 2, axis=2))) / np.sqrt(3 * width)
    contrast = peaks.max() - levels.min()
    slope, doubt = (inner - outer).mean(axis=2), 4.5 * noise / np.sqrt(views.shape[1])
    level = abs(slope) < 0.004 * contrast + doubt
    # A flickering beam moves both sides together.
    wander = np.minimum(outer.std(axis=2), (outer[0] - outer[1]).std(axis=1))
    lowest = (levels < levels.min() + 0.05 * contrast + _SMALLEST_LEVEL) & sample_seen
    # One strip can look level by chance, so those that nearly do must be level together.
    nearly = lowest & (abs(slope) < 0.004 * contrast + 3 * doubt)
    strips = nearly.sum(axis=1, keepdims=True).clip(1)
    level &= abs((slope * nearly).sum(axis=1, keepdims=True)) / strips < (
        0.004 * contrast + doubt / np.sqrt(strips)
    )
    # The middle of a much wider sample looks level too, but most of its line integral is there.
    air = levels[level & (wander < 0.02 * contrast + 3 * noise) & lowest & (levels < 5 * contrast)]
    found = float(np.median(air)) if air.size else 0.0
    first, last = (levels - found).max(axis=1) > 0.05 * (peaks.max() - found) + 3 * noise
    air_level = found * (abs(found) > _SMALLEST_LEVEL) if air.size else None
    return Edges(air_level, (bool(first), bool(last)))


def extend(sinograms: Array, margin: int) -> Array:
    """Continue a sample that is wider than the field down to zero, which removes the bright rim."""
    xp = namespace(sinograms)
    fall = xp.asarray(np.cos(np.pi / 2 * np.arange(1, margin + 1) / (margin + 1)) ** 2, xp.float32)
    first, last = (
        side.mean(axis=2, keepdims=True) for side in (sinograms[..., :2], sinograms[..., -2:])
    )
    return xp.concatenate([first * fall[::-1], sinograms, last * fall], axis=2)


def overlap_weights(columns: int, center: float) -> np.ndarray:
    """For a full turn about an off-centre axis: 2 for rays seen once, blending to 0 across the rest."""
    distance = np.arange(columns) - center
    overlap = min(center, columns - 1 - center) + 0.5
    towards_far_side = 1 if center < (columns - 1) / 2 else -1
    blend = np.sin(np.pi / 2 * np.clip(towards_far_side * distance / overlap, -1, 1))
    return (1 + blend).astype(np.float32)
