"""What a set of projection angles covers, and how much each of them counts."""

import numpy as np

_SAME_ANGLE = 1e-4  # radians; far below the step of the densest scans


def _gaps(angles: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray]:
    """The order of the angles around the period, and the gap that follows each."""
    folded = np.mod(angles, period)
    order = np.argsort(folded, kind="stable")
    return order, np.diff(folded[order], append=folded[order[0]] + period)


def _usual_gap(gaps: np.ndarray) -> float:
    """The gap that is typical of the covered range, however unevenly that is sampled."""
    others = np.sort(gaps)[:-1]
    if not others.size or others[-1] < _SAME_ANGLE:
        return float(gaps.max())
    return float(others[np.searchsorted(np.cumsum(others), others.sum() / 2)])


def missing_wedge(angles: np.ndarray, period: float = np.pi) -> float:
    """The width of the range, if any, that no projection is near."""
    gaps = _gaps(angles, period)[1]
    usual = _usual_gap(gaps)
    return float(gaps.max() - usual) if gaps.max() > max(4 * usual, np.radians(2)) else 0.0


def angle_weights(angles: np.ndarray, period: float = np.pi) -> np.ndarray:
    """Each projection's share of the period. Repeats share theirs; a missing wedge goes to none."""
    order, gaps = _gaps(angles, period)
    gaps[gaps.argmax()] -= missing_wedge(angles, period)
    shares = (gaps + np.roll(gaps, 1)) / 2
    # Number the runs of equal angles; the last run may continue the first.
    run = np.cumsum((np.roll(gaps, 1) > _SAME_ANGLE).astype(int))
    run %= max(run[-1], 1)
    weights = np.empty(len(angles))
    weights[order] = (np.bincount(run, shares) / np.bincount(run))[run]
    return weights
