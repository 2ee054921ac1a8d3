"""Pixels at the top of the detector's range, which say only that the beam was at least so bright."""

import numpy as np

from tomo4d.kernels.arrays import Array, namespace
from tomo4d.kernels.corrections.flat_field import interpolate_over, run_ends

# 8 to 16 bits, and 12 or 14 bits that are stored in the top of 16.
_FULL_SCALES = (255, 1023, 4095, 16383, 65520, 65532, 65535)
_STUCK = 1.3  # times the pixels on both sides; real light nears the ceiling gradually


def find_ceiling(images: np.ndarray, noisy: bool) -> float:
    """The count at which some (image, row, column) are clipped, or would be by their type.

    In `noisy` images any highest value that many pixels share is a ceiling.
    """
    top = float(np.fmax.reduce(images, axis=None))
    if top in _FULL_SCALES or noisy:
        piled = np.count_nonzero(images == top)
        below = np.count_nonzero(images >= top - 4) - piled
        if piled >= 4 and (piled > below / 2 if top in _FULL_SCALES else piled > 50 + 2 * below):
            return top
    return float(np.iinfo(images.dtype).max) if images.dtype.kind in "ui" else np.inf


def is_noisy(flat: np.ndarray) -> bool:
    row = flat[len(flat) // 2].astype(float)
    return bool(np.median(abs(np.diff(row, 2))) > 2)


def is_level_where_flat_is_not(views: np.ndarray, flat: np.ndarray) -> bool:
    """Whether the pixels that share the highest count of some `views` differ in the flat."""
    beneath = flat[(views == np.fmax.reduce(views, axis=None)).any(axis=0)]
    return beneath.size > 8 and bool(beneath.std() > 0.005 * beneath.mean() + 1)


def are_defects(flat: np.ndarray, ceiling: float) -> bool:
    """Whether a flat's saturated pixels are stuck or masked, since no other comes near them."""
    others = flat[flat < ceiling]
    return 2 * others.size > flat.size and np.quantile(others, 0.99) < ceiling / _STUCK


def fill_saturated(transmission: Array, clipped: Array, air: np.ndarray) -> None:
    """Estimate the sorted flat indices `clipped`, in place. `air` is each projection's open beam.

    The truth lies between the recorded value and the air. Near a rounded surface the square of a
    line integral falls in a straight line, so that is continued from both ends of each run.
    """
    xp, (_, count, columns) = namespace(transmission), transmission.shape
    values, beam = transmission.reshape(-1), xp.asarray(air, xp.float32)[clipped // columns % count]

    def squared(at: Array) -> Array:
        return xp.maximum(xp.log(beam / values[at.clip(0, len(values) - 1)]), 0) ** 2

    guess, beside = xp.zeros(len(clipped), xp.float32), xp.zeros(len(clipped), xp.float32)
    for (end, exists), outwards in zip(run_ends(clipped, columns), (-1, 1), strict=True):
        last = squared(end)
        fall = xp.maximum(squared(end + outwards) - last, last / max(columns // 40, 3))
        guess = xp.maximum(guess, exists * (last - fall * abs(clipped - end)))
        beside = xp.maximum(beside, exists * values[end.clip(0, len(values) - 1)])
    recorded = values[clipped]
    values[clipped] = xp.maximum(recorded, beam * xp.exp(-xp.sqrt(guess)))
    stuck = (recorded > 1.1 * beam) & (recorded > _STUCK * beside) & (beside > 0)
    interpolate_over(transmission, clipped[stuck], empty=1.0)
