"""How a NeXus entry places its detector and its sample, as ESRF's nxtomo and nabu define it."""

from contextlib import suppress

import h5py
import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.hdf5 import text
from tomo4d.io.scans import hdf5_parts as parts
from tomo4d.io.scans.scan import Flips, Translation
from tomo4d.io.scans.units import named_angle_unit

_SLIGHT = 5  # degrees; a smaller rotation is a tilt, which the projections themselves show


def _upward_axis(entry: h5py.Group) -> str | None:
    """NeXus has y upwards and z along the beam. Before version 2, ESRF had z up and x along it."""
    if system := text(entry.attrs.get("NeXus_Coordinate_System")):
        return "z" if system.casefold() == "esrf" else "y"
    with suppress(KeyError, ValueError):
        return "z" if float(text(entry.attrs["version"]) or 0) < 2 else "y"
    return None


def flips(entry: h5py.Group, detector: h5py.Group) -> Flips | None:
    """A half turn about the vertical swaps left and right; one about the beam flips both ways."""
    flags = [detector.get(name) for name in ("y_flipped", "x_flipped")]
    group = detector.get("transformations")
    if not isinstance(group, h5py.Group) and all(flag is None for flag in flags):
        return None
    about = [(False, True), (True, False), (True, True)]  # the vertical, the horizontal, the beam
    order = (2, 1, 0) if _upward_axis(entry) == "z" else (1, 0, 2)
    turned = np.zeros(2, bool)
    for step in filter(parts.is_numeric, group.values() if isinstance(group, h5py.Group) else []):
        if text(step.attrs.get("transformation_type")) != "rotation":
            continue
        angle = float(np.median(parts.log(step)))
        degrees = np.degrees(angle) if named_angle_unit(parts.unit_of(step)) == "radians" else angle
        axis = abs(np.resize(np.asarray(step.attrs.get("vector", 0), float), 3))
        half_turn = abs(degrees % 360 - 180) <= _SLIGHT and np.sum(axis > 0.05 * axis.max()) == 1
        if half_turn:
            turned ^= about[order.index(int(axis.argmax()))]
        elif abs((degrees + 180) % 360 - 180) > _SLIGHT:
            raise InputError(
                f"{entry.file.filename}: {step.name} turns the detector by {degrees:g}°, and only"
                " flips can be undone. To take the images as they are stored, name their parts with"
                " --datasets data=PATH,keys=PATH,angles=PATH."
            )
    return Flips(*(bool(was or _is_set(flag)) for was, flag in zip(turned, flags, strict=True)))


def _is_set(flag: h5py.Dataset | None) -> bool:
    value = np.ravel(False if flag is None else flag[()])[:1]
    return any(text(item).casefold() in ("true", "yes", "1", "1.0") for item in value)


def translations(entry: h5py.Group, logs: parts.Logs, keys: np.ndarray) -> list[Translation]:
    """Where the file does not say which of y and z points upwards, either may."""
    upward = _upward_axis(entry) or "yz"
    motors = {f"sample/{axis}_translation": axis in upward for axis in "xyz"}
    return [
        found
        for name, vertical in motors.items()
        for found in parts.translation(entry.get(name), vertical, logs, keys)
    ]
