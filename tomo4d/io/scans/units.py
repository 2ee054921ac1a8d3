"""Units as files spell them, and the unit of an angle log that gives none."""

import re
from typing import NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.settings.tomography import ScanSettings

LENGTH_MM = {
    "m": 1e3, "meter": 1e3, "metre": 1e3, "cm": 10, "centimeter": 10, "mm": 1, "millimeter": 1,
    "millimetre": 1, "um": 1e-3, "μm": 1e-3, "micron": 1e-3, "micrometer": 1e-3, "micrometre": 1e-3,
    "nm": 1e-6, "nanometer": 1e-6,
}  # fmt: skip
ENERGY_KEV = {"ev": 1e-3, "kev": 1, "mev": 1e3}
TIME_S = {"s": 1, "sec": 1, "second": 1, "ms": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9, "min": 60}
_GOLDEN = (np.sqrt(5) - 1) / 2


def factor(unit: str, table: dict[str, float]) -> float | None:
    unit = unit.strip().casefold()
    return table.get(unit, table.get(unit.removesuffix("s")))


def named_angle_unit(text: str) -> str | None:
    """The unit that a units attribute, a dataset's name or a column's heading mentions."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|°", text)
    for word in map(str.lower, words):
        if word in ("rad", "rads", "radian", "radians"):
            return "radians"
        if word in ("deg", "degs", "degree", "degrees", "°"):
            return "degrees"
    return None


class UnitGuess(NamedTuple):
    """How angles without a unit were read. The projections have the last word."""

    unit: str
    likely: bool  # whether the angles' own steps speak for it


type Angles = tuple[np.ndarray | None, UnitGuess | None]


def to_radians(values: np.ndarray, label: str, source: object, settings: ScanSettings) -> Angles:
    """A file's own angles, or None if it holds only placeholders or the user has replaced them."""
    values = np.asarray(values, float).ravel()
    known = values[np.isfinite(values)]
    if settings.angles or not known.size or np.ptp(known) == 0:
        return None, None
    named, likely = named_angle_unit(label), _likely_unit(known)
    if named and likely and named != likely and not settings.angle_unit:
        raise InputError(
            f"The angles in {source} are marked as {named}, but run from {known.min():g} to "
            f"{known.max():g} like {likely}. Add --angle-unit degrees or --angle-unit radians."
        )
    return in_radians(values, settings.angle_unit or named, likely or _closer_unit(known))


def in_radians(
    values: np.ndarray, stated: str | None, likely: str | None
) -> tuple[np.ndarray, UnitGuess | None]:
    unit = stated or likely or "degrees"
    guess = None if stated else UnitGuess(unit, likely is not None)
    return values if unit == "radians" else np.radians(values), guess


def _step(values: np.ndarray) -> float:
    moves = abs(np.diff(values))
    usual = np.quantile(moves[moves > 0], 0.5, method="lower")
    return float(moves[abs(moves - usual) <= usual / 2].mean())


def _divides(step: float, half_turn: float, tolerance: float) -> bool:
    views = 2 * half_turn / step
    golden = np.array([_GOLDEN, 1 - _GOLDEN, 2 - 2 * _GOLDEN]) * half_turn
    return bool(abs(views - round(views)) < tolerance or abs(golden / step - 1).min() < 1e-4)


def _likely_unit(values: np.ndarray) -> str | None:
    """Scans step evenly through half turns, and π is irrational, so the steps give the unit away."""
    span, step = np.ptp(values), _step(values)
    if span < 15:
        return "radians" if span > 1.5 else None
    whole_half_turns = abs((span + 90) % 180 - 90) < max(2 * step, 0.5) and span > 90
    if _divides(step, np.pi, 1e-3) and not _divides(step, 180, 1e-3):
        return None if whole_half_turns else "radians"
    return "degrees" if step > np.pi / 4 or whole_half_turns or _divides(step, 180, 1e-3) else None


def _closer_unit(values: np.ndarray) -> str | None:
    """The same, allowing for jitter. It is too weak a sign to overrule a unit that is stated."""
    step = _step(values)
    in_degrees, in_radians = _divides(step, 180, 0.05), _divides(step, np.pi, 0.01)
    if in_degrees == in_radians or np.ptp(values) < 15:
        return None
    return "degrees" if in_degrees else "radians"
