"""Iterative reconstruction, written once against the array namespace."""

from collections.abc import Callable

from tomo4d.kernels.arrays import Array, batches, namespace, on_gpu, run_threaded
from tomo4d.kernels.lanes import LANES
from tomo4d.kernels.projector import Projector

_GPU_VOXELS = 1 << 27


def by_groups(solve: Callable[[Array], Array], sinograms: Array, size: int) -> Array:
    """Solve a few slices at a time: that bounds the memory, and gives each thread a whole solver."""
    xp = namespace(sinograms)
    volume = xp.empty((len(sinograms), size, size), xp.float32)

    def run(group: slice) -> None:
        volume[group] = solve(sinograms[group])

    if on_gpu(sinograms):
        for group in batches(len(sinograms), max(_GPU_VOXELS // size**2, LANES)):
            run(group)
    else:
        run_threaded(run, batches(len(sinograms), LANES))
    return volume


def squared_norms(stack: Array) -> Array:
    """One per slice, shaped to broadcast. Summing by rows first keeps float32 accurate."""
    xp = namespace(stack)
    rows = (stack * stack).sum(axis=2) if on_gpu(stack) else xp.vecdot(stack, stack)
    return rows.sum(axis=1)[:, None, None]


def ratio(top: Array, bottom: Array) -> Array:
    """top / bottom, and 0 for a slice that has converged or is empty."""
    xp = namespace(top)
    return xp.where(bottom > 0, top, 0) / xp.where(bottom > 0, bottom, 1)


def cgls(projector: Projector, sinograms: Array, iterations: int) -> Array:
    """Conjugate gradients on the normal equations, with step lengths of its own for every slice."""
    xp = projector.xp

    def solve(measured: Array) -> Array:
        residual = measured.astype(xp.float32)
        direction = projector.backproject(residual)
        volume, slope = xp.zeros_like(direction), squared_norms(direction)
        for remaining in reversed(range(iterations)):
            change = projector.project(direction)
            step = ratio(slope, squared_norms(change))
            volume += step * direction
            if remaining:
                residual -= step * change
                gradient = projector.backproject(residual)
                slope, previous = squared_norms(gradient), slope
                direction *= ratio(slope, previous)
                direction += gradient
        return volume

    return by_groups(solve, sinograms, projector.size)


def sirt(projector: Projector, sinograms: Array, iterations: int) -> Array:
    """Simultaneous iterative reconstruction: each ray and each voxel is weighed by its total."""
    xp, size = projector.xp, projector.size
    lengths = projector.project(xp.ones((1, size, size), xp.float32))
    per_ray = 1 / xp.maximum(lengths, 1)
    per_voxel = 1 / xp.maximum(projector.backproject(xp.ones_like(lengths)), 1)

    def solve(measured: Array) -> Array:
        volume = projector.backproject(per_ray * measured) * per_voxel
        for _ in range(iterations - 1):
            change = projector.backproject(per_ray * (measured - projector.project(volume)))
            change *= per_voxel
            volume += change
        return volume

    return by_groups(solve, sinograms, size)
