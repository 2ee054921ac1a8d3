"""The parts of objects that lie in one slab, with touching ones split by a watershed if asked."""

import math
from typing import NamedTuple

import numpy as np

from tomo4d.kernels.arrays import compiled
from tomo4d.kernels.objects.joining import connected
from tomo4d.kernels.objects.runs import Runs
from tomo4d.kernels.objects.spacing import CUBIC, Spacing

DEEPEST = 64  # Depths inside an object are exact up to this, which is the halo that they need.
_PARTS = 4  # Squared depths are whole numbers of these parts, so that they fit 16 bits.
# Across faces and edges.
_STEPS = np.array([step for step in np.ndindex(3, 3, 3) if 0 < step.count(1) < 3]) - 1


class Pieces(NamedTuple):
    runs: Runs  # Piece 0 is whatever belongs to no object.
    classes: np.ndarray
    peaks: np.ndarray  # each piece's greatest depth
    pairs: np.ndarray  # of pieces that may turn out to be one object
    saddles: np.ndarray  # each pair's greatest depth where they meet


def reach(spacing: Spacing) -> int:
    """The planes that splitting needs on each side of a slab."""
    return math.ceil(DEEPEST / spacing[0]) + 1


def whole_pieces(codes: Runs, classes: int, neighbours: np.ndarray) -> Pieces:
    """Codes from `classes` on belong to no object."""
    runs = connected(codes.with_ids((codes.ids + 1) * (codes.ids < classes)), neighbours)
    kinds = np.zeros(runs.ids.max() + 1, np.uint8)
    kinds[runs.ids] = codes.ids
    return Pieces(runs, kinds, np.zeros(len(kinds)), np.empty((0, 2), int), np.empty(0))


def split_pieces(
    codes: np.ndarray, own: slice, split: np.ndarray, neighbours: np.ndarray, spacing: Spacing
) -> Pieces:
    """The `own` planes of `codes`, which has up to `reach` more on each side. `split` is by class.

    In those classes a piece is all the voxels from which the steepest way inward ends at one peak.
    """
    classes, around = len(split), slice(max(own.start - 1, 0), min(own.stop + 1, len(codes)))
    margins = [(1 - own.start + around.start, 1 - around.stop + own.stop), (1, 1), (1, 1)]
    depth = np.pad(depths(codes, around, np.pad(split, (0, classes + 1)), spacing), margins)
    padded, basins = np.pad(codes[around], margins), np.zeros(depth.shape, np.int32)
    steps = _STEPS @ np.array(basins.strides) // basins.itemsize
    plane, slopes = depth[0].size, 1 / np.linalg.norm(_STEPS * spacing, axis=1)
    # A step across an edge to a voxel deeper than this never leaves the region that faces connect.
    sides = np.sqrt(np.array([_costs(side)[1] / _PARTS for side in spacing], np.float32))
    least = np.where(_STEPS, sides, np.inf).min(axis=1) * (abs(_STEPS).sum(axis=1) > 1)
    _climb(depth.ravel(), padded.ravel(), plane, steps, slopes, least, basins.ravel())
    depth, padded, basins = (array[1:-1, 1:-1, 1:-1] for array in (depth, padded, basins))

    marks = Runs.of(np.where(basins < 0, basins, padded))
    in_basin = marks.ids < 0
    whole = whole_pieces(
        marks.with_ids(np.where(in_basin, classes, marks.ids)), classes, neighbours
    )
    runs = marks.with_ids(np.where(in_basin, len(whole.classes) - 1 - marks.ids, whole.runs.ids))
    starts = np.cumsum(runs.lengths, dtype=np.int64) - runs.lengths
    kinds = np.zeros(runs.ids.max() + 1, np.uint8)
    kinds[runs.ids] = padded.ravel()[starts]
    peaks = np.zeros(len(kinds))
    np.maximum.at(peaks, runs.ids, np.maximum.reduceat(depth.ravel(), starts).astype(float))
    pairs, saddles = _contacts(basins, padded, depth)
    return Pieces(runs, kinds, peaks, *highest(len(whole.classes) - 1 - pairs, saddles))


def depths(
    codes: np.ndarray, wanted: slice, measured: np.ndarray, spacing: Spacing = CUBIC
) -> np.ndarray:
    """In the `wanted` planes, the distance to another code. It is 0 for codes that are not `measured`."""
    most = np.uint16(_PARTS * DEEPEST**2)
    squares = measured[codes[wanted]] * most
    # Nothing has been found within a plane yet, so along z only another code can be nearer.
    _nearer(codes, np.full((1, *codes.shape[1:]), most), wanted.start, _costs(spacing[0]), squares)
    codes = codes[wanted]
    for side in spacing[1:]:  # Three turns bring the axes back.
        codes, squares = (np.moveaxis(array, 0, 2).copy() for array in (codes, squares))
        _nearer(codes, squares.copy(), 0, _costs(side), squares)
    found = np.sqrt(np.moveaxis(squares, 0, 2), dtype=np.float32, order="C")
    found *= _PARTS**-0.5
    return found


def _costs(side: float) -> np.ndarray:
    """The squared length of each number of steps along an axis."""
    lengths = side * np.arange(max(math.ceil(DEEPEST / side), 2))
    return np.rint(_PARTS * lengths**2).clip(1, _PARTS * DEEPEST**2).astype(np.uint16)


@compiled
def _nearer(
    codes: np.ndarray, known: np.ndarray, first: int, costs: np.ndarray, squares: np.ndarray
) -> None:
    """Lower squared distances by looking along axis 0, until nothing further off can be nearer."""
    for row in range(squares.shape[1]):
        for plane in range(len(squares)):
            own, best = codes[first + plane, row], squares[plane, row]
            for step in range(1, len(costs)):
                cost, worst = costs[step], np.uint16(0)
                for x in range(len(best)):
                    worst = max(worst, best[x])
                if worst <= cost:
                    break
                for at in range(first + plane - step, first + plane + step + 1, 2 * step):
                    if 0 <= at < len(codes):
                        theirs, further = codes[at, row], known[min(at, len(known) - 1), row]
                        for x in range(len(best)):
                            through = np.uint16(cost + further[x] * (theirs[x] == own[x]))
                            best[x] = min(best[x], through)


@compiled
def _climb(
    depth: np.ndarray, codes: np.ndarray, plane: int, steps: np.ndarray, slopes: np.ndarray,
    least: np.ndarray, basins: np.ndarray,
) -> None:  # fmt: skip
    """Number the basins from −1 down. A way that leads into the first or last plane ends there."""
    count = 0
    for voxel in range(plane, len(depth) - plane):
        if not depth[voxel]:
            continue
        target, steepest = voxel, -1.0
        for side in range(len(steps)):
            other = voxel + steps[side]
            rise = (depth[other] - depth[voxel]) * slopes[side]
            # On a plateau only steps back through a face are taken, so that no way is a circle.
            allowed = rise > 0 or (rise == 0 and other < voxel and not least[side])
            allowed &= depth[other] > least[side]
            if rise > steepest and allowed and codes[other] == codes[voxel]:
                target, steepest = other, rise
        if target == voxel or not plane <= target < len(depth) - plane:
            count += 1
            target = -count
        basins[voxel] = target
    for voxel in range(len(basins)):
        basin = basins[voxel]
        while basin > 0:
            basin = basins[basin]
        passed = voxel
        while basins[passed] > 0:
            following = basins[passed]
            basins[passed] = basin
            passed = following


def _contacts(
    basins: np.ndarray, codes: np.ndarray, depth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    pairs, saddles = [], []
    for axis in range(3):
        one, other = ((slice(None),) * axis + (side,) for side in (slice(-1), slice(1, None)))
        meet = np.nonzero((basins[one] != basins[other]) & (codes[one] == codes[other]))
        pairs.append(np.stack([basins[one][meet], basins[other][meet]], axis=1, dtype=int))
        saddles.append(np.minimum(depth[one][meet], depth[other][meet]))
    return np.concatenate(pairs), np.concatenate(saddles, dtype=float)


def highest(pairs: np.ndarray, saddles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair once, with its highest saddle."""
    keys, pair = np.unique(pairs.min(axis=1) << 32 | pairs.max(axis=1), return_inverse=True)
    tops = np.zeros(len(keys))
    np.maximum.at(tops, pair, saddles)
    return np.stack(np.divmod(keys, 1 << 32), axis=1), tops
