"""From corrected sinograms to a box of slices, by any method. A new method is one entry in METHODS."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tomo4d.kernels import solvers
from tomo4d.kernels.arrays import Array, namespace
from tomo4d.kernels.corrections.field_of_view import extend, overlap_weights
from tomo4d.kernels.projector import projector_for
from tomo4d.kernels.upsample import upsample


@dataclass(frozen=True)
class Method:
    name: str
    size: int  # of a whole slice
    box: tuple[slice, slice]
    iterations: int = 20
    upsample: int = 1
    interpolation: str = "linear"
    offset_axis: bool = False  # A full turn in which each side of the sample is seen once.
    wide_sample: bool = False

    def __call__(self, sinograms: Array, angles: np.ndarray, center: float) -> Array:
        if self.upsample > 1:
            sinograms, angles = upsample(
                sinograms, angles, center, self.upsample, self.interpolation
            )
        return METHODS[self.name](self, sinograms, angles, center)

    @property
    def margin(self) -> int:
        """Columns added on each side. They fit in the padding that the filter has anyway."""
        return self.size // 4 if self.wide_sample else 0


def _fbp(method: Method, sinograms: Array, angles: np.ndarray, center: float) -> Array:
    xp = namespace(sinograms)
    if method.offset_axis:
        sinograms = sinograms * xp.asarray(overlap_weights(sinograms.shape[2], center))
    if method.margin:
        sinograms = extend(sinograms, method.margin)
    projector = projector_for(xp, angles, sinograms.shape[2], center + method.margin, method.size)
    return projector.fbp(sinograms, method.box)


def _cgls(method: Method, sinograms: Array, angles: np.ndarray, center: float) -> Array:
    # What lies outside the field gets pixels of its own, or it would pile up at the rim.
    margin, size = method.margin, method.size
    if margin and not method.offset_axis:
        sinograms, center = extend(sinograms, margin), center + margin
    projector = projector_for(
        namespace(sinograms), angles, sinograms.shape[2], center, size + 2 * margin
    )
    volume = solvers.cgls(projector, sinograms, method.iterations)
    return volume[:, margin : margin + size, margin : margin + size][:, *method.box]


METHODS: dict[str, Callable[[Method, Array, np.ndarray, float], Array]] = {
    "fbp": _fbp,
    "cgls": _cgls,
}
