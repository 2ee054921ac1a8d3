"""What is fitted before a series is reconstructed: smoothing, grey window, shifts and UDNN."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tomo4d.cluster import device
from tomo4d.io.files import digest, fingerprint, remove
from tomo4d.io.store import Image
from tomo4d.kernels import shifts
from tomo4d.kernels.arrays import batches, to_host
from tomo4d.kernels.methods import SMOOTHING_METHODS, Views, choose_smoothing, guide_helps
from tomo4d.kernels.projector import WHOLE
from tomo4d.kernels.variation import Smoothing
from tomo4d.tasks.blocks import Block, Done, Permit
from tomo4d.tasks.findings import time_points
from tomo4d.tasks.method_choice import reference_steps_per_gap, upsampling
from tomo4d.tasks.prepare import unpack
from tomo4d.tasks.recipe import Guide, Recipe, recipe, recipe_key, upsampler_path
from tomo4d.tasks.reconstruct import memory_per_block
from tomo4d.tasks.run import Progress, Run

VERSION = 3
_TRIED_ROWS, _MATCHED_ROWS, _TAUGHT_ROWS = 16, 32, 32
_MOST_ROWS_MOVED = 64
_SURE_MATCH = 0.9
_HEADROOM = 6  # times the largest value in a few slices


def _fit(run: Run, stage: str, part: Progress, works: dict[int, Any], *more: Any) -> list[dict]:
    """One block for each time point in `works`. `more` is what else they depend on."""
    blocks = {
        number: Block(
            f"{part.name}-{number}",
            digest(VERSION, recipe_key(run, part, number, recipe(run, part, number)), more),
            work,
        )
        for number, work in works.items()
    }
    unpack(run, part, [n for n, block in blocks.items() if run.runner.pending(stage, [block])])
    return run.runner.run(stage, list(blocks.values()), memory_per_block(run, part))


def tune(run: Run) -> None:
    """One smoothing serves the whole series, so that it does not bend the curves."""
    if run.settings.method not in SMOOTHING_METHODS:
        return
    for part in run.parts:
        numbers = part.series.chosen if part is run.reference else part.series.chosen[:1]
        strength = run.settings.smoothing
        works = {n: partial(_tune, recipe(run, part, n), strength) for n in numbers}
        results = _fit(run, "tune", part, works, strength)
        part.smoothings = {n: Smoothing(**r) for n, r in zip(numbers, results, strict=True)}
    run.manifest["smoothing"] = results[0]


def _tune(made: Recipe, strength: float | None) -> Done:
    views = made.middle_views(_TRIED_ROWS)[1]
    found = device.compute(lambda xp: choose_smoothing(made.method, views(xp), strength))
    return Done({name: float(f"{value:.3g}") for name, value in found._asdict().items()}, [])


def fit_window(run: Run) -> None:
    """The values that uint16 volumes span: one window for the series, with room for surprises."""
    if run.settings.dtype != "uint16":
        return
    chosen = run.volumes.series.chosen
    numbers = chosen[:1] if run.growing else (chosen[0], chosen[len(chosen) // 2], chosen[-1])
    works = {n: partial(_extremes, recipe(run, run.volumes, n).plain()) for n in numbers}
    reach = _HEADROOM * max(r["largest"] for r in _fit(run, "window", run.volumes, works)) or 1.0
    # A power of two, so that zero is stored exactly.
    step = 2.0 ** np.ceil(np.log2(reach / 49152))
    run.window = run.manifest["window"] = (-16384 * step, 49151 * step)


def _extremes(made: Recipe) -> Done:
    rows = np.unique(np.linspace(0, made.grid.shape[0] - 1, 5).astype(int)).tolist()
    return Done({"largest": max(float(abs(made.slices(slice(z, z + 1))).max()) for z in rows)}, [])


def align(run: Run) -> None:
    """Find where each time point's sample is against each reference, and whether that one helps."""
    if not (run.reference and run.reference.whole):
        return
    part, numbers = run.volumes, run.volumes.series.chosen
    works = {n: partial(_align, recipe(run, part, n), run.reference.whole) for n in numbers}
    results = [r["matches"] for r in _fit(run, "align", part, works, run.reference.keys)]
    part.guides = {
        number: {scan: tuple(m["shift"]) for scan, m in enumerate(matches) if m["used"]}
        for number, matches in zip(numbers, results, strict=True)
    }
    run.manifest["reference_match"] = results
    if unguided := [number for number, guides in part.guides.items() if not guides]:
        run.warn(
            f"The reference does not help with {time_points(run, part, unguided)}: the sample has"
            " changed, turned or moved too much. Only their own projections were used."
        )
    moves = [shift for guides in part.guides.values() for shift in guides.values()]
    if moves and (furthest := np.linalg.norm(moves, axis=1).max()) >= 0.5:
        run.note(f"The sample is up to {furthest:.1f} voxels from where it is in the reference.")


def _align(made: Recipe, references: Image) -> Done:
    rows, corrected = made.middle_views(_MATCHED_ROWS)
    views = device.compute(lambda xp: (v := corrected(xp))._replace(sinograms=to_host(v.sinograms)))
    picks = shifts.fitted_angles(len(views.angles))
    few = Views(views.sinograms[:, picks], views.angles[picks], views.center)
    first = max(rows.start - _MOST_ROWS_MOVED, 0)
    searched = np.arange(first, min(rows.stop + _MOST_ROWS_MOVED, references.shape[1]))

    def project(volume: np.ndarray, xp: ModuleType) -> np.ndarray:
        projector = made.method.projector(few._replace(sinograms=xp.asarray(few.sinograms[:0])))
        return to_host(projector.project(xp.asarray(volume)))

    matches = []
    for scan in range(references.shape[0]):
        slabs = (references.read_rows(scan, searched[p]) for p in batches(len(searched), 16))
        predicted = np.concatenate([device.compute(partial(project, slab)) for slab in slabs])
        match = shifts.match_projections(few.sinograms, predicted, rows.start - first, few.angles)
        guide = Guide(references, scan, match.shift)
        used = match.correlation >= _SURE_MATCH or _helps(made, guide)
        matches.append(match._asdict() | {"used": used})
    return Done({"matches": matches}, [])


def _helps(made: Recipe, guide: Guide) -> bool:
    rows, corrected = made.middle_views(_TRIED_ROWS)
    # Of whole slices, since a guide would otherwise stop early around a box, and tv would not.
    placed, whole = guide.read(rows), replace(made.method, box=WHOLE)
    return device.compute(lambda xp: guide_helps(whole, corrected(xp), placed(xp)))


def train_upsampler(run: Run) -> None:
    settings, path = run.settings, upsampler_path(run)
    if not (run.reference and settings.interpolation.startswith("udnn")):
        return
    how = (
        settings.interpolation,
        upsampling(settings, run.plan),
        reference_steps_per_gap(run.plan),
        settings.udnn_steps,
    )
    made = recipe(run, run.reference, 0)
    checkpoints = path.with_name("udnn-checkpoints") / digest(
        recipe_key(run, run.reference, 0, made), how
    )
    work = partial(_train_upsampler, made, *how, path, checkpoints, run.runner.permit)
    _fit(run, "udnn", run.reference, {0: work}, how)
    run.upsampler_key = fingerprint([path])


def _train_upsampler(
    made: Recipe, kind: str, factor: int, gap: float, steps: int, path: Path, checkpoint: Path,
    permit: Permit,
) -> Done:  # fmt: skip
    from tomo4d.io.model_weights import CheckpointFile, write_tensors
    from tomo4d.models import training, udnn

    order = np.unique(np.unwrap(made.exposure.angles).round(6), return_index=True)[1]

    def sinogram(row: int) -> np.ndarray:
        rows = slice(row, row + 1)
        recorded = made.read(rows)
        return device.compute(lambda xp: to_host(made.views(recorded, rows, xp)[0].sinograms))

    rows = np.unique(np.linspace(0, made.grid.shape[0] - 1, _TAUGHT_ROWS).astype(int)).tolist()
    dense = np.concatenate([sinogram(row)[:, order] for row in rows])
    lesson = udnn.UdnnLesson(dense, gap, factor, udnn.WIDTHS[kind])
    network = training.train(
        lesson, steps, 0, device.current(), CheckpointFile(checkpoint), permit.report
    )
    write_tensors(path, network.state_dict())
    remove(checkpoint.parent)
    return Done({}, [path])
