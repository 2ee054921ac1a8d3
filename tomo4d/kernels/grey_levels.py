"""Grey levels of reconstructed slices: classes found without labels, and the sample's usual value."""

import numpy as np
from scipy import ndimage

from tomo4d.kernels.noise import slice_noise

_SAMPLE = 1 << 20
_EXTREMES = (0.0005, 0.9995)
_GENTLE = 0.04  # of the range of grey levels, from one pixel to the next
BLURS = (0.0, 0.7, 1.5)
DISTINCT = 5.0  # standard deviations between two classes' grey levels


def smoothed(slices: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(slices, (0, sigma, sigma))


def _sample(values: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).choice(values.ravel(), min(values.size, _SAMPLE), shuffle=False)


def class_levels(values: np.ndarray, classes: int) -> np.ndarray:
    """The rising means of the split of the histogram that leaves the least variance (Otsu's)."""
    values = _sample(values)
    counts, edges = np.histogram(values, 256, tuple(np.quantile(values, _EXTREMES)))
    mass, moment = (
        np.append(0, np.cumsum(w)) for w in (counts, counts * (edges[1:] + edges[:-1]) / 2)
    )
    between = mass[None] - mass[:, None]
    gain = np.where(between > 0, (moment[None] - moment[:, None]) ** 2 / between.clip(1), -np.inf)
    best, choices = gain[0], []
    for _ in range(classes - 1):
        choices.append((best[:, None] + gain).argmax(axis=0))
        best = (best[:, None] + gain).max(axis=0)
    cuts = [len(counts)]
    for choice in reversed(choices):
        cuts.append(choice[cuts[-1]])
    bounds = np.array([0, *reversed(cuts)])
    return np.diff(moment[bounds]) / np.diff(mass[bounds]).clip(1)


def label_by_level(
    volume: np.ndarray, classes: int, scanned: np.ndarray | bool = True
) -> np.ndarray:
    """Classes numbered by rising attenuation, for (z, y, x) slices. `scanned` pixels set the levels."""
    # Edges would otherwise count as a class of their own between their two sides.
    softened = smoothed(volume, 1)
    slope = np.hypot(*np.gradient(softened, axis=(1, 2)))
    # The inside of a small, dense part is streaky, and so among the steepest, but is no edge.
    gentle = _GENTLE * np.ptp(np.quantile(_sample(softened), _EXTREMES))
    flat = (slope <= max(np.quantile(_sample(slope), 0.8), gentle)) | (classes == 2)
    flat &= scanned
    for blur in BLURS:  # No more than the noise needs, since it erases thin parts.
        slices = smoothed(volume, blur)
        levels = class_levels(slices[flat], classes)
        if np.diff(levels).min() > DISTINCT * slice_noise(slices) * (1 + 2 * blur):
            break
    return nearest_level(slices, levels, blur)


def nearest_level(slices: np.ndarray, levels: np.ndarray, blur: float) -> np.ndarray:
    """An edge between two levels passes through those between, which must not claim it."""
    nearest = np.digitize(slices, (levels[1:] + levels[:-1]) / 2).astype(np.uint8)
    side = 3 + 2 * round(blur)
    for index in range(1, len(levels) - 1):
        own = nearest == index
        solid = ndimage.binary_opening(own, np.ones((1, side, side)))
        # A thin shell around another class is attached to the rest of its own.
        solid = ndimage.binary_propagation(solid, np.ones((1, 3, 3)), own)
        below, above = levels[index - 1], levels[index + 1]
        thin = own & ~solid
        nearest[thin] = np.where(slices[thin] < (below + above) / 2, index - 1, index + 1)
    return nearest


def sample_level(slices: np.ndarray) -> float:
    """The median attenuation of what is not air. It follows the grey scale, not the sample's size."""
    values = _sample(smoothed(slices, 3))
    return float(np.median(values[values >= class_levels(values, 2).mean()]))


def class_means(slices: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    known = labels < classes
    sums = np.bincount(labels[known], slices[known], classes)
    return sums / np.bincount(labels[known], minlength=classes).clip(1)
