"""The plan's inner loops in Numba, on eight slices at a time.

Backprojection is `_analyse` (detector rows), `_spread` (lines), `_synthesise` (image rows);
projection is `_analyse`, `_interpolate`, `_synthesise`. Two real rows share each complex FFT, and
spectra are stored by those pairs: [pair][frequency][row of the pair][cell].
"""

import queue
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tomo4d.kernels.arrays import batches, compiled, run_threaded
from tomo4d.kernels.gridding.lane_fft import CELL, LaneFft, get, plan_fft, put, times, transform
from tomo4d.kernels.gridding.plan import FIRST_LINE, TAPS, Plan
from tomo4d.kernels.lanes import LANES, prefetch, store, transpose

_PAIR = 2 * CELL
_LOOK_AHEAD = 12
_spare_buffers: queue.SimpleQueue[np.ndarray] = queue.SimpleQueue()


class Rows(NamedTuple):
    """How the rows of a sinogram or an image map to and from their spectra."""

    fft: LaneFft
    first_frequency: int
    frequencies: int
    row_scale: np.ndarray
    column_scale: np.ndarray
    column_index: np.ndarray
    spans: np.ndarray  # each row is written as zero outside its (start, stop)


class Samples(NamedTuple):
    line_start: np.ndarray
    spectrum_cell: np.ndarray
    position: np.ndarray
    steps: np.ndarray
    sign: np.ndarray
    tap_weights: np.ndarray


class Loops:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        angle, k = np.divmod(plan.source, plan.frequencies)
        self.samples = Samples(
            line_start=np.searchsorted(
                plan.cell, np.arange(plan.lines + 1, dtype=np.int32) * plan.grid
            ),
            spectrum_cell=((angle // 2 * plan.frequencies + k) * 2 + angle % 2).astype(np.uint32),
            position=(plan.cell % plan.grid).astype(np.uint16),
            steps=plan.steps,
            sign=plan.sign,
            tap_weights=plan.tap_weights,
        )

    def backproject(
        self, sinograms: np.ndarray, factors: np.ndarray, box: tuple[slice, slice], radius: float
    ) -> np.ndarray:
        detector, image = self._detector(sinograms.shape[2]), self._image(box, radius)
        return self._run(sinograms, detector, _spread, factors, box[0], image)

    def project(self, volume: np.ndarray, factors: np.ndarray, columns: int) -> np.ndarray:
        whole = slice(None)
        image, detector = self._image((whole, whole), np.inf), self._detector(columns)
        return self._run(volume, image, _interpolate, factors, whole, detector)

    def _detector(self, columns: int) -> Rows:
        plan = self.plan
        scales = np.ones(len(plan.angles), np.float32), np.ones(columns, np.float32)
        index = np.arange(columns, dtype=np.int32)
        spans = np.tile([0, columns], (len(plan.angles), 1))
        return Rows(plan_fft(plan.padded), 0, plan.frequencies, *scales, index, spans)

    def _image(self, box: tuple[slice, slice], radius: float) -> Rows:
        plan = self.plan
        scales = plan.pixel_scale[box[0]], plan.pixel_scale[box[1]]
        index, spans = plan.pixel_index[box[1]], plan.spans(box, radius)
        return Rows(plan_fft(plan.grid), FIRST_LINE, plan.lines, *scales, index, spans)

    def _run(
        self, stack: np.ndarray, before: Rows, regrid: Callable[..., None], factors: np.ndarray,
        image_rows: slice, after: Rows,
    ) -> np.ndarray:  # fmt: skip
        plan = self.plan
        result = np.empty((len(stack), len(after.row_scale), len(after.column_scale)), np.float32)
        sizes = [(len(r.row_scale) + 1) // 2 * r.frequencies * _PAIR for r in (before, after)]
        sizes.append((TAPS + 1) * (max(plan.grid, plan.padded) + TAPS) * CELL)
        row_index, line_fft = plan.pixel_index[image_rows], plan_fft(plan.grid)

        def run_group(group: slice) -> None:
            buffer = _take_buffer(sum(sizes))
            given, wanted, work, _ = np.split(buffer, np.cumsum(sizes))
            _analyse(stack[group], before, given, work)
            regrid(given, self.samples, factors, line_fft, row_index, wanted, work)
            _synthesise(wanted, after, result[group], work)
            _spare_buffers.put(buffer)

        run_threaded(run_group, batches(len(stack), LANES))
        return result


def _take_buffer(floats: int) -> np.ndarray:
    """A cache-aligned buffer. They are kept, because faulting in new pages costs as much as an FFT."""
    try:
        buffer = _spare_buffers.get_nowait()
        if len(buffer) >= floats:
            return buffer
    except queue.Empty:
        pass
    buffer = np.empty(floats + CELL, np.float32)
    return buffer[-buffer.ctypes.data // 4 % CELL :]


def release_buffers() -> None:
    """Give back the work space that reconstruction keeps between calls."""
    global _spare_buffers
    _spare_buffers = queue.SimpleQueue()


@compiled
def _clear(cells: np.ndarray, count: int) -> None:
    for offset in range(0, count * CELL, CELL):
        put(cells, offset, 0.0, 0.0)


@compiled
def _analyse(stack: np.ndarray, rows: Rows, spectra: np.ndarray, work: np.ndarray) -> None:
    """spectra[row, m] = Σ_j scale·stack[row, j]·exp(−2πi·m·index[j]/n)."""
    slices, height, width = stack.shape
    place, length = rows.fft.place, len(rows.fft.place)
    staged = work[length * CELL :]
    tiled = width // LANES * LANES if slices == LANES else 0
    for pair in range((height + 1) // 2):
        if slices < LANES or 2 * pair + 1 == height:
            _clear(staged, width)
        for row in range(2 * pair, min(2 * pair + 2, height)):
            part = row % 2 * LANES
            for j in range(0, tiled, LANES):
                transpose(stack, row * width + j, height * width, staged, j * CELL + part, CELL)
            for lane in range(slices):
                for j in range(tiled, width):
                    staged[j * CELL + part + lane] = stack[lane, row, j]
        _clear(work, length)
        even, odd = rows.row_scale[2 * pair], rows.row_scale[min(2 * pair + 1, height - 1)]
        for j in range(width):
            real, imag = get(staged, j * CELL)
            scale = np.float32(0.5) * rows.column_scale[j]
            put(work, rows.column_index[j] * CELL, real * (scale * even), imag * (scale * odd))
        transform(work, rows.fft)
        for index in range(rows.frequencies):
            m = index + rows.first_frequency
            ar, ai = get(work, place[-m])
            br, bi = get(work, place[m])
            at = (pair * rows.frequencies + index) * _PAIR
            put(spectra, at, ar + br, ai - bi)
            put(spectra, at + CELL, ai + bi, br - ar)


@compiled
def _synthesise(spectra: np.ndarray, rows: Rows, stack: np.ndarray, work: np.ndarray) -> None:
    """stack[row, j] = scale·Re Σ_m spectra[row, m]·exp(+2πi·m·index[j]/n): `_analyse` transposed."""
    slices, height, width = stack.shape
    place, length = rows.fft.place, len(rows.fft.place)
    staged = work[length * CELL :]
    tiled = width // LANES * LANES if slices == LANES else 0
    for pair in range((height + 1) // 2):
        _clear(work, length)
        second = CELL if 2 * pair + 1 < height else 0  # A last lone row is paired with itself.
        for index in range(rows.frequencies):
            m = index + rows.first_frequency
            at = (pair * rows.frequencies + index) * _PAIR
            ar, ai = get(spectra, at)
            br, bi = get(spectra, at + second)
            _add(work, (m if m >= 0 else m + length) * CELL, ar - bi, ai + br)
            _add(work, (length - m if m > 0 else -m) * CELL, ar + bi, br - ai)
        transform(work, rows.fft)
        even, odd = rows.row_scale[2 * pair], rows.row_scale[min(2 * pair + 1, height - 1)]
        for j in range(width):
            real, imag = get(work, place[np.uint32(rows.column_index[j])])
            scale = np.float32(0.5) * rows.column_scale[j]
            put(staged, j * CELL, real * (scale * even), imag * (scale * odd))
        for row in range(2 * pair, min(2 * pair + 2, height)):
            part = row % 2 * LANES
            for j in range(rows.spans[row, 0]):
                store(staged, j * CELL + part, 0.0)
            for j in range(rows.spans[row, 1], width):
                store(staged, j * CELL + part, 0.0)
            for j in range(0, tiled, LANES):
                transpose(staged, j * CELL + part, CELL, stack, row * width + j, height * width)
            for lane in range(slices):
                for j in range(tiled, width):
                    stack[lane, row, j] = staged[j * CELL + part + lane]


@compiled
def _add(cells: np.ndarray, offset: int, real: float, imag: float) -> None:
    old_real, old_imag = get(cells, offset)
    put(cells, offset, old_real + real, old_imag + imag)


@compiled
def _row_offset(row: int, line: int, lines: int) -> int:
    return ((row >> 1) * lines + line) * _PAIR + (row & 1) * CELL


@compiled
def _spread(
    spectra: np.ndarray, samples: Samples, factors: np.ndarray, fft: LaneFft,
    row_index: np.ndarray, row_spectra: np.ndarray, ring: np.ndarray,
) -> None:  # fmt: skip
    """Spread samples on a ring of four lines, and transform each line as soon as it is complete."""
    grid, lines, height = len(fft.place), len(samples.line_start) - 1, len(row_index)
    pitch, last, table = (grid + TAPS) * CELL, len(factors) - 1, samples.tap_weights
    _clear(ring, TAPS * (grid + TAPS))
    for line in range(lines):
        for signed in range(samples.line_start[line], samples.line_start[line + 1]):
            s, ahead = np.uint64(signed), np.uint64(min(signed + _LOOK_AHEAD, last))
            prefetch(spectra, np.int64(samples.spectrum_cell[ahead]) * CELL)
            real, imag = get(spectra, np.int64(samples.spectrum_cell[s]) * CELL)
            real, imag = times(real, imag, factors[s])
            imag = imag * samples.sign[s]
            across, along = samples.steps[s, 0], samples.steps[s, 1]
            weights = table[along, 0], table[along, 1], table[along, 2], table[along, 3]
            start = np.int64(samples.position[s]) * CELL
            for a in range(TAPS):
                at = ((line + a) & (TAPS - 1)) * pitch + start
                line_real, line_imag = real * table[across, a], imag * table[across, a]
                for b in range(TAPS):
                    _add(ring, at + b * CELL, line_real * weights[b], line_imag * weights[b])
        cells = ring[line % TAPS * pitch :]
        for b in range(TAPS - 1):
            real, imag = get(cells, (grid + b) * CELL)
            _add(cells, b * CELL, real, imag)
        transform(cells, fft)
        for row in range(height):
            prefetch(row_spectra, _row_offset(min(row + 2 * _LOOK_AHEAD, height - 1), line, lines))
            real, imag = get(cells, fft.place[np.uint32(row_index[row])])
            put(row_spectra, _row_offset(row, line, lines), real, imag)
        _clear(cells, grid + TAPS)


@compiled
def _interpolate(
    row_spectra: np.ndarray, samples: Samples, factors: np.ndarray, fft: LaneFft,
    row_index: np.ndarray, spectra: np.ndarray, ring: np.ndarray,
) -> None:  # fmt: skip
    """`_spread` transposed."""
    grid, lines, height = len(fft.place), len(samples.line_start) - 1, len(row_index)
    pitch, last, table = (grid + TAPS) * CELL, len(factors) - 1, samples.tap_weights
    work = ring[TAPS * pitch :]
    for newest in range(lines):
        _clear(work, grid)
        for row in range(height):
            prefetch(
                row_spectra, _row_offset(min(row + 2 * _LOOK_AHEAD, height - 1), newest, lines)
            )
            real, imag = get(row_spectra, _row_offset(row, newest, lines))
            put(work, (grid - row_index[row] if row_index[row] else 0) * CELL, real, imag)
        transform(work, fft)
        for v in range(grid + TAPS - 1):
            real, imag = get(work, fft.place[v - grid if v >= grid else v])
            put(ring, newest % TAPS * pitch + v * CELL, real, imag)
        line = newest - (TAPS - 1)
        if line < 0:
            continue
        for signed in range(samples.line_start[line], samples.line_start[line + 1]):
            s, ahead = np.uint64(signed), np.uint64(min(signed + _LOOK_AHEAD, last))
            prefetch(spectra, np.int64(samples.spectrum_cell[ahead]) * CELL)
            across, along = samples.steps[s, 0], samples.steps[s, 1]
            start = np.int64(samples.position[s]) * CELL
            real, imag = get(ring, start)
            real, imag = real * 0.0, imag * 0.0
            for a in range(TAPS):
                at = ((line + a) & (TAPS - 1)) * pitch + start
                line_real, line_imag = get(ring, at)
                line_real, line_imag = line_real * table[along, 0], line_imag * table[along, 0]
                for b in range(1, TAPS):
                    tap_real, tap_imag = get(ring, at + b * CELL)
                    line_real = line_real + tap_real * table[along, b]
                    line_imag = line_imag + tap_imag * table[along, b]
                real = real + line_real * table[across, a]
                imag = imag + line_imag * table[across, a]
            real, imag = times(real, imag * samples.sign[s], np.conj(factors[s]))
            put(spectra, np.int64(samples.spectrum_cell[s]) * CELL, real, imag)
