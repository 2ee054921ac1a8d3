"""The noise of projections and of slices, measured where the sample's texture is not."""

import numpy as np

from tomo4d.kernels.arrays import Array, batches, namespace

_MEDIAN_SIZE = 0.6745  # of a standard normal value
_ARC_VIEWS, _MOST_ARCS, _HIGHEST_MOMENT = 32, 4, 8
_FEWEST_RESIDUALS = 30
_PATCH, _QUIET_SHARE = 8, 0.1
_QUIET_PATCH = 0.86  # the RMS at that quantile, over the true one, among patches of pure noise


def projection_noise(sinograms: Array, angles: np.ndarray) -> float:
    """The standard deviation of a line integral's noise.

    Texture adds to the differences between columns, but not to the inconsistency between views.
    Motion and a sample wider than the field do the opposite. So the smaller of the two is taken.
    """
    xp, order = namespace(sinograms), np.argsort((angles - angles[0]) % (2 * np.pi))
    arcs = [order[part] for part in batches(len(order), _ARC_VIEWS)]
    arcs = arcs[:: -(-len(arcs) // _MOST_ARCS)]
    views = [sinograms[:, xp.asarray(arc)] for arc in arcs]
    between_columns = (
        float(xp.median(abs(xp.diff(xp.concatenate(views, axis=1), 2, axis=2)))) / 6**0.5
    )
    residuals = xp.concatenate(
        [_inconsistencies(own, angles[arc]) for own, arc in zip(views, arcs, strict=True)]
    )
    between_views = (
        float(xp.median(abs(residuals))) if residuals.size >= _FEWEST_RESIDUALS else np.inf
    )
    return min(between_columns, between_views) / _MEDIAN_SIZE


def _inconsistencies(sinograms: Array, angles: np.ndarray) -> Array:
    """Combinations of the rays that are zero for any still sample, each with one ray's noise.

    A projection's moment of order n has no harmonic of the angle above the nth, wherever the axis
    is (Helgason and Ludwig's condition). Order 0 is left out, since an unsteady beam shows in it.
    """
    xp, columns = namespace(sinograms), sinograms.shape[2]
    highest = min(_HIGHEST_MOMENT, columns // 4)
    powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, columns), highest)
    moments = sinograms @ xp.asarray(np.linalg.qr(powers)[0], xp.float32)
    parts = [xp.zeros(0, xp.float32)]
    for order in range(1, min(highest, len(angles) // 2 - 1) + 1):
        phases = angles[:, None] * np.arange(order + 1)
        harmonics = np.hstack([np.cos(phases), np.sin(phases[:, 1:])])
        others = np.linalg.qr(harmonics, "complete")[0][:, 2 * order + 1 :]
        parts.append((moments[..., order] @ xp.asarray(others, xp.float32)).ravel())
    return xp.concatenate(parts)


def slice_noise(slices: np.ndarray) -> float:
    """The standard deviation of a voxel's noise, from the patches that hold the least structure.

    Noise is everywhere, and texture is not. Patches of one value were masked or clipped.
    """
    steps = np.diff(slices[:: -(-len(slices) // 8)].astype(np.float32), axis=2)
    high, wide = (min(side, _PATCH) for side in steps.shape[1:])
    rows, columns = steps.shape[1] // high, steps.shape[2] // wide
    patches = steps[:, : rows * high, : columns * wide].reshape(-1, rows, high, columns, wide)
    spreads = patches.std(axis=(2, 4))[(patches != 0).mean(axis=(2, 4)) > 0.5]
    if not spreads.size:
        return 0.0
    return float(np.quantile(spreads, _QUIET_SHARE)) / (_QUIET_PATCH * 2**0.5)
