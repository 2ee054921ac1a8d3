"""The header of a Data Exchange file. tomoScan renamed most fields, so both spellings are read."""

import h5py
import numpy as np

from tomo4d.io.hdf5 import text
from tomo4d.io.scans import als_header
from tomo4d.io.scans import hdf5_parts as parts
from tomo4d.io.scans.scan import MAX_IMAGES, Scan, positive
from tomo4d.io.scans.units import ENERGY_KEV, LENGTH_MM

_PLAN, _INSTRUMENT = "process/acquisition", "measurement/instrument"


def _number(file: h5py.File, *names: str, group: str = _PLAN) -> float | None:
    datasets = filter(parts.is_numeric, (file.get(f"{group}/{name}") for name in names))
    return next((v for dataset in datasets if np.isfinite(v := float(parts.log(dataset)[0]))), None)


def _mode(file: h5py.File, kind: str) -> str:
    """When the flats or darks were taken: start, end, both or none."""
    names = (f"{_PLAN}/{kind}_fields/{name}" for name in ("mode", f"{kind}_field_mode"))
    return next(filter(None, (text(file.get(name)).casefold() for name in names)), "")


def planned_angles(file: h5py.File) -> np.ndarray | None:
    start = _number(file, "rotation/start", "rotation/rotation_start") or 0
    step = _number(file, "rotation/step", "rotation/rotation_step")
    span, count = _number(file, "rotation/range"), _number(file, "rotation/num_angles")
    if not count or not 0 < count <= MAX_IMAGES or not (step or span):
        return None
    turned = step * np.arange(int(count)) if step else np.linspace(0, span or 0, int(count))
    return np.radians(start + turned)


def planned_flat_places(file: h5py.File, flats: int, count: int) -> np.ndarray | None:
    cycle = _number(file, "flat_fields/i0cycle") or 0
    each = _number(file, "flat_fields/number", "flat_fields/num_flat_fields") or 0
    if cycle >= 1:
        places = [*range(0, count - 1, int(cycle)), count]
    elif flats == 2 * each or (_mode(file, "flat") == "both" and flats != each):
        places = [0, count]
    else:
        return None
    return None if flats % len(places) else np.repeat(places, flats // len(places))


def apply(scan: Scan, file: h5py.File, logs: parts.Logs, keys: np.ndarray, ordered: bool) -> None:
    """Unless the `keys` are `ordered` as the images were taken, a log of all of them is no use."""

    def log(*names: str) -> h5py.Dataset | None:
        found = filter(parts.is_numeric, map(file.get, names))
        mixed = not ordered and len(keys) > len(scan.projections)
        return next((item for item in found if not (mixed and item.size == len(keys))), None)

    exposure = log(f"{_PLAN}/image_exposure_time", f"{_INSTRUMENT}/detector/exposure_time")
    monitors = [
        log(f"{_INSTRUMENT}/source/current"),
        log(f"{_INSTRUMENT}/source/beam_intensity_incident"),
    ]
    parts.add_beam_logs(scan, logs, keys, exposure, monitors)
    _add_flat_exposure(scan, file)
    _add_levels(scan, file)
    for axis in "xy":
        setups = (f"{_INSTRUMENT}/{stage}/setup" for stage in ("sample_motor_stack", "sample"))
        motor = log(*(f"{setup}/{name}" for setup in setups for name in (axis, f"sample_{axis}")))
        scan.translations += parts.translation(motor, axis == "y", logs, keys)
    if isinstance(instrument := file.get(_INSTRUMENT), h5py.Group):
        _add_optics(
            scan, instrument, "camera_motor_stack" in instrument and not _mode(file, "flat")
        )
    if text(file.get(f"{_PLAN}/scan_type")).casefold() == "helical":
        scan.pixels_per_turn = _number(file, "pixels_y_per_360_deg")


def _add_levels(scan: Scan, file: h5py.File) -> None:
    if not scan.darks:
        level = _number(file, "dark_fields/value", "dark_fields/dark_field_value")
        level = level or _number(file, "detector/dark_field_value", group=_INSTRUMENT)
        scan.dark_level = level if level and level > 0 else None
    if not scan.flats:
        level = _number(file, "flat_fields/value", "flat_fields/flat_field_value")
        scan.flat_level = level if level and level > 0 else None


def _add_flat_exposure(scan: Scan, file: h5py.File) -> None:
    """The flats' own exposure stays in the header even when a switch beside it is off."""
    own = _number(file, "flat_fields/flat_exposure_time", "flat_fields/flat_field_exposure")
    names = (f"{_PLAN}/flat_fields/{n}" for n in ("different_flat_exposure", "usebrightexpose"))
    switch = next((item for item in map(file.get, names) if isinstance(item, h5py.Dataset)), None)
    if not own or not scan.flats or scan.exposures is None:
        return
    if switch is not None and text(switch).casefold() not in (
        "different",
        "1",
        "1.0",
        "true",
        "yes",
    ):
        return
    if scan.flat_exposures is not None and scan.flat_exposures[0] != scan.exposures[0]:
        return  # Each image's own exposure was logged.
    scan.flat_exposures = positive(np.full(len(scan.flats), own))
    # tomoScan records the camera's setting when it closes the file.
    flats_last = _mode(file, "flat") in ("end", "both") and _mode(file, "dark") not in (
        "end",
        "both",
    )
    if flats_last and np.allclose(scan.exposures, own):
        scan.exposures = scan.dark_exposures = None
        scan.notes.append("It records only the flats' exposure time, not the projections'.")


def _add_optics(scan: Scan, instrument: h5py.Group, at_als: bool) -> None:
    objective = ["detection_system/objective/resolution", "objective/resolution"]
    scan.pixel_size_mm = (
        parts.quantity(instrument, objective, LENGTH_MM, "um")
        or parts.quantity(instrument, ["detector/actual_pixel_size_x"], LENGTH_MM)
        # Elsewhere this is the camera's own pixel, before the lens.
        or parts.quantity(instrument, ["detector/pixel_size"] * at_als, LENGTH_MM, "mm")
    )
    energy = parts.quantity(
        instrument, ["monochromator/energy"], ENERGY_KEV, "eV" if at_als else "keV"
    )
    if at_als:
        als_header.set_energy(scan, energy)
    elif text(instrument.get("monochromator/energy_mode")).casefold() != "white":
        scan.energy_kev = energy
    distances = [
        "sample_motor_stack/detector_distance",
        "sample/detector_distance",
        "camera_motor_stack/setup/camera_distance",
        "camera/setup/camera_distance",
    ]
    scan.distance_mm = parts.quantity(instrument, distances, LENGTH_MM, "mm")
