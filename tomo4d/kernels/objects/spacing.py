"""Voxels whose sides are unequal, and the areas that they stand for."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

# A voxel's sides (z, y, x), in units of the side of a cube of its volume. So counts stay volumes.
Spacing = tuple[float, ...]
CUBIC: Spacing = (1.0, 1.0, 1.0)
_STEPS = np.array([step for step in np.ndindex(3, 3, 3) if step != (1, 1, 1)]) - 1


def cube_side(sides: Sequence[float]) -> float:
    """Of the cube with the volume of a voxel that has these sides."""
    return sides[0] if len(set(sides)) == 1 else math.cbrt(math.prod(sides))


def spacing_of(sides: Sequence[float]) -> Spacing:
    return tuple(side / cube_side(sides) for side in sides)


@lru_cache(maxsize=4)
def crossing_areas(spacing: Spacing) -> np.ndarray:
    """The area for one change of label between neighbours, by their steps along z, y and x.

    By Crofton's formula, an area is twice the crossings of lines of unit density, averaged over
    their directions. Of the 13 through the grid, each has the share of the sphere that is nearest it.
    """
    from scipy.spatial import SphericalVoronoi

    lengths, areas = np.linalg.norm(_STEPS * spacing, axis=1), np.zeros((2, 2, 2))
    one_way = SphericalVoronoi(_STEPS * spacing / lengths[:, None]).calculate_areas()
    areas[*abs(_STEPS).T] = one_way / np.pi / lengths
    return areas
