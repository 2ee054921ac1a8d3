"""The learned HMM: each voxel's labels over time are noisy observations of a hidden Markov chain.

Voxels whose label never changes are left alone, so the model describes the others. It is fitted to
them by Baum-Welch, because how fast a sample changes differs from one experiment to the next.
Each band of confidence has its own rate of mistakes. The top band has none, so that a real event
survives however brief it is.
"""

from typing import NamedTuple

import numpy as np

_BAND_TOPS = (70, 90, 99, 100)  # confidence, in percent
# Below a half, so that every state keeps meaning its own class.
_MOST_MISTAKES = np.array([0.45, 0.3, 0.1, 0.0])
BANDS = len(_BAND_TOPS)
THICK_REACH = 2
_LIVELIEST = 0.02
_ROUNDS = 30
_PRIOR_CHAINS = 5.0  # The first guess counts as this many chains, so a few chains cannot overfit.


class Hmm(NamedTuple):
    start: np.ndarray
    transition: np.ndarray
    emission: np.ndarray


def _rows_to_one(table: np.ndarray) -> np.ndarray:
    return table / table.sum(axis=-1, keepdims=True)


def symbols(labels: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    bands = np.searchsorted(_BAND_TOPS, np.arange(101)).astype(np.uint8)
    return labels * np.uint8(BANDS) + bands[confidence]


def first_guess(classes: int) -> Hmm:
    """Changes are rarer than mistakes."""
    same, other = np.eye(classes), (1 - np.eye(classes)) / max(classes - 1, 1)
    mistakes = _MOST_MISTAKES / 2
    emission = same[..., None] * (1 - mistakes) + other[..., None] * mistakes
    tables = np.ones(classes), 0.99 * same + 0.01 * other, emission.reshape(classes, -1)
    return Hmm(*map(_rows_to_one, tables))


def expected_counts(chains: np.ndarray, hmm: Hmm) -> Hmm:
    """How often each start, transition and emission is expected in `chains`, (t, chain)."""
    likelihood = hmm.emission.T[chains]
    forward = np.empty_like(likelihood)
    forward[0] = _rows_to_one(hmm.start * likelihood[0])
    for t in range(1, len(chains)):
        forward[t] = _rows_to_one(forward[t - 1] @ hmm.transition * likelihood[t])
    moves, emitted = np.zeros_like(hmm.transition), np.zeros_like(hmm.emission)
    one_hot, posterior = np.eye(hmm.emission.shape[1]), forward[-1]
    for t in reversed(range(len(chains))):
        emitted += posterior.T @ one_hot[chains[t]]
        if t:
            surprise = posterior / (forward[t - 1] @ hmm.transition)
            moves += forward[t - 1].T @ surprise * hmm.transition
            posterior = forward[t - 1] * (surprise @ hmm.transition.T)
    return Hmm(posterior.sum(axis=0), moves, emitted)


def fit(chains: np.ndarray, classes: int) -> Hmm:
    """The model of `chains` of `symbols`, (t, chain), which should be a sample of those that vary."""
    hmm = prior = first_guess(classes)
    weights = _PRIOR_CHAINS * np.array([1, len(chains), len(chains)])
    for _ in range(_ROUNDS):
        terms = zip(expected_counts(chains, hmm), weights, prior, strict=True)
        start, transition, emission = (_rows_to_one(c + w * p) for c, w, p in terms)
        hmm = Hmm(start, transition, _symmetric(emission))
    return hmm


def _symmetric(emission: np.ndarray) -> np.ndarray:
    """Make two classes pass for each other equally often, and a band as likely in any state.

    Left free, one state learns to explain all the flicker at a boundary, and the boundary moves.
    """
    classes = len(emission)
    bands = _rows_to_one(np.moveaxis(emission.reshape(classes, classes, BANDS), 2, 0))
    mistakes = np.maximum(bands, bands.mT) * (1 - np.eye(classes))
    worst = mistakes.sum(axis=2).max(axis=1).clip(1e-30)
    mistakes *= np.minimum(1, _MOST_MISTAKES / worst)[:, None, None]
    bands = mistakes + np.eye(classes) * (1 - mistakes.sum(axis=2, keepdims=True))
    return np.moveaxis(bands, 0, 2).reshape(classes, -1) / BANDS


def too_lively(chains: np.ndarray) -> bool:
    """Whether certain labels often last for just one time point. Then so may the uncertain ones."""
    classes, certain = chains // BANDS, chains[1:-1] % BANDS == BANDS - 1
    between_equals = classes[2:] == classes[:-2]
    lone = between_equals & (classes[1:-1] != classes[2:])
    real = (lone & certain).sum()
    return bool(real > _LIVELIEST * max((between_equals & certain).sum(), lone.sum()))


def thick(mask: np.ndarray) -> np.ndarray:
    """Flat indices of the parts of `mask` that are three voxels thick. Flicker is thinner."""
    _, height, width = mask.shape
    flat, core = mask.ravel(), np.flatnonzero(mask)
    steps = np.array([0, 1, -1, width, -width, height * width, -height * width])
    for step in steps[1:]:
        core = core[flat.take(core + step, mode="clip")]
    return np.unique((core + steps[:, None]).clip(0, flat.size - 1))


def agreement(labels: np.ndarray) -> np.ndarray:
    """A confidence for labels that have none: the percentage of the 3×3×3 voxels that agree."""
    padded, alike = np.pad(labels, 1, "edge"), np.zeros(labels.shape, np.uint8)
    for corner in np.ndindex(3, 3, 3):
        alike += (
            padded[tuple(slice(at, at + n) for at, n in zip(corner, labels.shape, strict=True))]
            == labels
        )
    return (np.arange(28) * 100 // 27).astype(np.uint8)[alike]
