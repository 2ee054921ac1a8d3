"""Voxels whose sides are unequal, and the areas that they stand for."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np

# A voxel's sides (z, y, x), in units of the side of a cube of its volume. So counts stay volumes.
Spacing = tuple[float, ...]
CUBIC: Spacing = (1.0, 1.0, 1.0)
_STEPS = np.array(list(np.ndindex(2, 2, 2)))[1:]  # the 13 directions, without their signs
# The share of the sphere that is nearest to an axis, a face's diagonal and a cube's diagonal.
_CUBIC_SHARES = np.array([0.0915558, 0.0739613, 0.0703913])
_NORMALS = 2000


def cube_side(sides: Sequence[float]) -> float:
    """Of the cube with the volume of a voxel that has these sides."""
    return sides[0] if len(set(sides)) == 1 else math.cbrt(math.prod(sides))


def spacing_of(sides: Sequence[float]) -> Spacing:
    return tuple(side / cube_side(sides) for side in sides)


@lru_cache(maxsize=4)
def crossing_areas(spacing: Spacing) -> np.ndarray:
    """The area for one change of label between neighbours, by their steps along z, y and x.

    By Crofton's formula, an area is twice the crossings of lines of unit density, averaged over
    their directions.
    """
    shares = _CUBIC_SHARES[_STEPS.sum(axis=1) - 1] if spacing == CUBIC else _fitted_shares(spacing)
    return np.append(0, 2 * shares / np.linalg.norm(_STEPS * spacing, axis=1)).reshape(2, 2, 2)


def _fitted_shares(spacing: Spacing) -> np.ndarray:
    """Those that give planes of every orientation the least error, and a sphere none.

    Unequal voxels crowd the directions together, and the nearest shares of the sphere would then
    make some planes a fifth too small.
    """
    from scipy.optimize import nnls

    heights = (np.arange(_NORMALS) + 0.5) / _NORMALS
    turns, widths = np.arange(_NORMALS) * np.pi * (3 - 5**0.5), np.sqrt(1 - heights**2)
    normals = np.stack([heights, widths * np.cos(turns), widths * np.sin(turns)], axis=1)
    steps = _STEPS * spacing / np.linalg.norm(_STEPS * spacing, axis=1, keepdims=True)
    mirrors = [(1, *signs) for signs in product((1, -1), repeat=2)]
    crossed = np.mean([2 * abs(normals @ (steps * mirror).T) for mirror in mirrors], axis=0)
    weights = nnls(crossed, np.ones(_NORMALS))[0]
    return weights / weights.sum() / 2 ** (_STEPS.sum(axis=1) - 1)
