"""Sizes, surface areas and shapes, summed slab by slab."""

from typing import NamedTuple

import numpy as np

from tomo4d.kernels.arrays import compiled
from tomo4d.kernels.objects.joining import BY_CORNERS
from tomo4d.kernels.objects.runs import Runs
from tomo4d.kernels.objects.spacing import Spacing, crossing_areas
from tomo4d.kernels.scanned import ScannedField

_UNSCANNED = -1  # as a kind
_PRODUCTS = np.array([[4, 5, 6], [5, 7, 8], [6, 8, 9]])  # where the sums of zz, zy, ... are


class Surfaces:
    """The area of each id against ids of another kind.

    The id after the last marks what was not scanned. Its edge is no surface, and nor are the
    volume's own faces.
    """

    def __init__(self, kinds: np.ndarray, spacing: Spacing) -> None:
        self._kinds = np.append(kinds, _UNSCANNED).astype(np.int32)
        self._areas, self._crossings = np.zeros(len(self._kinds)), crossing_areas(spacing)
        self.areas = self._areas[:-1]
        self._last_plane: list[Runs] = []

    def add(self, slab: Runs) -> None:
        runs, first_row = (
            Runs.stacked([*self._last_plane, slab]),
            len(self._last_plane) * slab.shape[1],
        )
        _add_areas(
            *runs, self._kinds[runs.ids], first_row, BY_CORNERS, self._crossings, self._areas
        )
        self._last_plane = [slab.planes(slice(-1, None))]


class Shapes(NamedTuple):
    """A row for each object. Places are indices (z, y, x), and sizes are in a `Spacing`'s unit."""

    voxels: np.ndarray
    areas: np.ndarray
    centroids: np.ndarray
    axes: np.ndarray  # full lengths, falling, of the ellipsoid with the same second moments
    directions: np.ndarray  # of the longest
    starts: np.ndarray
    stops: np.ndarray
    cut: np.ndarray  # whether it touches the volume's faces, or the scanned field's rim


class ShapeSums:
    """For objects numbered from 1 to `count`, given one slab after another."""

    def __init__(self, count: int, spacing: Spacing, field: ScannedField) -> None:
        self._surfaces, self._planes = Surfaces(np.arange(count + 1), spacing), 0
        self._spacing, self._field, self._inner = spacing, field, field.inner_spans
        self._at_rim = np.zeros(count + 1, bool)
        self._sums, self._stops = np.zeros((count + 1, 10)), np.zeros((count + 1, 3), int)
        self._starts = np.full_like(self._stops, np.iinfo(int).max)

    def add(self, slab: Runs) -> None:
        spans = self._field.spans_in(range(self._planes, self._planes + slab.shape[0]))
        self._surfaces.add(slab.within(spans, len(self._sums)))
        box = self._starts, self._stops
        _add_moments(*slab, self._planes, self._inner, self._sums, *box, self._at_rim)
        self._planes += slab.shape[0]

    def shapes(self) -> Shapes:
        voxels = self._sums[1:, 0]
        means = self._sums[1:] / voxels[:, None]
        centroids = means[:, 1:4]
        # A voxel is a box, not a point, so even a single one has a size.
        spread = means[:, _PRODUCTS] - centroids[:, :, None] * centroids[:, None] + np.eye(3) / 12
        variances, vectors = np.linalg.eigh(spread * np.outer(self._spacing, self._spacing))
        longest = vectors[..., -1]
        longest *= np.sign(np.take_along_axis(longest, abs(longest).argmax(axis=1)[:, None], 1))
        axes = np.sqrt(20 * variances[:, ::-1])
        areas, box = self._surfaces.areas[1:], (self._starts[1:], self._stops[1:])
        z = self._field.scanned_slices(self._planes)
        cut = self._at_rim[1:] | (box[0][:, 0] == z.start) | (box[1][:, 0] == z.stop)
        return Shapes(voxels.astype(np.int64), areas, centroids, axes, longest, *box, cut)


@compiled
def _differ(one: int, other: int) -> bool:
    return one != other and min(one, other) != _UNSCANNED


@compiled
def _add_areas(
    lengths: np.ndarray, ids: np.ndarray, rows: np.ndarray, shape: tuple[int, ...],
    kinds: np.ndarray, first_row: int, neighbours: np.ndarray, crossings: np.ndarray,
    areas: np.ndarray,
) -> None:  # fmt: skip
    _, height, width = shape
    for row in range(first_row, len(rows) - 1):
        for i in range(rows[row] + 1, rows[row + 1]):
            if _differ(kinds[i], kinds[i - 1]):
                areas[ids[i]] += crossings[0, 0, 1]
                areas[ids[i - 1]] += crossings[0, 0, 1]
        for side in range(len(neighbours)):
            z, y = row // height - neighbours[side, 0], row % height - neighbours[side, 1]
            if z < 0 or not 0 <= y < height:
                continue
            dz, dy = neighbours[side, 0], abs(neighbours[side, 1])
            straight, slanted = crossings[dz, dy, 0], crossings[dz, dy, 1]
            i, j, start = rows[row], rows[z * height + y], 0
            ours, theirs = lengths[i], lengths[j]
            while True:
                stop = min(ours, theirs)
                next_i, next_j = i + (ours == stop), j + (theirs == stop)
                if _differ(kinds[i], kinds[j]):
                    # Slanted lines also cross at each end where one of the two runs goes on.
                    ends = (ours != theirs) + (ours - lengths[i] != theirs - lengths[j])
                    area = (stop - start) * straight + (2 * (stop - start - 1) + ends) * slanted
                    areas[ids[i]] += area
                    areas[ids[j]] += area
                if stop == width:
                    break
                if ours == theirs:
                    area = slanted * _differ(kinds[i], kinds[next_j])
                    areas[ids[i]] += area
                    areas[ids[next_j]] += area
                    area = slanted * _differ(kinds[next_i], kinds[j])
                    areas[ids[next_i]] += area
                    areas[ids[j]] += area
                ours += lengths[next_i] * (next_i - i)
                theirs += lengths[next_j] * (next_j - j)
                i, j, start = next_i, next_j, stop


@compiled
def _add_moments(
    lengths: np.ndarray, ids: np.ndarray, rows: np.ndarray, shape: tuple[int, ...], first: int,
    inner: np.ndarray, sums: np.ndarray, starts: np.ndarray, stops: np.ndarray, at_rim: np.ndarray,
) -> None:  # fmt: skip
    for row in range(len(rows) - 1):
        z, y, stop = first + row // shape[1], row % shape[1], 0
        for run in range(rows[row], rows[row + 1]):
            own, count, start = ids[run], float(lengths[run]), stop
            stop += lengths[run]
            if not own:
                continue
            at_rim[own] |= start < inner[y, 0] or stop > inner[y, 1]
            x = (start + stop - 1) / 2
            terms = 1.0, 1.0 * z, 1.0 * y, x, 1.0 * z * z, 1.0 * z * y, z * x, 1.0 * y * y, y * x
            for column in range(9):
                sums[own, column] += count * terms[column]
            sums[own, 9] += count * (x * x + (count * count - 1) / 12)
            lows, highs = (z, y, start), (z + 1, y + 1, stop)
            for axis in range(3):
                starts[own, axis] = min(starts[own, axis], lows[axis])
                stops[own, axis] = max(stops[own, axis], highs[axis])
