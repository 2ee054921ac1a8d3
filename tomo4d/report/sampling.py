"""Reading just enough of a stored image to show it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tomo4d.io.scanned import scanned_field
from tomo4d.io.store import Image
from tomo4d.report.pictures import grey_window

WHOLE = (slice(None),) * 3
_OVERVIEW_VOXELS, _MOST_DECODED = 1 << 22, 1 << 26
_WINDOW_FRAMES, _WINDOW_SLICES, _WINDOW_SIDE = 9, 3, 256
_ROOM = 0.04  # beyond what was seen, so that a uniform sample is not pure white


def spread(count: int, most: int) -> list[int]:
    """At most `most` of range(count), evenly, with both ends."""
    return np.unique(np.linspace(0, count - 1, min(most, count)).round().astype(int)).tolist()


def step_for(sides: Sequence[int], most: int) -> int:
    """The least power of two that brings every side down to `most`."""
    return 1 << ((max(sides) - 1) // most).bit_length()


def affordable(image: Image, step: int, decoded: int) -> int:
    """Some images have only their finest and coarsest levels, and the finest may cost too much."""
    coarsest = int(image.shrinks[max(image.shrinks)].max())
    return max(step, coarsest) if decoded > _MOST_DECODED else step


def overview_step(image: Image) -> int:
    """At which a whole volume is a few million voxels."""
    step = 1
    while math.prod(-(-side // step) for side in image.shape[1:]) > _OVERVIEW_VOXELS:
        step *= 2
    return affordable(image, step, math.prod(image.shape[1:]))


def aspects(image: Image) -> np.ndarray:
    """A voxel's sides (z, y, x) over its width."""
    return np.divide(image.scale[1:], image.scale[3])


def scanned(manifest: dict[str, Any], box: Sequence[slice], step: int) -> np.ndarray:
    """Which of `sample`'s voxels lie in the scanned field."""
    field, depth = scanned_field(manifest), manifest["grid"]["shape"][1]
    lit = np.isin(range(depth)[box[0]][::step], field.scanned_slices(depth))
    return field.mask[box[1], box[2]][::step, ::step] & lit[:, None, None]


def class_indices(
    manifest: dict[str, Any], image: Image, t: int, box: Sequence[slice], step: int
) -> np.ndarray:
    """A `sample` of labels. What was not scanned has the index after the last class."""
    labels, values = sample(image, t, box, step), [item["value"] for item in manifest["classes"]]
    indices = np.searchsorted(np.array(values, labels.dtype), labels).astype(np.uint8)
    indices[~scanned(manifest, box, step)] = len(values)
    if (corner := manifest.get("corner_label")) not in (None, *values):
        indices[labels == corner] = len(values)  # A coarser level brings some into the field.
    return indices


def sample(image: Image, t: int, box: Sequence[slice], step: int) -> np.ndarray:
    """Every `step`th voxel of a box, from the coarsest level that has them.

    Where only a coarser one is stored its voxels are repeated, so all images give the same shape.
    """
    fitting = [level for level, shrink in image.shrinks.items() if not (step % shrink).any()]
    level = max(fitting, default=min(image.shrinks))
    sides = zip(box, image.shape[1:], image.shrinks[level].tolist(), strict=True)
    wanted = [np.arange(side)[part][::step] // shrink for part, side, shrink in sides]
    strides = (step // image.shrinks[level]).tolist() if fitting else [1] * 3
    parts = [slice(int(w[0]), int(w[-1]) + 1, k) for w, k in zip(wanted, strides, strict=True)]
    values = image.read_box(t, parts, level)
    return values if fitting else values[np.ix_(*(w - w[0] for w in wanted))]


def series_window(image: Image) -> tuple[float, float]:
    """Black and white for a whole series, from a few rows of a few slices of a few time points."""
    level, shrink = next(iter(image.shrinks.items()))
    sides = -(-np.array(image.shape[1:]) // shrink)
    apart, every = -(-sides[0] // _WINDOW_SLICES), -(-max(sides[1:]) // _WINDOW_SIDE)
    box = slice(apart // 2, None, apart), slice(None, None, every), slice(None, None, every)
    low, high = grey_window(
        *(image.read_box(t, box, level) for t in spread(image.shape[0], _WINDOW_FRAMES))
    )
    return low - _ROOM * (high - low), high + _ROOM * (high - low)
