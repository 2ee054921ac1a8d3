"""The beam's level in each projection, from the air beside the sample."""

from typing import NamedTuple

import numpy as np

_STEADY = 0.002  # line integral; a beam that varies less is left as it is
_FAINTEST_SAMPLE = 0.02
_FEWEST_VIEWS = 0.25  # the share of the projections that must show air
_LOST_MASS = 0.25


class Air(NamedTuple):
    levels: np.ndarray  # line integrals, interpolated where no air is seen
    seen: np.ndarray
    varies: bool


def side_strips(profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means of the outermost columns and of the next ones, as (band and side, projection)."""
    width = max(profiles.shape[2] // 100, 1 + (profiles.shape[2] >= 64))
    outer, inner = (
        np.concatenate(
            [side[..., at : at + width].mean(axis=2) for side in (profiles, profiles[..., ::-1])]
        )
        for at in (0, width)
    )
    return outer, inner


def find_air(profiles: np.ndarray, usable: np.ndarray, overhangs: bool) -> Air | None:
    """From (band, projection, column) line integrals, and which of their `side_strips` are usable.

    Air is level along the row, and the brightest strip of its projection. `overhangs` says that the
    sample is known to reach past a side.
    """
    outer, inner = side_strips(profiles)
    lowest, step = np.where(usable, outer, outer.max() + 1).min(axis=0), inner - outer
    # Of the mean view, in which the texture of a sample that fills the field has averaged away.
    contrast = float(profiles.mean(axis=1).max() - outer.mean(axis=1).min())
    # Of one strip, at the brightness of each projection's air.
    dimming = np.exp(np.clip(lowest - np.median(lowest), -5, 5) / 2)
    noise = np.median(abs(np.diff(step / dimming, axis=1))) / 1.35 * dimming
    level = abs(step) < 0.004 * contrast + 5 * noise
    air = usable & level & (outer < lowest + 0.05 * contrast + 5 * noise)
    seen = air.any(axis=0)
    if seen.mean() < _FEWEST_VIEWS or contrast < _FAINTEST_SAMPLE:
        return None
    # A strip of sample can look level within its noise, but not on average.
    views = air.sum(axis=1).clip(1)
    sloping = (
        abs((step * air).sum(axis=1)) / views > 0.004 * contrast + 5 * noise.mean() / views**0.5
    )
    air &= ~sloping[:, None]

    def mean(strips: np.ndarray) -> np.ndarray:
        return (strips * air).sum(axis=0) / air.sum(axis=0).clip(1)

    seen, whole = air.any(axis=0), profiles.mean(axis=(0, 2))
    if seen.mean() < _FEWEST_VIEWS:
        return None
    # What the flat left in each strip must not enter the level as strips come and go.
    own = ((outer - mean(outer)) * air).sum(axis=1, keepdims=True) / views[:, None]
    levels = mean(outer - own)
    if not overhangs:  # A flat face across both sides looks like air, but the sample then shrinks.
        mass = whole - levels
        seen &= mass > (1 - _LOST_MASS) * np.quantile(mass[seen], 0.99) - 5 * noise
    if seen.mean() < _FEWEST_VIEWS or np.quantile(abs(levels[seen]), 0.05) > 5 * contrast:
        return None
    change = levels[seen] - levels[seen].mean()
    # A change of the beam shows in every column, and not only at the sides.
    everywhere = change @ whole[seen] > 0.5 * change @ change
    scatter = np.sqrt(np.mean(noise[seen] ** 2 / air.sum(axis=0)[seen]))
    varies = bool(everywhere and change.std() > max(_STEADY, 2 * scatter))
    return Air(np.interp(range(len(seen)), np.flatnonzero(seen), levels[seen]), seen, varies)


def monitor_noise(profiles: np.ndarray, doses: np.ndarray) -> np.ndarray | None:
    """The levels that undo a monitor, if the projections only jitter because it does."""
    logged, whole = np.log(doses), profiles.mean(axis=(0, 2))
    ours, theirs = np.diff(whole, 2), np.diff(logged, 2)
    shared = ours @ theirs
    added = shared > 0.7 * theirs @ theirs and shared**2 > 0.5 * (ours @ ours) * (theirs @ theirs)
    return logged - logged.mean() if added and len(ours) >= 8 else None
