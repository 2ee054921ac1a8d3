"""Exact projections and pictures of ellipses, in pixel units and the package's coordinates."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Ellipse(NamedTuple):
    x: float
    y: float
    a: float  # half-axis along the direction `tilt`
    b: float
    value: float  # added to whatever lies beneath
    tilt: float = 0.0


def sinogram(
    ellipses: Iterable[Ellipse], angles: np.ndarray, columns: int, center: float | None = None
) -> np.ndarray:
    """Line integrals (angle, column), averaged over the width of each detector pixel."""
    center = (columns - 1) / 2 if center is None else center
    edges = np.arange(columns + 1) - 0.5 - center
    area = np.zeros((len(angles), columns + 1))
    for x, y, a, b, value, tilt in ellipses:
        reach = np.hypot(a * np.cos(angles - tilt), b * np.sin(angles - tilt))[:, None]
        u = np.clip((edges - (x * np.cos(angles) + y * np.sin(angles))[:, None]) / reach, -1, 1)
        area += value * a * b * (u * np.sqrt(1 - u * u) + np.arcsin(u))
    return np.diff(area, axis=1).astype(np.float32)


def inside(ellipse: Ellipse, size: int, samples: int = 1) -> tuple[tuple[slice, slice], np.ndarray]:
    """The ellipse's bounding box in a size×size slice, and the fraction of each pixel it covers."""
    x, y, a, b, _, tilt = ellipse
    middle, reach = (size - 1) / 2, max(a, b) + 1
    box = [
        slice(int(np.clip(at - reach, 0, size)), int(np.clip(at + reach + 1, 0, size)))
        for at in (middle - y, middle + x)
    ]
    i, j = ((np.arange(s.start * samples, s.stop * samples) + 0.5) / samples - 0.5 for s in box)
    dx, dy = j - middle - x, (middle - i - y)[:, None]
    along, across = dx * np.cos(tilt) + dy * np.sin(tilt), dy * np.cos(tilt) - dx * np.sin(tilt)
    hits = (along / a) ** 2 + (across / b) ** 2 < 1
    shape = (len(i) // samples, samples, len(j) // samples, samples)
    return (box[0], box[1]), hits.reshape(shape).mean(axis=(1, 3))


def picture(ellipses: Iterable[Ellipse], size: int, samples: int = 4) -> np.ndarray:
    """The true slice, averaged over each pixel."""
    image = np.zeros((size, size), np.float32)
    for ellipse in ellipses:
        box, covered = inside(ellipse, size, samples)
        image[box] += ellipse.value * covered
    return image


def discs(size: int, fill: float = 0.9, value: float = 0.01) -> list[Ellipse]:
    """A test sample with no symmetry, which spans `fill` of a field `size` pixels wide."""
    radius = fill * size / 2
    layout = [
        (0.02, 0.01, 0.975, 1),
        (0.3, 0.4, 0.25, 0.6),
        (-0.45, -0.1, 0.15, -0.7),
        (0.5, -0.45, 0.06, 1),
    ]
    return [
        Ellipse(radius * x, radius * y, radius * r, radius * r, value * step)
        for x, y, r, step in layout
    ]
