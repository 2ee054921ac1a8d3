"""Finding the tilt of the axis from whole projections that face each other.

Mirrored about the true axis, one is the other. The axis's angle and column are fitted by
Gauss-Newton steps, coarse to fine. Each spatial frequency counts by how well the two agree there,
so what sparse angles or noise have spoiled counts little.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy import ndimage

FEWEST_ROWS = 8
_MATTERS = 0.2  # pixels by which the tilt moves the detector's furthest edge
_SIGMAS = 4
_STEEPEST = np.radians(20)
_ROUGH = np.radians(0.5)  # an error beyond which the fit may have started in the wrong place
_COARSEST, _FINEST = 32, 400  # pixels along the longer side
_TILES = 4
_STAYING = 0.1  # how firmly the sample is held at one height, against what the views say


class Tilt(NamedTuple):
    angle: float = 0.0  # radians; positive if the axis's column rises with the row
    error: float = np.inf
    center: float = 0.0  # at the views' middle row

    def slope(self, shape: tuple[int, int]) -> float:
        """Columns that the axis moves per row, or 0 unless the tilt is clear and matters."""
        clear = abs(self.angle) > max(_SIGMAS * self.error, 2 * _MATTERS / max(shape))
        return round(float(np.tan(self.angle)), 6) if clear else 0.0


def facing_views(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few projections, and the (2, projection) weights that make two opposite views of them."""

    def wrapped(values: np.ndarray) -> np.ndarray:
        return (values + np.pi) % (2 * np.pi) - np.pi

    misses = wrapped(angles[None] - angles[:, None] - np.pi)
    one, other = np.unravel_index(abs(misses).round(6).argmin(), misses.shape)
    weights, half = np.zeros((2, len(angles))), misses[one, other] / 2
    for side, (nearest, beyond) in enumerate([(one, half), (other, -half)]):
        # Each is continued to the angle between them, from a view at least as far behind it.
        behind = -np.sign(beyond) * wrapped(angles - angles[nearest])
        behind[(behind < abs(beyond)) | (behind > np.pi / 4) | (behind < 1e-4)] = np.inf
        share = abs(beyond) / behind.min()
        weights[side, nearest] = 1 + share
        weights[side, behind.argmin()] -= share
    used = np.flatnonzero(weights.any(axis=0))
    return used, weights[:, used]


def find_tilt(pair: np.ndarray, center: float | None) -> Tilt:
    """From two opposite (row, column) views of line integrals, and the axis's rough column."""
    found = Tilt() if center is None else _fitted(pair, center, 0)
    if found.error < _ROUGH:
        return found
    # A steep tilt, or any on a low detector, is out of a step's reach and misleads `center` too.
    return min(found, _fitted(pair, *_best_mirror(pair)), key=lambda tilt: tilt.error)


def _binned(pair: np.ndarray, factor: int) -> tuple[np.ndarray, np.ndarray]:
    """With the factors of its rows and columns, which leave 16 of each."""
    shape = np.array(pair.shape[1:])
    factors = np.minimum(factor, np.maximum(shape // 16, 1))
    rows, columns = shape // factors
    blocks = pair[:, : rows * factors[0], : columns * factors[1]]
    binned = blocks.reshape(2, rows, factors[0], -1).mean(axis=2)
    return binned.reshape(2, rows, columns, -1).mean(axis=3, dtype=float), factors


def _best_mirror(pair: np.ndarray) -> tuple[float, float]:
    """The column and the angle, among all, of the line that best mirrors one view into the other."""
    binned, factors = _binned(pair, max(max(pair.shape[1:]) // (2 * _COARSEST), 1))
    detail = binned - ndimage.uniform_filter1d(binned, 9, axis=2, mode="nearest")
    size = np.array(binned.shape[1:])
    middle, (height, width) = (size - 1) / 2, size * factors
    step, steepest = min(factors / [width, height]), min(_STEEPEST, 2 * height / width)
    steps = min(int(steepest / step), _COARSEST)
    best = (-np.inf, 0.0, 0.0)
    for angle in np.linspace(-steepest, steepest, 2 * steps + 1):
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        turn *= factors / factors[:, None]
        one, other, seen = (
            ndimage.affine_transform(image, turn, middle - turn @ middle, order=1)
            for image in (*detail, np.ones(size))
        )
        # A convolution along the rows is a correlation with the mirror image, at every column.
        spectra = scipy.fft.rfft([one, other, one**2 + other**2, seen], 2 * size[1])
        shared, power = scipy.fft.irfft((spectra[::2] * spectra[1::2]).sum(axis=1))
        # A match counts by its share of the whole, since small overlaps match by chance.
        scores = shared / np.sqrt((abs(power) + 1e-12) * ((one**2 + other**2).sum() + 1e-12))
        column = middle[1] + (scores.argmax() / 2 - middle[1]) / np.cos(angle)
        best = max(best, (scores.max(), (column + 0.5) * factors[1] - 0.5, angle))
    return float(best[1]), float(best[2])


def _fitted(pair: np.ndarray, center: float, start: float) -> Tilt:
    shape, found = np.array(pair.shape[1:]), Tilt()
    factor = 2 ** int(np.log2(max(shape.max() / _COARSEST, 1)))
    axis = np.array([start, center, 0.0])  # its angle, its column, and how far the sample has risen
    while factor and shape.max() / factor <= _FINEST:
        binned, factors = _binned(pair, factor)
        splines = [ndimage.spline_filter(view, mode="nearest") for view in binned]
        for _ in range(8):
            step, error = _step(splines, factors, shape, axis)
            # No pixel is moved further than its neighbour, where the slopes no longer hold.
            moves = abs(step) * [shape.max() / 2, 1, 1] / factor
            axis += step / max(moves.max(), 1)
            if abs(axis[0]) > _STEEPEST:
                return Tilt()
            if abs(step[0]) < error / 4 and moves[1] < 0.05:
                break
        found = Tilt(float(axis[0]), float(np.hypot(error, step[0])), float(axis[1]))
        if abs(found.angle) + 2 * found.error < 2 * _MATTERS / shape.max():
            break
        factor //= 2
    return found


def _step(
    splines: list[np.ndarray], factors: np.ndarray, shape: np.ndarray, axis: np.ndarray
) -> tuple[np.ndarray, float]:
    """The change of `axis` that best matches the binned views, and the error of its angle."""
    (angle, center, rise), size = axis, np.array(splines[0].shape).reshape(2, 1, 1)
    radius = int(min(center, shape[1] - 1 - center) / factors[1])
    if radius < 3:
        return np.zeros(3), np.inf
    z = (np.arange(size[0].item())[:, None] - (size[0] - 1) / 2) * factors[0]
    u = np.arange(-radius, radius + 1) * factors[1]
    views, window = [], np.ones(())
    for spline, side in zip(splines, (1, -1), strict=True):
        row = (shape[0] - 1) / 2 + z * np.cos(angle) - side * (u * np.sin(angle) - rise)
        column = center + side * u * np.cos(angle) + z * np.sin(angle)
        places = (np.stack([row, column]) + 0.5) / factors.reshape(2, 1, 1) - 0.5
        view = ndimage.map_coordinates(spline, places, prefilter=False, mode="nearest")
        views.append(view)
        inward = np.minimum(places, size - 1 - places) / np.maximum(size / 16, 2)
        window = window * np.sin(np.pi / 2 * inward.clip(0, 1)).prod(axis=0)
    if window.sum() < 16:
        return np.zeros(3), np.inf

    def spectrum(images: np.ndarray) -> np.ndarray:
        return scipy.fft.rfft2((images * window).astype(np.float32), norm="ortho")

    views = [view - np.average(view, weights=window) for view in views]
    difference, total = spectrum(views[0] - views[1]), spectrum(views[0] + views[1])
    unlike, alike = (
        ndimage.uniform_filter(abs(part).astype(float) ** 2, 5, mode=("wrap", "mirror")) + 1e-10
        for part in (difference, total)
    )
    weights = np.maximum(1 / unlike - 2 / alike, 0)
    slopes = []
    for view in views:
        down, across = np.gradient(view, *factors)
        slopes.append(np.stack([z * across - u * down, across, down]))
    # The two views' noise is independent, so their product holds only what they share.
    one, other = (
        scipy.fft.irfft2(spectrum(s) * weights, window.shape, norm="ortho") for s in slopes
    )
    curvature = 4 * np.einsum("iyx,jyx->ij", one, slopes[1] * window)
    curvature = (curvature + curvature.T) / 2
    # For one round object, a rise would do as well as a tilt. For a prism, any rise would do.
    holding = _STAYING * abs(curvature[2, 2]) + 1
    curvature[2, 2] = abs(curvature[2, 2]) + holding
    if np.linalg.eigvalsh(curvature).min() <= 0:
        return np.zeros(3), np.inf
    inverse = np.linalg.inv(curvature)
    pulls = np.einsum("ij,jyx->iyx", inverse, (one + other) * (views[0] - views[1]) * window)
    # Where the sample itself changed, parts of the picture pull different ways.
    tiles = [
        tile.sum()
        for strip in np.array_split(pulls[0], _TILES)
        for tile in np.array_split(strip, _TILES, axis=1)
    ]
    variance = max(inverse[0, 0], np.var(tiles, ddof=1) * len(tiles))
    return -pulls.sum(axis=(1, 2)) - inverse[2] * holding * rise, float(np.sqrt(variance))
