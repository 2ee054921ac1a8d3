"""`watch --series`: the scans in a folder are one series, labelled as its time points arrive."""

import logging
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tomo4d.cluster.workers import Workers
from tomo4d.errors import InputError
from tomo4d.io.scans.arrivals import Arrivals
from tomo4d.io.scans.opening import open_scans
from tomo4d.io.scans.scan import Scan
from tomo4d.io.scans.tiff_names import in_order
from tomo4d.io.workspace import Workspace
from tomo4d.jobs import tomography
from tomo4d.jobs.catalogue import directly
from tomo4d.jobs.stages import absolute, finish
from tomo4d.jobs.watching import Event, event, job_for, job_settings, other_inputs, watched_folder
from tomo4d.settings.tomography import RunSettings
from tomo4d.tasks.labelling import with_model_settings
from tomo4d.tasks.plan import Plan, make_plan

_UNAMBIGUOUS = 3  # half turns; two could still be one full scan
_LATER = "refine", "mesh", "report"  # They take in the whole series, so they wait for a pause.


class SeriesWatch:
    """Making one checks its settings. `events` then does the work."""

    def __init__(self, folder: str | Path, settings: Any) -> None:
        if settings.frames:
            raise InputError("--series takes every time point, so it has no --frames.")
        self._folder, self._out = watched_folder(folder, settings)
        inputs = Workspace(self._out).manifest().get("inputs", [])
        self._earlier = [Path(item["path"]) for item in inputs]
        self._polling, self._job, self._each = (
            settings,
            job_for(settings).name,
            absolute(job_settings(settings)),
        )
        if isinstance(self._each, RunSettings):
            self._each = with_model_settings(self._each)
        self._members: list[Path] = []
        self._stored, self._concluded = 0, True
        skip = other_inputs(settings) | {self._out}
        self._arrivals = Arrivals(self._folder, settings, self._read, skip, follow=True)

    def _read(self, path: Path) -> list[Scan]:
        """Beside the first scan, whose flats and darks it may need."""
        first = [str(member) for member in self._members[:1] if member != path]
        scans = open_scans([*first, str(path)], self._each)
        return [scan for scan in scans if not first or not scan.path.is_relative_to(first[0])]

    def events(self) -> Generator[Event]:
        idle, fresh = self._polling.idle, dict[Path, bool]()
        with closing(Workers(self._each)) as workers, _each_message_once():
            yield event("watching", self._folder, self._out)
            while True:
                for arrival in self._arrivals.poll():
                    if arrival.state in ("complete", "growing"):
                        fresh[arrival.path] = arrival.state == "growing"
                    else:
                        yield event(arrival.state, arrival.path, message=arrival.reason)
                if ready := {path: fresh.pop(path) for path in self._in_turn() if path in fresh}:
                    yield from self._take(ready, workers)
                quiet = self._arrivals.quiet_seconds()
                ending = idle is not None and quiet > idle
                if ending and fresh:  # What they waited for never came.
                    yield from self._take(fresh, workers)
                if quiet > 0 and not self._concluded:
                    yield from self._take({}, workers)
                if ending:
                    return
                time.sleep(self._polling.poll)

    def _in_turn(self) -> list[Path]:
        """A scan waits for those before it, so that time points keep their numbers."""
        ready, later = self._arrivals.queue()
        # After a restart, what OUT holds already is taken all at once.
        resuming = not self._members and any(
            e.is_relative_to(p) for p in later for e in self._earlier
        )
        return [] if resuming else ready

    def _take(self, new: dict[Path, bool], workers: Workers) -> Iterator[Event]:
        """Add scans, each with whether it is still growing. With none, refine and report."""
        members = in_order(list({*self._members, *new}))
        try:
            yield from self._store(members, workers, conclude=not new)
        except InputError as error:
            self._concluded = self._concluded or not new
            blamed = (
                {path: why for path in new if (why := self._misfit(members[0], path))}
                or {path: str(error) for path in new if str(path) in str(error)}
                or dict.fromkeys(new or [self._folder], str(error))
            )
            for path, why in blamed.items():
                yield event("waiting" if new.get(path) else "failed", path, self._out, why)
            if others := {path: growing for path, growing in new.items() if path not in blamed}:
                yield from self._take(others, workers)

    def _misfit(self, first: Path, path: Path) -> str:
        try:
            make_plan(self._with([*dict.fromkeys([first, path])]), [])
        except InputError as error:
            return str(error)
        return ""

    def _with(self, members: list[Path]) -> Any:
        return self._each.model_copy(update={"scans": list(map(str, members))})

    def _store(self, members: list[Path], workers: Workers, conclude: bool) -> Iterator[Event]:
        settings = self._with(members)
        plan = _whole_time_points(make_plan(settings, []), bool(settings.projections_per_frame))
        count = len(plan.series.frames)
        if conclude or count != self._stored or not plan.series.scans[-1].being_written:
            stages = tomography.RUN if self._job == "run" else tomography.RECONSTRUCT
            now = {name: stage for name, stage in stages.items() if conclude or name not in _LATER}
            with tomography.started(self._job, settings, tomography.Growth(plan, workers)) as run:
                finish(run, now, directly)
            self._concluded = conclude
        self._members, before, self._stored = members, self._stored, count
        for number in range(before, count):
            scan = plan.series.scans[plan.series.frames[number].scan]
            yield event("stored", scan.path, self._out, f"Time point {number}.") | {"frame": number}
        if conclude:
            yield event("done", self._folder, self._out, f"{count} time points.")


def _whole_time_points(plan: Plan, counted: bool) -> Plan:
    """Without a given count, the angles so far may end in what only looks like a time point."""
    frames, last = plan.series.frames, len(plan.series.scans) - 1
    if counted or not plan.series.scans[last].being_written:
        return plan
    own = [frame.projections for frame in frames if frame.scan == last]
    unsure = len(own) if len(own) < _UNAMBIGUOUS else int(len(own[-1]) < len(own[-2]))
    if not (frames := frames[: len(frames) - unsure]):
        raise InputError(
            f"It takes {_UNAMBIGUOUS} half turns to tell where time points end. With"
            " --projections-per-frame, the first is stored at once."
        )
    return replace(plan, series=replace(plan.series, frames=frames, chosen=range(len(frames))))


@contextmanager
def _each_message_once() -> Iterator[None]:
    """Every new time point goes through the same stages, which would say the same things."""
    logger, said = logging.getLogger("tomo4d"), set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        known = record.getMessage() in said
        said.add(record.getMessage())
        return not known

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)
