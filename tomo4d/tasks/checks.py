"""Before any long work, trial slices settle the angles' unit and catch a scan that is misread."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, cast

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import digest
from tomo4d.io.scans.scan import Scan
from tomo4d.tasks import causes
from tomo4d.tasks.trial import FEWEST_VIEWS, Sampler, TrialViews, first_stretch, pooled

_OVERRULE = "If you know better, add --no-check."


class TimePoint(NamedTuple):
    scan: Scan
    projections: range
    name: str = ""

    @property
    def identity(self) -> str:
        """It stays the same while a scan that is being written grows."""
        scan = self.scan
        assert scan.angles is not None
        stacks = scan.projections.select(self.projections), scan.flats, scan.darks
        sources = [source for images in stacks for source in images.sources]
        files = [file for source in sources for file in source.files]
        state = (
            files if scan.being_written else ([f.stat().st_mtime_ns for f in files], repr(sources))
        )
        angles = scan.angles[self.projections.start : self.projections.stop]
        return digest(
            state, self.projections, angles, scan.projections.shape, scan.values, scan.unit_guess
        )


def _remembered[Method: Callable](method: Method) -> Method:
    """A watched series is planned anew whenever it grows, and need not be tried anew."""
    answers: dict[tuple, Any] = {}

    @wraps(method)
    def answer(self: Checks, *question: Any) -> Any:
        key = tuple(part.identity if isinstance(part, TimePoint) else part for part in question)
        if key not in answers:
            answers[key] = method(self, *question)
        return answers[key]

    return cast(Method, answer)


class Checks:
    """For one plan. It keeps what it has read and fitted, for the next question."""

    def __init__(self, folder: Path) -> None:
        self.sampler = Sampler(folder)
        self._read: dict[tuple[int, range], TrialViews] = {}

    def settle_unit(self, scans: list[Scan]) -> None:
        """The first scan whose angles have no unit decides for all such scans."""
        doubtful = [scan for scan in scans if scan.unit_guess]
        if not doubtful:
            return
        first = doubtful[0]
        assert first.angles is not None
        unit = self._unit(TimePoint(first, first_stretch(first.angles)))
        for scan in doubtful:
            assert scan.unit_guess and scan.angles is not None
            if scan.unit_guess.unit != unit:
                scan.angles = causes.other_unit(scan.angles, unit)
            scan.notes.append(f"The angles have no unit, and are taken as {unit}.")

    @_remembered
    def _unit(self, start: TimePoint) -> str:
        scan = start.scan
        assert scan.unit_guess and scan.angles is not None
        guess, likely = scan.unit_guess
        other = "radians" if guess == "degrees" else "degrees"
        log = causes.other_unit(scan.angles, other)
        ours = self._views(scan, start.projections)
        if len(ours.angles) >= FEWEST_VIEWS and not (
            likely and (ours.strict.sound or not ours.fit.poor)
        ):
            theirs = ours.with_angles(log)
            for unit, one, rival in (other, theirs, ours), (guess, ours, theirs):
                if one.explains_more_than(rival):
                    return unit
        if likely:
            return guess
        values = np.degrees(scan.angles) if guess == "degrees" else scan.angles
        raise InputError(
            f"The angles of {scan.path} run from {values.min():g} to {values.max():g} with no unit,"
            " and the projections do not tell which it is. Add --angle-unit degrees or"
            " --angle-unit radians."
        )

    @_remembered
    def scan(self, point: TimePoint, center: float | None, prefix: str = "") -> str:
        """The outcome, unless it is refused. `prefix` starts the names of its options."""
        views = self._views(point.scan, pooled(point.projections, len(point.scan.projections)))
        if len(views.angles) < FEWEST_VIEWS:
            return "It has too few projections to be checked."
        angles = f"--{prefix}angles"
        cause = causes.wrong_values(views) or causes.horizontal_axis(views)
        if not cause and not views.strict.sound:
            cause = (
                causes.wrong_unit(views)
                or causes.wrong_range(views, angles)
                or causes.wrong_order(views, angles)
                or causes.wrong_flats(views)
            )
        if not cause and center is not None:
            cause = causes.wrong_center(views, center, f"--{prefix}center")
        if cause:
            raise InputError(
                f"The projections of {point.scan.path} contradict how they are read. {cause}"
                f" {_OVERRULE}"
            )
        return _outcome(views)

    @_remembered
    def direction(self, first: TimePoint, second: TimePoint, option: str) -> None:
        pair = [self._views(point.scan, point.projections) for point in (first, second)]
        if cause := causes.wrong_direction(*pair):
            raise InputError(
                f"In {second.scan.path}, {second.name} matches {first.name} only if it {cause} Give"
                f" the true angles with {option}. {_OVERRULE}"
            )

    def _views(self, scan: Scan, projections: range) -> TrialViews:
        known = self._read.get((id(scan), projections))
        if known is None or known.log is not scan.angles:
            known = self._read[id(scan), projections] = TrialViews(self.sampler, scan, projections)
        return known


@contextmanager
def checking() -> Iterator[Checks]:
    with TemporaryDirectory() as folder:
        yield Checks(Path(folder))


def _outcome(views: TrialViews) -> str:
    fit = views.strict if views.strict.sound else views.fit
    fit = views.best if fit.poor else fit
    if fit.variation < 2 * fit.noise:
        return "A trial slice shows too little beside the noise to check the scan."
    said = f"A trial slice leaves {fit.ratio:.1f} times the noise unexplained"
    if fit.poor:
        return (
            f"{said}. None of the usual mistakes accounts for that; the sample, stage or beam may"
            " have moved."
        )
    return f"{said}, so the projections agree with each other."
