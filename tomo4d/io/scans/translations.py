"""Refusing scans whose stage positions show that they are not time points of one volume."""

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.scans.scan import Scan, Translation

_OTHER_PART = 0.3  # of the field of view; a smaller move only brings the sample back into it
_HELICAL = 1.0  # pixels of rise in a half turn
_ASSUMED_PIXEL_MM = 1e-3


def check_translations(scans: list[Scan]) -> None:
    before: dict[str, tuple[Scan, float]] = {}
    for scan in scans:
        if scan.pixels_per_turn:
            raise _helical(scan, f"{abs(scan.pixels_per_turn) / 2:.3g} pixels")
        pixel = scan.pixel_size_mm or _ASSUMED_PIXEL_MM
        for motor in scan.translations:
            places, rise = _by_half_turns(scan, motor)
            if motor.vertical and rise > _HELICAL * pixel:
                raise _helical(scan, f"{rise:.3g} mm of {motor.name}")
            name = _short_name(motor)
            for place in places:
                earlier, was = before.get(name, (scan, place))
                if abs(place - was) > _furthest_move(scan, motor):
                    raise _other_part(earlier, scan, motor, abs(place - was))
                before[name] = scan, place


def check_reference_position(reference: Scan, scans: list[Scan]) -> None:
    """It must have been taken near one of the series' positions."""
    for motor in reference.translations:
        theirs = [
            m.mm for s in scans for m in s.translations if _short_name(m) == _short_name(motor)
        ]
        if not theirs:
            continue
        away = np.nanmin(abs(np.concatenate(theirs) - np.nanmedian(motor.mm)))
        if away > _furthest_move(reference, motor):
            raise InputError(
                f"{motor.name} differs by {away:.3g} mm between the reference {reference.path} and"
                f" {scans[0].path}, so they show different parts of the sample. Give a reference"
                f" from the same position.{_remedy(reference)}"
            )


def _short_name(motor: Translation) -> str:
    return motor.name.rpartition("/")[2]


def _furthest_move(scan: Scan, motor: Translation) -> float:
    """In millimetres, for the same part of the sample to stay in view."""
    side = scan.projections.shape[0 if motor.vertical else 1]
    pixels = min(max(_OTHER_PART * side, 2.5), 0.9 * side)
    return pixels * (scan.pixel_size_mm or _ASSUMED_PIXEL_MM)


def _by_half_turns(scan: Scan, motor: Translation) -> tuple[list[float], float]:
    """The motor's position in each half turn, and how far it usually travels during one."""
    assert scan.angles is not None
    mm = np.resize(motor.mm, len(scan.angles))
    steps = abs(np.diff(np.unwrap(scan.angles)))
    each = max(round(np.pi / max(float(np.median(steps)), 1e-9)), 16)
    pieces = np.array_split(mm[np.isfinite(mm)], max(round(len(mm) / each), 1))
    pieces = [piece for piece in pieces if len(piece) >= 4]
    # Between the medians of its quarters: a helix rises in all three, and one re-centring in one.
    quarters = np.array([[np.median(part) for part in np.array_split(p, 4)] for p in pieces])
    if not len(pieces):
        return [], 0.0
    rise = abs(4 * np.median(np.diff(quarters), axis=1))
    return np.median(quarters, axis=1).tolist(), float(np.median(rise))


def _remedy(scan: Scan) -> str:
    unknown = " Its pixel size is unknown: if the move is small, --pixel-size shows that."
    return unknown * (not scan.pixel_size_mm) + (
        " If the stage only followed the sample, add --ignore-translations."
    )


def _helical(scan: Scan, rise: str) -> InputError:
    return InputError(
        f"{scan.path} is a helical scan: the sample rises by {rise} in each half turn. Only scans"
        f" at one height can be reconstructed.{_remedy(scan)}"
    )


def _other_part(earlier: Scan, scan: Scan, motor: Translation, mm: float) -> InputError:
    first, second = (
        f"{s.path}::{s.entry}" if earlier.entry != scan.entry else str(s.path)
        for s in (earlier, scan)
    )
    where = f"within {first}" if first == second else f"between {first} and {second}"
    kind = "a series of heights" if motor.vertical else "the tiles of a mosaic"
    return InputError(
        f"{motor.name} moves by {mm:.3g} mm {where}, so these are {kind}, not time points."
        f" Reconstruct each position by itself, into its own OUT.{_remedy(scan)}"
    )
