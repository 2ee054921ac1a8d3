"""Boundary maps: as labels to learn, thinned, and scored."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import ndimage

from tomo4d.kernels.arrays import compiled

TOLERANCE = 2  # pixels between a found boundary and the true one
LEVELS = 256
_DISC = np.hypot(*np.ogrid[-TOLERANCE : TOLERANCE + 1, -TOLERANCE : TOLERANCE + 1]) <= TOLERANCE
_SPREAD = (
    0.86  # pixels. A line, its sides, its corners and the rest then each fill a quarter of 0 to 1.
)
_CANNY_BLURS = 0.7, 1, 1.4, 2, 3
_CANNY_HIGHS = 4, 6, 9, 13, 18, 25, 34, 45, 60  # grey levels a pixel, times the blur
_CANNY_LOWS = 0.4, 0.7  # of the high threshold


def outlines(regions: np.ndarray) -> np.ndarray:
    """One pixel wide: those that differ from their neighbour to the right, or below."""
    found = np.zeros(regions.shape, bool)
    found[:-1] = regions[:-1] != regions[1:]
    found[:, :-1] |= regions[:, :-1] != regions[:, 1:]
    return found


def softened(strength: np.ndarray) -> np.ndarray:
    """Where several people's lines would lie, given one map of lines with strengths up to 1."""
    if not strength.any():
        return np.zeros(strength.shape, np.float32)
    distance, nearest = ndimage.distance_transform_edt(strength == 0, return_indices=True)
    return (strength[tuple(nearest)] * np.exp(-0.5 * (distance / _SPREAD) ** 2)).astype(np.float32)


def balanced(labels: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Flat indices, as many from each quarter of the range from 0 to 1 as from the others."""
    quarters = np.minimum(4 * labels.ravel(), 3).astype(np.uint8)
    members = [own for n in range(4) if len(own := np.flatnonzero(quarters == n))]
    return np.concatenate([random.choice(own, count // 4) for own in members])


def thinned(strength: np.ndarray) -> np.ndarray:
    """Only the crests of its ridges."""
    smooth = ndimage.gaussian_filter(strength, 0.6)
    dy, dx = np.gradient(smooth)
    # The structure tensor points across a ridge both on its crest and on its flanks.
    parts = (ndimage.gaussian_filter(part, 1.5) for part in (2 * dx * dy, dx**2 - dy**2))
    across = np.arctan2(next(parts), next(parts)) / 2
    return _crests(smooth, np.sin(across), np.cos(across))


@compiled
def _crests(values: np.ndarray, down: np.ndarray, along: np.ndarray) -> np.ndarray:
    kept = np.zeros_like(values)
    for y, x in np.ndindex(values.shape):
        dy, dx = down[y, x], along[y, x]
        if _at(values, y + dy, x + dx) <= values[y, x] > _at(values, y - dy, x - dx):
            kept[y, x] = values[y, x]
    return kept


@compiled
def _at(values: np.ndarray, y: float, x: float) -> float:
    height, width = values.shape
    y, x = min(max(y, 0), height - 1.001), min(max(x, 0), width - 1.001)
    row, column = int(y), int(x)
    upper = values[row, column] + (x - column) * (values[row, column + 1] - values[row, column])
    lower = values[row + 1, column]
    lower += (x - column) * (values[row + 1, column + 1] - lower)
    return upper + (y - row) * (lower - upper)


def _widened(levels: np.ndarray) -> np.ndarray:
    import cv2

    return cv2.dilate(levels, _DISC.astype(np.uint8))


class Truth:
    """True boundaries, to count others against."""

    def __init__(self, lines: np.ndarray) -> None:
        self._on, self._near = np.flatnonzero(lines), _widened(lines.astype(np.uint8)) > 0

    def counts(self, found: np.ndarray) -> np.ndarray:
        """Pixels found, those of them near a true one, true pixels, and those near a found one."""
        recalled = np.count_nonzero(_widened(found.view(np.uint8)).ravel()[self._on])
        right = np.count_nonzero(found & self._near)
        return np.array([np.count_nonzero(found), right, len(self._on), recalled])

    def counts_by_level(self, levels: np.ndarray) -> np.ndarray:
        """(level, count), for `levels > level`."""

        def above(values: np.ndarray) -> np.ndarray:
            return values.size - np.bincount(values.ravel(), minlength=LEVELS).cumsum()

        recalled = above(_widened(levels).ravel()[self._on])
        true = np.full(LEVELS, len(self._on))
        return np.stack([above(levels), above(levels[self._near]), true, recalled], axis=1)


def f_precision_recall(counts: np.ndarray) -> np.ndarray:
    found, right, true, recalled = np.moveaxis(counts, -1, 0)
    precision, recall = right / np.maximum(found, 1), recalled / np.maximum(true, 1)
    f = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    return np.stack([f, precision, recall])


def cannys(colours: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """OpenCV's Canny edges, at each of many settings."""
    import cv2

    kinds = {"grey": cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY), "colour": colours}
    for (kind, image), blur in product(kinds.items(), _CANNY_BLURS):
        smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), blur)
        # Sobel's filter has a gain of 8, and a further 4 keeps fractions in whole numbers.
        dx, dy = (
            cv2.Sobel(smooth, -1, *order, scale=4 * blur).astype(np.int16)
            for order in ((1, 0), (0, 1))
        )
        for high, low in product(_CANNY_HIGHS, _CANNY_LOWS):
            found = cv2.Canny(dx, dy, 32 * high * low, 32 * high, L2gradient=True)
            yield f"{kind}, blur {blur}, thresholds {high * low:.3g} and {high}", found > 0
