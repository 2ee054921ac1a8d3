"""An in-place FFT of eight signals at once, callable from inside the gridding loops.

A library FFT needs the whole grid in memory and repacks it on every pass. This one transforms a
line while it is still in cache. A cell is eight real parts and then eight imaginary parts: one
cache line, so the results can stay in digit-reversed order at no cost.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tomo4d.kernels.arrays import compiled
from tomo4d.kernels.lanes import LANES, load, store

CELL = 2 * LANES
_SIN_60 = np.sin(np.pi / 3)
_COS_72, _SIN_72 = np.cos(0.4 * np.pi), np.sin(0.4 * np.pi)
_COS_144, _SIN_144 = np.cos(0.8 * np.pi), np.sin(0.8 * np.pi)


class LaneFft(NamedTuple):
    radices: np.ndarray
    twiddles: np.ndarray  # complex64, in the order the passes use them
    place: np.ndarray  # offset in floats at which each output index is left


def fast_length(minimum: float) -> int:
    """The smallest multiple of 8, at least `minimum`, with no prime factor above 5."""
    from scipy.fft import next_fast_len

    return 8 * next_fast_len(int(np.ceil(minimum / 8)), real=True)


@lru_cache(maxsize=16)
def plan_fft(length: int) -> LaneFft:
    radices, twiddles = [], []
    place, digits, span = np.zeros(length, np.int64), np.arange(length), length
    while span > 1:
        radix = next(radix for radix in (5, 3, 4, 2) if span % radix == 0)
        turns = np.outer(np.arange(span // radix), np.arange(1, radix)) / span
        radices.append(radix)
        twiddles.append(np.exp(2j * np.pi * turns).ravel())
        span //= radix
        place += digits % radix * span
        digits //= radix
    return LaneFft(np.array(radices), np.concatenate(twiddles).astype(np.complex64), place * CELL)


@compiled
def get(cells: np.ndarray, offset: int) -> tuple[Any, Any]:
    return load(cells, offset), load(cells, offset + LANES)


@compiled
def put(cells: np.ndarray, offset: int, real: Any, imag: Any) -> None:
    store(cells, offset, real)
    store(cells, offset + LANES, imag)


@compiled
def times(real: Any, imag: Any, factor: complex) -> tuple[Any, Any]:
    return real * factor.real - imag * factor.imag, real * factor.imag + imag * factor.real


@compiled
def _put_turned(cells: np.ndarray, offset: int, real: Any, imag: Any, twiddle: complex) -> None:
    real, imag = times(real, imag, twiddle)
    put(cells, offset, real, imag)


@compiled
def transform(cells: np.ndarray, fft: LaneFft) -> None:
    """Leave Σ_j cell[j]·exp(+2πi·jk/n) at `fft.place[k]`."""
    total = span = len(fft.place) * CELL
    twiddles, first = fft.twiddles, 0
    for radix in fft.radices:
        step = span // radix
        for base in range(0, total, span):
            turn = np.uint64(first)
            for at in range(base, base + step, CELL):
                ar, ai = get(cells, at)
                br, bi = get(cells, at + step)
                if radix == 4:
                    cr, ci = get(cells, at + 2 * step)
                    dr, di = get(cells, at + 3 * step)
                    pr, pi, qr, qi = ar + cr, ai + ci, ar - cr, ai - ci
                    sr, si, tr, ti = br + dr, bi + di, br - dr, bi - di
                    put(cells, at, pr + sr, pi + si)
                    w1, w2, w3 = twiddles[turn], twiddles[turn + ONE], twiddles[turn + TWO]
                    _put_turned(cells, at + step, qr - ti, qi + tr, w1)
                    _put_turned(cells, at + 2 * step, pr - sr, pi - si, w2)
                    _put_turned(cells, at + 3 * step, qr + ti, qi - tr, w3)
                elif radix == 2:  # Only ever the last pass, whose twiddles are all 1.
                    put(cells, at, ar + br, ai + bi)
                    put(cells, at + step, ar - br, ai - bi)
                elif radix == 3:
                    cr, ci = get(cells, at + 2 * step)
                    sr, si, tr, ti = br + cr, bi + ci, (br - cr) * _SIN_60, (bi - ci) * _SIN_60
                    put(cells, at, ar + sr, ai + si)
                    qr, qi = ar - sr * 0.5, ai - si * 0.5
                    _put_turned(cells, at + step, qr - ti, qi + tr, twiddles[turn])
                    _put_turned(cells, at + 2 * step, qr + ti, qi - tr, twiddles[turn + ONE])
                else:
                    cr, ci = get(cells, at + 2 * step)
                    dr, di = get(cells, at + 3 * step)
                    er, ei = get(cells, at + 4 * step)
                    pr, pi, sr, si = br + er, bi + ei, cr + dr, ci + di
                    ur, ui, vr, vi = br - er, bi - ei, cr - dr, ci - di
                    put(cells, at, ar + pr + sr, ai + pi + si)
                    qr, qi = ar + pr * _COS_72 + sr * _COS_144, ai + pi * _COS_72 + si * _COS_144
                    tr, ti = ur * _SIN_72 + vr * _SIN_144, ui * _SIN_72 + vi * _SIN_144
                    _put_turned(cells, at + step, qr - ti, qi + tr, twiddles[turn])
                    _put_turned(cells, at + 4 * step, qr + ti, qi - tr, twiddles[turn + THREE])
                    qr, qi = ar + pr * _COS_144 + sr * _COS_72, ai + pi * _COS_144 + si * _COS_72
                    tr, ti = ur * _SIN_144 - vr * _SIN_72, ui * _SIN_144 - vi * _SIN_72
                    _put_turned(cells, at + 2 * step, qr - ti, qi + tr, twiddles[turn + ONE])
                    _put_turned(cells, at + 3 * step, qr + ti, qi - tr, twiddles[turn + TWO])
                turn += np.uint64(radix - 1)
        first += step // CELL * (radix - 1)
        span = step


# Unsigned indices spare Numba its test for negative ones.
ONE, TWO, THREE = np.uint64(1), np.uint64(2), np.uint64(3)
