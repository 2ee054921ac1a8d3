"""The plan's inner loops on a GPU: cuFFT around the gather kernels in `gpu.cu`."""

from collections.abc import Callable

from tomo4d.kernels import cuda
from tomo4d.kernels.arrays import Array, batches
from tomo4d.kernels.gridding.plan import Plan
from tomo4d.kernels.lanes import LANES

_BATCH_CELLS = 1 << 27  # Grid cells in flight: about 4 GB of work space.


class Loops:
    def __init__(self, plan: Plan) -> None:
        xp = plan.xp
        self.plan = plan
        cells = xp.arange(plan.lines * plan.grid + 1, dtype=xp.int32)
        self.cell_start = xp.searchsorted(plan.cell, cells).astype(xp.int32)
        self.rank = xp.empty_like(plan.source)
        self.rank[plan.source] = xp.arange(plan.source.size, dtype=xp.int32)

    def backproject(
        self, sinograms: Array, factors: Array, box: tuple[slice, slice], radius: float
    ) -> Array:
        plan, xp = self.plan, self.plan.xp
        rows, columns = (plan.pixel_index[side] for side in box)
        scale = xp.outer(*(plan.pixel_scale[side] for side in box)) / 2
        spans, column = xp.asarray(plan.spans(box, radius)), xp.arange(len(columns))
        scale *= (column >= spans[:, :1]) & (column < spans[:, 1:])
        samples, half = plan.source.size, plan.grid // 2

        def run(batch: Array, result: Array) -> None:
            slices, groups = len(batch), -(-len(batch) // LANES)
            spectra = xp.fft.rfft(batch, plan.padded)
            values = xp.empty((groups, samples, LANES), xp.complex64)
            cuda.launch(
                __file__, "sort_samples", groups * samples, spectra, slices, len(plan.angles),
                plan.frequencies, self.rank, factors, plan.sign, values,
            )  # fmt: skip
            del spectra
            lines = xp.empty((slices, plan.lines, plan.grid), xp.complex64)
            cuda.launch(
                __file__, "gather", groups * plan.lines * plan.grid, values, slices, samples,
                plan.lines, plan.grid, self.cell_start, plan.cell, plan.steps, plan.tap_weights, lines,
            )  # fmt: skip
            del values
            lines = xp.fft.ifft(lines, norm="forward").take(rows, axis=2)
            # A real transform takes frequencies 0 to grid/2, and counts both ends once.
            lines[:, 2] += lines[:, 0].conj()
            lines[:, half] += lines[:, half + 2].conj()
            lines[:, 1::half] = 2 * lines[:, 1::half].real
            spectra = xp.ascontiguousarray(lines[:, 1:-1].transpose(0, 2, 1))
            del lines
            image = xp.fft.irfft(spectra, plan.grid, norm="forward")
            xp.multiply(image.take(columns, axis=2), scale, out=result)

        return self._in_batches(run, sinograms, scale.shape)

    def project(self, volume: Array, factors: Array, columns: int) -> Array:
        plan, xp = self.plan, self.plan.xp
        scale = xp.outer(plan.pixel_scale, plan.pixel_scale) / 2
        angles, half = len(plan.angles), plan.grid // 2

        def run(batch: Array, result: Array) -> None:
            slices = len(batch)
            image = xp.zeros((slices, plan.size, plan.grid), xp.float32)
            image[:, :, plan.pixel_index] = batch * scale
            lines = xp.zeros((slices, plan.lines, plan.grid), xp.complex64)
            lines[:, 1:-1, plan.pixel_index] = xp.fft.rfft(image).transpose(0, 2, 1)
            del image
            lines[:, 0], lines[:, half + 2] = lines[:, 2].conj(), lines[:, half].conj()
            lines = xp.fft.fft(lines)
            spectra = xp.zeros((slices, angles, plan.frequencies + 1), xp.complex64)
            cuda.launch(
                __file__, "interpolate", -(-slices // LANES) * plan.source.size, lines, slices, angles,
                plan.frequencies, plan.lines, plan.grid, plan.source, plan.cell, plan.steps,
                plan.tap_weights, factors, plan.sign, spectra,
            )  # fmt: skip
            del lines
            spectra[:, :, 0] = 2 * spectra[:, :, 0].real
            result[...] = xp.fft.irfft(spectra, plan.padded, norm="forward")[:, :, :columns]

        return self._in_batches(run, volume, (angles, columns))

    def _in_batches(
        self, run: Callable[[Array, Array], None], stack: Array, shape: tuple[int, int]
    ) -> Array:
        plan = self.plan
        result = plan.xp.empty((len(stack), *shape), plan.xp.float32)
        cells = max(plan.lines * plan.grid, plan.source.size)
        for batch in batches(len(stack), max(_BATCH_CELLS // cells // LANES, 1) * LANES):
            run(stack[batch], result[batch])
        return result
