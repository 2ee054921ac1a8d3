"""Fewer triangles for a closed mesh, by edge collapses that keep its volume and its topology.

The error and the volume constraint follow Lindstrom and Turk's memoryless simplification.
Instead of a priority queue, each pass collapses the cheapest edges that share no vertex.
"""

import numpy as np

from tomo4d.kernels.arrays import compiled
from tomo4d.kernels.meshing.geometry import Mesh, across, face_normal
from tomo4d.kernels.meshing.vectors import Vector, cross, dot, minus, plus, put, row, scaled

_TRIED = 0.3  # the share of edges that a pass tries
_LEAST_GAIN = 0.02
_EVENNESS = 1e-4  # how much a long edge costs where the surface is flat
_LEAST_COSINE = 0.2  # between a face's normals before and after
_TRIANGLES_PER_SHELL = 24  # Fewer would leave little but tetrahedra.
_ROUND_SHELL = 200  # triangles that keep a sphere's area within 1%
_EVERYWHERE = [[-np.inf] * 3, [np.inf] * 3]


def decimate(mesh: Mesh, triangles: int, within: tuple[int, ...] | None = None) -> Mesh:
    """Down to `triangles`, or as near as its handles and separate shells allow.

    No vertex leaves a volume of the shape `within`, which may also stop it short.
    """
    box = np.array([[-0.5] * 3, np.subtract(within[::-1], 0.5)] if within else _EVERYWHERE)
    mesh, least_share = Mesh.of(*mesh), 0.0
    while (excess := len(mesh.faces) - triangles) > 0:
        count, quadrics = len(mesh.faces), np.zeros((len(mesh.vertices), 6))
        edges, costs = np.empty((mesh.faces.size, 2), np.int32), np.empty(mesh.faces.size)
        listed = _price(*mesh, quadrics, edges, costs)
        edges, costs = edges[:listed], costs[:listed]
        share = max(min(_TRIED, excess / count), _LEAST_GAIN, least_share)
        tried = edges.compress(costs <= np.quantile(costs[:: listed // 9973 + 1], share), axis=0)
        alive, marks = np.ones(count, bool), np.zeros(len(mesh.vertices), np.int32)
        _collapse(*mesh, *mesh.corners(), quadrics, tried, excess, alive, marks, box)
        mesh = mesh.only(alive)
        gain = 1 - len(mesh.faces) / count
        if gain < share / 4:  # The cheapest edges are those that cannot be collapsed.
            if share == 1 and gain < _LEAST_GAIN / 4:
                break
            least_share = min(2 * share, 1)
    return mesh


def reduced_count(mesh: Mesh, factor: float) -> int:
    """Fewer triangles by `factor`, but enough for each object and cavity."""
    sizes = np.bincount(mesh.shells()[mesh.faces[:, 0]])
    return int(np.minimum(sizes, np.maximum(sizes / factor, _ROUND_SHELL)).sum())


def largest_shells(
    mesh: Mesh, triangles: float, least_volume: float = 0
) -> tuple[Mesh, np.ndarray]:
    """As many objects and cavities as `triangles` can show, and the volumes of those left out.

    Whatever is inside a shell is smaller than it, so nothing outlasts what surrounds it.
    """
    shells = mesh.shells()
    volumes = mesh.shell_volumes(shells)
    kept = abs(volumes) >= least_volume
    if len(mesh.faces) > triangles:
        kept[np.argsort(-abs(volumes))[max(int(triangles) // _TRIANGLES_PER_SHELL, 1) :]] = False
    return mesh if kept.all() else mesh.only(kept[shells[mesh.faces[:, 0]]]), volumes[~kept]


@compiled
def _apply(quadrics: np.ndarray, vertex: int, d: Vector) -> Vector:
    """A quadric is the sum of n·nᵀ over a vertex's faces: xx, yy, zz, then yz, zx, xy."""
    xx, yy, zz = row(quadrics, vertex)
    yz, zx, xy = quadrics[vertex, 3], quadrics[vertex, 4], quadrics[vertex, 5]
    return dot((xx, xy, zx), d), dot((xy, yy, yz), d), dot((zx, yz, zz), d)


@compiled
def _price(
    vertices: np.ndarray, faces: np.ndarray, quadrics: np.ndarray, edges: np.ndarray,
    costs: np.ndarray,
) -> int:  # fmt: skip
    """List the edges, each with the least error of any point on it."""
    for face in range(len(faces)):
        normal, size = face_normal(vertices, faces, face), 0.0
        for corner in range(3 * face, 3 * face + 3):
            a, b = across(faces, corner)
            d = minus(row(vertices, b), row(vertices, a))
            size += dot(d, d) / 3
        # By its sides and not its area, since a sliver may be all that marks a sharp edge.
        x, y, z = scaled(normal, size / np.sqrt(dot(normal, normal) + 1e-300))
        products = x * x, y * y, z * z, y * z, z * x, x * y
        for corner in range(3):
            for entry in range(6):
                quadrics[faces[face, corner], entry] += products[entry]
    count = 0
    for corner in range(faces.size):
        a, b = across(faces, corner)
        if a < b:
            d = minus(row(vertices, b), row(vertices, a))
            p, q = dot(d, _apply(quadrics, a, d)), dot(d, _apply(quadrics, b, d))
            edges[count, 0], edges[count, 1], square = a, b, dot(d, d)
            costs[count] = p * q / (p + q + 1e-300) + _EVENNESS * square * square * square
            count += 1
    return count


@compiled
def _place(
    quadrics: np.ndarray, a: int, b: int, half: Vector, gradient: Vector, volume: float
) -> Vector:
    """The point x of least error with gradient·x = volume, from the middle of the edge a ± half."""
    u = plus(_apply(quadrics, a, (1.0, 0.0, 0.0)), _apply(quadrics, b, (1.0, 0.0, 0.0)), 1.0)
    v = plus(_apply(quadrics, a, (0.0, 1.0, 0.0)), _apply(quadrics, b, (0.0, 1.0, 0.0)), 1.0)
    w = plus(_apply(quadrics, a, (0.0, 0.0, 1.0)), _apply(quadrics, b, (0.0, 0.0, 1.0)), 1.0)
    stay = 1e-3 * (u[0] + v[1] + w[2])  # near the middle, where the faces leave a choice
    u, v, w = (u[0] + stay, u[1], u[2]), (v[0], v[1] + stay, v[2]), (w[0], w[1], w[2] + stay)
    p, q, r = cross(v, w), cross(w, u), cross(u, v)
    pull = minus(_apply(quadrics, b, half), _apply(quadrics, a, half))
    best = scaled((dot(p, pull), dot(q, pull), dot(r, pull)), 1 / dot(u, p))
    softest = dot(p, gradient), dot(q, gradient), dot(r, gradient)
    return plus(best, softest, (volume - dot(gradient, best)) / dot(gradient, softest))


@compiled
def _clipped(point: Vector, low: Vector, high: Vector) -> Vector:
    x, y, z = max(point[0], low[0]), max(point[1], low[1]), max(point[2], low[2])
    return min(x, high[0]), min(y, high[1]), min(z, high[2])


@compiled
def _collapse(
    vertices: np.ndarray, faces: np.ndarray, starts: np.ndarray, corners: np.ndarray,
    quadrics: np.ndarray, edges: np.ndarray, excess: int, alive: np.ndarray, marks: np.ndarray,
    box: np.ndarray,
) -> None:  # fmt: skip
    """A vertex's mark is the last edge that it was next to, or negative once it has collapsed."""
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        if marks[a] < 0 or marks[b] < 0 or excess <= 0:
            continue
        half = scaled(minus(row(vertices, b), row(vertices, a)), 0.5)
        middle, gradient, volume = plus(row(vertices, a), half, 1.0), (0.0, 0.0, 0.0), 0.0
        around = shared = 0
        for end in a, b:
            for index in range(starts[end], starts[end + 1]):
                if alive[corners[index] // 3]:
                    u, w = across(faces, corners[index])
                    if end == a:
                        marks[u] = -edge - 1 if marks[u] < 0 else edge + 1
                    elif marks[u] == edge + 1 or marks[u] == -edge - 1:
                        shared += 1
                    if u != a and u != b and w != a and w != b:
                        fan = cross(
                            minus(row(vertices, u), middle), minus(row(vertices, w), middle)
                        )
                        gradient = plus(gradient, fan, 1.0)
                        volume += dot(minus(row(vertices, end), middle), fan)
                        around += 1
        if shared != 2 or around < 3:  # It would pinch a handle, or flatten a tetrahedron.
            continue
        new = plus(middle, _place(quadrics, a, b, half, gradient, volume), 1.0)
        inside = _clipped(new, row(box, 0), row(box, 1))
        if dot(minus(new, inside), minus(new, inside)) > 1e-12:  # more than rounding
            continue
        new, upright = inside, True
        for end in a, b:
            for index in range(starts[end], starts[end + 1]):
                u, w = across(faces, corners[index])
                if alive[corners[index] // 3] and u != a and u != b and w != a and w != b:
                    before = face_normal(vertices, faces, corners[index] // 3)
                    after = cross(minus(row(vertices, u), new), minus(row(vertices, w), new))
                    lengths = np.sqrt(dot(before, before) * dot(after, after))
                    upright &= dot(before, after) > _LEAST_COSINE * lengths
        if not upright:
            continue
        for index in range(starts[b], starts[b + 1]):
            u, w = across(faces, corners[index])
            alive[corners[index] // 3] &= u != a and w != a
            faces[corners[index] // 3, corners[index] % 3] = a
        put(vertices, a, new)
        marks[a] = marks[b] = -edge - 1
        excess -= 2
