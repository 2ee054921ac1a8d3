"""From corrected sinograms to a box of slices, by any method. A new method is one entry in METHODS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tomo4d.kernels import solvers, tomopy_methods, variation
from tomo4d.kernels.arrays import Array, namespace, to_host
from tomo4d.kernels.corrections.field_of_view import extend, overlap_weights
from tomo4d.kernels.detector import blurred
from tomo4d.kernels.part import Part
from tomo4d.kernels.projector import WHOLE, Projector, projector_for
from tomo4d.kernels.variation import Smoothing

_USUAL_STRENGTH, _MOST_DOUBLINGS = 1.2, 5
_CLEAR_GAIN = 0.99  # of the error, for a strength to be doubled or halved once more
# A useless guide removes less than this much of the error beyond the noise, and of the noise.
_CLEAR_HELP, _CHANCE = 0.2, 0.02
_WITHHELD_EVERY = 5
_DENSE = 0.5  # projections per column
_LEAST_BLUR = 0.5  # columns


class Views(NamedTuple):
    sinograms: Array
    angles: np.ndarray
    center: float


@dataclass(frozen=True)
class Method:
    name: str
    size: int  # of a whole slice
    box: tuple[slice, slice]
    iterations: int | None = None
    offset_axis: bool = False  # A full turn in which each side of the sample is seen once.
    wide_sample: bool = False
    smoothing: Smoothing | None = None

    def __call__(self, views: Views, guides: Sequence[Array] = ()) -> Array:
        """The box. `guides` are whole slices with their margin."""
        if self.name == "fbp":  # It alone can make the box without the rest.
            return _fbp(self, views, self.size, self.box)
        return self.cropped(self.with_margin(views, guides))

    def with_margin(self, views: Views, guides: Sequence[Array] = ()) -> Array:
        """What lies outside the field gets pixels of its own, or it would pile up at the rim."""
        solve, usual_iterations = METHODS[self.name]
        return solve(self, views, self.iterations or usual_iterations, guides)

    def cropped(self, slices: Array) -> Array:
        field = slice(self.margin, self.margin + self.size)
        return slices[:, field, field][:, *self.box]

    def projector(self, views: Views) -> Projector:
        xp, columns = namespace(views.sinograms), views.sinograms.shape[2]
        return projector_for(xp, views.angles, columns, views.center, self.size + 2 * self.margin)

    @property
    def margin(self) -> int:
        """Columns added on each side. They fit in the padding that the filter has anyway."""
        return self.size // 4 if self.wide_sample else 0

    @property
    def halo(self) -> int:
        return variation.HALO if self.name in SMOOTHING_METHODS else 0


def _extended(method: Method, views: Views) -> Views:
    if not method.margin:
        return views
    sinograms, angles, center = views
    return Views(extend(sinograms, method.margin), angles, center + method.margin)


def _seen_once(method: Method, views: Views) -> Views:
    if not method.offset_axis:
        return views
    weights = overlap_weights(views.sinograms.shape[2], views.center)
    return views._replace(sinograms=views.sinograms * namespace(views.sinograms).asarray(weights))


def _fbp(method: Method, views: Views, size: int, box: tuple[slice, slice] = WHOLE) -> Array:
    sinograms, angles, center = _extended(method, _seen_once(method, views))
    projector = projector_for(namespace(sinograms), angles, sinograms.shape[2], center, size)
    return projector.fbp(sinograms, box)


def _least_squares(
    solver: Callable[[Projector, Array, int], Array],
    method: Method,
    views: Views,
    iterations: int,
    guides: Sequence[Array],
) -> Array:
    views = views if method.offset_axis else _extended(method, views)
    return solver(method.projector(views), views.sinograms, iterations)


def _by_tomopy(
    name: str, method: Method, views: Views, iterations: int, guides: Sequence[Array]
) -> Array:
    direct = name in tomopy_methods.DIRECT
    sinograms, angles, center = (
        views if method.offset_axis and not direct else _extended(method, _seen_once(method, views))
    )
    size = method.size + 2 * method.margin
    slices = tomopy_methods.reconstruct(name, to_host(sinograms), angles, center, size, iterations)
    return namespace(sinograms).asarray(slices)


def _smooth(method: Method, views: Views, iterations: int, guides: Sequence[Array]) -> Array:
    projector, smoothing, xp = method.projector(views), method.smoothing, namespace(views.sinograms)
    assert smoothing
    missing, shape = views.sinograms, (len(views.sinograms), projector.size, projector.size)
    guess = sum(guides[1:], guides[0]) / len(guides) if guides else xp.zeros(shape, xp.float32)
    if guides:
        missing = missing - projector.project(guess)
    part, sample = Part.around(method.box, method.size, projector), None
    if not (method.offset_axis or method.wide_sample):
        sample = Part.holding_sample(views.sinograms, smoothing.noise, projector)

    def solve_alone(square: Part) -> Array:
        small, width = square.projector, sample.side if sample else projector.size
        step = small.fbp(_resolved(square.sinograms(missing), small), radius=np.inf)
        variation.improve_part(
            square, missing, guess, smoothing, range(iterations), guides, width, step
        )
        return guess

    if part and not method.offset_axis and part.explains(missing, smoothing.noise):
        return solve_alone(part)
    if sample:  # First and alone, since streaks that spread over a wide field are slow to fade.
        solve_alone(sample)
        if sample.explains(missing, smoothing.noise):
            return guess
        missing = views.sinograms - projector.project(guess)
    guess += _fbp(method, views._replace(sinograms=_resolved(missing, projector)), projector.size)
    # Sparse projections alone leave the rest of a slice unsettled until the last iteration.
    settles = guides or len(views.angles) >= _DENSE * method.size
    return variation.total_variation(
        projector, views.sinograms, guess, smoothing, iterations, guides, part if settles else None
    )


def _resolved(sinograms: Array, projector: Projector) -> Array:
    """Blurred to about what so few projections resolve, since streaks are slow to fade."""
    gap = projector.size / len(projector.angles)
    return blurred(sinograms, np.hypot(_LEAST_BLUR, 0.25 * gap**0.8))


METHODS: dict[str, tuple[Callable[[Method, Views, int, Sequence[Array]], Array], int]] = {
    "fbp": (lambda method, views, *_: _fbp(method, views, method.size + 2 * method.margin), 1),
    "sirt": (partial(_least_squares, solvers.sirt), 200),
    "cgls": (partial(_least_squares, solvers.cgls), 20),
    "tv": (_smooth, 30),
    "guided": (_smooth, 25),
    **{
        f"tomopy:{name}": (partial(_by_tomopy, name), algorithm.iterations)
        for name, algorithm in tomopy_methods.ALGORITHMS.items()
    },
}
SMOOTHING_METHODS = ("tv", "guided")


def misfit(method: Method, views: Views, slices: Array) -> tuple[float, float] | None:
    """What the slices leave unexplained, and what noise would, over the projections' RMS."""
    residual = method.projector(views).project(slices) - views.sinograms
    error, size = (float((part * part).mean()) ** 0.5 for part in (residual, views.sinograms))
    noise = Smoothing.measured(views.sinograms, views.angles, 0).noise
    return (error / size, noise / size) if size else None


def withheld_power(method: Method, views: Views, guides: Sequence[Array] = ()) -> np.ndarray:
    """The error with which most of the projections predict the others, at each frequency."""
    (sinograms, angles, center), xp = views, namespace(views.sinograms)
    ranks = np.argsort(np.argsort(angles % np.pi, kind="stable"))
    withheld = ranks % _WITHHELD_EVERY == 1
    given, hidden = (
        Views(sinograms[:, xp.asarray(np.flatnonzero(which))], angles[which], center)
        for which in (~withheld, withheld)
    )
    predicted = method.projector(hidden).project(method.with_margin(given, guides))
    return (abs(np.fft.rfft(to_host(predicted - hidden.sinograms))) ** 2).mean(axis=(0, 1))


def _in_slices(power: np.ndarray) -> float:
    """Weighed by frequency, an error in projections stands for the error in the slices."""
    return float(np.average(power, weights=np.arange(len(power))))


def guide_helps(method: Method, views: Views, guide: Array) -> bool:
    """Whether withheld projections are predicted better with the guide, noise apart."""
    alone = withheld_power(replace(method, name="tv"), views)
    guided = withheld_power(replace(method, name="guided"), views, [guide])
    noise = min(float(power[-len(power) // 4 :].mean()) for power in (alone, guided))
    removable = max(_in_slices(alone) - noise, 0)
    return _in_slices(alone - guided) > _CLEAR_HELP * removable + _CHANCE * noise


def choose_smoothing(method: Method, views: Views, strength: float | None = None) -> Smoothing:
    """The noise, and the strength that predicts withheld projections best."""
    usual = Smoothing.measured(views.sinograms, views.angles, strength or _USUAL_STRENGTH)
    if strength:
        return usual

    def doubled(times: float) -> Smoothing:
        # Where even little smoothing is too much, texture has passed for noise. Nothing else tells
        # them apart in a few projections of a sample that is wider than the field.
        return usual._replace(
            strength=usual.strength * 2 ** max(times, -1),
            noise=usual.noise * 2 ** min(times + 1, 0),
        )

    @cache
    def error(times: int) -> float:
        return _in_slices(
            withheld_power(replace(method, name="tv", smoothing=doubled(times)), views)
        )

    # A dense scan's noise is known, and what it fits with still less smoothing is aliasing.
    weakest = -1 if len(views.angles) >= method.size else -_MOST_DOUBLINGS
    best, way = 0, 1 if error(1) < error(0) else -1
    while weakest < best < _MOST_DOUBLINGS and error(best + way) < _CLEAR_GAIN * error(best):
        best += way
    if best == weakest:
        return doubled(best)
    # The lowest point of the parabola through the best and its neighbours.
    less, here, more = (error(best + step) for step in (-1, 0, 1))
    if (bend := less + more - 2 * here) <= 0:
        return doubled(best)
    return doubled(best + float(np.clip((less - more) / (2 * bend), -1, 1)))
