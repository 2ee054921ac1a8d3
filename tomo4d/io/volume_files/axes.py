"""Which of an array's axes are time, z, y and x."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.hdf5 import text
from tomo4d.io.scans.units import LENGTH_MM, TIME_S, factor

MOST_CHANNELS = 6  # An axis this short, where channels usually are, is not one of space.
_PREFIXES = {"": 1, "centi": 1e-2, "milli": 1e-3, "micro": 1e-6, "nano": 1e-9, "pico": 1e-12}
_MICROMETRES = {
    **{unit: 1e3 * size for unit, size in LENGTH_MM.items()},
    **{prefix + m: 1e6 * size for prefix, size in _PREFIXES.items() for m in ("meter", "metre")},
    **{"pm": 1e-6, "å": 1e-4, "angstrom": 1e-4, "in": 25_400, "inch": 25_400, "inches": 25_400},
}
_SECONDS = {
    **TIME_S,
    **{f"{prefix}second": size for prefix, size in _PREFIXES.items()},
    **{"msec": 1e-3, "usec": 1e-6, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600},
    **{"d": 86_400, "day": 86_400},
}
_NO_UNIT = re.compile(r"|1|px|(pixel|voxel|frame|unit)s?|index|none|unknown|a\.?u\.?|dimensionless")
_ROLES = {
    "x": "x",
    "y": "y",
    "z": "z",
    "c": r"c|ch|(channel|band|colou?r|component|sample|label)s?|class(es)?|rgba?|energy|wavelength",
    "t": r"t|time(s|point|points|step|steps|stamp|stamps)?",
}


@dataclass(frozen=True)
class Axis:
    """What a file says of one axis. `step` and `positions` are in `unit`."""

    name: str = ""
    step: float | None = None
    unit: str = ""
    positions: tuple[float, ...] = ()
    doubt: str = ""  # why the step cannot be trusted

    @property
    def has_unit(self) -> bool:
        return not _NO_UNIT.fullmatch(self.unit.strip().casefold())

    @property
    def micrometres(self) -> float | None:
        return factor(self.unit, _MICROMETRES)

    @property
    def seconds(self) -> float | None:
        return factor(self.unit.partition(" since ")[0], _SECONDS)

    @property
    def role(self) -> str:
        """One of t, c, z, y and x, or nothing for a name that does not tell."""
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name).casefold())
        named = (role for role, form in _ROLES.items() for w in words if re.fullmatch(form, w))
        return next(named, "t" if self.seconds else "")


def positive(value: Any) -> float | None:
    """Programs write 0, or nothing, for a step that they do not know."""
    return float(value) if value and 0 < float(value) < np.inf else None


def with_coordinates(name: str, coordinates: Any, length: int) -> Axis:
    """From an HDF5 or Zarr array of positions, bin edges or dates, with its `units`."""
    if getattr(coordinates, "shape", None) not in ((length,), (length + 1,)):
        return Axis(name)
    values, unit = np.asarray(coordinates[:]), text(coordinates.attrs.get("units"))
    if values.dtype.kind not in "uif":
        if Axis(name).role != "t":
            return Axis(name)
        values, unit = np.array([datetime.fromisoformat(text(v)).timestamp() for v in values]), "s"
    values = values.astype(float)
    values = values if len(values) == length else (values[1:] + values[:-1]) / 2
    return Axis(name, unit=unit, positions=tuple(values.tolist()))


def tagged(attributes: Mapping[str, Any]) -> list[Axis]:
    """ilastik's `axistags`, with the `axis_units` that its newer versions add."""
    tags, units = (attributes.get(name, {}) for name in ("axistags", "axis_units"))
    if isinstance(tags, dict) and not tags:
        return []
    tags, units = (v if isinstance(v, dict) else json.loads(text(v)) for v in (tags, units))
    return [
        Axis(tag["key"], positive(tag.get("resolution")), units.get(tag["key"]) or "")
        for tag in tags["axes"]
    ]


def element_sizes(attributes: Mapping[str, Any]) -> dict[str, Axis]:
    """Fiji's HDF5 plugin defines `element_size_um` as z, y, x."""
    sizes = np.ravel(attributes.get("element_size_um", []))[::-1]
    return {r: Axis(r, positive(size), "um") for r, size in zip("xyz", sizes, strict=False)}


def merged(source: object, count: int, *accounts: Sequence[Axis]) -> list[Axis]:
    """Of several accounts of an array's axes, the first name and the first calibration of each."""
    given = [axes for axes in accounts if axes]
    for axes in given:
        if len(axes) != count:
            raise InputError(f"{source} has {count} axes, but names {len(axes)}: {_listed(axes)}.")
    found = []
    for index in range(count):
        own = [axes[index] for axes in given] or [Axis()]
        named = [axis for axis in own if axis.role]
        if len({axis.role for axis in named}) > 1:
            raise InputError(
                f"{source} gives axis {index} different names: {_listed(named)}. Correct one."
            )
        scaled = max(own, key=lambda a: bool(a.step or a.positions) * (1 + a.has_unit))
        found.append(replace(scaled, name=(named or own)[0].name))
    return found


def _listed(axes: Sequence[Axis]) -> str:
    return ", ".join(axis.name or "?" for axis in axes)


def roles(source: object, shape: tuple[int, ...], axes: Sequence[Axis]) -> list[str]:
    """t, z, y or x for each axis, and nothing for a further one of length 1.

    Axes without a telling name take the roles that are left, in the order t, z, y, x.
    """
    found = [axis.role for axis in axes]
    for role, side in zip(found, shape, strict=True):
        if role == "c" and side > 1:
            raise InputError(
                f"{source} has {side} channels, along the axes {_listed(axes)}. Save one channel,"
                " such as the segmentation in place of the probabilities."
            )
        if role not in ("", "c") and found.count(role) > 1:
            raise InputError(f"{source} has two axes for {role}: {_listed(axes)}. Rename one.")
    free = [index for index, role in enumerate(found) if not role]
    left = [role for role in "tzyx" if role not in found]
    if len(shape) > 2 and "x" in left and free[-1:] == [len(shape) - 1] and shape[-1] == 1:
        free.pop()  # ilastik's channel axis
    further = free[: max(len(free) - len(set(left) - {"t"}), 0)]
    for index, role in zip(reversed(free[len(further) :]), reversed(left), strict=False):
        found[index] = role
    # Time comes before channels wherever both are unnamed, so only the first axis can be time.
    if further and "t" in left:
        found[further.pop(0)] = "t"
    x_is_short = "x" in left and "x" in found and shape[found.index("x")] <= MOST_CHANNELS
    if (
        not {"y", "x"} <= set(found)
        or any(shape[index] > 1 for index in further)
        or (x_is_short and "t" in left and "t" in found)
    ):
        names = f" and the axes {_listed(axes)}" if any(axis.name for axis in axes) else ""
        raise InputError(
            f"{source} has shape {shape}{names}. Give (z, y, x) or (t, z, y, x) with one channel,"
            " or name its axes."
        )
    return ["" if role == "c" else role for role in found]
