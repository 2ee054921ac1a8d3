"""Groups of classes, from what a classifier takes for what (Yan et al. 2015)."""

import numpy as np
from scipy.cluster.hierarchy import cut_tree, ward

_OVERLAP = 5  # The paper's γ: a class also joins a group that draws 1 / (γ × groups) of it.


def confusion(chances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mean chance of each class, for each true one. Unlike counts, it is never all diagonal."""
    return np.stack([chances[labels == label].mean(axis=0) for label in range(chances.shape[1])])


def grouped(confused: np.ndarray, groups: int) -> np.ndarray:
    """(group, class): spectral clusters, each widened by the classes that often stray into it."""
    affinity = (confused + confused.T) / 2 + 1e-9
    np.fill_diagonal(affinity, 0)
    scale = affinity.sum(axis=1) ** -0.5
    places = np.linalg.eigh(scale[:, None] * affinity * scale)[1][:, -groups:]
    places /= np.linalg.norm(places, axis=1, keepdims=True)
    members = cut_tree(ward(places), groups)[:, 0] == np.arange(groups)[:, None]
    return members | (members @ confused.T >= 1 / (_OVERLAP * groups))
