"""Telling the user which pixels the corrections filled in."""

from collections import Counter

from tomo4d.tasks.findings import time_points
from tomo4d.tasks.run import Progress, Run

_MANY_DEAD = 0.02


def tell_repairs(run: Run, part: Progress, results: list[dict[str, int]]) -> None:
    """`results` are those of every slab, in order."""
    by_frame = {number: Counter[str]() for number in part.series.chosen}
    repaired, slabs = run.manifest["repaired"], len(results) // len(by_frame)
    for at, result in enumerate(results):
        by_frame[part.series.chosen[at // slabs]].update(result)
        repaired.update(result)
    _warn_of_repairs(run, part, by_frame)
    kinds = {"dead": "pixels without a usable value", "zingers": "zinger pixels"}
    kinds["saturated"] = "saturated pixels"
    filled = [f"{repaired[kind]:,} {said}" for kind, said in kinds.items() if repaired[kind]]
    if part is run.volumes and filled:
        run.note(f"{' and '.join(filled)} were filled in from their neighbours.")


def _warn_of_repairs(run: Run, part: Progress, by_frame: dict[int, Counter[str]]) -> None:
    if blank := [number for number, counts in by_frame.items() if counts["blank"]]:
        run.warn(
            f"Some projections of {time_points(run, part, blank)} had no beam, and were filled in "
            "from those around them."
        )
    rows, columns = (
        len(run.plan.grid.detector_rows(slice(None))),
        part.series.scans[0].projections.shape[1],
    )
    most = _MANY_DEAD * rows * columns * part.series.projections
    if starved := [number for number, counts in by_frame.items() if counts["dead"] > most]:
        run.warn(
            f"Over {_MANY_DEAD:.0%} of the pixels of {time_points(run, part, starved)} have no counts. "
            "Where the beam does not get through, values are too low and detail is lost."
        )
