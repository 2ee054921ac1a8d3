"""Telling the user what the survey found, and refusing what would give a wrong result."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.kernels.center import SURE_WITHIN
from tomo4d.tasks import survey
from tomo4d.tasks.exposure import Source
from tomo4d.tasks.run import Progress, Run

_JUMP = 2.0  # columns between consecutive time points
_FAR_OFF = 2.0  # columns of error in the centre, beyond which no slice is worth making
_FEWEST_COLUMNS = 32  # A narrower scan has too little in it to match, whatever its centre.
_STALLED = 0.25  # of how much the views of another time point change
# The most that may be filled in. They are shares of the projections, the pixels or the attenuation.
_MOST_BLANK, _LONGEST_BLANK, _MOST_STARVED = 0.1, 0.05, 0.1
_MOST_LOST_AIR, _MOST_HIDDEN = 0.05, 0.15

type Results = dict[int, dict[str, Any]]  # by time point


def time_points(run: Run, part: Progress, numbers: Sequence[int]) -> str:
    if part is run.reference or len(part.series.frames) == 1:
        return part.series.scans[part.series.frames[numbers[0]].scan].path.name
    listed = ", ".join(map(str, numbers[:10])) + (
        f" and {len(numbers) - 10} more" if numbers[10:] else ""
    )
    return f"time point{'s' * (len(numbers) > 1)} {listed}"


def describe_slits(run: Run, source: Source) -> None:
    scan, (rows, columns) = source.scan, source.lit
    height, width = scan.projections.shape
    if not np.isin(run.plan.grid.detector_rows(slice(None)), rows).any():
        raise InputError(
            f"The chosen rows of {scan.path} have no beam. Choose within --rows"
            f" {rows.start}:{rows.stop}."
        )
    whose = scan.path.name if len(run.plan.scans) < 10 else "The series"
    if len(columns) < width:
        run.note(
            f"{whose} has beam in columns {columns[0]} to {columns[-1]}; the rest are left out."
        )
    if len(rows) < height:
        run.note(f"{whose} has beam in rows {rows[0]} to {rows[-1]}; the other slices are empty.")


def describe(run: Run, part: Progress, results: Results, beams: Results, refusing: bool) -> None:
    """`results` are the surveys. Unless it is `refusing`, a fault that ends a run is only named."""
    if all(result["unusable"] > 0.5 for result in results.values()):
        raise InputError(
            f"Most pixels of {part.series.scans[0].path} are no brighter than its darks. If the "
            "projections are already normalised, add --values transmission or --values attenuation."
        )
    for fault in (
        *_lost_beam(run, part, results, beams),
        *_saturation(run, part, beams),
        *_starvation(run, part, beams),
        *_stalls(run, part, beams),
        *_mirrored_views(part, results),
        *_lost_center(run, part, results),
    ):
        if refusing:
            raise InputError(f"{fault} To go on all the same, add --no-check.")
        run.warn(fault)
    found = list(part.alignments.values())
    prefix = "reference_" if part is run.reference else ""
    whose, option = _whose(run, part)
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
    if jumps := _jumps(run, part):
        run.warn(
            f"The centre jumps at {time_points(run, part, jumps)}, and is followed. To see that the"
            " stage moved and not the sample, check with `tomo4d preview --frame`."
        )
    if tilt := run.manifest[f"{prefix}tilt_degrees"]:
        run.note(f"The {whose} axis is tilted by {tilt:.2f}°, so the projections are rotated.")
    levels = np.concatenate([np.ravel(a.air_level) for a in found])
    if levels.any():
        span = f"{levels.min():.3g} to " * bool(np.ptp(levels) > 0.005) + f"{levels.max():.3g}"
        run.note(
            f"The air beside the sample has a line integral of {span} in the {whose} "
            "projections, which is subtracted."
        )
    if any(a.wide_sample for a in found) and part.series.offset_axis is None:
        run.note(
            f"The sample reaches past the detector's edge in the {whose} projections, so they are "
            "continued outwards. Values there may have an offset."
        )


def _whose(run: Run, part: Progress) -> tuple[str, str]:
    """The possessive, and the option that sets its centre."""
    if part is run.reference:
        return "reference's", "--reference-center"
    return "series'" if len(part.series.frames) > 1 else "scan's", "--center"


def _remedy(run: Run, part: Progress, bad: Sequence[int]) -> str:
    """A sentence that offers the longest stretch of time points without the `bad` ones."""
    chosen = part.series.chosen
    ends = [chosen.start - chosen.step, *bad, chosen[-1] + chosen.step]
    before, after = max(pairwise(ends), key=lambda pair: pair[1] - pair[0])
    if part is run.reference or after - before <= chosen.step:
        return ""
    step = f":{chosen.step}" * (chosen.step > 1)
    return f" Reconstruct the others with --frames, such as --frames {before + chosen.step}:{after}{step}."


def _lost_beam(run: Run, part: Progress, results: Results, beams: Results) -> Iterator[str]:
    dark = dict(zip(results, survey.without_beam(list(results.values())), strict=True))
    bad = [
        number
        for number, beam in beams.items()
        if (dark[number] and max(beam["starved"]) > 0.9)
        or results[number]["beam"] < 0.05 * max(result["beam"] for result in results.values())
        or beam["blank"] > max(_MOST_BLANK * len(part.series.angles(number)), 1)
        or beam["blank_in_a_row"] > max(_LONGEST_BLANK * len(part.series.angles(number)), 2)
    ]
    if bad:
        yield (
            f"The beam was off for too much of {time_points(run, part, bad)} to fill in."
            + (
                _remedy(run, part, bad)
                or " Take those projections and their angles out of the scan."
            )
        )


def _saturation(run: Run, part: Progress, beams: Results) -> Iterator[str]:
    clipped = {n: beam["saturated"] for n, beam in beams.items() if "saturated" in beam}
    lost = [n for n, shares in clipped.items() if shares["air"] > _MOST_LOST_AIR]
    hidden = [n for n, shares in clipped.items() if shares["sample"] > _MOST_HIDDEN]
    if not (bad := hidden or lost):
        return
    why = (
        "and too much of the sample may lie in them. It needs a shorter exposure."
        if hidden
        else "the air among them, so the beam's level is unknown and values would be too low. It"
        " needs a shorter exposure."
    )
    share = max(clipped[number]["pixels"] for number in bad)
    yield (
        f"Up to {share:.0%} of the pixels of {time_points(run, part, bad)} are saturated, {why}"
        + _remedy(run, part, bad)
    )


def _starvation(run: Run, part: Progress, beams: Results) -> Iterator[str]:
    first, last = run.plan.grid.detector_rows(slice(None))[[0, -1]]
    bad = []
    for number, beam in beams.items():
        bands = survey.bands(part.sources[part.series.frames[number].scan].lit.rows)
        away = np.array([max(first - band[-1], band[0] - last, 0) for band in bands])
        if np.array(beam["starved"])[away == away.min()].min() > _MOST_STARVED:
            bad.append(number)
    if bad:
        yield (
            f"Over {_MOST_STARVED:.0%} of the pixels of {time_points(run, part, bad)} have no"
            " counts, so the sample is opaque or the darks are too bright. Check --darks, or choose"
            " thinner parts with --rows." + _remedy(run, part, bad)
        )


def _jumps(run: Run, part: Progress) -> list[int]:
    pairs = pairwise(part.alignments.items() if part is run.volumes else [])
    return [number for (_, a), (number, b) in pairs if abs(a.center - b.center) > _JUMP]


def _stalls(run: Run, part: Progress, beams: Results) -> Iterator[str]:
    """Views that do not change also match their own mirror images, about some other column."""
    numbers, (least, usual) = (
        np.array(list(beams)),
        np.transpose([b["turning"] for b in beams.values()]),
    )
    still, jumps = usual < _STALLED * usual.max(), np.array(_jumps(run, part))
    if np.isin([jumps, jumps - part.series.chosen.step], numbers[still]).any():
        bad = numbers[least < 1.3 * usual[still].max()].tolist()
        yield (
            f"The stage stalled in {time_points(run, part, bad)}: the views stop changing while the"
            " logged angles go on." + _remedy(run, part, bad)
        )


def _lost_center(run: Run, part: Progress, results: Results) -> Iterator[str]:
    bad = [n for n, found in part.alignments.items() if (found.error or 0) > _FAR_OFF]
    wide = part.series.scans[0].projections.shape[1] >= _FEWEST_COLUMNS
    if wide and any(results[number]["shows_sample"] for number in bad):
        whose, option = _whose(run, part)
        yield (
            f"The {whose} centre cannot be found, since opposite views do not match. Check the"
            f" angles, or pick the centre from `tomo4d preview` and give {option}."
        )


def _mirrored_views(part: Progress, results: Results) -> Iterator[str]:
    """Time points that start at one angle should start with one view, not with its mirror image."""
    likeness = []
    for (one, first), (other, second) in pairwise(results.items()):
        a, b = np.array(first["lopsidedness"]), np.array(second["lopsidedness"])
        turned = part.series.angles(one)[0] - part.series.angles(other)[0]
        sure = max(first["error"] or np.inf, second["error"] or np.inf) <= SURE_WITHIN
        if sure and np.cos(turned) > 0.99 and a.any() and b.any():
            likeness.append(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    if likeness and np.median(likeness) < -0.9:
        yield (
            "Consecutive time points start at the same logged angle, but with mirrored views, so "
            "every second volume would be turned or mirrored. The stage kept turning, or turned "
            "back. Give its true angles with --angles FILE."
        )
