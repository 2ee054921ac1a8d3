"""Whether to trust the run: each check is a sentence, and over several time points a chart."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tomo4d.io.scanned import scanned_field
from tomo4d.io.store import Image
from tomo4d.report.charts import Chart, line, over_time
from tomo4d.report.colours import hex_colour
from tomo4d.report.sampling import WHOLE, overview_step, sample, scanned, spread
from tomo4d.report.wording import counted

_MOST_POINTS = 4000
_SURE = 90  # percent
_OUTLIER = 2  # times the series' median misfit
_ABOVE_NOISE = 4  # times the noise; sound real scans reach about half of that
_INK = "#0072b2"


class Check(NamedTuple):
    name: str
    finding: str
    chart: Chart | None = None
    doubtful: bool = False


def checks(manifest: dict[str, Any], images: dict[str, Image], shown: list[int]) -> list[Check]:
    ts = spread(len(manifest["frames"]), _MOST_POINTS)
    found = [
        *_centre(manifest, ts),
        *_fit(manifest, ts),
        *_reference(manifest, ts),
        *_drift(manifest, ts),
        *_confidence(manifest, images, shown),
        *_refinement(manifest),
    ]
    return found if len(ts) > 1 else [check._replace(chart=None) for check in found]


def _range(values: Any, form: str) -> str:
    """Read back as numbers, so that 120 is not written 1.2e+02."""
    ends = (float(format(end(values), form)) for end in (np.nanmin, np.nanmax))
    return " to ".join(dict.fromkeys(f"{end:g}" for end in ends))


def _centre(manifest: dict[str, Any], ts: list[int]) -> Iterator[Check]:
    if not manifest.get("center"):
        return
    centres, errors = (np.array(manifest[key], float) for key in ("center", "center_error"))
    finding = f"Column {_range(centres, '.2f')}"
    if unsure := manifest["center_sure"].count(False):
        finding += f", unsure at {counted(unsure, 'time point')}"
    elif np.isnan(errors).all():
        finding += ", as given"
    else:
        finding += f", with a standard error of up to {np.nanmax(errors):.2f}"
    if tilt := manifest.get("tilt_degrees"):
        finding += f". A tilt of {tilt:.2f}° was corrected"
    band = [(centres + sign * 2 * errors)[ts] for sign in (-1, 1)]
    drawn = [line("centre", _INK, centres[ts], band)]
    chart = over_time("Rotation centre", "Column", "", ts, drawn, span=2)
    yield Check("Rotation centre", f"{finding}.", chart, bool(unsure))


def _fit(manifest: dict[str, Any], ts: list[int]) -> Iterator[Check]:
    misfit, noise = (100 * np.array(manifest.get(k) or [None], float) for k in ("misfit", "noise"))
    if np.isnan(misfit).all():
        return
    finding = (
        f"Projecting the middle slices gives the measured projections to within"
        f" {_range(misfit, '.2g')}% (root mean square)."
    )
    drawn = [line("misfit", _INK, misfit[ts])]
    if not np.isnan(noise).all():
        finding += f" Noise alone would give {_range(noise, '.2g')}%."
        drawn.append(line("noise alone", "#222", noise[ts], dashed=True))
    if worse := int(np.sum(misfit > _OUTLIER * np.nanmedian(misfit))):
        worst = manifest["frames"][np.nanargmax(misfit)]
        finding += (
            f" It is over twice its median at {counted(worse, 'time point')}, and worst at {worst}:"
            " the sample may have moved during that scan."
        )
    if unexplained := bool(np.any(misfit > _ABOVE_NOISE * noise)):
        finding += (
            " The volumes leave out much that was measured. The method may need more projections, or"
            " the sample, the stage or the beam may have moved."
        )
    chart = over_time("Fit to the projections", "Difference", "%", ts, drawn)
    yield Check("Fit to the projections", finding, chart, bool(worse) or unexplained)


def _shift_chart(title: str, shifts: np.ndarray, ts: list[int]) -> Chart:
    drawn = [line(axis, hex_colour(i + 1), shifts[ts, i]) for i, axis in enumerate("zyx")]
    return over_time(title, "Shift", "voxels", ts, drawn, span=2)


def _reference(manifest: dict[str, Any], ts: list[int]) -> Iterator[Check]:
    if not (matches := manifest.get("reference_match")):
        return
    shifts = np.array([own[0]["shift"] if own[0]["used"] else [None] * 3 for own in matches], float)
    unused = sum(not any(match["used"] for match in own) for own in matches)
    finding = f"It guided {len(matches) - unused:,} of {counted(len(matches), 'time point')}."
    chart = None
    if not np.isnan(shifts).all():
        furthest = np.nanmax(np.linalg.norm(shifts, axis=1))
        where = f"up to {furthest:.1f} voxels from " * bool(furthest)
        finding += f" The sample is {where}where the reference shows it."
        chart = _shift_chart("Shift from the reference", shifts, ts)
    yield Check("Reference scan", finding, chart, bool(unused))


def _drift(manifest: dict[str, Any], ts: list[int]) -> Iterator[Check]:
    """Only `learned` refinement looks for it; the others record zeros."""
    if len(ts) < 2 or "drift" not in manifest or manifest["settings"].get("refine") != "learned":
        return
    if (shifts := np.array(manifest["drift"])).any():
        finding = (
            f"The labels move by up to {np.linalg.norm(shifts, axis=1).max():.1f} voxels from the"
            " first time point. The stored volumes are not moved back."
        )
        yield Check("Drift", finding, _shift_chart("Drift of the labels", shifts, ts))
    else:
        yield Check("Drift", "None of half a voxel a time point or more was found in the labels.")


def _confidence(
    manifest: dict[str, Any], images: dict[str, Image], shown: list[int]
) -> Iterator[Check]:
    if not (image := images.get("confidence")):
        return
    step = overview_step(image)
    inside = scanned(manifest, WHOLE, step)
    unsure = (np.sum(sample(image, t, WHOLE, step)[inside] < _SURE) for t in shown)
    shares = [100 * count / max(inside.sum(), 1) for count in unsure]
    finding = f"{_range(shares, '.2g')}% of the voxels have a label that is under {_SURE}% sure."
    drawn = [line("voxels", _INK, shares)]
    chart = over_time(f"Labels under {_SURE}% sure", "Voxels", "%", shown, drawn)
    yield Check("Confidence", finding, chart)


def _refinement(manifest: dict[str, Any]) -> Iterator[Check]:
    if (changed := manifest.get("refined_voxels")) is not None:
        field, (count, depth, *_) = scanned_field(manifest), manifest["grid"]["shape"]
        share = 100 * changed / (count * len(field.scanned_slices(depth)) * field.pixels)
        said = f"It changed {counted(changed, 'label')}, {share:.2g}% of all."
        yield Check("Refinement", said if changed else "It changed no label.")
