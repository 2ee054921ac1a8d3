"""True labels cut down to what a user would paint: a few slices, or strokes on them."""

import numpy as np
from scipy import ndimage

UNPAINTED = 255
_STROKES_PER_CLASS = 4


def painted_slices(labels: np.ndarray, count: int = 3) -> list[int]:
    """In each part of the height, the slice with most of the rarest class."""
    totals = np.bincount(labels.ravel())
    rarest = np.where(totals > 0, totals, np.inf).argmin()
    amounts = (labels == rarest).sum(axis=(1, 2))
    parts = [part for part in np.array_split(np.arange(len(labels)), count) if len(part)]
    return [int(part[amounts[part].argmax()]) for part in parts]


def scribbled(plane: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Straight strokes two pixels wide, which keep clear of their class's boundary."""
    strokes = np.full_like(plane, UNPAINTED)
    y, x = np.indices(plane.shape)
    for value in np.unique(plane):
        inner = ndimage.binary_erosion(plane == value)
        regions = ndimage.label(inner)[0]
        for _ in range(_STROKES_PER_CLASS if inner.any() else 0):
            at = np.unravel_index(random.choice(np.flatnonzero(inner)), plane.shape)
            offset = (x - at[1] + 1j * (y - at[0])) * np.exp(1j * random.uniform(0, np.pi))
            stroke = (abs(offset.imag) <= 1) & (abs(offset.real) < len(plane) / 10)
            strokes[stroke & (regions == regions[at])] = value
    return strokes
