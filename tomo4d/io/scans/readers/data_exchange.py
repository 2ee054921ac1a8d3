"""Data Exchange, as the APS writes it and as ALS beamline 8.3.2 does."""

from pathlib import Path

import h5py
import numpy as np

from tomo4d.io.hdf5 import is_hdf5, open_hdf5, require, text
from tomo4d.io.scans import hdf5_parts as parts
from tomo4d.io.scans.scan import Images, Scan
from tomo4d.io.scans.units import ENERGY_KEV, LENGTH_MM
from tomo4d.settings.tomography import ScanSettings

RANK = 1


def read(path: Path, settings: ScanSettings) -> list[Scan]:
    if not is_hdf5(path):
        return []
    with open_hdf5(path) as file:
        if not isinstance(exchange := file.get("exchange"), h5py.Group) or "data" not in list(
            exchange
        ):
            return []
        data = require(exchange, "data")
        by_rows = settings.sinograms or text(data.attrs.get("axes")).startswith("y:")
        scan = Scan(path, "Data Exchange", Images.of([parts.stack(data, by_rows)]))
        scan.flats, scan.darks = (_images(exchange, name) for name in ("data_white", "data_dark"))
        count, scan.being_written = len(scan.projections), file.swmr_mode
        rotation = require(exchange, "theta") if "theta" in list(exchange) else None
        scan.angles = parts.angles(rotation, settings)
        if scan.angles is None:
            scan.angles = _planned_angles(file)
        scan.flat_places = _flat_places(file, len(scan.flats), count)
        clocks = ["measurement/instrument/time_stamp", "process/acquisition/image_date"]
        scan.times = parts.timestamps(file, clocks, np.ones(count, bool))
        if isinstance(instrument := file.get("measurement/instrument"), h5py.Group):
            _add_optics(scan, instrument)
        return [scan]


def _images(exchange: h5py.Group, name: str) -> Images:
    if name not in list(exchange) or not (dataset := require(exchange, name)).size:
        return Images()
    found = Images.of([parts.stack(dataset, text(dataset.attrs.get("axes")).startswith("y:"))])
    # tomoScan leaves one image of zeros where none were taken.
    return Images() if len(found) == 1 and not np.any(dataset[()]) else found


def _number(file: h5py.File, name: str) -> float | None:
    dataset = file.get(f"process/acquisition/{name}")
    return (
        float(parts.log(dataset)[0]) if isinstance(dataset, h5py.Dataset) and dataset.size else None
    )


def _planned_angles(file: h5py.File) -> np.ndarray | None:
    start, step, span, count = (
        _number(file, f"rotation/{name}")
        for name in ("rotation_start", "rotation_step", "range", "num_angles")
    )
    if not count or count > parts.MAX_IMAGES or not (step or span):
        return None
    if step:
        return np.radians((start or 0) + step * np.arange(int(count)))
    return np.radians(np.linspace(0, span or 0, int(count)))


def _flat_places(file: h5py.File, flats: int, count: int) -> np.ndarray | None:
    cycle, each = (_number(file, f"flat_fields/{name}") for name in ("i0cycle", "num_flat_fields"))
    if cycle is not None and cycle > 0:
        places = [*range(0, count - 1, int(cycle)), count]
    elif text(
        file.get("process/acquisition/flat_fields/flat_field_mode")
    ) == "Both" or flats == 2 * (each or 0):
        places = [0, count]
    else:
        return None
    return None if flats % len(places) else np.repeat(places, flats // len(places))


def _add_optics(scan: Scan, instrument: h5py.Group) -> None:
    at_als = "camera_motor_stack" in instrument
    objective = ["detection_system/objective/resolution", "objective/resolution"]
    scan.pixel_size_mm = (
        parts.quantity(instrument, objective, LENGTH_MM, "um")
        or parts.quantity(instrument, ["detector/actual_pixel_size_x"], LENGTH_MM)
        # Elsewhere this is the camera's own pixel, before the lens.
        or parts.quantity(instrument, ["detector/pixel_size"] * at_als, LENGTH_MM, "mm")
    )
    scan.energy_kev = parts.quantity(
        instrument, ["monochromator/energy"], ENERGY_KEV, "eV" if at_als else "keV"
    )
    scan.distance_mm = parts.quantity(
        instrument, ["camera_motor_stack/setup/camera_distance"], LENGTH_MM, "mm"
    )
