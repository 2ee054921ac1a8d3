"""What a few rows of each time point say about the axis and the air beside the sample.

The rows are spread over the whole detector, whatever is being reconstructed, so a crop gets the
same answers as a full run.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tomo4d.kernels import center, center_series
from tomo4d.kernels.consistency import change_of_row_sums
from tomo4d.kernels.corrections import tilt_search
from tomo4d.kernels.corrections.chain import Corrections
from tomo4d.kernels.corrections.field_of_view import inspect_edges
from tomo4d.kernels.corrections.tilt import heights_needed
from tomo4d.kernels.noise import projection_noise
from tomo4d.tasks.blocks import Done
from tomo4d.tasks.exposure import Exposure

VERSION = 5
_BANDS, _BAND_ROWS = 7, 4
_PRECISE = 0.1  # columns
_CERTAIN_TILT = np.radians(0.1)  # a fit with a smaller error needs no confirming
_POOLING_GAIN = 1.5  # the most by which many time points divide the error of a tilt
_MOST_BLANK = 0.3  # of the views that are matched


@dataclass(frozen=True)
class Alignment:
    """One time point's geometry, in unbinned pixels."""

    center: float  # at the detector's middle row
    error: float | None  # None if the user gave the centre; infinite if nothing matched
    tilt: float
    air_level: float | np.ndarray  # for all projections, or for each
    wide_sample: bool

    @property
    def sure(self) -> bool:
        return self.error is None or self.error <= center.SURE_WITHIN


def bands(rows: range) -> list[np.ndarray]:
    shares = np.array_split(np.asarray(rows), min(_BANDS, len(rows)))
    return [share[max(len(share) - _BAND_ROWS, 0) // 2 :][:_BAND_ROWS] for share in shares]


def band_sinograms(
    views: Exposure, rows: list[np.ndarray], corrections: Corrections, axis: float
) -> tuple[list[np.ndarray], dict[str, float]]:
    """For some `bands`, and each fault's share of the pixels. `axis` is in the lit columns."""
    lit, middle = views.lit, (views.images.shape[0] - 1) / 2
    spans = rows
    if corrections.tilt:
        ends = (
            middle + heights_needed(band - middle, len(lit.columns), axis, corrections.tilt)
            for band in rows
        )
        spans = [
            np.arange(max(int(low), lit.rows.start), min(int(high) + 1, lit.rows.stop))
            for low, high in ends
        ]
    held = np.unique(np.concatenate(spans))
    stack, repaired = corrections.clean(views.read(held), np)
    by_band = [
        corrections.sinograms(
            stack[np.searchsorted(held, span)], span - middle, axis, band - middle
        )
        for span, band in zip(spans, rows, strict=True)
    ]
    shares = {kind: repaired.get(kind, 0) / stack.size for kind in ("dead", "blank")}
    return by_band, shares | {"blank": shares["blank"] * stack.shape[2]}


def survey(views: Exposure, angles: np.ndarray, held: np.ndarray) -> Done:
    """`views` are the projections `held` of a time point that has `angles`."""
    rows, shape = bands(views.lit.rows), (len(views.lit.rows), len(views.lit.columns))
    corrections = Corrections(logarithmic=views.calibration is None, stripes=False)
    by_band, faults = band_sinograms(views, rows, corrections, 0)
    if 0 < faults["blank"] <= _MOST_BLANK:  # Filled in, they would match, but not at the axis.
        lines = corrections.mend(views.read(np.concatenate(rows)), np)[1]["blank"] // shape[1]
        lit = np.flatnonzero(np.bincount(lines % len(held), minlength=len(held)) <= len(rows) / 2)
        if 4 <= len(lit) < len(held):
            return survey(views.select(lit), angles[held[lit]], np.arange(len(lit)))
    found = _find_center(by_band, angles, held)
    tilt = _find_tilt(views, corrections, found)
    if slope := tilt._replace(error=tilt.error / _POOLING_GAIN).slope(shape):
        turned = band_sinograms(views, rows, replace(corrections, tilt=slope), tilt.center)[0]
        if not _confirmed(tilt, by_band, turned):
            tilt = tilt._replace(angle=0.0)  # Sparse views matched by chance.
        elif tilt.slope(shape):
            by_band, found = turned, _find_center(turned, angles, held)
    sinograms = np.concatenate(by_band)
    edges = inspect_edges(by_band, sample_seen=bool(np.isfinite(found.error)))
    trusted = np.isfinite(found.error) and faults["blank"] < 0.1
    column = found.center + views.lit.columns.start
    result: dict[str, Any] = {"center": column, "error": found.error if trusted else None}
    result |= {"unusable": sum(faults.values()), **edges._asdict()}
    result["tilt_fit"] = tilt[:2] if trusted and np.isfinite(tilt.error) else None
    brightest = -np.median(np.quantile(sinograms, 0.05, axis=(0, 2)))
    result["beam"] = 1.0 if corrections.logarithmic else float(np.exp(brightest))
    sure = trusted and found.sure
    result["shows_sample"] = bool(sure or _shows_sample(sinograms, views.angles))
    first_view = sinograms[:, 0].mean(axis=0)
    result["first_view"] = center_series.first_view(first_view, angles[held[0]], found.center)
    return Done(result | {"lopsidedness": _lopsidedness(first_view, found.center)}, [])


def _find_center(
    by_band: list[np.ndarray], angles: np.ndarray, held: np.ndarray
) -> center.Estimate:
    if (found := center.find_center(np.concatenate(by_band), angles, held)).error < _PRECISE:
        return found
    # Rows that show only air would drown a small sample in their noise.
    telling = [band for band in by_band if center.find_center(band, angles, held).error < 4]
    if len(telling) in (0, len(by_band)):
        return found
    return center.find_center(np.concatenate(telling), angles, held)


def _find_tilt(
    views: Exposure, corrections: Corrections, found: center.Estimate
) -> tilt_search.Tilt:
    lit = views.lit.rows
    if len(lit) < tilt_search.FEWEST_ROWS:
        return tilt_search.Tilt()
    picks, weights = tilt_search.facing_views(views.angles)
    rows, facing = np.asarray(lit), views.select(picks)
    whole = corrections.sinograms(corrections.clean(facing.read(rows), np)[0], rows, 0)
    pair = (weights.astype(np.float32) @ whole).swapaxes(0, 1)
    tilt = tilt_search.find_tilt(pair, found.center if np.isfinite(found.error) else None)
    off_middle = (lit.start + lit.stop - views.images.shape[0]) / 2
    return tilt._replace(center=tilt.center - off_middle * float(np.tan(tilt.angle)))


def _confirmed(tilt: tilt_search.Tilt, by_band: list[np.ndarray], turned: list[np.ndarray]) -> bool:
    """Across the true axis, rows keep their sums. The weaker a fit, the more it must steady them."""
    before, after = (
        change_of_row_sums(np.stack([band.mean(axis=0) for band in found]))
        for found in (by_band, turned)
    )
    allowed = 1.1 if abs(tilt.angle) > 10 * tilt.error else 0.85
    return tilt.error < _CERTAIN_TILT or after < allowed * before


def _shows_sample(sinograms: np.ndarray, angles: np.ndarray) -> bool:
    """Whether broad features stand clear of the noise, and change from one view to another."""
    parts = np.array_split(sinograms, 8, axis=2)
    coarse = np.stack([part.mean(axis=2) for part in parts], axis=2)
    coarse -= coarse.mean(axis=1, keepdims=True)
    noise = projection_noise(sinograms, angles) / np.sqrt(parts[0].shape[2])
    return bool(coarse.std(axis=2).mean() > 3 * noise + 1e-3)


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
    results: list[dict[str, Any]], given_center: float | None, tilt: float, level_air: bool
) -> list[Alignment]:
    """Pool the time points' surveys. A centre that the user gave holds for every time."""
    dark = without_beam(results)
    errors = [np.inf if off else r["error"] or np.inf for r, off in zip(results, dark, strict=True)]
    estimates = center_series.follow(
        [center.Estimate(r["center"], e) for r, e in zip(results, errors, strict=True)],
        [center_series.FirstView(*r["first_view"]) for r in results],
    )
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


def series_tilt(results: list[dict[str, Any]], shape: tuple[int, int]) -> float:
    """One slope for all time points, which share much of their error."""
    if not (fits := [result["tilt_fit"] for result in results if result["tilt_fit"]]):
        return 0.0
    angles, errors = np.array(fits).T
    angle = np.median(angles)
    scatter = 2 * np.median(abs(angles - angle)) / np.sqrt(len(fits))
    error = max(np.median(errors) / min(np.sqrt(len(fits)), _POOLING_GAIN), scatter)
    return tilt_search.Tilt(angle, error).slope(shape)
