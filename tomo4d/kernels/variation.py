"""Total-variation reconstruction, alone or guided by reference volumes.

It minimises  ½‖project(x) − sinograms‖² + Σ limit·|∇x − trust·∇guide| + Σ pull·|x − guide|  by the
primal-dual method of Chambolle and Pock, and sets the three weights anew every few iterations.
`limit` is lowered at edges, and `pull` where the volume has left the guide. `trust` is 1 while the
volume keeps the guide's texture, which is then not smoothed at all, and falls to 0 where the
projections wear that texture away. A guide that is wrong everywhere ends with no say.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tomo4d.kernels.arrays import Array, batches, namespace, on_gpu
from tomo4d.kernels.detector import blurred, fft_of, filtered, padded_length
from tomo4d.kernels.noise import projection_noise
from tomo4d.kernels.part import Part
from tomo4d.kernels.projector import WHOLE, Projector
from tomo4d.kernels.pyramid import halve
from tomo4d.kernels.variation_steps import ascend, descend

HALO = 4  # slices on each side of a slab; further ones barely change it

# Weights are in units of the backprojected noise, and grey levels in units of a voxel's noise.
_PULL, _FIRST_PULL = 3.0, 0.04
_EDGE, _CHANGE, _FLAT = 12.0, 0.06, 0.02
_LOST, _KEPT = 0.83, 0.94  # shares of the guide's local contrast, for no trust and for full trust
_GUIDED_STRENGTH = 0.8  # of the strength without a guide, which leaves more to be smoothed
_REWEIGH_EVERY = 5
_STRETCH = 3.5  # voxels; a shorter one follows the noise
_WHOLE_ITERATIONS = 10  # With five, changes outside a part cost it up to 2 dB; with ten, nothing.
# How far smoothing may move a voxel in one iteration, as a share of the sample's grey level.
_STRIDE, _GUIDED_STRIDE = 0.05, 0.1
_DATA_SHARE = 0.1  # of the bound on the step lengths; the rest goes to the smoothing
_QUIETEST = 5e-4  # of the thickest path: the projector is no more exact than this


class Smoothing(NamedTuple):
    noise: float  # of a line integral
    thickest: float  # line integral
    strength: float

    @classmethod
    def measured(cls, sinograms: Array, angles: np.ndarray, strength: float) -> Smoothing:
        xp = namespace(sinograms)
        thickest = float(xp.quantile(abs(sinograms), 0.99)) or 1.0
        noise = max(projection_noise(sinograms, angles), _QUIETEST * thickest)
        return cls(noise, thickest, strength)


def total_variation(
    projector: Projector,
    sinograms: Array,
    start: Array,
    smoothing: Smoothing,
    iterations: int,
    guides: Sequence[Array] = (),
    part: Part | None = None,
) -> Array:
    """Improve `start`, in place. Of several guides, each voxel follows the one nearest to it.

    With a `part`, the rest of the slices is held still after the first iterations.
    """
    xp, size, spans = projector.xp, projector.size, projector.spans(WHOLE)
    volume = xp.ascontiguousarray(start, xp.float32)
    first = min(iterations, _WHOLE_ITERATIONS) if part else iterations
    _iterate(projector, sinograms, volume, guides, spans, smoothing, size, range(first))
    if part and first < iterations:
        missing = sinograms - projector.project(volume)
        improve_part(part, missing, volume, smoothing, range(first, iterations), guides, size)
    elif guides:
        _move_boundaries(projector, sinograms, volume, spans)
    return volume


def improve_part(
    part: Part, missing: Array, volume: Array, smoothing: Smoothing, iterations: range,
    guides: Sequence[Array], width: int, first_step: Array | float = 0,
) -> None:  # fmt: skip
    """Change only that part of `volume`, to account for what its projections are `missing`."""
    inside = part.of(volume).copy()
    sinograms = part.sinograms(missing) + part.projector.project(inside)
    inside += first_step
    own = [part.of(guide) for guide in guides]
    _iterate(part.projector, sinograms, inside, own, part.spans, smoothing, width, iterations)
    if guides:
        _move_boundaries(part.projector, sinograms, inside, part.spans)
    part.of(volume)[...] = inside


def _iterate(
    projector: Projector, sinograms: Array, volume: Array, guides: Sequence[Array], spans: Array,
    smoothing: Smoothing, width: int, iterations: range,
) -> None:  # fmt: skip
    """`width` is about the sample's, of which `volume` may be a part."""
    xp, root = projector.xp, sinograms.shape[1] ** 0.5
    weight, grain = smoothing.noise * root, smoothing.noise / root
    most = smoothing.strength * weight * (_GUIDED_STRENGTH if guides else 1)
    # Dense scans start close to the answer, and short steps keep that start's sharp edges.
    stride = (_GUIDED_STRIDE if guides else _STRIDE) * min((width / 8) ** 0.5 / root, 1)
    step = stride * smoothing.thickest / width / max(most, weight)
    gains = _whitening(projector) * np.float32(_DATA_SHARE / step)
    flux_step = 1.3 * (1 - _DATA_SHARE) / (12 * step)
    fft, padded, spans = fft_of(xp), 2 * (len(gains) - 1), xp.asarray(spans, xp.int64)

    ahead, flux, misfit = volume, xp.zeros((3, *volume.shape), xp.float32), 0
    limit = xp.full_like(volume, most)
    pull = xp.full_like(volume, _FIRST_PULL * weight * bool(guides))
    guide, trust = (xp.ascontiguousarray(guides[0]), pull.copy()) if guides else (pull, pull)
    if guides:
        _reweigh(volume, guide, trust, limit, most, grain)
    for iteration in iterations:
        if iteration and iteration % _REWEIGH_EVERY == 0:
            if guides:
                del pull
                guide, pull = _nearest(volume, guides, _PULL * weight, grain)
            _reweigh(volume, guide if guides else None, trust, limit, most, grain)
        residual = projector.project(ahead) - sinograms
        misfit = (misfit + gains * fft.rfft(residual, padded)) / (1 + gains)
        ascend(flux, ahead, guide, trust, limit, flux_step)
        del ahead
        ahead = projector.backproject(fft.irfft(misfit, padded)[..., : projector.columns])
        descend(volume, ahead, flux, guide, pull, spans, step)


def _move_boundaries(projector: Projector, sinograms: Array, volume: Array, spans: Array) -> None:
    """Shift whole stretches of boundary by the fraction of a voxel that the projections still ask for.

    The guide holds on to a boundary that has moved by under half a voxel. No one voxel shows that
    above the noise, but it is several percent of a pore's volume. This is one step of steepest descent.
    """
    xp, gains = projector.xp, _whitening(projector)
    slopes, columns, spans = _slopes(volume), xp.arange(projector.size), xp.asarray(spans)
    slopes *= (columns >= spans[:, :1]) & (columns < spans[:, 1:])
    residual = filtered(sinograms - projector.project(volume), gains)
    slopes *= _over_stretches(slopes * projector.backproject(residual))
    seen = projector.project(slopes)
    wanted, size = ((seen * other).sum(dtype=float) for other in (residual, filtered(seen, gains)))
    slopes *= float(wanted) / (float(size) or 1)
    volume += slopes


def _slopes(volume: Array) -> Array:
    """The length of the gradient, by central differences."""
    xp = namespace(volume)
    lengths = xp.empty_like(volume)
    for z in _cached_parts(volume):
        part = volume[xp.asarray(np.arange(z.start - 1, z.stop + 1).clip(0, len(volume) - 1))]
        squares, part = xp.square(part[2:] - part[:-2]), part[1:-1]
        squares[:, 1:-1] += xp.square(part[:, 2:] - part[:, :-2])
        squares[..., 1:-1] += xp.square(part[..., 2:] - part[..., :-2])
        lengths[z] = xp.sqrt(squares)
    return lengths


def _over_stretches(values: Array) -> Array:
    """Blurred by about four voxels, which is done on cells of 4³."""
    xp, cells = namespace(values), halve(halve(values, (2, 2, 2)), (2, 2, 2))
    for axis in range(3):
        cells = blurred(cells.swapaxes(axis, 2), _STRETCH / 4).swapaxes(axis, 2)
    for axis in 2, 1, 0:
        cells = cells.take(xp.arange(values.shape[axis]) // 4, axis)
    return cells


@lru_cache(maxsize=4)
def _whitening(projector: Projector) -> Array:
    """A filter along the detector that undoes project∘backproject, and never overshoots.

    Low frequencies are shared by all projections, and high ones are each projection's own.
    """
    xp, size, count = projector.xp, projector.size, len(projector.angles)
    padded = padded_length(projector.columns)
    shared = count / np.pi / np.hypot(np.fft.rfftfreq(padded), 0.25 / size)
    gains = xp.asarray(1 / np.maximum(1.2 * size, 1.1 * shared), xp.float32)
    # Repeated or bunched angles raise the largest eigenvalue, so it is measured.
    probe = xp.asarray(np.random.default_rng(0).normal(size=(1, size, size)), xp.float32)
    for _ in range(6):
        seen = projector.project(probe / xp.linalg.norm(probe))
        probe = projector.backproject(filtered(seen, gains))
    return gains / max(float(xp.linalg.norm(probe)) / 1.5, 1)


def _reweigh(
    volume: Array, guide: Array | None, trust: Array, limit: Array, most: float, grain: float
) -> None:
    """Set `trust` and `limit`. Smoothing costs edges their contrast, so there is less where they are."""
    xp, flat = namespace(volume), np.float32(9 * (_FLAT * grain) ** 2)
    for z in _cached_parts(volume):
        steps = _steps(volume, z)
        if guide is not None:
            own = _steps(guide, z)
            kept = _summed_in_plane((steps * own).sum(axis=0)) + flat
            kept /= _summed_in_plane((own * own).sum(axis=0)) + flat
            trust[z] = ((kept - _LOST) / (_KEPT - _LOST)).clip(0, 1)
        limit[z] = most * _EDGE * grain / (_EDGE * grain + xp.sqrt((steps * steps).sum(axis=0)))


def _steps(volume: Array, z: slice) -> Array:
    """The forward differences of these slices along z, y and x."""
    xp, part, later = namespace(volume), volume[z], volume[z.start + 1 : z.stop + 1]
    steps = xp.zeros((3, *part.shape), xp.float32)
    xp.subtract(later, part[: len(later)], out=steps[0, : len(later)])
    xp.subtract(part[:, 1:], part[:, :-1], out=steps[1, :, :-1])
    xp.subtract(part[..., 1:], part[..., :-1], out=steps[2, ..., :-1])
    return steps


def _summed_in_plane(values: Array) -> Array:
    """Over 3×3 pixels, in place."""
    values[:, 1:-1] += values[:, :-2] + values[:, 2:]
    values[..., 1:-1] += values[..., :-2] + values[..., 2:]
    return values


def _nearest(
    volume: Array, guides: Sequence[Array], most: float, grain: float
) -> tuple[Array, Array]:
    """The guide that each voxel's surroundings are most like, and how hard it may pull."""
    xp = namespace(volume)
    guide, change = guides[0], _local_change(volume, guides[0])
    for other in guides[1:]:
        its_change = _local_change(volume, other)
        guide = xp.where(its_change < change, other, guide)
        xp.minimum(change, its_change, out=change)
    change += (_CHANGE * grain) ** 2
    xp.divide(np.float32(most * (_CHANGE * grain) ** 2), change, out=change)
    return xp.ascontiguousarray(guide), change


def _local_change(volume: Array, guide: Array) -> Array:
    """The squared mean difference over 3×3×3 voxels. Noise averages out of it."""
    xp = namespace(volume)
    difference = volume - guide
    change = xp.empty_like(volume)
    for z in _cached_parts(volume):
        around = np.arange(z.start - 1, z.stop + 1).clip(0, len(volume) - 1)
        part = difference[xp.asarray(around)]
        part = _summed_in_plane(part[:-2] + part[1:-1] + part[2:])
        change[z] = xp.square(part * np.float32(1 / 27))
    return change


def _cached_parts(volume: Array) -> list[slice]:
    """On a CPU, as many slices as stay in its cache."""
    return batches(len(volume), len(volume) if on_gpu(volume) else (1 << 16) // volume[0].size + 1)
