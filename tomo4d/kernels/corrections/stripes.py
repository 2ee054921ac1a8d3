"""Stripes: columns that read high or low in many projections, and reconstruct as rings.

The angles are cut into bands. A stripe adds the same second difference to every band's mean
profile, while the sample's own changes from band to band. A Wiener estimate weighs one against the
other at every column, so clean data is left as it was. Features that are concentric with the axis
do not move either, but they show on both sides of it, and that protects them.
"""

import numpy as np
from scipy import ndimage
from scipy.linalg import solveh_banded

from tomo4d.kernels.arrays import Array, namespace, to_host
from tomo4d.kernels.corrections.flat_field import interpolate_over

_BANDS = 12
_FEWEST_PROJECTIONS = 6
_SCALES, _FEWEST_BINS = (2, 4, 8), 128
_WIDEST = 41  # columns
_NEAR_AXIS = 12  # columns; small features this close to the axis hardly move


def remove_stripes(sinograms: Array, centers: np.ndarray) -> None:
    """Correct line integrals in place, given the axis's column in each sinogram."""
    xp = namespace(sinograms)
    _, count, columns = sinograms.shape
    if count < _FEWEST_PROJECTIONS or columns < 16:
        return
    band_of = np.arange(count) * min(_BANDS, count) // count
    members = band_of == np.arange(band_of[-1] + 1)[:, None]
    averaging = xp.asarray(members / members.sum(axis=1, keepdims=True), xp.float32)
    _replace_erratic_columns(sinograms, band_of, centers)
    offsets = _offsets_at_all_scales(to_host(averaging @ sinograms).astype(float), centers)
    sinograms -= xp.asarray(offsets, xp.float32)[:, None]


def _mirrored(values: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """The value on the other side of the axis, or 0 where that is off the detector."""
    columns = values.shape[-1]
    other = np.rint(2 * centers[:, None] - np.arange(columns)).astype(int)
    return np.take_along_axis(values, other.clip(0, columns - 1), axis=1) * (
        (other >= 0) & (other < columns)
    )


def _running_median(rows: np.ndarray, width: int) -> np.ndarray:
    """SciPy's fast median is one-dimensional, so the rows are padded and laid end to end."""
    padded = np.pad(rows, ((0, 0), (width, width)), mode="reflect")
    return ndimage.median_filter(padded.ravel(), width).reshape(padded.shape)[:, width:-width]


def _robust_variance(values: np.ndarray) -> np.ndarray:
    return np.median(values**2, axis=-1, keepdims=True) / 0.455


def _offsets_at_all_scales(profiles: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Optics blur a scintillator's flaws over several columns. Binned, those are sharp again."""
    offsets, columns = _offsets(profiles, centers), profiles.shape[2]
    for scale in (scale for scale in _SCALES if columns // scale >= _FEWEST_BINS):
        bins = columns // scale
        rest = (profiles - offsets[:, None])[..., : bins * scale]
        binned = sum(rest[..., first::scale] for first in range(scale)) / scale
        coarse = _offsets(binned, (centers - (scale - 1) / 2) / scale)
        places = (np.arange(columns) - (scale - 1) / 2) / scale
        offsets += [np.interp(places, np.arange(bins), row) for row in coarse]
    return offsets


def _offsets(profiles: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Each column's offset, from the bands' mean profiles (slice, band, column)."""
    bands = profiles.shape[1]
    curvature = np.pad(np.diff(profiles, 2, axis=2), ((0, 0), (0, 0), (1, 1)))
    common = curvature.mean(axis=1)
    doubt = ndimage.uniform_filter1d(curvature.var(axis=1, ddof=1) / bands, 3)
    floor = np.median(doubt, axis=1, keepdims=True) + 1e-4 * _robust_variance(common) + 1e-14
    # The sample's gentle curvature is common to all bands too, and adds up over many columns.
    slope = _running_median(
        np.diff(profiles.mean(axis=1), prepend=profiles[:, :, :1].mean(axis=1)), 7
    )
    doubt = np.maximum(doubt, floor) + 10 * ndimage.gaussian_filter1d(slope, 4, order=1) ** 2
    # White offsets of variance v have second differences of variance 6v.
    level = _robust_variance(common)
    usual = np.maximum(level - 1.5 * floor, 0) / 6

    strength = ndimage.maximum_filter1d(common**2, 3)
    both_sides = np.minimum(strength, _mirrored(strength, centers))
    concentric = both_sides > np.maximum(12 * level, 0.1 * strength)
    concentric = ndimage.maximum_filter1d(concentric, 7)
    doubt += concentric * 100 * ndimage.maximum_filter1d(strength, 7)

    # Between two sharp steps that stand out there may be a wide stripe.
    sharp = common**2 * (common**2 > np.maximum(16 * doubt, 12 * level))
    expected = usual + ndimage.grey_closing(sharp, size=(1, _WIDEST))
    suspect = ndimage.maximum_filter1d(expected > usual, 7)
    for _ in range(5):
        offsets = _wiener(common, doubt, np.where(concentric, usual, expected) + 1e-6 * floor)
        expected = usual + offsets**2 * suspect
    return offsets


def _wiener(curvature: np.ndarray, doubt: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Minimise Σ (Δ²s − curvature)² / doubt + Σ s² / expected, for all slices in one solve."""
    weight = 1 / doubt
    weight[:, [0, -1]] = 0  # The ends have no second difference, and that uncouples the slices.
    weight, target = weight.ravel(), (weight * curvature).ravel()
    before, after = np.roll(weight, 1), np.roll(weight, -1)
    diagonals = [before + 4 * weight + after + 1 / expected.ravel(), -2 * (weight + after), after]
    right = np.roll(target, 1) - 2 * target + np.roll(target, -1)
    return solveh_banded(diagonals, right, lower=True, check_finite=False).reshape(doubt.shape)


def _replace_erratic_columns(sinograms: Array, band_of: np.ndarray, centers: np.ndarray) -> None:
    """Interpolate over columns that stick, flicker or are off for only part of the scan."""
    xp = namespace(sinograms)
    slices, count, columns = sinograms.shape
    bands = band_of[-1] + 1
    picks = min(count // bands, 8)
    starts = np.searchsorted(band_of, np.arange(bands))
    rows = starts[:, None] + np.arange(picks) * (count // bands // picks)
    sample = sinograms.take(xp.asarray(rows.ravel()), axis=1)
    # How far a pixel lies outside its neighbours' range: zero on any edge, however steep.
    left, middle, right = sample[..., :-2], sample[..., 1:-1], sample[..., 2:]
    outside = abs(middle - xp.clip(middle, xp.minimum(left, right), xp.maximum(left, right)))
    spikes = to_host(outside.reshape(slices, bands, picks, -1).mean(axis=2))
    spikes = np.pad(spikes, ((0, 0), (0, 0), (1, 1)))

    bumps = middle - (left + right) / 2
    roughness = np.pad(to_host(abs(bumps).mean(axis=1)), ((0, 0), (1, 1)), mode="edge")
    nearby = _running_median(roughness, 21) + 5e-4
    odd = spikes > (1.3 + 2 / picks) * nearby[:, None]
    odd &= odd.sum(axis=1, keepdims=True) >= max(bands // 4, 3)
    odd &= abs(np.arange(columns) - centers[:, None, None]) > _NEAR_AXIS
    anywhere = ndimage.maximum_filter1d(odd.any(axis=1), 3)
    odd &= ~_mirrored(anywhere, centers)[:, None]
    z, column = np.nonzero(odd.any(axis=1))
    # A steady stripe is better subtracted, which keeps what the column measured.
    bump = to_host(bumps[xp.asarray(z), :, xp.asarray(column - 1)])
    wander = np.median(abs(bump - bump.mean(axis=1, keepdims=True)), axis=1)
    z, column = (index[wander > 1.5 * nearby[z, column]] for index in (z, column))
    which, angle = np.nonzero(ndimage.maximum_filter1d(odd[z, :, column], 3)[:, band_of])
    holes = np.sort((z[which] * count + angle) * columns + column[which])
    interpolate_over(sinograms, xp.asarray(holes), empty=0.0)
