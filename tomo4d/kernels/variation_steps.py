"""The two per-voxel steps of total-variation reconstruction, on either device.

`flux` is the dual variable of the forward differences along z, y and x. Each of its three parts
stays zero at the far end of its own axis, so an index of −1 reads the boundary condition.
"""

import numpy as np

from tomo4d.kernels import cuda
from tomo4d.kernels.arrays import Array, batches, compiled, on_gpu, run_threaded, thread_count


def ascend(
    flux: Array, ahead: Array, guide: Array, trust: Array, limit: Array, step: float
) -> None:
    """Add `step` times ∇`ahead` − `trust` · ∇`guide` to `flux`, and cut its length to `limit`."""
    arrays = flux, ahead, guide, trust, limit
    if on_gpu(flux):
        cuda.launch(__file__, "ascend", ahead.size, *ahead.shape, *arrays, step)
        return
    run_threaded(lambda z: _ascend(z.start, z.stop, *arrays, np.float32(step)), _shares(ahead))


def descend(
    volume: Array, slope: Array, flux: Array, guide: Array, pull: Array, spans: Array, step: float
) -> None:
    """Step `volume` down `slope` − div `flux`, then at most `pull` · `step` towards `guide`.

    `slope` becomes the point one step further on. Each row is zero outside its span.
    """
    arrays = volume, slope, flux, guide, pull, spans
    if on_gpu(volume):
        cuda.launch(__file__, "descend", volume.size, *volume.shape, *arrays, step)
        return
    run_threaded(lambda z: _descend(z.start, z.stop, *arrays, np.float32(step)), _shares(volume))


def _shares(volume: np.ndarray) -> list[slice]:
    return batches(len(volume), -(-len(volume) // thread_count()))


@compiled
def _ascend(
    first: int, stop: int, flux: np.ndarray, ahead: np.ndarray, guide: np.ndarray,
    trust: np.ndarray, limit: np.ndarray, step: float,
) -> None:  # fmt: skip
    depth, height, width = ahead.shape
    across = np.zeros(width, np.float32)
    for z in range(first, stop):
        for y in range(height):
            later, lower = min(z + 1, depth - 1), min(y + 1, height - 1)
            here, behind, below = ahead[z, y], ahead[later, y], ahead[z, lower]
            guides, guides_behind, guides_below = guide[z, y], guide[later, y], guide[z, lower]
            along_z, along_y, along_x = flux[0, z, y], flux[1, z, y], flux[2, z, y]
            trusts, limits = trust[z, y], limit[z, y]
            for x in range(width - 1):
                across[x] = here[x + 1] - here[x] - trusts[x] * (guides[x + 1] - guides[x])
            for x in range(width):
                a = behind[x] - here[x] - trusts[x] * (guides_behind[x] - guides[x])
                b = below[x] - here[x] - trusts[x] * (guides_below[x] - guides[x])
                a, b, c = (
                    along_z[x] + step * a,
                    along_y[x] + step * b,
                    along_x[x] + step * across[x],
                )
                cut = limits[x] / max(np.sqrt(a * a + b * b + c * c), limits[x])
                along_z[x], along_y[x], along_x[x] = a * cut, b * cut, c * cut


@compiled
def _descend(
    first: int, stop: int, volume: np.ndarray, slope: np.ndarray, flux: np.ndarray,
    guide: np.ndarray, pull: np.ndarray, spans: np.ndarray, step: float,
) -> None:  # fmt: skip
    height, width = volume.shape[1:]
    outflow = np.empty(width, np.float32)
    for z in range(first, stop):
        for y in range(height):
            along_z, along_y, along_x = flux[0, z, y], flux[1, z, y], flux[2, z, y]
            before, above = flux[0, z - 1, y], flux[1, z, y - 1]
            for x in range(width):
                outflow[x] = along_z[x] - before[x] + along_y[x] - above[x] + along_x[x]
            for x in range(width - 1):
                outflow[x + 1] -= along_x[x]
            values, slopes, guides, pulls = volume[z, y], slope[z, y], guide[z, y], pull[z, y]
            for x in range(width):
                moved, reach = values[x] - step * (slopes[x] - outflow[x]), step * pulls[x]
                moved -= min(max(moved - guides[x], -reach), reach)
                slopes[x], values[x] = moved + moved - values[x], moved
            for row in values, slopes:
                row[: spans[y, 0]] = 0
                row[spans[y, 1] :] = 0
