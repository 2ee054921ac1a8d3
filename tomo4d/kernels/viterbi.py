"""Viterbi decoding of many short chains that share one hidden Markov model."""

import numpy as np

from tomo4d.kernels import cuda
from tomo4d.kernels.arrays import Array, batches, compiled, namespace, on_gpu, run_threaded
from tomo4d.kernels.lanes import LANES, largest, load, maximum, store

# The log of zero. It is finite so that a chain that no path explains gets the least impossible one.
_IMPOSSIBLE = -1e6
_CACHED_CHAINS = 64
_THREAD_CHAINS = 1 << 16
_GPU_POINTER_BYTES = 1 << 30
_RESCALE_EVERY = 16  # frames; keeps scores near zero, so float32 serves a chain of any length


def decode(
    symbols: Array, start: np.ndarray, transition: np.ndarray, emission: np.ndarray
) -> Array:
    """The likeliest uint8 states for uint8 `symbols` (t, chain). Ties go to the lower state."""
    xp = namespace(symbols)
    symbols = xp.ascontiguousarray(symbols)
    with np.errstate(divide="ignore"):
        start, transition, emission = (
            np.maximum(np.log(table), _IMPOSSIBLE).astype(np.float32, order="C")
            for table in (start, transition, emission)
        )
    path = xp.empty_like(symbols)
    (frames, chains), (states, kinds) = symbols.shape, emission.shape
    if on_gpu(symbols):
        tables = [xp.asarray(table) for table in (start, transition, emission)]
        size = max(_GPU_POINTER_BYTES // (frames * states), 1)
        pointers = xp.empty((frames, states, min(size, chains)), xp.uint8)
        for part in batches(chains, size):
            cuda.launch(
                __file__, "decode", part.stop - part.start, part.start, frames, chains, kinds,
                _RESCALE_EVERY, symbols, *tables, pointers, path, defines=f"#define STATES {states}",
            )  # fmt: skip
        return path

    width = -(-states // LANES) * LANES

    def padded(table: np.ndarray, rows: int) -> np.ndarray:
        room = (0, rows - len(table)), (0, width - states)
        return np.ascontiguousarray(np.pad(table, room, constant_values=-np.inf))

    tables = [padded(start[None], 1), padded(transition, width), padded(transition.T, states)]
    tables.append(padded(emission.T, kinds))
    parts = batches(chains, _THREAD_CHAINS)
    run_threaded(lambda part: _decode(symbols, part.start, part.stop, *tables, path), parts)
    return path


@compiled
def _decode(
    symbols: np.ndarray, begin: int, end: int, start: np.ndarray, leaving: np.ndarray,
    arriving: np.ndarray, emitting: np.ndarray, path: np.ndarray,
) -> None:  # fmt: skip
    """The lanes hold states. Only scores are kept: the way back redoes the one choice it needs."""
    frames, (states, width) = len(symbols), arriving.shape
    scores = np.empty(frames * _CACHED_CHAINS * width, np.float32)
    nothing, pitch = np.zeros((1, width), np.float32), _CACHED_CHAINS * width
    for first in range(begin, end, _CACHED_CHAINS):
        count = min(_CACHED_CHAINS, end - first)
        for t in range(frames):
            seen, now = symbols[t, first : first + count], t * pitch
            for to in range(0, width, LANES):
                if t:
                    _advance(scores, now - pitch, now, seen, states, leaving, emitting, to)
                else:
                    for c in range(count):
                        emitted = load(emitting, seen[c] * width + to)
                        store(scores, c * width + to, load(start, to) + emitted)
            if t % _RESCALE_EVERY == _RESCALE_EVERY - 1:
                for at in range(now, now + count * width, width):
                    top = _best(scores, at, nothing, 0)[1]
                    for to in range(at, at + width, LANES):
                        store(scores, to, load(scores, to) - top)
        for t in range(frames - 1, -1, -1):
            decoded, later = path[t, first:], path[min(t + 1, frames - 1), first:]
            if t == frames - 1:
                for c in range(count):
                    decoded[c] = _best(scores, t * pitch + c * width, nothing, 0)[0]
            elif width == LANES:
                for c in range(count):
                    into = load(arriving, later[c] * LANES)
                    decoded[c] = largest(load(scores, t * pitch + c * LANES) + into)[0]
            else:
                for c in range(count):
                    decoded[c] = _best(scores, t * pitch + c * width, arriving, later[c])[0]


@compiled
def _advance(
    scores: np.ndarray, before: int, now: int, seen: np.ndarray, states: int, leaving: np.ndarray,
    emitting: np.ndarray, to: int,
) -> None:  # fmt: skip
    width = len(leaving)
    first, second = load(leaving, to), load(leaving, width + to)
    third, fourth = load(leaving, 2 * width + to), load(leaving, 3 * width + to)
    for c in range(len(seen)):
        at = before + c * width
        best = maximum(
            maximum(first + scores[np.uint64(at)], second + scores[np.uint64(at + 1)]),
            maximum(third + scores[np.uint64(at + 2)], fourth + scores[np.uint64(at + 3)]),
        )
        for origin in range(4, states):
            best = maximum(
                best, load(leaving, origin * width + to) + scores[np.uint64(at + origin)]
            )
        store(scores, now + c * width + to, best + load(emitting, seen[c] * width + to))


@compiled
def _best(scores: np.ndarray, at: int, costs: np.ndarray, row: int) -> tuple[int, float]:
    width = costs.shape[1]
    state, top = largest(load(scores, at) + load(costs, row * width))
    for group in range(LANES, width, LANES):
        lane, value = largest(load(scores, at + group) + load(costs, row * width + group))
        if value > top:
            state, top = group + lane, value
    return state, top
