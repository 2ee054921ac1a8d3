"""The corrections in their order, from what the detector recorded to sinograms."""

from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tomo4d.kernels.arrays import Array, namespace
from tomo4d.kernels.corrections import flat_field
from tomo4d.kernels.corrections.saturation import fill_saturated
from tomo4d.kernels.corrections.stripes import remove_stripes
from tomo4d.kernels.corrections.tilt import upright
from tomo4d.kernels.corrections.zingers import remove_zingers


class Recorded(NamedTuple):
    """Some detector rows, on the host. Without `flats`, the values need no normalising."""

    values: np.ndarray  # (projection, row, column)
    keep: slice | np.ndarray  # the rows that are wanted; the others are a halo
    dark: np.ndarray | None = None
    flats: np.ndarray | None = None
    mixture: np.ndarray | None = None  # Each projection's weights sum to its dose.
    ceiling: float = np.inf  # the count of a saturated pixel
    extra_dark: np.ndarray | None = None  # like `values`, where their exposures differ

    def transmission(self, counts: Array) -> Array:
        """Of (row, projection, column) counts."""
        assert self.mixture is not None
        xp = namespace(counts)
        if self.extra_dark is not None:
            counts = counts - xp.asarray(self.extra_dark).swapaxes(0, 1)
        dark, flats = xp.asarray(self.dark), xp.asarray(self.flats)
        return flat_field.normalise(counts, dark, flats, self.mixture)


@dataclass(frozen=True)
class Corrections:
    logarithmic: bool = False  # The recorded values are line integrals already.
    zingers: bool = True
    stripes: bool = True
    bin: int = 1
    air_level: float | np.ndarray = 0.0  # for all projections, or for each
    tilt: float = 0.0  # columns that the axis moves per row

    def mend(self, recorded: Recorded, xp: ModuleType) -> tuple[Array, dict[str, Array]]:
        """The unbinned (row, projection, column) stack, and the flat indices of each kind of fault."""
        counts = xp.asarray(recorded.values).swapaxes(0, 1)
        if recorded.mixture is None:
            stack = counts.astype(xp.float32, order="C")
            found = {"dead": xp.flatnonzero(~xp.isfinite(stack))}
            flat_field.interpolate_over(stack, found["dead"], empty=0.0)
            return stack, found
        stack = recorded.transmission(counts)
        blank = flat_field.blank_lines(stack)
        found = {"blank": xp.flatnonzero(blank) * stack.shape[2]}
        if found["blank"].size:  # Filled in last, so that no zinger is copied into them.
            stack[blank] = 1e-6
        if recorded.ceiling < np.inf and float(counts.max()) >= recorded.ceiling:
            found["saturated"] = xp.flatnonzero((counts >= recorded.ceiling) & (stack > 1e-6))
        found["dead"] = flat_field.repair(stack)
        if "saturated" in found:
            air = np.exp(-np.broadcast_to(self.air_level, stack.shape[1]))
            fill_saturated(stack, found["saturated"], air)
        if self.zingers:
            found["zingers"] = remove_zingers(stack)
        flat_field.fill_lines(stack, blank)
        return stack, found

    def clean(
        self, recorded: Recorded, xp: ModuleType, counted: slice = slice(None)
    ) -> tuple[Array, dict[str, int]]:
        """The wanted rows, mended, and the number of faults in the `counted` ones among them."""
        stack, found = self.mend(recorded, xp)
        rows, size = np.arange(len(stack))[recorded.keep][counted], stack[0].size
        first, stop = (int(rows[0]) * size, (int(rows[-1]) + 1) * size) if len(rows) else (0, 0)
        counts = {kind: int(((at >= first) & (at < stop)).sum()) for kind, at in found.items()}
        return stack[recorded.keep], counts

    def sinograms(
        self, stack: Array, heights: np.ndarray, center: float, wanted: np.ndarray | None = None
    ) -> Array:
        """Line integrals, made from `stack` in place where that is possible.

        `heights` are the binned rows' distances from the detector's middle; `center` is binned.
        With a tilt, the result is at the heights `wanted`, and `stack` has their `heights_needed`.
        """
        xp = namespace(stack)
        stack = flat_field.bin_pixels(stack, self.bin)
        air = xp.asarray(np.reshape(self.air_level, (-1, 1)), xp.float32)
        if not self.logarithmic:
            xp.log(stack, out=stack)
            xp.subtract(-air, stack, out=stack)
        elif np.any(self.air_level):
            stack -= air
        if self.stripes:  # They belong to the detector's pixels, so they go before the rotation.
            remove_stripes(stack, center + self.tilt * heights)
        if self.tilt:
            return upright(stack, heights, heights if wanted is None else wanted, center, self.tilt)
        return stack
