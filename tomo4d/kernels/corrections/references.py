"""One dark or flat image from a set, leaving out what went wrong."""

import numpy as np

_LEAK = 0.05  # A dark may see this much of the open beam.
_DIM = 0.75  # A flat may have this much of its neighbours' beam.


def level(image: np.ndarray) -> float:
    """An image's typical value, from a few thousand of its pixels."""
    steps = [slice(None, None, max(side // 64, 1)) for side in image.shape]
    return float(np.nan_to_num(image[tuple(steps)]).mean(dtype=float))


def good_darks(levels: np.ndarray, flat_level: float) -> np.ndarray:
    return levels <= levels.min() + _LEAK * max(flat_level - levels.min(), 0)


def good_flats(levels: np.ndarray, dark_level: float) -> np.ndarray:
    beam = levels - dark_level
    return beam >= min(_DIM * np.quantile(beam, 0.75), beam.max())


def average(images: np.ndarray) -> np.ndarray:
    """The mean of (image, row, column), without a pixel's brightest value where that is a zinger."""
    total, count = images.sum(axis=0, dtype=np.float32), len(images)
    if count < 3:
        return total / count
    brightest = images.max(axis=0)
    others = (total - brightest) / (count - 1)
    excess = brightest - others
    zinger = excess > 8 * np.median(excess[:, :: max(excess.shape[1] // 256, 1)], axis=1)[:, None]
    return np.where(zinger, others, total / count)
