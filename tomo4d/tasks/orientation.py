"""The check that a mask, a confidence or a truth is the same way round as what it goes with."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import entropy

from tomo4d.errors import InputError
from tomo4d.io.volumes import Volume
from tomo4d.kernels.label_fit import Arrangement, arrangements

ReadSlices = Callable[[slice], np.ndarray]
_HALF_SIDE = 16  # samples along half an axis
_LEVELS = 8
_FEWEST_VOXELS = 1000
_GAIN, _CLEAR = 0.1, 0.2  # shares of the given volume's entropy


class Given(NamedTuple):
    """A volume that an option names. Its values are NaN where they are not known."""

    option: str
    volume: Volume
    meaning: Callable[[np.ndarray], np.ndarray]
    # A mask may pick any region, so another way round must explain most of what is left.
    is_arbitrary: bool = False


def _places(side: int) -> np.ndarray:
    """They are the same from either end, so a flipped volume is sampled at the same voxels."""
    half = ((np.arange(_HALF_SIDE) + 0.5) * side / (2 * _HALF_SIDE)).astype(int)
    return np.union1d(half, side - 1 - half)


def _coarse(read: ReadSlices, shape: tuple[int, ...]) -> np.ndarray:
    """Some voxels as a few levels, which are -1 where a value is not known."""
    z, y, x = map(_places, shape)
    values = np.stack([read(slice(at, at + 1))[0][np.ix_(y, x)] for at in z.tolist()])
    known = values[np.isfinite(values)]
    edges = np.unique(known)
    if len(edges) > 4 * _LEVELS:
        edges = np.quantile(known, np.arange(_LEVELS) / _LEVELS)
    return np.where(np.isfinite(values), np.searchsorted(edges, values, "right"), -1)


def _explained(given: np.ndarray, own: np.ndarray, how: Arrangement) -> float:
    """The share of the entropy of `given` that `own` explains: Theil's uncertainty coefficient."""
    given = np.flip(given.transpose(how.axes), tuple(np.flatnonzero(how.reversed).tolist()))
    known = (given >= 0) & (own >= 0)
    given, own = given[known], own[known]
    if len(given) < _FEWEST_VOXELS or not np.ptp(given):
        return 0
    first, second, both = (
        entropy(np.bincount(levels)) for levels in (given, own, given * (own.max() + 1) + own)
    )
    return float((first + second - both) / first)


def refuse_flipped(given: Given, read_own: ReadSlices, own_name: str) -> None:
    shape = given.volume.shape
    other = _coarse(lambda z: given.meaning(given.volume.read(z)), shape)
    own = _coarse(read_own, shape)
    fits = {how: _explained(other, own, how) for how in arrangements(shape, shape)}
    best, as_given = max(fits, key=fits.__getitem__), fits[Arrangement()]
    gain = max(_GAIN, (1 - as_given) / 2) if given.is_arbitrary else _GAIN
    if fits[best] > max(as_given + gain, _CLEAR):
        name = given.option
        raise InputError(
            f"--{name} {given.volume.path} fits {own_name} much better with {best}. Save it that"
            f" way: in NumPy, {best.in_numpy.replace('labels', name)}. If it is right as it is, add"
            f" --no-check-{name}."
        )
