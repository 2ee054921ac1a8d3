"""How far a labelled sample has drifted at each time point, in whole voxels."""

from collections.abc import Iterable

import numpy as np
import scipy.fft

_MOST_PER_FRAME = 12
_ALIKE = 0.5  # Boundaries that correlate less than this are not the same ones.
_STILL_ALIKE = 0.7
_BETTER = 1.02  # Another shift must fit by this much better, so that noise causes no jitter.


def boundaries(labels: np.ndarray) -> np.ndarray:
    """Whether each voxel differs from the next one, along each axis."""
    return np.stack([np.diff(labels, axis=a, append=labels.take([-1], a)) != 0 for a in range(3)])


def find_drift(volumes: Iterable[np.ndarray]) -> np.ndarray:
    """(t, 3) shifts since the first volume. They stay as they were where nothing matches.

    Volumes are compared with an early one for as long as that is possible, so that a drift of a
    fraction of a voxel adds up, and rounding does not.
    """
    shifts: list[np.ndarray] = []
    for labels in volumes:
        if not shifts:
            sides = np.array(labels.shape)
            reach = np.minimum(_MOST_PER_FRAME, sides // 4)
            lengths = [scipy.fft.next_fast_len(n, True) for n in sides + 2 * reach]
        spectra = scipy.fft.rfftn(boundaries(labels).astype(np.float32), lengths, axes=(1, 2, 3))
        if not shifts:
            whole = scipy.fft.rfftn(np.ones(sides, np.float32), lengths)
            key, key_shift = spectra, np.zeros(3, int)
        before = shifts[-1] - key_shift if shifts else np.zeros(3, int)
        lags = [at + np.arange(-n, n + 1) for at, n in zip(before, reach, strict=True)]
        shared, ours, theirs = (
            scipy.fft.irfftn(product.sum(axis=0), lengths)[np.ix_(*lags)]
            for product in (spectra * key.conj(), spectra * whole.conj(), whole * key.conj())
        )
        match = shared / np.sqrt(ours.clip(1) * theirs.clip(1))
        steps = np.indices(match.shape) - reach[:, None, None, None]
        best = (match / _BETTER ** (steps != 0).sum(axis=0)).argmax()
        found = before + steps.reshape(3, -1)[:, best] * (match.flat[best] >= _ALIKE)
        shifts.append(key_shift + found)
        if match.flat[best] < _STILL_ALIKE or (abs(found) > reach).any():
            key, key_shift = spectra, shifts[-1]
    return np.array(shifts)
