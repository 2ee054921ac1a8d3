"""Halving a slab for the next level of a pyramid."""

from tomo4d.kernels.arrays import Array, namespace


def halve(slab: Array, factors: tuple[int, ...]) -> Array:
    """Means of 2×2×2 voxels, or for labels the first of them. An odd end is kept."""
    if slab.dtype.kind != "f":
        return slab[tuple(slice(None, None, factor) for factor in factors)]
    xp = namespace(slab)
    for axis in (axis for axis, factor in enumerate(factors) if factor == 2):
        before = (slice(None),) * axis
        if slab.shape[axis] % 2:
            slab = xp.concatenate([slab, slab[(*before, slice(-1, None))]], axis)
        slab = slab[(*before, slice(0, None, 2))] + slab[(*before, slice(1, None, 2))]
    if 2 in factors:
        slab *= 0.5 ** factors.count(2)
    return slab
