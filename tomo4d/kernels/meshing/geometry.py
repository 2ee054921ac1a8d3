"""A triangle mesh, and what can be read off it."""

from typing import NamedTuple

import numpy as np

from tomo4d.kernels.arrays import compiled
from tomo4d.kernels.meshing.vectors import Vector, cross, dot, minus, plus, put, row


class Mesh(NamedTuple):
    vertices: np.ndarray  # (n, 3): x, y, z
    faces: np.ndarray  # (m, 3) int32, anticlockwise as seen from outside

    @classmethod
    def of(cls, vertices: np.ndarray, faces: np.ndarray) -> Mesh:
        """With the types that the compiled loops take."""
        return cls(
            np.array(vertices, np.float64, order="C").reshape(-1, 3),
            np.array(faces, np.int32, order="C").reshape(-1, 3),
        )

    @property
    def area(self) -> float:
        return float(face_measures(*self)[0].sum())

    @property
    def volume(self) -> float:
        return float(face_measures(*self)[1].sum())

    @property
    def normals(self) -> np.ndarray:
        """Of the vertices."""
        return unit(area_vectors(*self))

    def only(self, kept: np.ndarray) -> Mesh:
        """The faces of a mask, and no vertex that they do not use."""
        faces, used = self.faces.compress(kept, axis=0), np.zeros(len(self.vertices), bool)
        used[faces] = True
        numbers = np.cumsum(used, dtype=np.int32) - np.int32(1)
        return Mesh(self.vertices.compress(used, axis=0), numbers[faces])

    def shells(self) -> np.ndarray:
        """Each vertex's connected piece, from 0: an object's outside, or the wall of a cavity."""
        pieces = np.arange(len(self.vertices), dtype=np.int32)
        _join(self.faces, pieces)
        return pieces

    def shell_volumes(self, shells: np.ndarray) -> np.ndarray:
        """A cavity's is negative."""
        return np.bincount(shells[self.faces[:, 0]], face_measures(*self)[1])

    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        """Vertex v is `faces.flat[c]` for each c of `corners[starts[v] : starts[v + 1]]`."""
        starts = np.zeros(len(self.vertices) + 2, np.int32)
        corners = np.empty(self.faces.size, np.int32)
        _sort_corners(self.faces.ravel(), starts, corners)
        return starts[:-1], corners


def unit(vectors: np.ndarray) -> np.ndarray:
    """Zero stays zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.maximum(lengths, np.finfo(lengths.dtype).tiny)[:, None]


def face_measures(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Each face's area, and its share of the enclosed volume."""
    measures = np.empty((2, len(faces)))
    _measure(vertices, faces, measures)
    return measures


def area_vectors(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The gradient of the enclosed volume at each vertex."""
    vectors = np.zeros(vertices.shape)
    _add_area_vectors(vertices, faces, vectors)
    return vectors


@compiled
def face_normal(vertices: np.ndarray, faces: np.ndarray, face: int) -> Vector:
    """As long as twice the face's area."""
    a = row(vertices, faces[face, 0])
    return cross(minus(row(vertices, faces[face, 1]), a), minus(row(vertices, faces[face, 2]), a))


@compiled
def _measure(vertices: np.ndarray, faces: np.ndarray, measures: np.ndarray) -> None:
    for face in range(len(faces)):
        normal = face_normal(vertices, faces, face)
        measures[0, face] = np.sqrt(dot(normal, normal)) / 2
        measures[1, face] = dot(row(vertices, faces[face, 0]), normal) / 6


@compiled
def _add_area_vectors(vertices: np.ndarray, faces: np.ndarray, vectors: np.ndarray) -> None:
    for face in range(len(faces)):
        normal = face_normal(vertices, faces, face)
        for corner in range(3):
            vertex = faces[face, corner]
            put(vectors, vertex, plus(row(vectors, vertex), normal, 1 / 6))


@compiled
def _join(faces: np.ndarray, parent: np.ndarray) -> None:
    """Union-find in which a parent always comes first, so one more pass numbers the pieces."""
    for face in range(len(faces)):
        for corner in range(2):
            a, b = faces[face, corner], faces[face, corner + 1]
            while parent[a] != parent[b]:
                if parent[a] < parent[b]:
                    a, b = b, a
                above, parent[a] = parent[a], parent[b]
                a = above
    count = 0
    for vertex in range(len(parent)):
        if parent[vertex] == vertex:
            parent[vertex] = count
            count += 1
        else:
            parent[vertex] = parent[parent[vertex]]


@compiled
def _sort_corners(vertex_at: np.ndarray, starts: np.ndarray, corners: np.ndarray) -> None:
    for vertex in vertex_at:
        starts[vertex + 2] += 1
    for index in range(2, len(starts)):
        starts[index] += starts[index - 1]
    for corner in range(len(vertex_at)):
        corners[starts[vertex_at[corner] + 1]] = corner
        starts[vertex_at[corner] + 1] += 1


@compiled
def across(faces: np.ndarray, corner: int) -> tuple[int, int]:
    """The other two vertices of a corner's face, in its order."""
    face, place = corner // 3, corner % 3
    return faces[face, (place + 1) % 3], faces[face, (place + 2) % 3]
