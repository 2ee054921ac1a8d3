"""How much each column of one sinogram reads high or low, from the mean profiles of bands of angles.

A stripe adds the same second difference to every band's profile, while the sample's own changes
from band to band. A Wiener estimate weighs one against the other at every column, so clean data is
left as it was. Features that are concentric with the axis do not move either, but they have the
same shape on both sides of it, and that protects them.

The profiles are small, so this runs on the host for both devices.
"""

import numpy as np

from tomo4d.kernels.arrays import compiled

_WIDEST = 20  # columns on each side of a stripe's middle
_SCALES, _FEWEST_BINS = (1, 2, 4, 8), 128
_LIKENESS = 0.62  # 1 for equal shapes; thin or slightly eccentric tubes fail a stricter test
_SLIP_COST = 0.04  # The further a match is looked for, the likelier it is to be chance.


@compiled
def column_offsets(profiles: np.ndarray, center: float) -> np.ndarray:
    """Optics blur a scintillator's flaws over several columns. Binned, those are sharp again."""
    bands, columns = profiles.shape
    offsets = np.zeros(columns)
    for scale in _SCALES:
        bins = columns // scale
        if scale > 1 and bins < _FEWEST_BINS:
            break
        binned = np.zeros((bands, bins))
        for band in range(bands):
            for at in range(bins):
                for j in range(at * scale, (at + 1) * scale):
                    binned[band, at] += (profiles[band, j] - offsets[j]) / scale
        found = _offsets(binned, (center - (scale - 1) / 2) / scale, 2 if scale == 1 else 0)
        for j in range(columns):
            place = min(max((j - (scale - 1) / 2) / scale, 0.0), bins - 1.000001)
            at = int(place)
            offsets[j] += found[at] + (found[at + 1] - found[at]) * (place - at)
    return offsets


@compiled
def _offsets(profiles: np.ndarray, center: float, narrow: int) -> np.ndarray:
    """`narrow` columns is the widest that is surely a stripe where the other side is not seen."""
    bands, n = profiles.shape
    common, spread, slope = np.zeros(n), np.zeros(n), np.zeros(n)
    mean = np.zeros(n)
    for row in profiles:
        for j in range(n):
            mean[j] += row[j] / bands
        for j in range(1, n - 1):
            curvature = row[j - 1] - 2 * row[j] + row[j + 1]
            common[j] += curvature / bands
            spread[j] += curvature**2 / bands
            slope[j] += (row[j] - row[j - 1]) / bands
    square, doubt = common * common, np.zeros(n)
    for j in range(1, n - 1):
        for near in range(j - 1, j + 2):
            doubt[j] += (spread[near] - square[near]) / (3 * (bands - 1))
    level = _median(square) / 0.455  # a variance that ignores outliers
    floor = _median(doubt) + 1e-4 * level + 1e-14
    # White offsets of variance v have second differences of variance 6v.
    usual = max(level - 1.5 * floor, 0.0) / 6

    broad, lone = running_median(mean, narrow), np.zeros(n)
    for j in range(1, n - 1):
        lone[j] = (broad[j - 1] - 2 * broad[j] + broad[j + 1]) ** 2
    strength, lone, concentric = _running_max(square, 1), _running_max(lone, 3), np.zeros(n)
    for j in range(n):
        other = round(2 * center - j)
        seen = 0 <= other < n
        echo = strength[other] if seen else lone[j]
        if min(strength[j], echo) > max(12 * level, strength[j] / 10):
            on_axis = abs(j - center) < 2
            concentric[j] = (
                on_axis
                or not seen
                or (_mirrored(common, j, center) and _mirrored(common, other, center))
            )
    concentric, strength = _running_max(concentric, 3), _running_max(strength, 3)
    # The sample's gentle curvature is common to all bands too, and adds up over many columns.
    gentle, sharp = _smooth_derivative(running_median(slope, 3)), np.zeros(n)
    for j in range(n):
        doubt[j] = max(doubt[j], floor) + 10 * gentle[j] ** 2 + 100 * concentric[j] * strength[j]
        if square[j] > max(16 * doubt[j], 12 * level):
            sharp[j] = square[j]

    # Between two sharp steps there may be a wide stripe. Each round drops what the last did not need.
    extra = -_running_max(-_running_max(sharp, _WIDEST), _WIDEST)
    suspect, offsets = _running_max(extra, 3), np.zeros(n)
    for _ in range(5 if suspect.any() else 1):
        for j in range(n):
            extra[j] = usual + 1e-6 * floor + (extra[j] if suspect[j] and not concentric[j] else 0)
        offsets = _wiener(common, doubt, extra)
        extra = offsets * offsets
    return offsets


@compiled
def _mirrored(curvature: np.ndarray, column: int, center: float) -> bool:
    """Whether the columns around are like their mirror image, in sign and in size."""
    for slip in range(-6, 7):  # in half columns: a centre that is off moves the image twice as far
        shared, total = 0.0, 0.0
        for j in range(column - 7, column + 8):
            here = _softened(curvature, float(j))
            there = _softened(curvature, 2 * center - j + slip / 2)
            shared += 2 * here * there
            total += here * here + there * there
        if shared > (_LIKENESS + _SLIP_COST * abs(slip)) * total:
            return True
    return False


@compiled
def _softened(values: np.ndarray, place: float) -> float:
    """Under a tent six columns wide, so that it hardly matters where in a pixel an edge falls."""
    result, below = 0.0, int(np.floor(place))
    for j in range(max(below - 2, 0), min(below + 4, len(values))):
        result += values[j] * (3 - abs(j - place))
    return result


@compiled
def _wiener(curvature: np.ndarray, doubt: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Minimise Σ (Δ²s − curvature)² / doubt + Σ s² / expected, by a pentadiagonal L·D·Lᵀ."""
    n = len(doubt)
    weight, target = np.zeros(n + 4), np.zeros(n + 4)  # Column j is at j + 2, between zeros.
    for j in range(1, n - 1):
        weight[j + 2], target[j + 2] = 1 / doubt[j], curvature[j] / doubt[j]
    pivot, near, far, s = np.zeros(n + 4), np.zeros(n + 4), np.zeros(n + 4), np.zeros(n + 4)
    for j in range(2, n + 2):
        diagonal = weight[j - 1] + 4 * weight[j] + weight[j + 1] + 1 / expected[j - 2]
        pivot[j] = diagonal - near[j - 1] ** 2 * pivot[j - 1] - far[j - 2] ** 2 * pivot[j - 2]
        beside = -2 * (weight[j] + weight[j + 1]) - near[j - 1] * far[j - 1] * pivot[j - 1]
        near[j], far[j] = beside / pivot[j], weight[j + 1] / pivot[j]
        s[j] = target[j - 1] - 2 * target[j] + target[j + 1]
        s[j] -= near[j - 1] * s[j - 1] + far[j - 2] * s[j - 2]
    for j in range(n + 1, 1, -1):
        s[j] = s[j] / pivot[j] - near[j] * s[j + 1] - far[j] * s[j + 2]
    return s[2 : n + 2].copy()


@compiled
def _median(values: np.ndarray) -> float:
    """By bisection on the logarithm, to a thousandth: it compiles far faster than np.median."""
    low, high = -80.0, 80.0
    for _ in range(18):
        middle, below = np.exp((low + high) / 2), 0
        for j in range(len(values)):
            below += values[j] < middle
        low, high = (
            (low, (low + high) / 2) if 2 * below >= len(values) else ((low + high) / 2, high)
        )
    return np.exp(low)


@compiled
def _running_max(values: np.ndarray, reach: int) -> np.ndarray:
    result, covered = values.copy(), 0
    while covered < reach:
        step, before = min(covered + 1, reach - covered), result.copy()
        for j in range(step, len(values)):
            result[j] = max(result[j], before[j - step])
        for j in range(len(values) - step):
            result[j] = max(result[j], before[j + step])
        covered += step
    return result


@compiled
def running_median(values: np.ndarray, reach: int) -> np.ndarray:
    """A sorting network applied to every window at once, so that it vectorises."""
    n, width = len(values), 2 * reach + 1
    windows = np.empty((width, n), np.float32)
    for shift in range(width):
        for j in range(n):
            windows[shift, j] = values[n - 1 - abs(n - 1 - abs(j + shift - reach))]
    for turn in range(width):
        for row in range(turn % 2, width - 1, 2):
            low, high = windows[row], windows[row + 1]
            for j in range(n):
                low[j], high[j] = min(low[j], high[j]), max(low[j], high[j])
    return windows[reach].copy()


@compiled
def _smooth_derivative(values: np.ndarray) -> np.ndarray:
    """Of a Gaussian four columns wide."""
    n, result = len(values), np.zeros(len(values))
    for shift in range(1, 13):
        weight = shift / 16 * np.exp(-(shift**2) / 32) / np.sqrt(32 * np.pi)
        for j in range(n):
            result[j] += weight * (values[min(j + shift, n - 1)] - values[max(j - shift, 0)])
    return result
