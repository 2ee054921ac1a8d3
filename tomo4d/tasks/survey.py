"""What a few rows of each time point say about the axis and the air beside the sample.

The rows are spread over the whole detector, whatever is being reconstructed, so a crop gets the
same answers as a full run.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tomo4d.kernels import center
from tomo4d.kernels.corrections.chain import Corrections
from tomo4d.kernels.corrections.field_of_view import inspect_edges, shift_rows
from tomo4d.tasks.blocks import Done
from tomo4d.tasks.exposure import Exposure

VERSION = 1
_BANDS, _BAND_ROWS = 7, 4


@dataclass(frozen=True)
class Alignment:
    """One time point's geometry, in unbinned pixels."""

    center: float  # at the detector's middle row
    error: float | None  # None if the user gave the centre; infinite if nothing matched
    tilt: float
    air_level: float
    wide_sample: bool

    @property
    def sure(self) -> bool:
        return self.error is None or self.error <= center.SURE_WITHIN


def bands(height: int) -> list[np.ndarray]:
    shares = np.array_split(np.arange(height), min(_BANDS, height))
    return [share[max(len(share) - _BAND_ROWS, 0) // 2 :][:_BAND_ROWS] for share in shares]


def survey(views: Exposure, angles: np.ndarray, held: np.ndarray) -> Done:
    """`views` are the projections `held` of a time point that has `angles`."""
    height = views.images.shape[0]
    rows = np.concatenate(bands(height))
    corrections = Corrections(logarithmic=views.calibration is None, stripes=False)
    sinograms = corrections.sinograms(corrections.clean(views.read(rows), np)[0], rows, 0)
    by_band = np.split(sinograms, np.cumsum([len(band) for band in bands(height)])[:-1])
    edges = inspect_edges(by_band)
    estimates = [center.find_center(band, angles, held) for band in by_band]
    tilt = center.axis_slope(np.array([band.mean() for band in bands(height)]), estimates)
    if tilt:
        shift_rows(sinograms, tilt * (rows - (height - 1) / 2))
    # Rows that show only air would drown a small sample in their noise.
    telling = [
        band for band, estimate in zip(by_band, estimates, strict=True) if estimate.error < 4
    ]
    found = center.find_center(np.concatenate(telling) if telling else sinograms, angles, held)
    error = found.error if np.isfinite(found.error) else None
    return Done({"center": found.center, "error": error, "tilt": tilt, **edges._asdict()}, [])


def align(
    results: list[dict[str, Any]], given_center: float | None, level_air: bool
) -> list[Alignment]:
    """Pool the time points' surveys. A centre that the user gave holds for every row and time."""
    estimates = center.follow([center.Estimate(r["center"], r["error"] or np.inf) for r in results])
    tilt = series_tilt(results) if given_center is None else 0.0
    return [
        Alignment(
            round(estimate.center, 3) if given_center is None else given_center,
            estimate.error if given_center is None else None,
            tilt,
            result["air_level"] if level_air else 0.0,
            any(result["covered"]),
        )
        for estimate, result in zip(estimates, results, strict=True)
    ]


def series_tilt(results: list[dict[str, Any]]) -> float:
    tilts = sorted(result["tilt"] for result in results)
    return tilts[len(tilts) // 2]
