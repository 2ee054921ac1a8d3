"""Rotating the projections about a point of a tilted axis, so that the axis lies along a column.

`tilt` is the columns that the axis moves per row. Heights are rows from the detector's middle,
which is where the axis is at `center`.
"""

from collections.abc import Iterator

import numpy as np

from tomo4d.kernels.arrays import Array, namespace

REACH = 4  # of the Lanczos kernel; a cubic one would blur fine texture


def _sources(heights: np.ndarray, columns: np.ndarray, center: float, tilt: float) -> np.ndarray:
    """The heights at which the planes that cross the axis at `heights` meet these columns."""
    return heights[:, None] * np.hypot(1, tilt) - (columns - center) * tilt


def heights_needed(heights: np.ndarray, columns: int, center: float, tilt: float) -> np.ndarray:
    """The lowest and the highest row that upright rows at `heights` are made from."""
    ends = _sources(heights[[0, -1]], np.array([0, columns - 1]), center, tilt)
    return np.array([ends.min() - REACH, ends.max() + REACH])


def upright(
    stack: Array, heights: np.ndarray, wanted: np.ndarray, center: float, tilt: float
) -> Array:
    """Rows at the heights `wanted`, from a (row, projection, column) stack of consecutive `heights`.

    It resamples each column and then each row. Beyond the stack, its edges repeat.
    """
    xp, (rows, count, width) = namespace(stack), stack.shape
    columns, cosine = np.arange(width), 1 / np.hypot(1, tilt)
    out = xp.zeros((len(wanted), count, width), xp.float32)
    for plane, height, sources in zip(
        out, wanted, _sources(wanted, columns, center, tilt), strict=True
    ):
        level = xp.zeros_like(plane)
        # Measured from a row of the detector, so that the weights are the same in every slab.
        first = heights[0] % 1
        for row, span, weights in _taps(sources - first):
            held = int(np.clip(row - round(heights[0] - first), 0, rows - 1))
            level[:, span] += xp.asarray(weights) * stack[held, :, span]
        moves = (columns - center) * (cosine - 1) + height * tilt * cosine
        margin = int(abs(moves).max()) + REACH + 1
        level = xp.pad(level, ((0, 0), (margin, margin)), mode="edge")
        for move, span, weights in _taps(moves):
            plane[:, span] += xp.asarray(weights) * level[:, margin + move :][:, span]
    return out


def _taps(places: np.ndarray) -> Iterator[tuple[int, slice, np.ndarray]]:
    """For monotonic `places`: each whole place near them, those that it serves, and its weights."""
    below = np.floor(places).astype(int)
    away = (places - below)[:, None] - np.arange(1 - REACH, REACH + 1)
    weights = np.sinc(away) * np.sinc(away / REACH)
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    for whole in range(below.min() + 1 - REACH, below.max() + REACH + 1):
        served = np.flatnonzero((below >= whole - REACH) & (below < whole + REACH))
        span = slice(int(served[0]), int(served[-1]) + 1)
        yield whole, span, weights[served, whole - below[span] + REACH - 1]
