"""The stages before reconstruction: averaging flats, unpacking, finding the axis, and levelling."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tomo4d.io.files import digest, fingerprint, modified
from tomo4d.io.scans.scan import Scan, how_read
from tomo4d.kernels.center import views_needed
from tomo4d.kernels.corrections import zingers
from tomo4d.kernels.corrections.tilt import heights_needed
from tomo4d.tasks import beam, calibrate, findings, survey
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
    sources = scan.projections.sources + scan.flats.sources + scan.darks.sources
    names = [how_read(source) for source in sources]
    reading: tuple = (
        picks,
        names,
        scan.projections.shape,
        scan.flat_places,
        scan.values,
        scan.open_beam,
    )
    reading += scan.dark_level, scan.flat_exposures, scan.dark_exposures, scan.flat_monitor
    if growing:
        middle = np.array([scan.projections.shape[0] // 2])
        firsts = [
            images.select([0]) for images in (scan.projections, scan.flats, scan.darks) if images
        ]
        return digest(calibrate.VERSION, [images.read(middle) for images in firsts], reading)
    reading += scan.exposures, scan.monitor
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
        source = Source.calibrated(scan, block.key, folder, result)
        findings.describe_slits(run, source)
        part.sources.append(replace(source, unpacked=_unpacked(run, source)))


def _unpacked(run: Run, source: Source, tilt: float = 0) -> Unpacked | None:
    grid, images = run.plan.grid, source.scan.projections
    together, packed_rows = np.max([stack.packed for stack in images.sources], axis=0).tolist()
    length = phase_length_px(source.scan, grid, run.settings)
    if length is None and packed_rows <= zingers.HALO:
        return None
    height, width = images.shape
    lit, middle = source.lit.rows, (height - 1) / 2
    ends = grid.detector_rows(slice(None))[[0, -1]]
    if tilt:  # Wherever the axis is, and in whole bins.
        reach = [heights_needed(ends - middle, width, axis, tilt) for axis in (0, width - 1)]
        ends = middle + np.array([np.min(reach), np.max(reach)]) + np.array([-6, 6]) * grid.bin
    first, last = ends.astype(int).clip(lit[0], lit[-1])
    with_halo = np.arange(first - zingers.HALO, last + 1 + zingers.HALO).clip(lit[0], lit[-1])
    rows = np.union1d(with_halo, np.concatenate(survey.bands(lit)))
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
        unpacking = run.settings.paganin is None and not only_chosen
        if unpacking and run.runner.pending("center", blocks):
            unpack(run, part, series.chosen)
        results = dict(zip(numbers, run.runner.run("center", blocks), strict=True))
        part.alignments = _pooled(run, part, results)
        if run.reference and part is run.volumes:
            _borrow_center(part, run.reference.alignments[0])
        for number, found in part.alignments.items():
            if found.tilt:
                scan = series.frames[number].scan
                source = part.sources[scan]
                part.sources[scan] = replace(source, unpacked=_unpacked(run, source, found.tilt))
        beams = _level(run, part, results, unpacking)
        # A look at a scan must go on, to show what is wrong, and so must a watch over a series.
        refusing = run.settings.check and not (only_chosen or run.growing)
        findings.describe(run, part, results, beams, refusing)


def _borrow_center(part: Progress, reference: survey.Alignment) -> None:
    """Few views of a wide, textured sample show no axis, but it seldom moves between scans."""
    for number, found in part.alignments.items():
        if found.error == np.inf and reference.sure:
            part.alignments[number] = replace(found, center=reference.center, error=1.0)


def _pooled(run: Run, part: Progress, results: dict[int, dict]) -> dict[int, survey.Alignment]:
    series, settings = part.series, run.settings
    # Reference scans are hours apart, and the sample may have been remounted between them.
    apart = part is run.reference or run.growing
    found = []
    for group in [[result] for result in results.values()] if apart else [list(results.values())]:
        tilt = survey.series_tilt(group, series.scans[0].projections.shape)
        tilt = tilt if settings.tilt is None else float(np.tan(np.radians(settings.tilt)))
        found += survey.align(group, series.center, tilt, settings.level_air)
    if run.growing and part is run.volumes:
        found = [replace(found[0], air_level=own.air_level) for own in found]
    return {n: a for n, a in zip(results, found, strict=True) if n in series.chosen}


def _level(run: Run, part: Progress, results: dict[int, dict], unpacking: bool) -> dict[int, dict]:
    """Follow the beam through every projection, and give each its own air level if it varies."""
    blocks = {}
    for number in part.series.chosen:
        frame, overhangs = part.series.frames[number], any(results[number]["covered"])
        source = part.sources[frame.scan]
        blocks[number] = Block(
            f"{part.name}-{number}",
            digest(beam.VERSION, source.key, frame.projections, overhangs),
            partial(beam.watch, source.exposure(frame.projections).as_recorded(), overhangs),
        )
    if unpacking:
        unpack(run, part, [n for n, block in blocks.items() if run.runner.pending("beam", [block])])
    columns = part.series.scans[0].projections.shape[1]
    memory = beam.BYTES_PER_COLUMN * columns * part.series.projections
    beams = dict(zip(blocks, run.runner.run("beam", list(blocks.values()), memory), strict=True))
    for number, found in beams.items():
        source = part.sources[scan := part.series.frames[number].scan]
        if source.calibration and found.get("ceiling", np.inf) < source.calibration.ceiling:
            lowered = replace(source.calibration, ceiling=found["ceiling"])
            part.sources[scan] = replace(source, calibration=lowered)
        if found["levels"] and run.settings.level_air:
            levels = np.array(found["levels"])
            part.alignments[number] = replace(part.alignments[number], air_level=levels)
    return beams


def _survey_block(part: Progress, number: int) -> Block:
    frame, angles = part.series.frames[number], part.series.angles(number)
    source, held = part.sources[frame.scan], views_needed(angles)
    views = source.exposure(frame.projections.start + held).as_recorded()
    key = digest(survey.VERSION, source.key, frame.projections, angles)
    return Block(f"{part.name}-{number}", key, partial(survey.survey, views, angles, held))
