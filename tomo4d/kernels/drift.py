"""How far a labelled sample has drifted at each time point, in whole voxels."""

from collections.abc import Iterable

import numpy as np
import scipy.fft

_MOST_PER_FRAME = 12
_ALIKE = 0.35  # Boundaries that correlate less than this are not the same ones.
_FADED = 0.6  # of the first match with a volume: then a later one takes its place
_BETTER = 1.02  # Another shift must fit by this much better, so that noise causes no jitter.


def boundaries(labels: np.ndarray) -> np.ndarray:
    """Whether each voxel differs from the next one, along each axis."""
    return np.stack([np.diff(labels, axis=a, append=labels.take([-1], a)) != 0 for a in range(3)])


def find_drift(volumes: Iterable[np.ndarray]) -> np.ndarray:
    """(t, 3) shifts since the first volume. They stay as they were where nothing matches.

    Volumes are compared with an early one for as long as that is possible, so that a drift of a
    fraction of a voxel adds up, and rounding does not.
    """
    volumes = iter(volumes)
    first = next(volumes)
    reach = np.minimum(_MOST_PER_FRAME, np.array(first.shape) // 4)
    lengths = [scipy.fft.next_fast_len(n, True) for n in first.shape + 2 * reach]

    def spectra_of(labels: np.ndarray) -> np.ndarray:
        return scipy.fft.rfftn(boundaries(labels).astype(np.float32), lengths, axes=(1, 2, 3))

    whole = scipy.fft.rfftn(np.ones(first.shape, np.float32), lengths)
    shifts = [np.zeros(3, int)]
    key, key_shift, freshest = spectra_of(first), shifts[0], 0.0
    for spectra in map(spectra_of, volumes):
        before = shifts[-1] - key_shift
        lags = [at + np.arange(-n, n + 1) for at, n in zip(before, reach, strict=True)]
        shared, ours, theirs = (
            scipy.fft.irfftn(product, lengths)[np.ix_(*lags)]
            for product in (
                (spectra * key.conj()).sum(0),
                spectra.sum(0) * whole.conj(),
                whole * key.sum(0).conj(),
            )
        )
        match = shared / np.sqrt(ours.clip(1) * theirs.clip(1))
        steps = np.indices(match.shape) - reach[:, None, None, None]
        best = (match / _BETTER ** (steps != 0).sum(axis=0)).argmax()
        found = before + steps.reshape(3, -1)[:, best] * (match.flat[best] >= _ALIKE)
        shifts.append(key_shift + found)
        freshest = freshest or match.flat[best]
        if match.flat[best] < max(_FADED * freshest, _ALIKE) or (abs(found) > reach).any():
            key, key_shift, freshest = spectra, shifts[-1], 0.0
    return np.array(shifts)
