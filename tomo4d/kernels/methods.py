"""From corrected sinograms to a box of slices, by any method. A new method is one entry in METHODS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tomo4d.kernels import solvers, variation
from tomo4d.kernels.arrays import Array, namespace, to_host
from tomo4d.kernels.corrections.field_of_view import extend, overlap_weights
from tomo4d.kernels.projector import WHOLE, Projector, projector_for
from tomo4d.kernels.variation import Smoothing

_STRENGTHS = (2.4, 1.2, 0.6, 0.3, 0.15)
_WITHHELD_EVERY = 5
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


def _fbp(method: Method, views: Views, size: int, box: tuple[slice, slice] = WHOLE) -> Array:
    sinograms, xp = views.sinograms, namespace(views.sinograms)
    if method.offset_axis:
        sinograms = sinograms * xp.asarray(overlap_weights(sinograms.shape[2], views.center))
    sinograms, angles, center = _extended(method, views._replace(sinograms=sinograms))
    return projector_for(xp, angles, sinograms.shape[2], center, size).fbp(sinograms, box)


def _least_squares(
    solver: Callable[[Projector, Array, int], Array],
    method: Method,
    views: Views,
    iterations: int,
    guides: Sequence[Array],
) -> Array:
    views = views if method.offset_axis else _extended(method, views)
    return solver(method.projector(views), views.sinograms, iterations)


def _smooth(method: Method, views: Views, iterations: int, guides: Sequence[Array]) -> Array:
    assert method.smoothing
    projector, xp = method.projector(views), namespace(views.sinograms)
    guess = sum(guides) / len(guides) if guides else 0
    missing = views.sinograms - projector.project(guess) if guides else views.sinograms
    # Blurred to about what so few projections resolve, since streaks are slow to fade.
    blur = np.hypot(_LEAST_BLUR, 0.25 * (projector.size / len(views.angles)) ** 0.8)
    columns = np.arange(missing.shape[2])
    bell = np.exp(-0.5 * ((columns[:, None] - columns) / blur).clip(-9, 9) ** 2)
    blurred = missing @ xp.asarray(bell / bell.sum(axis=0), xp.float32)
    start = _fbp(method, views._replace(sinograms=blurred), projector.size)
    start += guess
    return variation.total_variation(
        projector, views.sinograms, start, method.smoothing, iterations, guides
    )


METHODS: dict[str, tuple[Callable[[Method, Views, int, Sequence[Array]], Array], int]] = {
    "fbp": (lambda method, views, *_: _fbp(method, views, method.size + 2 * method.margin), 1),
    "sirt": (partial(_least_squares, solvers.sirt), 200),
    "cgls": (partial(_least_squares, solvers.cgls), 20),
    "tv": (_smooth, 30),
    "guided": (_smooth, 25),
}
SMOOTHING_METHODS = ("tv", "guided")


def withheld_error(method: Method, views: Views, guides: Sequence[Array] = ()) -> float:
    """The error with which most of the projections predict the others."""
    (sinograms, angles, center), xp = views, namespace(views.sinograms)
    ranks = np.argsort(np.argsort(angles % np.pi, kind="stable"))
    withheld = ranks % _WITHHELD_EVERY == 1
    given, hidden = (
        Views(sinograms[:, xp.asarray(np.flatnonzero(which))], angles[which], center)
        for which in (~withheld, withheld)
    )
    predicted = method.projector(hidden).project(method.with_margin(given, guides))
    # Weighed by frequency, it stands for the error in the slices.
    power = abs(np.fft.rfft(to_host(predicted - hidden.sinograms))) ** 2
    return float((power * np.arange(power.shape[2])).mean())


def choose_smoothing(method: Method, views: Views, strength: float | None = None) -> Smoothing:
    """The noise, and the strength with the least `withheld_error`."""
    best, least = Smoothing.measured(views.sinograms, strength or _STRENGTHS[0]), np.inf
    for candidate in [] if strength else [best._replace(strength=s) for s in _STRENGTHS]:
        error = withheld_error(replace(method, name="tv", smoothing=candidate), views)
        if error >= least:
            break
        best, least = candidate, error
    return best
