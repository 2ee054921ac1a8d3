"""Growing painted strokes out to the edges that they stop short of."""

import numpy as np
from scipy import ndimage

from tomo4d.kernels.grey_levels import BLURS, DISTINCT, class_means, nearest_level, smoothed

_FULLY_PAINTED = 0.9


def grown(slices: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """`labels`, where values from `classes` up are unpainted, extended wherever grey levels are clear.

    Strokes say what classes look like but not where they end, and a network cannot guess that.
    A class with a level of its own takes all of that level. Classes that share one, as pores and
    the air outside do, each take the regions that they were painted in.
    """
    painted = labels < classes
    if painted.mean() > _FULLY_PAINTED:
        return labels
    blur = next((s for s in BLURS if _levels(smoothed(slices, s), labels, classes)), None)
    if blur is None:
        return labels
    slices = smoothed(slices, blur)
    groups = _levels(slices, labels, classes)
    group_of = np.full(256, len(groups), np.uint8)
    for index, members in enumerate(groups):
        group_of[members] = index
    level = nearest_level(slices, class_means(slices, group_of[labels], len(groups)), blur)
    result = labels.copy()
    for index, members in enumerate(groups):
        free = (level == index) & ~painted
        if len(members) == 1:
            result[free] = members[0]
            continue
        for plane, given, area, vacant in zip(result, labels, level == index, free, strict=True):
            regions, count = ndimage.label(area)
            holds = np.stack(
                [np.bincount(regions[given == c], minlength=count + 1) > 0 for c in members]
            )
            owner = np.where(holds.sum(axis=0) == 1, np.array(members)[holds.argmax(axis=0)], 255)
            plane[vacant] = owner[regions[vacant]]
    return result


def _levels(slices: np.ndarray, labels: np.ndarray, classes: int) -> list[list[int]]:
    """The classes by rising grey level, those with one level together. Empty unless that is clear."""
    values = [slices[labels == index] for index in range(classes)]
    order = sorted(
        (c for c in range(classes) if values[c].size), key=lambda c: np.median(values[c])
    )
    middles = np.array([np.median(values[c]) for c in order])
    spreads = np.array([np.ptp(np.quantile(values[c], [0.16, 0.84])) / 2 for c in order])
    gaps = np.diff(middles)
    shared = gaps < 0.15 * np.ptp(middles)
    if (~shared & (gaps < DISTINCT * (spreads[1:] + spreads[:-1]) / 2)).any() or shared.all():
        return []
    return [part.tolist() for part in np.split(np.array(order), np.flatnonzero(~shared) + 1)]
