"""Finding the column of the rotation axis, with an honest error.

A projection mirrored about the axis is the projection half a turn later. A coarse search matches
the two wherever they overlap. Then, at each detector frequency f, the signal must vary along the
angle no faster than a point at the field's edge can move: it is band-limited to 2πfR. The centre
that makes the real and the mirrored projections likeliest under that model is the answer. This
works for sparse and uneven angles, where no projection faces another.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft

from tomo4d.kernels.center_of_mass import center_of_mass_axis
from tomo4d.kernels.detector import filtered, gaussian

SURE_WITHIN = 0.5  # pixels
_SURE_MATCH = 0.5
_VIEWS = 10  # on each side of a seam
_FREQUENCY_BANDS = 24


class Estimate(NamedTuple):
    center: float
    error: float  # one standard deviation, in pixels; infinite if nothing matched

    @property
    def sure(self) -> bool:
        return self.error <= SURE_WITHIN


class _Seam(NamedTuple):
    """Projections near one angle, and those near half a turn later."""

    direct: np.ndarray
    opposed: np.ndarray
    offsets: np.ndarray  # radians from the seam, for `direct` and then `opposed`


def _seams(angles: np.ndarray) -> list[_Seam]:
    def wrapped(values: np.ndarray) -> np.ndarray:
        return (values + np.pi) % (2 * np.pi) - np.pi

    # How near each projection comes to facing another.
    ring = np.sort(wrapped(angles))
    after = np.searchsorted(ring, wrapped(angles + np.pi))
    misses = [wrapped(ring[(after - back) % len(ring)] - angles - np.pi) for back in (0, 1)]
    miss = np.where(abs(misses[0]) < abs(misses[1]), *misses)
    step = np.median(np.diff(np.unique(ring.round(6)))) if np.ptp(ring) > 1e-5 else 0
    facing = np.flatnonzero(abs(miss) <= abs(miss).min() + step / 2)
    places = np.sort((angles + miss / 2)[facing] % np.pi)
    places = places[
        np.linspace(0, len(places), min(len(places) // _VIEWS + 1, 6), False, dtype=int)
    ]
    seams = []
    for place in places:
        near, far = wrapped(angles - place), wrapped(angles - place - np.pi)
        direct, opposed = (np.argsort(abs(d))[: min(_VIEWS, len(d) // 2)] for d in (near, far))
        seams.append(_Seam(direct, opposed, np.concatenate([near[direct], far[opposed]])))
    return seams


def views_needed(angles: np.ndarray) -> np.ndarray:
    """The only projections that `find_center` looks at."""
    return np.unique([np.concatenate([seam.direct, seam.opposed]) for seam in _seams(angles)])


def find_center(
    sinograms: np.ndarray, angles: np.ndarray, held: np.ndarray | None = None
) -> Estimate:
    """The one centre that best fits all rows of `sinograms`, (row, angle, column) line integrals.

    If `sinograms` has only the projections of `views_needed`, pass those as `held`.
    """
    matched = _by_matching(sinograms, angles, held)
    if matched.sure or not sinograms.size:
        return matched
    # Fine texture looks different from one sparse view to the next.
    weighed = center_of_mass_axis(sinograms, angles if held is None else angles[held])
    return Estimate(*weighed) if weighed and weighed[1] <= SURE_WITHIN else matched


def _by_matching(sinograms: np.ndarray, angles: np.ndarray, held: np.ndarray | None) -> Estimate:
    columns = sinograms.shape[2]
    unknown = Estimate((columns - 1) / 2, np.inf)
    if len(angles) < 2 or columns < 8:
        return unknown
    seams = _seams(angles)
    # Slopes, because a level that the flat field left is symmetric about every column.
    wanted = np.stack([np.concatenate([seam.direct, seam.opposed]) for seam in seams])
    views = sinograms[:, wanted if held is None else np.searchsorted(held, wanted)].swapaxes(0, 1)
    slopes = np.gradient(np.nan_to_num(views.astype(float), posinf=0, neginf=0), axis=-1)
    if not slopes.any():
        return unknown
    offsets = np.stack([seam.offsets for seam in seams])
    center, match, blur = _coarse(slopes, offsets)
    if match < _SURE_MATCH:
        return unknown
    estimate = Estimate(center, np.inf)
    for _ in range(4):
        previous, estimate = estimate, _refine(slopes, offsets, estimate.center, 2 * blur + 2)
        if abs(estimate.center - previous.center) < 0.01:
            break
    return estimate


def _coarse(slopes: np.ndarray, offsets: np.ndarray) -> tuple[float, float, float]:
    """The best centre anywhere on the detector, its match from 0 to 1, and the blur that gave it."""
    half, columns = offsets.shape[1] // 2, slopes.shape[-1]
    gap = abs(offsets[:, 0] - offsets[:, half]).max()
    length = scipy.fft.next_fast_len(2 * columns, real=True)
    total = np.arange(2 * columns - 1)  # twice the centre
    first, last = np.maximum(total - columns + 1, 0), np.minimum(total, columns - 1) + 1
    results = []
    blurs = max(gap * columns / 8, 1) * np.array([1, 3, 8, 20])
    for blur in np.unique(np.minimum(blurs, max(columns / 24, 1))):
        # Views too close together to differ at this blur are averaged against the noise.
        weights = np.exp(
            -(((offsets - offsets[:, [0] * half + [half] * half]) * columns / blur / 2) ** 2)
        )
        sides = slice(half), slice(half, None)
        pair = np.stack([np.einsum("srvc,sv->src", slopes[:, :, v], weights[:, v]) for v in sides])
        pair = filtered(pair, gaussian(columns, blur))
        spectra = scipy.fft.rfft(pair, length)
        agreement = -scipy.fft.irfft((spectra[0] * spectra[1]).sum(axis=(0, 1)), length)[total]
        energy = np.concatenate([[0], np.cumsum((pair**2).sum(axis=(0, 1, 2)))])
        # The last term keeps a chance likeness in a short overlap from winning.
        match = (
            2
            * agreement
            / (energy[last] - energy[first] + 0.03 * energy[-1] / len(offsets) ** 2 + 1e-30)
        )
        overlap = (last - first) * pair[0, ..., 0].size / (3 * blur)
        match -= 2.5 / np.sqrt(overlap) * (1 - match.clip(0, 1) ** 2)
        results.append((match.argmax() / 2, match.max(), blur))
    return max(results, key=lambda result: result[1])


def _refine(slopes: np.ndarray, offsets: np.ndarray, guess: float, reach: float) -> Estimate:
    half, columns = offsets.shape[1] // 2, slopes.shape[-1]
    # Only what lies on both sides of the axis can be compared.
    radius = min(guess, columns - 1 - guess) + 0.5
    inward = (radius - abs(np.arange(columns) - guess)) / max(0.08 * radius, 2)
    window = np.sin(np.pi / 2 * inward.clip(0, 1)) ** 2
    length = scipy.fft.next_fast_len(columns + int(2 * reach), real=True)
    frequency = np.fft.rfftfreq(length)[1 : length * 2 // 5]
    spectra = scipy.fft.rfft(slopes * window, length)[..., 1 : len(frequency) + 1]
    spectra *= np.exp(2j * np.pi * frequency * guess)
    spectra[:, :, half:] = -spectra[:, :, half:].conj()

    # The noise is what remains at high frequencies, shaped by the central difference.
    power = (abs(spectra) ** 2).mean(axis=(0, 1, 2))
    shape = np.sin(2 * np.pi * frequency) ** 2
    noise = np.median((power / shape)[len(power) * 2 // 3 :]) * shape
    edges = np.unique(np.geomspace(1, len(frequency) + 1, _FREQUENCY_BANDS).astype(int)) - 1
    widths, frequency = np.diff(edges), frequency[: edges[-1]]
    noise, power, middle = (
        np.add.reduceat(values[: edges[-1]], edges[:-1]).reshape(-1, 1, 1, 1)
        / widths.reshape(-1, 1, 1, 1)
        for values in (noise, power, frequency)
    )
    floor, apart = noise + 1e-6 * power, offsets[:, :, None] - offsets[:, None]
    # Most of a sample lies well within the field, so its angular spectrum is nearly Gaussian.
    spread = 2 * np.pi * middle * max(guess, columns - guess) / 2.5 + 1
    signal = np.maximum(power - floor, 0) * np.exp(-((spread * apart) ** 2) / 2)
    precision = np.linalg.inv(signal + floor * np.eye(2 * half)).repeat(widths, axis=0)
    # (frequency, seam, view, row), with each complex number as two reals.
    pairs = np.ascontiguousarray(spectra[..., : edges[-1]].transpose(3, 0, 2, 1)).view(float)
    near, far = pairs[:, :, :half], pairs[:, :, half:]
    alone = np.vdot(near, precision[..., :half, :half] @ near)
    alone += np.vdot(far, precision[..., half:, half:] @ far)
    coupled = (precision[..., :half, half:] @ far).view(complex)
    cross, freedom = (near.view(complex).conj() * coupled).sum(axis=(1, 2, 3)), near.size

    def misfit(shifts: np.ndarray) -> np.ndarray:
        # The frequencies are multiples of the first, so their phases are powers of its phase.
        turn = np.exp(-4j * np.pi * shifts / length)[:, None]
        return alone + 2 * (turn.repeat(len(cross), axis=1).cumprod(axis=1) @ cross).real

    shifts = np.linspace(-1, 1, 1 + 2 * min(int(4 * reach), 40)) * reach
    shifts = shifts[misfit(shifts).argmin()] + np.linspace(-1, 1, 41) * (shifts[1] - shifts[0])
    values = misfit(shifts)
    best = int(values.argmin().clip(1, len(values) - 2))
    before, lowest, after = values[best - 1 : best + 2]
    bend, spacing = before - 2 * lowest + after, shifts[1] - shifts[0]
    if not bend > 0:
        return Estimate(guess, np.inf)
    shift = shifts[best] + spacing * np.clip((before - after) / bend / 2, -1, 1)
    # Neighbouring rows see the same sample, so their errors do not average out like noise.
    error = spacing * np.sqrt(max(lowest / freedom, 1) / bend * np.sqrt(slopes.shape[1]))
    turns = np.exp(2j * np.pi * shift * np.outer(frequency, np.repeat([1, -1], half)))
    aligned = pairs.view(complex) * turns[:, None, :, None]
    error = np.hypot(error, _wobble_error(aligned, precision, frequency))
    return Estimate(float(np.clip(guess + shift, 0, columns - 1)), float(max(error, 0.01)))


def _wobble_error(spectra: np.ndarray, precision: np.ndarray, frequency: np.ndarray) -> float:
    """The error from single views being displaced. `spectra` are aligned: (frequency, seam, view, row).

    A half turn's centre rests on its first and last few views, so it is no surer than they are steady.
    """
    views = spectra.shape[2]
    slopes = (2j * np.pi * frequency.reshape(-1, 1, 1, 1) * spectra).view(float)
    # The misfit's first and second derivatives by a shift of each view.
    gradient = 2 * np.einsum("fsvr,fsvr->sv", slopes, precision @ spectra.view(float))
    hessian = 2 * np.einsum("fsvw,fsvw->svw", precision, slopes @ slopes.mT)
    hessian -= hessian.sum(axis=2, keepdims=True) * np.eye(views)
    # Noise alone would give each gradient the variance that is on the diagonal.
    excess = np.square(gradient).sum() - np.trace(hessian, axis1=1, axis2=2).sum()
    wobble = np.sqrt(max(excess, 0) / np.square(hessian).sum())
    side = np.repeat([1.0, -1.0], views // 2)
    return float(wobble * np.linalg.norm(hessian @ side) / abs((hessian @ side @ side).sum()))
