"""What the layouts of ALS beamline 8.3.2 share: their header fields and image names."""

import re
from collections.abc import Mapping

import numpy as np

from tomo4d.io.scans.scan import Scan, Translation

_WHITE_BEAM_KEV = 100


def set_energy(scan: Scan, kev: float | None) -> None:
    """With the monochromator out of the beam, ALS logs an energy far beyond its range."""
    if kev and kev >= _WHITE_BEAM_KEV:
        scan.notes.append("It was taken in a white beam, so --paganin needs its mean --energy.")
    else:
        scan.energy_kev = kev


def apply_header(scan: Scan, header: Mapping[str, str], flat_names: list[str]) -> None:
    def number(name: str) -> float | None:
        found = re.match(r"\s*-?\d+\.?\d*([eE][-+]?\d+)?", header.get(name, ""))
        return float(found[0]) if found else None

    count, span, energy = number("nangles"), number("arange"), number("senergy")
    if span and count and count <= 2 * len(scan.projections):
        scan.angles = np.radians(np.linspace(0, span, int(count)))
    scan.pixel_size_mm, scan.distance_mm = (
        number("pxsize") or None,
        number("Camera_Z_Support") or None,
    )
    set_energy(scan, energy / 1000 if energy else None)
    if (height := number("axis4pos")) is not None:
        scan.translations = [Translation("axis4pos", True, np.array([height]))]
    # NAMEbak_0002_1024.tif is the third flat taken at projection 1024.
    places = [re.search(r"bak_\d+_(\d+)", name) for name in flat_names]
    if all(places):
        scan.flat_places = np.array([int(place[1]) for place in places if place])
