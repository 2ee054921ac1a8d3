"""Telling the sample from the air around it. Each slice is taken on its own, so slabs agree."""

import numpy as np

from tomo4d.kernels.objects.joining import IN_PLANE, connected
from tomo4d.kernels.objects.runs import Runs
from tomo4d.kernels.scanned import ScannedField

_RIM_SHARE = 0.95
_ONE_PIECE = 0.8
_LEAST_AIR = 0.03  # of the field, beside a sample that sticks out of it
_AS_DARK, _AS_EMPTY = 0.25, 0.15  # of the range of the classes' grey levels
_SPECK = 16  # pixels


def surrounding(classes: Runs, air: int) -> np.ndarray:
    """Which runs are `air` that reaches the rim of its slice."""
    regions = connected(classes.with_ids(classes.ids == air), IN_PLANE).ids
    (depth, height, _), rows = classes.shape, classes.rows
    row_ends = np.append(rows[:-1], rows[1:] - 1)
    outer_rows = np.isin(np.arange(depth * height) % height, (0, height - 1))
    reaches = np.zeros(regions.max() + 1, bool)
    reaches[regions[row_ends]] = reaches[regions[np.repeat(outer_rows, np.diff(rows))]] = True
    reaches[0] = False
    return reaches[regions]


def _region_sizes(runs: Runs, chosen: np.ndarray) -> np.ndarray:
    """For each run, the pixels that it is connected to in its slice; 0 unless it is `chosen`."""
    regions = connected(runs.with_ids(chosen), IN_PLANE)
    return regions.voxels(1)[regions.ids] * chosen


def hulls(classes: Runs, air: int) -> np.ndarray:
    """The voxels in each slice's convex hull of what is not `air`. Specks do not stretch it."""
    from scipy.spatial import ConvexHull

    solid = classes.with_ids(_region_sizes(classes, classes.ids != air) >= _SPECK).volume(bool)
    y, x = (np.arange(side) for side in solid.shape[1:])
    for plane in solid:
        if not len(rows := np.flatnonzero(plane.any(axis=1))):
            continue
        ends = plane[rows].argmax(axis=1), len(x) - 1 - plane[rows, ::-1].argmax(axis=1)
        # A little width, since Qhull refuses points that lie on one line.
        corners = [
            (rows + dy, end + dx) for end in ends for dy, dx in [(0, 0), (1e-4, 0), (0, 1e-4)]
        ]
        a, b, c = ConvexHull(np.concatenate(corners, axis=1).T).equations.T
        limits = (1e-3 - c - a * y[:, None]) / np.where(b == 0, 1e-12, b)
        first, last = limits[:, b < 0].max(axis=1), limits[:, b >= 0].min(axis=1)
        plane[...] = (first[:, None] <= x) & (x <= last[:, None])
    return solid


def find_air(
    classes: np.ndarray, grey: np.ndarray | None, field: ScannedField, all_round: bool = False
) -> int | None:
    """The dark class that lines the field's rim in these slices, around a sample in one piece.

    Unless it must go `all_round`, the sample may stick out of a round field.
    """
    candidates, empty = _dark_classes(classes, grey, field)
    shares = np.bincount(classes[:, field.rim].ravel(), minlength=max(candidates, default=0) + 1)
    if (air := max(candidates, key=shares.__getitem__, default=None)) is None:
        return None
    partly = shares[air] < _RIM_SHARE * shares.sum()
    if partly and (all_round or not field.has_corners or air not in empty):
        return None
    runs = Runs.of(classes).within(field.spans, air)
    sample = runs.with_ids(~surrounding(runs, air))
    planes = (sample.planes(slice(z, z + 1)) for z in range(len(classes)))
    largest = sum(_region_sizes(plane, plane.ids > 0).max() for plane in planes)
    if not (inside := sample.voxels(2)[1]) or largest < _ONE_PIECE * inside:
        return None
    if partly:  # Pores that the rim cuts lie within the sample's hull, and the air beyond it.
        scanned, hull = len(classes) * field.pixels, hulls(runs, air).sum()
        return air if scanned - hull > max(hull - inside, _LEAST_AIR * scanned) else None
    return air


def air_all_round(classes: np.ndarray, grey: np.ndarray, field: ScannedField) -> int | None:
    """The class of the air, if that is all there is beyond the field's circle."""
    if field.wide_sample is not False:
        return find_air(classes, grey, field, all_round=True)
    air = int(np.bincount(field.continued(classes)[:, ~field.mask].ravel()).argmax())
    alone = (classes[:, field.mask] == air).all()
    return air if alone or air in _dark_classes(classes, grey, field)[1] else None


def _dark_classes(
    classes: np.ndarray, grey: np.ndarray | None, field: ScannedField
) -> tuple[list[int], list[int]]:
    """Those that may be air, and those of them that hardly attenuate.

    Without grey values, air is taken to be the lowest label.
    """
    if grey is None:
        return [0], []
    classes, grey = classes[:, field.mask], grey[:, field.mask]
    present = np.unique(classes)
    levels = np.array([grey[classes == index].mean() for index in present])
    dark = levels <= levels.min() + _AS_DARK * np.ptp(levels)
    empty = present[dark & (abs(levels) < _AS_EMPTY * np.ptp(levels))].tolist()
    return empty if field.wide_sample else present[dark].tolist(), empty
