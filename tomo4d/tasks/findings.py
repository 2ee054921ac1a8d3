"""Telling the user what the survey found, and what in it looks wrong."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.tasks import survey
from tomo4d.tasks.run import Progress, Run

_JUMP = 2.0  # columns between consecutive time points


def time_points(run: Run, part: Progress, numbers: Sequence[int]) -> str:
    if part is run.reference or len(part.series.frames) == 1:
        return part.series.scans[part.series.frames[numbers[0]].scan].path.name
    listed = ", ".join(map(str, numbers[:10])) + (
        f" and {len(numbers) - 10} more" if numbers[10:] else ""
    )
    return f"time point{'s' * (len(numbers) > 1)} {listed}"


def describe(run: Run, part: Progress, results: dict[int, dict[str, Any]]) -> None:
    _check_beam(run, part, results)
    _check_turning(run, part, results)
    found = list(part.alignments.values())
    prefix = "reference_" if part is run.reference else ""
    whose = "reference's" if prefix else "series'" if len(part.series.frames) > 1 else "scan's"
    option = f"--{prefix.replace('_', '-')}center"
    run.manifest[f"{prefix}center"] = [a.center for a in found]
    run.manifest[f"{prefix}center_error"] = [
        round(a.error, 3) if a.error and a.error < np.inf else None for a in found
    ]
    run.manifest[f"{prefix}center_sure"] = [a.sure for a in found]
    run.manifest[f"{prefix}tilt_degrees"] = round(float(np.degrees(np.arctan(found[0].tilt))), 4)

    low, high = min(a.center for a in found), max(a.center for a in found)
    where = f"{low:.2f}" if high - low < 0.01 else f"{low:.2f} to {high:.2f}"
    error = max(a.error or 0 for a in found)
    if not all(a.sure for a in found):
        why = (
            f"it may be off by {2 * error:.1f}" if error < np.inf else "opposite views do not match"
        )
        run.warn(
            f"The {whose} centre is unsure: {why}. Column {where} is used. Check it with "
            f"`tomo4d preview`, then give {option}."
        )
    elif error:
        run.note(f"The {whose} centre is column {where} (± {error:.2f}).")
    pairs = pairwise(part.alignments.items() if not prefix else [])
    if jumps := [number for (_, a), (number, b) in pairs if abs(a.center - b.center) > _JUMP]:
        run.warn(
            f"The centre jumps at {time_points(run, part, jumps)}. The stage may have stalled or "
            "the sample moved; check with `tomo4d preview --frame`."
        )
    if tilt := survey.series_tilt(list(results.values())):
        remedy = (
            "each row is shifted to match"
            if found[0].tilt
            else f"leave out {option} to correct that"
        )
        run.warn(f"The {whose} axis is tilted by {np.degrees(np.arctan(tilt)):.2f}°; {remedy}.")
    if level := max((a.air_level for a in found), key=abs):
        run.note(
            f"The air beside the sample has a line integral of {level:.3g} in the {whose} "
            "projections, which is subtracted."
        )
    if any(a.wide_sample for a in found) and part.series.offset_axis is None:
        run.note(
            f"The sample reaches past the detector's edge in the {whose} projections, so they are "
            "continued outwards. Values there may have an offset."
        )


def _check_beam(run: Run, part: Progress, results: dict[int, dict[str, Any]]) -> None:
    if all(result["unusable"] > 0.5 for result in results.values()):
        raise InputError(
            f"Most pixels of {part.series.scans[0].path} are no brighter than its darks. If the "
            "projections are already normalised, add --values transmission or --values attenuation."
        )
    dark = [
        n
        for n, off in zip(results, survey.without_beam(list(results.values())), strict=True)
        if off
    ]
    if dark := [number for number in dark if number in part.series.chosen]:
        run.warn(
            f"The beam was off for much of {time_points(run, part, dark)}. Those volumes and labels "
            "are not to be trusted."
        )


def _check_turning(run: Run, part: Progress, results: dict[int, dict[str, Any]]) -> None:
    """Time points that start at one angle should start with one view, not with its mirror image."""
    likeness = []
    for (one, first), (other, second) in pairwise(results.items()):
        a, b = np.array(first["lopsidedness"]), np.array(second["lopsidedness"])
        turned = part.series.angles(one)[0] - part.series.angles(other)[0]
        if np.cos(turned) > 0.99 and a.any() and b.any():
            likeness.append(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    if likeness and np.median(likeness) < -0.9:
        run.warn(
            "Consecutive time points start at the same logged angle, but with mirrored views. If "
            "the stage kept turning, give its cumulative angles with --angles; otherwise every "
            "second volume is turned by 180°."
        )
