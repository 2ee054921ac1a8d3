"""HMM-T: each voxel's labels over time are noisy observations of a hidden Markov chain.

Voxels whose label never changes are left alone, so the model describes the others. It is fitted to
them by Baum-Welch, because how fast a sample changes differs from one experiment to the next.
"""

from typing import NamedTuple

import numpy as np

_ROUNDS = 30
_MOST_MISTAKES = 0.45  # Below a half, so that every state keeps meaning its own class.
_PRIOR_CHAINS = 5.0  # The first guess counts as this many chains, so a few chains cannot overfit.


class Hmm(NamedTuple):
    start: np.ndarray
    transition: np.ndarray
    emission: np.ndarray


def _rows_to_one(table: np.ndarray) -> np.ndarray:
    return table / table.sum(axis=-1, keepdims=True)


def first_guess(classes: int) -> Hmm:
    """Changes are rarer than mistakes."""
    same, other = np.eye(classes), (1 - np.eye(classes)) / max(classes - 1, 1)
    tables = np.ones(classes), 0.99 * same + 0.01 * other, 0.9 * same + 0.1 * other
    return Hmm(*map(_rows_to_one, tables))


def expected_counts(chains: np.ndarray, hmm: Hmm) -> Hmm:
    """How often each start, transition and emission is expected in `chains`, (t, chain)."""
    likelihood = hmm.emission.T[chains]
    forward = np.empty_like(likelihood)
    forward[0] = _rows_to_one(hmm.start * likelihood[0])
    for t in range(1, len(chains)):
        forward[t] = _rows_to_one(forward[t - 1] @ hmm.transition * likelihood[t])
    moves, emitted = np.zeros_like(hmm.transition), np.zeros_like(hmm.emission)
    symbols, posterior = np.eye(hmm.emission.shape[1]), forward[-1]
    for t in reversed(range(len(chains))):
        emitted += posterior.T @ symbols[chains[t]]
        if t:
            surprise = posterior / (forward[t - 1] @ hmm.transition)
            moves += forward[t - 1].T @ surprise * hmm.transition
            posterior = forward[t - 1] * (surprise @ hmm.transition.T)
    return Hmm(posterior.sum(axis=0), moves, emitted)


def fit(chains: np.ndarray, classes: int) -> Hmm:
    """The model of `chains`, (t, chain), which should be a sample of those that vary."""
    hmm = prior = first_guess(classes)
    weights = _PRIOR_CHAINS * np.array([1, len(chains), len(chains)])
    for _ in range(_ROUNDS):
        terms = zip(expected_counts(chains, hmm), weights, prior, strict=True)
        start, transition, emission = (_rows_to_one(c + w * p) for c, w, p in terms)
        hmm = Hmm(start, transition, _symmetric(emission))
    return hmm


def _symmetric(emission: np.ndarray) -> np.ndarray:
    """Make two classes pass for each other equally often.

    Left free, one state learns to explain all the flicker at a boundary, and the boundary moves.
    """
    mistakes = np.maximum(emission, emission.T) * (1 - np.eye(len(emission)))
    mistakes /= max(1, mistakes.sum(axis=1).max() / _MOST_MISTAKES)
    return mistakes + np.diag(1 - mistakes.sum(axis=1))
