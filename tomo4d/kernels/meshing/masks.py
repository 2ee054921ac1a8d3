"""The smooth, closed surface of a mask, in which every object has the volume of its voxels."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tomo4d.kernels.meshing.cubes import trace
from tomo4d.kernels.meshing.geometry import Mesh, area_vectors, unit
from tomo4d.kernels.meshing.smoothing import inflate, smooth

ROUNDS = 10
_MOST_ELONGATION = 10
_BEVEL = 1 / 64  # voxels from a cap to its rim; with none, the box's edges would have empty faces


def mask_surface(
    planes: Iterable[np.ndarray],
    shape: tuple[int, ...],
    step: int = 1,
    rounds: int = ROUNDS,
    most: float = np.inf,
) -> Mesh:
    """`planes` hold every `step`th voxel of a mask of this shape (z, y, x). Vertices are in voxels.

    What touches the border is closed there by a flat cap. To give that a sharp rim, the border is
    repeated once, and the repeated layer is then pressed flat.
    """
    sides = np.array(shape[::-1])
    counts = -(-sides // step)
    mesh, facing = trace(_with_border(planes), (counts[1] + 2, counts[0] + 2), most)
    if not len(mesh.faces):
        return mesh
    vertices, shells = mesh.vertices, mesh.shells()
    volumes = _voxel_volumes(vertices, facing, shells, sides, step)
    free = (vertices > 0) & (vertices < counts + 1)
    capping = _any((vertices < 0) | (vertices > counts + 1))
    on_cap = _any(capping[mesh.faces])
    walls = mesh.faces.compress(~on_cap, axis=0)
    smooth(Mesh(vertices, walls), free, rounds)
    caps = Mesh(vertices, mesh.faces.compress(on_cap, axis=0))
    smooth(caps, free & capping[:, None], rounds, flows=False)  # They make way for their rims.
    for axis, (side, count) in enumerate(zip(sides, counts, strict=True)):
        indices = [-0.5, 0, 1, count, count + 1, count + 1.5]
        voxels = [-0.5, _BEVEL - 0.5, 0, (count - 1) * step, side - 0.5 - _BEVEL, side - 0.5]
        vertices[:, axis] = np.interp(vertices[:, axis], indices, voxels)
    inflate(mesh, unit(area_vectors(vertices, walls) * free), shells, volumes, 0.75 * step)
    return mesh


def rounds_for(sides: Sequence[float], rounds: int = ROUNDS) -> int:
    """Voxels with unequal sides leave wider terraces, which take more smoothing."""
    return round(rounds * min(max(sides) / min(sides), _MOST_ELONGATION))


def _any(triples: np.ndarray) -> np.ndarray:
    """Ten times as fast as `any(axis=1)`."""
    return triples[:, 0] | triples[:, 1] | triples[:, 2]


def _with_border(planes: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for z, plane in enumerate(planes):
        wider = np.empty((plane.shape[0] + 2, plane.shape[1] + 2), bool)
        wider[1:-1, 1:-1], wider[0, 1:-1], wider[-1, 1:-1] = plane, plane[0], plane[-1]
        wider[:, 0], wider[:, -1] = wider[:, 1], wider[:, -2]
        yield from [wider] * (1 if z else 2)
    yield wider


def _voxel_volumes(
    vertices: np.ndarray, facing: np.ndarray, shells: np.ndarray, sides: np.ndarray, step: int
) -> np.ndarray:
    """Of each shell, by the divergence theorem: a vertex stands for the face between two voxels."""
    x, y, z = (
        np.concatenate([[0, 0], np.arange(step, side, step) - (step - 1) / 2, [side, side]])
        for side in sides
    )
    along_x = np.flatnonzero(abs(facing) == 1)
    i, j, k = (vertices.take(along_x, axis=0) + np.array([0.5, 0, 0])).astype(int).T
    shares = facing[along_x] * x[i] * np.diff(y)[j] * np.diff(z)[k]
    return np.bincount(shells[along_x], shares)
