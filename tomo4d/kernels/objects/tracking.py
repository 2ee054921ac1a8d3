"""Which object of one time point is which of the next, from the voxels that they share."""

from typing import NamedTuple

import numpy as np

_SAME = 0.25  # of the smaller of two objects
_PART = 0.5  # of an object that merges into another, or splits from it
_EARLY, _FURTHEST_BACK = 3, 4  # time points


class _Links(NamedTuple):
    """Objects are counted from 0 here, and −1 is none."""

    previous: np.ndarray  # for each new object, the old one that it continues
    split_from: np.ndarray  # for each new one that continues none
    merged_into: np.ndarray  # for each old one that none continues


def _link(overlaps: np.ndarray, old_voxels: np.ndarray, new_voxels: np.ndarray) -> _Links:
    """`overlaps` has rows of (old, new, voxels in common). The largest keep their identities."""
    old, new, common = overlaps[np.argsort(-overlaps[:, 2], kind="stable")].T
    previous, continued = np.full(len(new_voxels), -1), np.zeros(len(old_voxels), bool)
    enough = common >= _SAME * np.minimum(old_voxels[old], new_voxels[new])
    for one, other in zip(old[enough].tolist(), new[enough].tolist(), strict=True):
        if not continued[one] and previous[other] < 0:
            previous[other], continued[one] = one, True
    split_from, merged_into = np.full(len(new_voxels), -1), np.full(len(old_voxels), -1)
    splits = (previous[new] < 0) & (common > _PART * new_voxels[new])
    merges = ~continued[old] & (common > _PART * old_voxels[old])
    split_from[new[splits]], merged_into[old[merges]] = old[splits], new[merges]
    return _Links(previous, split_from, merged_into)


class Tracks:
    """Tracks are numbered from 1 as they begin, and 0 is none."""

    def __init__(self) -> None:
        self.numbers: list[np.ndarray] = []  # for each time point, each object's track
        self._voxels, self._count = np.empty(0, int), 0
        self._splits: list[tuple[np.ndarray, np.ndarray]] = []
        self._merges: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, voxels: np.ndarray, overlaps: np.ndarray) -> None:
        """The next time point's objects."""
        links, old = _link(overlaps, self._voxels, voxels), (self.numbers or [self._voxels])[-1]
        new = np.append(old, 0)[links.previous]
        fresh = np.flatnonzero(new == 0)
        new[fresh] = self._count + 1 + np.arange(len(fresh))
        split, merged = links.split_from >= 0, links.merged_into >= 0
        self._splits.append((new[split], old[links.split_from[split]]))
        self._merges.append((old[merged], new[links.merged_into[merged]]))
        self._voxels, self._count = voxels, self._count + len(fresh)
        self.numbers.append(new)

    def relatives(self) -> np.ndarray:
        """Two rows: the track that each one split from, and the track that it merged into."""
        found = np.zeros((2, self._count + 1), int)
        for row, events in zip(found, (self._splits, self._merges), strict=True):
            for tracks, others in events:
                row[tracks] = others
        return found[:, 1:]


def lines(
    groups: np.ndarray, x: np.ndarray, y: np.ndarray, used: np.ndarray | bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's least-squares slope, and y at x = 0. They are NaN for under two `used` points."""
    counts = np.bincount(groups, np.broadcast_to(used, groups.shape)).clip(1)
    mean_x, mean_y = (np.bincount(groups, used * values) / counts for values in (x, y))
    x = used * (x - mean_x[groups])
    spread = np.bincount(groups, x * x)
    slopes = np.bincount(groups, x * (y - mean_y[groups])) / np.where(spread > 0, spread, np.nan)
    return slopes, mean_y - slopes * mean_x


def onsets(tracks: np.ndarray, t: np.ndarray, ticks: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """The time point, with a fraction, at which each track had no size. NaN if its growth does not say.

    An object is seen only once it is a few voxels across. Its squared radius is taken to rise
    steadily with the `ticks`, which are the time points' times, as under diffusion. The first
    sighting is left out, since it comes out too small.
    """
    born = t[np.unique(tracks, return_index=True)[1]]
    ages, elapsed = t - born[tracks], ticks[t] - ticks[born[tracks]]
    slopes, at_first = lines(tracks, elapsed, np.cbrt(voxels) ** 2, (ages > 0) & (ages <= _EARLY))
    back = (at_first / np.where(slopes > 0, slopes, np.nan)).clip(0)
    onset = continued_line(ticks[born] - back, ticks, np.arange(len(ticks)))
    return np.where(born - onset <= _FURTHEST_BACK, onset, np.nan)


def continued_line(x: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Linear interpolation, which goes on before the first point as it does after it."""
    slope = np.diff(ys[:2]).sum() / (np.diff(xs[:2]).sum() or 1)
    return np.interp(x, xs, ys) + np.minimum(x - xs[0], 0) * slope
