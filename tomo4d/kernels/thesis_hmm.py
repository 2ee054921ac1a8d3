"""HMM-T and HMM-TC (Bellos, Basham, Pridmore and French, 2021).

Their transitions are fixed. Their emissions are how the network labelled voxels of known class:
HMM-T sees the label alone, and HMM-TC also which third of the possible confidences it had.
"""

import numpy as np

from tomo4d.kernels.refine import Hmm

BINS = 3
# As published, for air, metal, inclusion and gas.
_FOUR_CLASSES = [
    [0.998, 0.001, 0.001, 0],
    [0.001, 0.996, 0.001, 0.002],
    [0.001, 0.001, 0.8982, 0.0998],
    [0, 0.001, 0.001, 0.998],
]
_CHANGE = 0.001  # to each other class, with any other number of classes


def bins(classes: int) -> np.ndarray:
    """The bin of each confidence, 0 to 100 percent."""
    above_chance = BINS * (classes * np.arange(101) - 100)
    return (-(-above_chance // (100 * (classes - 1))) - 1).clip(0).astype(np.uint8)


def symbols(labels: np.ndarray, confidence: np.ndarray, classes: int) -> np.ndarray:
    return labels * np.uint8(BINS) + bins(classes)[confidence]


def tables(symbol_counts: np.ndarray, with_confidence: bool) -> Hmm:
    """Both models take `symbols`. `symbol_counts` is [true class, symbol]."""
    classes = len(symbol_counts)
    # What was never counted is unlikely, but not impossible.
    counts = symbol_counts + 1e-3
    totals = counts.sum(axis=1, keepdims=True)
    if not with_confidence:
        counts = counts.reshape(classes, classes, BINS).mean(axis=2).repeat(BINS, axis=1)
    even = _CHANGE + (1 - classes * _CHANGE) * np.eye(classes)
    transition = np.array(_FOUR_CLASSES) if classes == 4 else even
    return Hmm(np.full(classes, 1 / classes), transition, counts / totals)
