"""Everything that can be decided before work starts: the time points and the grid."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.scans.opening import open_scans
from tomo4d.io.scans.scan import MAX_SIDE, Scan
from tomo4d.io.scans.translations import check_reference_position
from tomo4d.kernels import time_points
from tomo4d.kernels.angles import missing_wedge
from tomo4d.kernels.corrections.paganin import blur_length_px
from tomo4d.report.wording import counted
from tomo4d.settings.base import box, span
from tomo4d.settings.tomography import ReconstructSettings, ScanSettings
from tomo4d.tasks.checks import Checks, TimePoint, checking
from tomo4d.tasks.trial import Sampler

MAX_FRAMES = 100_000
_DENSER = 4  # times the usual projections, for a time point to look like a reference
_OFFSET_AXIS = 0.1  # of the detector's width, from its middle
_SLAB_VOXELS = 1 << 24


class Frame(NamedTuple):
    scan: int
    projections: range
    time: float | None  # seconds since the series' first time point


@dataclass(frozen=True)
class Series:
    """The time points of some scans: the experiment's, or the reference scans, one each."""

    scans: list[Scan]
    frames: list[Frame]
    chosen: range
    center: float | None
    offset_axis: float | None  # its rough column, if a time point needs a full turn

    def angles(self, number: int) -> np.ndarray:
        scan, projections, _ = self.frames[number]
        angles = self.scans[scan].angles
        assert angles is not None
        return angles[projections.start : projections.stop]

    @property
    def projections(self) -> int:
        """In a usual time point."""
        return int(np.median([len(frame.projections) for frame in self.frames]))


@dataclass(frozen=True)
class Grid:
    """In binned pixels, apart from `full_size`."""

    bin: int
    full_size: int
    box: tuple[range, range, range]
    depth: int
    pixel_size_mm: float | None  # unbinned

    @property
    def size(self) -> int:
        return self.full_size // self.bin

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.box[0]), len(self.box[1]), len(self.box[2])

    @property
    def voxel_size_mm(self) -> float | None:
        return self.pixel_size_mm and self.pixel_size_mm * self.bin

    def detector_rows(self, slices: slice) -> np.ndarray:
        chosen = self.box[0][slices]
        return np.arange(chosen.start * self.bin, chosen.stop * self.bin)


@dataclass(frozen=True)
class Plan:
    series: Series
    references: Series | None
    grid: Grid

    @property
    def scans(self) -> list[Scan]:
        return self.series.scans + (self.references.scans if self.references else [])


def make_plan(settings: ReconstructSettings, others: list[str]) -> Plan:
    """`others` are further inputs, such as the labels, that a glob must not take for scans."""
    with checking() as checks:
        return _plan(settings, others, checks)


def _plan(settings: ReconstructSettings, others: list[str], checks: Checks) -> Plan:
    skip = {
        Path(name.partition("::")[0]).expanduser().resolve() for name in [settings.out, *others]
    }
    references = None
    if settings.reference:
        references = _open_references(settings, frozenset(skip), checks)
        skip |= {scan.path.resolve() for scan in references.scans if scan.path.is_file()}
        skip |= {
            f.resolve()
            for s in references.scans
            for source in s.projections.sources
            for f in source.files[:1]
        }
    scans = open_scans(settings.scans, settings, frozenset(skip))
    checks.settle_unit(scans)
    series = _cut(scans, settings, settings.frames, checks.sampler)
    first = series.scans[0]
    for scan in series.scans[1:] + (references.scans if references else []):
        if scan.projections.shape != first.projections.shape:
            raise InputError(
                f"{scan.path} has {scan.projections.shape} pixels, but {first.path} has"
                f" {first.projections.shape}. They must share one detector grid."
            )
        if (
            first.pixel_size_mm
            and scan.pixel_size_mm
            and abs(scan.pixel_size_mm / first.pixel_size_mm - 1) > 0.01
        ):
            raise InputError(
                f"{scan.path} and {first.path} give different pixel sizes. If one is wrong, set"
                " --pixel-size."
            )
    for scan in references.scans if references and not settings.ignore_translations else []:
        check_reference_position(scan, series.scans)
    plan = Plan(series, references, _grid(series, references, settings))
    for scan in plan.scans:
        phase_length_px(scan, plan.grid, settings)
    if settings.check:
        for scan, outcome in check(plan, checks):
            scan.notes.append(outcome)
    return plan


def check(plan: Plan, checks: Checks) -> list[tuple[Scan, str]]:
    """Refuse a misread scan, or say how well each one that was tried fits.

    Those are the first time point and the next, the last file, and the references.
    """

    def point(series: Series, number: int, name: str = "") -> TimePoint:
        scan, projections, _ = series.frames[number]
        return TimePoint(series.scans[scan], projections, name or f"time point {number}")

    series, references = plan.series, plan.references
    _check_order(series)
    first, last = point(series, series.chosen[0]), point(series, series.chosen[-1])
    ends = [first] if last.scan is first.scan else [first, last]
    outcomes = [(end.scan, checks.scan(end, series.center)) for end in ends]
    if len(series.chosen) > 1:
        checks.direction(first, point(series, series.chosen[0] + 1), "--angles FILE")
    for number in references.chosen if references else []:
        assert references
        reference = point(references, number, "the reference")
        outcomes.append((reference.scan, checks.scan(reference, references.center, "reference-")))
        checks.direction(first, reference, "--reference-angles")
    return outcomes


def _check_order(series: Series) -> None:
    """Clocks that start again in each file overlap, and so say nothing of the order."""
    for earlier, later in pairwise(series.scans):
        if earlier.times is None or later.times is None:
            continue
        if later.times.max() < earlier.times.min():
            raise InputError(
                f"{later.path} is stamped earlier than {earlier.path.name}, but comes after it."
                " List the scans one by one, in the order in which they were taken. If the clock"
                " is wrong, add --no-check."
            )


def _open_references(
    settings: ReconstructSettings, skip: frozenset[Path], checks: Checks
) -> Series:
    """A reference is one time point, and keeps its own flats and angles where it has them."""
    own = {"center": settings.reference_center, "angles": settings.reference_angles}
    plain = settings.model_copy(update=own)
    scans = [
        scan
        for pattern in settings.reference
        for scan in open_scans([pattern], plain, skip, spare=True)
    ]
    for scan in scans:
        checks.settle_unit([scan])
    frames = [Frame(index, range(len(scan.projections)), None) for index, scan in enumerate(scans)]
    _check_center(plain.center, scans[0], "--reference-center")
    offset_axis = _offset_axis(scans[0], plain.center, checks.sampler)
    return Series(scans, frames, range(len(frames)), plain.center, offset_axis)


def _check_center(given: float | None, scan: Scan, option: str) -> None:
    columns = scan.projections.shape[1]
    if given is not None and not 0 <= given <= columns - 1:
        raise InputError(
            f"{option} {given:g} is off the detector, whose columns are 0 to {columns - 1}."
        )


def _cut(scans: list[Scan], settings: ScanSettings, wanted: str | None, sampler: Sampler) -> Series:
    _check_center(settings.center, scans[0], "--center")
    offset_axis = _offset_axis(scans[0], settings.center, sampler)
    frames = []
    for index, scan in enumerate(scans):
        assert scan.angles is not None
        count = len(scan.angles)
        cut = time_points.cut(scan.angles, np.pi if offset_axis is None else 2 * np.pi)
        if size := settings.projections_per_frame or (settings.frame_step and len(cut.frames[0])):
            if size > count:
                raise InputError(
                    f"--projections-per-frame is {size}, but {scan.path} has only {count}"
                    " projections."
                )
            cut = time_points.windows(count, size, settings.frame_step or size)
        scan.notes.append(
            f"Its {count} projections make {counted(len(cut.frames), 'time point')}"
            f" ({cut.pattern})."
        )
        first = scan.angles[cut.frames[0].start : cut.frames[0].stop]
        if offset_axis is not None and missing_wedge(first, 2 * np.pi):
            raise InputError(
                f"The axis of {scan.path} is offset, so each half turn sees half the sample, but "
                f"{len(first)} projections are less than a full turn. Raise --projections-per-frame, "
                "or leave it out."
            )
        if cut.unused:
            scan.notes.append(
                f"{cut.unused} projections do not fill a time point, and are left out."
            )
        if wedge := max(
            missing_wedge(scan.angles[f.start : f.stop]) for f in cut.frames[:MAX_FRAMES]
        ):
            scan.warnings.append(
                f"{scan.path.name} has a missing wedge of up to {np.degrees(wedge):.0f}°, which"
                " distorts shapes and lowers values."
            )
        frames += [
            Frame(
                index, f, None if scan.times is None else float(scan.times[f.start : f.stop].mean())
            )
            for f in cut.frames
        ]
    if len(frames) > MAX_FRAMES:
        raise InputError(f"That makes {len(frames):,} time points; the limit is {MAX_FRAMES:,}.")
    densest = max(frames, key=lambda frame: len(frame.projections))
    if len(densest.projections) >= _DENSER * median_low(len(f.projections) for f in frames):
        dense = scans[densest.scan]
        dense.warnings.append(
            f"{dense.path.name} has far more projections than the other time points. If it is the"
            " reference, give it with --reference."
        )
    times = np.array([frame.time for frame in frames], float)
    timed = np.isfinite(times).all() and (np.diff(times) > 0).all()
    if (backwards := np.flatnonzero(np.diff(times) < 0)).size:
        late = scans[frames[backwards[0] + 1].scan]
        late.warnings.append(
            f"The clock goes back in {late.path.name}, so time points are numbered and not timed."
        )
    frames = [
        f._replace(time=round(float(t - times[0]), 6) if timed else None)
        for f, t in zip(frames, times, strict=True)
    ]
    chosen = range(len(frames))[span(wanted or ":", stepped=True)]
    if not chosen:
        raise InputError(f"--frames {wanted} selects nothing: there are {len(frames)} time points.")
    return Series(scans, frames, chosen, settings.center, offset_axis)


def _offset_axis(scan: Scan, given: float | None, sampler: Sampler) -> float | None:
    """The axis's column, if the scan makes full turns and the sample overhangs the axis's side."""
    assert scan.angles is not None
    first = time_points.cut(scan.angles, 2 * np.pi).frames[0]
    if missing_wedge(scan.angles[first.start : first.stop], 2 * np.pi):
        return None
    found, lit = sampler.survey(scan, first), sampler.source(scan).lit.columns
    column = found["center"] if given is None else given
    off_middle = column - (lit[0] + lit[-1]) / 2
    if abs(off_middle) < _OFFSET_AXIS * len(lit) or not found["covered"][int(off_middle > 0)]:
        return None
    scan.notes.append(
        f"The axis is offset, near column {column:.0f}, so a time point takes a full turn and the"
        " slices are wider than the detector."
    )
    return column


def _grid(series: Series, references: Series | None, settings: ReconstructSettings) -> Grid:
    height, size = series.scans[0].projections.shape
    if series.offset_axis is not None:
        # Rounded up, so that a slightly different centre still fits the same OUT.
        size = -(-int(2 * max(series.offset_axis, size - 1 - series.offset_axis) + 1) // 16) * 16
    factor, rows = settings.bin, span(settings.rows or ":")
    if height < factor or size < 8 * factor or size > MAX_SIDE:
        raise InputError(
            f"{height} rows of {size} columns cannot be binned by {factor}: slices must be 8 to"
            f" {MAX_SIDE} wide, and one row deep."
        )
    sides = box(settings.roi or ":,:,:")
    for side, length, name in zip(
        [rows, *sides], [height, height, size, size], ["--rows", *["--roi"] * 3], strict=True
    ):
        if max(side.stop or 0, (side.start or 0) + 1) > length:
            raise InputError(
                f"{name} {getattr(settings, name[2:])} reaches outside the volume, which is"
                f" {height}×{size}×{size} (z, y, x)."
            )
    sides[0] = slice(
        max(rows.start or 0, sides[0].start or 0), min(rows.stop or height, sides[0].stop or height)
    )
    z, y, x = (
        range(
            (side.start or 0) // factor, min(-(-(side.stop or length) // factor), length // factor)
        )
        for side, length in zip(sides, [height, size, size], strict=True)
    )
    if not (z and y and x):
        raise InputError("--rows, --roi and --bin together leave nothing to reconstruct.")
    scans = series.scans + (references.scans if references else [])
    longest = max(
        len(frame.projections)
        for frame in series.frames + (references.frames if references else [])
    )
    depth = slab_depth(max(len(y) * len(x), longest * size * factor))
    return Grid(
        factor,
        size,
        (z, y, x),
        depth,
        next((s.pixel_size_mm for s in scans if s.pixel_size_mm), None),
    )


def slab_depth(values_per_slice: int) -> int:
    return next((depth for depth in (64, 32) if depth * values_per_slice <= _SLAB_VOXELS), 16)


def phase_length_px(scan: Scan, grid: Grid, settings: ReconstructSettings) -> float | None:
    if settings.paganin is None:
        return None
    if scan.values == "attenuation":
        raise InputError(f"--paganin needs intensities, but {scan.path} holds line integrals.")
    energy, distance, pixel = (
        settings.energy or scan.energy_kev,
        settings.distance or scan.distance_mm,
        grid.pixel_size_mm,
    )
    if not (energy and distance and pixel):
        missing = [
            o
            for o, value in (
                ("--energy", energy),
                ("--distance", distance),
                ("--pixel-size", pixel),
            )
            if not value
        ]
        raise InputError(
            f"--paganin needs {' and '.join(missing)}, which {scan.path} does not give."
        )
    return blur_length_px(energy, distance, settings.paganin, pixel)
