"""The learned HMM: each voxel's labels over time are noisy observations of a hidden Markov chain.

Voxels whose label never changes are left alone, so the model describes the others. It is fitted to
them, because how fast a sample changes differs from one experiment to the next. Each band of
confidence has its own rate of mistakes. The top band has none, so that a real event survives
however brief it is.
"""

from typing import NamedTuple

import numpy as np

_BAND_TOPS = (70, 90, 99, 100)  # confidence, in percent
_MOST_MISTAKES = 0.45  # Below a half, so that every state keeps meaning its own class.
_BENEFIT_OF_DOUBT = 0.5  # Unsure voxels are at boundaries, where real changes are commonest too.
BANDS = len(_BAND_TOPS)
THICK_REACH = 2
_LIVELIEST = 0.02
_ROUNDS = 15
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
    rare_changes = _rows_to_one(0.01 + np.eye(classes) * classes)
    hmm = Hmm(np.full(classes, 1 / classes), rare_changes, _emission(chains, classes))
    for _round in range(_ROUNDS):
        start, moves, _ = expected_counts(chains, hmm)
        moves += _PRIOR_CHAINS * len(chains) * rare_changes
        hmm = hmm._replace(start=_rows_to_one(start + 1), transition=_rows_to_one(moves))
    return hmm


def _between_equals(chains: np.ndarray, classes: int) -> np.ndarray:
    """Labels whose two neighbours in time agree, counted by [band, their label, its label]."""
    labels, bands = np.divmod(chains.astype(int), BANDS)
    cells = (bands[1:-1] * classes + labels[2:]) * classes + labels[1:-1]
    counts = np.bincount(cells[labels[2:] == labels[:-2]], minlength=BANDS * classes**2)
    return counts.reshape(BANDS, classes, classes)


def _emission(chains: np.ndarray, classes: int) -> np.ndarray:
    """Mistakes are counted where they show: as lone labels between two equal ones.

    Baum-Welch, left to find them, explains slow real movement as mistakes and erases it.
    """
    same = np.eye(classes)
    lone = _rows_to_one(_between_equals(chains, classes) + same) * (1 - same)
    # Two classes pass for each other equally often, or the boundary between them would move.
    mistakes = _BENEFIT_OF_DOUBT * (lone + lone.mT) / 2
    mistakes /= (mistakes.sum(axis=2).max(axis=1) / _MOST_MISTAKES).clip(1)[:, None, None]
    mistakes[-1] = 0
    bands = mistakes + same * (1 - mistakes.sum(axis=2, keepdims=True))
    return np.moveaxis(bands, 0, 2).reshape(classes, -1) / BANDS


def too_lively(chains: np.ndarray, classes: int) -> bool:
    """Whether certain labels often last for just one time point. Then so may the uncertain ones."""
    counts = _between_equals(chains, classes)
    lone = counts * (1 - np.eye(classes))
    return bool(lone[-1].sum() > _LIVELIEST * max(counts[-1].sum(), lone.sum()))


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
