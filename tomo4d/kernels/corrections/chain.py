"""The corrections in their order, from what the detector recorded to sinograms."""

from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tomo4d.kernels.arrays import Array, namespace
from tomo4d.kernels.corrections import flat_field
from tomo4d.kernels.corrections.field_of_view import shift_rows
from tomo4d.kernels.corrections.stripes import remove_stripes
from tomo4d.kernels.corrections.zingers import remove_zingers


class Recorded(NamedTuple):
    """Some detector rows, on the host. Without `flats`, the values need no normalising."""

    values: np.ndarray  # (projection, row, column)
    keep: slice  # the rows that are wanted; the others are a halo
    dark: np.ndarray | None = None
    flats: np.ndarray | None = None
    mixture: np.ndarray | None = None


@dataclass(frozen=True)
class Corrections:
    logarithmic: bool = False  # The recorded values are line integrals already.
    zingers: bool = True
    stripes: bool = True
    bin: int = 1
    air_level: float = 0.0
    tilt: float = 0.0  # columns that the axis moves per row

    def clean(
        self, recorded: Recorded, xp: ModuleType, counted: slice = slice(None)
    ) -> tuple[Array, dict[str, int]]:
        """The unbinned (row, projection, column) stack, mended, and the faults in its `counted` rows."""
        stack = xp.asarray(recorded.values).swapaxes(0, 1)
        if recorded.mixture is not None:
            dark, flats = xp.asarray(recorded.dark), xp.asarray(recorded.flats)
            stack = flat_field.normalise(stack, dark, flats, recorded.mixture)
            blank = flat_field.blank_lines(stack)
            found = {"blank": xp.flatnonzero(blank) * stack.shape[2]}
            if found["blank"].size:  # Filled in last, so that no zinger is copied into them.
                stack[blank] = 1e-6
            found["dead"] = flat_field.repair(stack)
            if self.zingers:
                found["zingers"] = remove_zingers(stack)
            flat_field.fill_lines(stack, blank)
        else:
            stack = stack.astype(xp.float32, order="C")
            found = {"dead": xp.flatnonzero(~xp.isfinite(stack))}
            flat_field.interpolate_over(stack, found["dead"], empty=0.0)
        rows = range(len(stack))[recorded.keep][counted]
        first, stop = rows.start * stack[0].size, rows.stop * stack[0].size
        counts = {kind: int(((at >= first) & (at < stop)).sum()) for kind, at in found.items()}
        return stack[recorded.keep], counts

    def sinograms(self, stack: Array, heights: np.ndarray, center: float) -> Array:
        """Line integrals, made from `stack` in place where that is possible.

        `heights` are the binned rows' distances from the detector's middle; `center` is binned.
        """
        xp = namespace(stack)
        stack = flat_field.bin_pixels(stack, self.bin)
        if not self.logarithmic:
            xp.log(stack, out=stack)
            xp.subtract(np.float32(-self.air_level), stack, out=stack)
        elif self.air_level:
            stack -= self.air_level
        if self.stripes:
            remove_stripes(stack, center + self.tilt * heights)
        if self.tilt:
            shift_rows(stack, self.tilt * heights)
        return stack
