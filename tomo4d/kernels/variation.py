"""Total-variation reconstruction, alone or guided by reference volumes.

It minimises  ½‖project(x) − sinograms‖² + Σ limit·|∇x| + Σ pull·|x − guide|  by the primal-dual
method of Chambolle and Pock. Every few iterations both weights are lowered where the volume has an
edge or has left the guide. So what did not change keeps the guide's detail, and what did is left to
the projections; a guide that is wrong everywhere ends with no pull at all.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tomo4d.kernels.arrays import Array, batches, namespace, on_gpu
from tomo4d.kernels.detector import blurred, fft_of, filtered, noise_level, padded_length
from tomo4d.kernels.part import Part
from tomo4d.kernels.projector import WHOLE, Projector
from tomo4d.kernels.pyramid import halve
from tomo4d.kernels.variation_steps import ascend, descend

HALO = 4  # slices on each side of a slab; further ones barely change it

# Weights are in units of the backprojected noise, and grey levels in units of a voxel's noise.
_PULL, _FIRST_PULL = 3.0, 0.04
_EDGE, _CHANGE = 6.0, 0.05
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
    def measured(cls, sinograms: Array, strength: float) -> Smoothing:
        xp = namespace(sinograms)
        thickest = float(xp.quantile(abs(sinograms), 0.99)) or 1.0
        return cls(max(noise_level(sinograms), _QUIETEST * thickest), thickest, strength)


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
    most = smoothing.strength * weight
    # Dense scans start close to the answer, and short steps keep that start's sharp edges.
    stride = (_GUIDED_STRIDE if guides else _STRIDE) * min((width / 8) ** 0.5 / root, 1)
    step = stride * smoothing.thickest / width / max(most, weight)
    gains = _whitening(projector) * np.float32(_DATA_SHARE / step)
    flux_step = 1.3 * (1 - _DATA_SHARE) / (12 * step)
    fft, padded, spans = fft_of(xp), 2 * (len(gains) - 1), xp.asarray(spans, xp.int64)

    ahead, flux, misfit = volume, xp.zeros((3, *volume.shape), xp.float32), 0
    limit = _edge_weights(volume, most, grain) if guides else xp.full_like(volume, most)
    pull = xp.full_like(volume, _FIRST_PULL * weight * bool(guides))
    guide = xp.ascontiguousarray(guides[0]) if guides else pull
    for iteration in iterations:
        if iteration and iteration % _REWEIGH_EVERY == 0:
            limit = _edge_weights(volume, most, grain)
            if guides:
                guide, pull = _nearest(volume, guides, _PULL * weight, grain)
        residual = projector.project(ahead) - sinograms
        misfit = (misfit + gains * fft.rfft(residual, padded)) / (1 + gains)
        ascend(flux, ahead, limit, flux_step)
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


def _edge_weights(volume: Array, most: float, grain: float) -> Array:
    """Smoothing costs edges their contrast, so there is less of it where they are."""
    xp = namespace(volume)
    weights = xp.empty_like(volume)
    for z in _cached_parts(volume):
        part = volume[z]
        later = volume[z.start + 1 : z.stop + 1]
        squares = xp.zeros_like(part)
        squares[: len(later)] = xp.square(later - part[: len(later)])
        squares[:, :-1] += xp.square(part[:, 1:] - part[:, :-1])
        squares[..., :-1] += xp.square(part[..., 1:] - part[..., :-1])
        weights[z] = most * _EDGE * grain / (_EDGE * grain + xp.sqrt(squares))
    return weights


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
        part = part[:-2] + part[1:-1] + part[2:]
        part[:, 1:-1] += part[:, :-2] + part[:, 2:]
        part[..., 1:-1] += part[..., :-2] + part[..., 2:]
        change[z] = xp.square(part * np.float32(1 / 27))
    return change


def _cached_parts(volume: Array) -> list[slice]:
    """On a CPU, as many slices as stay in its cache."""
    return batches(len(volume), len(volume) if on_gpu(volume) else (1 << 16) // volume[0].size + 1)
