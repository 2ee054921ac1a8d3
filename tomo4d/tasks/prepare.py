"""The stages before reconstruction: averaging flats, unpacking, and finding the axis."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tomo4d.io.files import digest, fingerprint, modified
from tomo4d.io.scans.scan import Scan
from tomo4d.kernels.center import views_needed
from tomo4d.kernels.corrections import zingers
from tomo4d.tasks import calibrate, findings, survey
from tomo4d.tasks.blocks import Block
from tomo4d.tasks.exposure import BATCH_BYTES, Source, Unpacked
from tomo4d.tasks.plan import phase_length_px
from tomo4d.tasks.run import Progress, Run


def scratch_folder(run: Run) -> Path:
    if run.settings.scratch is None:
        return run.runner.workspace.private / "scratch"
    return Path(run.settings.scratch).expanduser().absolute() / f"tomo4d-{digest(run.out)}"


def _scan_key(scan: Scan, growing: bool) -> str:
    """A `growing` scan is known by its beginning, which is all that stays the same."""
    picks = [
        [index for _, index in images.items]
        for images in (
            scan.projections.select([0]) if growing else scan.projections,
            scan.flats,
            scan.darks,
        )
    ]
    # Which array of each file is read, and along which axes; not where the file is.
    names = [
        (
            type(source).__name__,
            {k: v for k, v in vars(source).items() if k not in ("files", "rows", "shape")},
        )
        for source in scan.projections.sources + scan.flats.sources + scan.darks.sources
    ]
    reading = picks, names, scan.projections.shape, scan.flat_places, scan.values, scan.open_beam
    if growing:
        middle = np.array([scan.projections.shape[0] // 2])
        firsts = [
            images.select([0]) for images in (scan.projections, scan.flats, scan.darks) if images
        ]
        return digest(calibrate.VERSION, [images.read(middle) for images in firsts], reading)
    return digest(calibrate.VERSION, fingerprint(scan.files), modified(scan.files), reading)


def average_flats(run: Run) -> None:
    scans = [
        (part, index, scan) for part in run.parts for index, scan in enumerate(part.series.scans)
    ]
    folders = [
        run.runner.workspace.private / "flats" / f"{part.name}-{index}" for part, index, _ in scans
    ]
    blocks = [
        Block(
            folder.name,
            _scan_key(scan, run.growing and part is run.volumes),
            partial(calibrate.calibrate, scan, folder),
        )
        for (part, _, scan), folder in zip(scans, folders, strict=True)
    ]
    memory = (2 * calibrate.MOST_IMAGES + 20) * 2 * int(np.prod(scans[0][2].projections.shape))
    results = run.runner.run("calibrate", blocks, memory)
    for (part, _, scan), folder, block, result in zip(scans, folders, blocks, results, strict=True):
        for warning in result["warnings"]:
            run.warn(warning)
        calibration = (
            None
            if scan.values == "attenuation"
            else calibrate.Calibration.stored(folder, scan, result)
        )
        source = Source(scan, block.key, calibration)
        part.sources.append(replace(source, unpacked=_unpacked(run, source)))


def _unpacked(run: Run, source: Source) -> Unpacked | None:
    grid, images = run.plan.grid, source.scan.projections
    together, packed_rows = np.max([stack.packed for stack in images.sources], axis=0).tolist()
    length = phase_length_px(source.scan, grid, run.settings)
    if length is None and packed_rows <= zingers.HALO:
        return None
    height, width = images.shape
    wanted = grid.detector_rows(slice(None))
    with_halo = np.arange(
        max(wanted[0] - zingers.HALO, 0), min(wanted[-1] + 1 + zingers.HALO, height)
    )
    rows = np.union1d(with_halo, np.concatenate(survey.bands(height)))
    batch = max(BATCH_BYTES // (4 * height * width) // together, 1) * together
    name = digest(source.key, rows, batch, length, length and run.settings.remove_zingers)
    return Unpacked(scratch_folder(run) / name, batch, rows, length)


def unpack(run: Run, part: Progress, numbers: Iterable[int]) -> None:
    """Decompress, once, the projections of these time points."""
    wanted: dict[int, list[range]] = {}
    for frame in (part.series.frames[number] for number in numbers):
        wanted.setdefault(frame.scan, []).append(frame.projections)
    blocks = [
        block
        for scan, ranges in wanted.items()
        for block in part.sources[scan].unpacking(
            np.concatenate(ranges), run.settings.remove_zingers
        )
    ]
    if blocks:
        run.runner.run("unpack", blocks, 5 * BATCH_BYTES)


def find_axis(run: Run, only_chosen: bool = False) -> None:
    """Survey every time point, chosen or not, so that --frames does not change the pooled centre."""
    for part in run.parts:
        series = part.series
        numbers = (
            series.chosen if only_chosen or series.center is not None else range(len(series.frames))
        )
        blocks = [_survey_block(part, number) for number in numbers]
        if (
            run.settings.paganin is None
            and not only_chosen
            and run.runner.pending("center", blocks)
        ):
            unpack(run, part, series.chosen)
        results = run.runner.run("center", blocks)
        # Reference scans are hours apart, and the sample may have been remounted between them.
        apart = part is run.reference or run.growing
        groups = [[result] for result in results] if apart else [results]
        found = [
            a
            for group in groups
            for a in survey.align(group, series.center, run.settings.level_air)
        ]
        if run.growing and part is run.volumes:
            found = [replace(found[0], air_level=own.air_level) for own in found]
        part.alignments = {n: a for n, a in zip(numbers, found, strict=True) if n in series.chosen}
        findings.describe(run, part, dict(zip(numbers, results, strict=True)))


def _survey_block(part: Progress, number: int) -> Block:
    frame, angles = part.series.frames[number], part.series.angles(number)
    source, held = part.sources[frame.scan], views_needed(angles)
    views = source.exposure(frame.projections.start + held).as_recorded()
    key = digest(survey.VERSION, source.key, frame.projections, angles)
    return Block(f"{part.name}-{number}", key, partial(survey.survey, views, angles, held))
