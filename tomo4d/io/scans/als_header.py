"""What the two older layouts of ALS beamline 8.3.2 share: their header fields and image names."""

import re
from collections.abc import Mapping

import numpy as np

from tomo4d.io.scans.scan import Scan


def apply_header(scan: Scan, header: Mapping[str, str], flat_names: list[str]) -> None:
    def number(name: str) -> float | None:
        found = re.match(r"\s*-?\d+\.?\d*(e-?\d+)?", header.get(name, ""))
        return float(found[0]) if found else None

    count, span, energy = number("nangles"), number("arange"), number("senergy")
    if span and count and count <= 2 * len(scan.projections):
        scan.angles = np.radians(np.linspace(0, span, int(count)))
    scan.pixel_size_mm, scan.distance_mm = (
        number("pxsize") or None,
        number("Camera_Z_Support") or None,
    )
    scan.energy_kev = energy / 1000 if energy else None
    # NAMEbak_0002_1024.tif is the third flat taken at projection 1024.
    places = [re.search(r"bak_\d+_(\d+)", name) for name in flat_names]
    if all(places):
        scan.flat_places = np.array([int(place[1]) for place in places if place])
