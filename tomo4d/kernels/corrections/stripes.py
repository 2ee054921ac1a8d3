"""Stripes: columns that read wrongly in many projections, and reconstruct as rings."""

import numpy as np

from tomo4d.kernels.arrays import Array, namespace, run_threaded, to_host
from tomo4d.kernels.corrections.flat_field import interpolate_over
from tomo4d.kernels.corrections.stripe_offsets import column_offsets, running_median

_BANDS = 12
_FEWEST_PROJECTIONS = 6
_NEAR_AXIS = 12  # columns; small features this close to the axis hardly move


def remove_stripes(sinograms: Array, centers: np.ndarray) -> None:
    """Correct line integrals in place, given the axis's column in each sinogram."""
    xp = namespace(sinograms)
    slices, count, columns = sinograms.shape
    if count < _FEWEST_PROJECTIONS or columns < 16:
        return
    band_of = np.arange(count) * min(_BANDS, count) // count
    _replace_erratic_columns(sinograms, band_of, centers)
    members = band_of == np.arange(band_of[-1] + 1)[:, None]
    averaging = xp.asarray(members / members.sum(axis=1, keepdims=True), xp.float32)
    profiles, offsets = to_host(averaging @ sinograms), np.empty((slices, 1, columns), np.float32)

    def estimate(z: int) -> None:
        offsets[z] = column_offsets(profiles[z], float(centers[z]))

    run_threaded(estimate, range(slices))
    sinograms -= xp.asarray(offsets)


def _replace_erratic_columns(sinograms: Array, band_of: np.ndarray, centers: np.ndarray) -> None:
    """Interpolate over columns that stick, flicker or are off for only part of the scan."""
    xp = namespace(sinograms)
    slices, count, columns = sinograms.shape
    bands = band_of[-1] + 1
    picks = min(count // bands, 8)
    starts = np.searchsorted(band_of, np.arange(bands))
    rows = starts[:, None] + np.arange(picks) * (count // bands // picks)
    sample = sinograms.take(xp.asarray(rows.ravel()), axis=1)
    left, middle, right = sample[..., :-2], sample[..., 1:-1], sample[..., 2:]
    bumps = middle - (left + right) / 2
    nearby = (
        np.stack(
            [running_median(row, 10) for row in to_host(abs(bumps).mean(axis=1)).astype(float)]
        )
        + 5e-4
    )
    # How far a pixel lies outside its neighbours' range: zero on any edge, however steep.
    outside = xp.maximum(abs(bumps) - abs(left - right) / 2, 0)
    odd = (
        outside.reshape(slices, bands, picks, -1).mean(axis=2)
        > xp.asarray((1.3 + 2 / picks) * nearby)[:, None]
    )
    z, inner = np.nonzero(to_host(odd.sum(axis=1) >= max(bands // 4, 3)))
    if not z.size:
        return

    column, flagged = inner + 1, (xp.asarray(z), slice(None), xp.asarray(inner))
    bump, swings = to_host(bumps[flagged]), np.zeros((slices, columns))
    swing = swings[z, column] = np.median(abs(bump - bump.mean(axis=1, keepdims=True)), axis=1)
    # A steady stripe is better subtracted, which keeps what the column measured.
    unsteady = swing > 1.5 * nearby[z, inner]
    # A tube that is not quite on the axis swings too, but on both sides of it.
    opposite = np.rint(2 * centers[z] - column).astype(int)[:, None] + [-1, 0, 1]
    concentric = swings[z[:, None], opposite.clip(0, columns - 1)].max(axis=1) > swing / 3
    erratic = unsteady & ~concentric & (abs(column - centers[z]) > _NEAR_AXIS)
    when = np.pad(to_host(odd[flagged]) & erratic[:, None], ((0, 0), (1, 1)))
    which, angle = np.nonzero((when[:, :-2] | when[:, 1:-1] | when[:, 2:])[:, band_of])
    holes = np.sort((z[which] * count + angle) * columns + column[which])
    interpolate_over(sinograms, xp.asarray(holes), empty=0.0)
