"""How far a labelled sample moves from one time point to the next, in whole voxels.

Each step is rounded, not their sum. What is left over is then slow and steady, and a voxel sees it
as one real change. Rounding the sum would make every boundary flicker.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import scipy.fft

_LONGEST_STEP = 12
_ALIKE = 0.35  # Boundaries that correlate less than this are not the same ones.
_BETTER = 1.05  # A step unlike the last must fit this much better, so that noise causes no jitter.


def boundaries(labels: np.ndarray) -> np.ndarray:
    """Whether each voxel differs from the next one, along each axis."""
    return np.stack([np.diff(labels, axis=a, append=labels.take([-1], a)) != 0 for a in range(3)])


def find_drift(volumes: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """(t, 3) shifts since the first volume. They stay as they were where nothing matches."""
    reach = np.minimum(_LONGEST_STEP, np.array(shape) // 4)
    lengths = [scipy.fft.next_fast_len(n, True) for n in shape + reach]
    lags = np.ix_(*(np.arange(-n, n + 1) for n in reach))
    candidates = np.stack(np.broadcast_arrays(*lags), axis=-1)
    whole = scipy.fft.rfftn(np.ones(shape, np.float32), lengths)
    spectra = (
        scipy.fft.rfftn(boundaries(v).astype(np.float32), lengths, (1, 2, 3)) for v in volumes
    )
    steps = [np.zeros(3, int)]
    for before, after in pairwise(spectra):
        products = (
            (after * before.conj()).sum(0),
            after.sum(0) * whole.conj(),
            whole * before.sum(0).conj(),
        )
        shared, ours, theirs = (scipy.fft.irfftn(product, lengths)[lags] for product in products)
        match = shared / np.sqrt(ours.clip(1) * theirs.clip(1))
        # Where the sample looks the same at every height, it has not moved that way.
        doubts = _BETTER ** (candidates != steps[-1]).sum(axis=-1) * 1.001 ** abs(candidates).sum(
            axis=-1
        )
        best = np.unravel_index((match / doubts).argmax(), match.shape)
        steps.append(candidates[best] * (match[best] >= _ALIKE))
    return np.cumsum(steps, axis=0)
