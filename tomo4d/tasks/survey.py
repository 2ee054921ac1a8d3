"""What a few rows of each time point say about the axis and the air beside the sample.

The rows are spread over the whole detector, whatever is being reconstructed, so a crop gets the
same answers as a full run.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tomo4d.kernels import center, center_series
from tomo4d.kernels.corrections.chain import Corrections
from tomo4d.kernels.corrections.field_of_view import inspect_edges, shift_rows
from tomo4d.tasks.blocks import Done
from tomo4d.tasks.exposure import Exposure

VERSION = 2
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
    stack, repaired = corrections.clean(views.read(rows), np)
    unusable = (repaired["dead"] + repaired.get("blank", 0) * stack.shape[2]) / stack.size
    beam = (
        1.0 if corrections.logarithmic else float(np.median(np.quantile(stack, 0.95, axis=(0, 2))))
    )
    sinograms = corrections.sinograms(stack, rows, 0)
    by_band = np.split(sinograms, np.cumsum([len(band) for band in bands(height)])[:-1])
    estimates = [center.find_center(band, angles, held) for band in by_band]
    tilt = center.axis_slope(np.array([band.mean() for band in bands(height)]), estimates)
    if tilt:
        shift_rows(sinograms, tilt * (rows - (height - 1) / 2))
    # Rows that show only air would drown a small sample in their noise.
    telling = [
        band for band, estimate in zip(by_band, estimates, strict=True) if estimate.error < 4
    ]
    found = center.find_center(np.concatenate(telling) if telling else sinograms, angles, held)
    edges = inspect_edges(by_band, sample_seen=bool(np.isfinite(found.error)))
    # Views that were filled in would match something, but not at the axis.
    trusted = np.isfinite(found.error) and repaired.get("blank", 0) < 0.1 * stack[..., 0].size
    result = {"center": found.center, "error": found.error if trusted else None, "tilt": tilt}
    result |= {"beam": beam, "unusable": unusable, **edges._asdict()}
    first_view = sinograms[:, 0].mean(axis=0)
    result["first_view"] = center_series.first_view(first_view, angles[held[0]], found.center)
    return Done(result | {"lopsidedness": _lopsidedness(first_view, found.center)}, [])


def _lopsidedness(view: np.ndarray, axis: float) -> list[float]:
    """What changes sign when the view is mirrored, at 16 distances from the axis."""
    distances = np.linspace(0, min(axis, len(view) - 1 - axis), 16 * 16)
    right, left = (
        np.interp(axis + side * distances, np.arange(len(view)), view) for side in (1, -1)
    )
    odd = (right - left).reshape(16, -1).mean(axis=1)
    return (odd * (abs(odd).max() > 0.02 * np.ptp(view))).tolist()


def without_beam(results: list[dict[str, Any]]) -> list[bool]:
    brightest = max(result["beam"] for result in results)
    return [result["beam"] < 0.05 * brightest or result["unusable"] > 0.25 for result in results]


def align(
    results: list[dict[str, Any]], given_center: float | None, level_air: bool
) -> list[Alignment]:
    """Pool the time points' surveys. A centre that the user gave holds for every row and time."""
    dark = without_beam(results)
    errors = [np.inf if off else r["error"] or np.inf for r, off in zip(results, dark, strict=True)]
    estimates = center_series.follow(
        [center.Estimate(r["center"], e) for r, e in zip(results, errors, strict=True)],
        [center_series.FirstView(*r["first_view"]) for r in results],
    )
    tilt = series_tilt(results) if given_center is None else 0.0
    # A time point that shows no air takes its level from those around it that do.
    seen = {
        t: r["air_level"]
        for t, r in enumerate(results)
        if r["air_level"] is not None and not dark[t]
    }
    levels = (
        np.interp(range(len(results)), list(seen), list(seen.values()))
        if seen and level_air
        else np.zeros(len(results))
    )
    return [
        Alignment(
            round(estimate.center, 3) if given_center is None else given_center,
            estimate.error if given_center is None else None,
            tilt,
            float(level),
            any(result["covered"]) and not off,
        )
        for estimate, result, level, off in zip(estimates, results, levels, dark, strict=True)
    ]


def series_tilt(results: list[dict[str, Any]]) -> float:
    tilts = sorted(result["tilt"] for result in results)
    return tilts[len(tilts) // 2]
