"""The stages that correct, upsample and reconstruct in one pass over the projections."""

import logging
import math
from collections import Counter
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from tomo4d.cluster import device
from tomo4d.io.files import digest
from tomo4d.io.store import Image, time_step
from tomo4d.kernels.corrections.tilt import REACH
from tomo4d.kernels.gridding.cpu import release_buffers
from tomo4d.kernels.transfers import download
from tomo4d.settings.tomography import RunSettings
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.method_choice import upsampling
from tomo4d.tasks.needs import block_memory
from tomo4d.tasks.prepare import unpack
from tomo4d.tasks.recipe import Recipe, recipe, recipe_key
from tomo4d.tasks.repairs import tell_repairs
from tomo4d.tasks.run import Progress, Run

log = logging.getLogger("tomo4d")
_OF_LABELS = (
    *("classes", "hmm", "drift", "refined_voxels", "label_images", "further_images"),
    *("label_keys", "corner_label", "measured", "meshed", "table_checksums", "edits"),
)


def _image(run: Run, part: Progress) -> Image:
    grid, series = run.plan.grid, part.series
    times = [series.frames[number].time for number in series.chosen]
    ticks = np.array(series.chosen if None in times else times, float)
    pixel = 1000 * grid.pixel_size_mm if grid.pixel_size_mm else 1.0
    # Slices are centred on the axis whatever the binning; rows are binned from the top.
    margins = [(grid.bin - 1) / 2, *[(grid.full_size - 1 - (grid.size - 1) * grid.bin) / 2] * 2]
    origin = [
        (side.start * grid.bin + margin) * pixel
        for side, margin in zip(grid.box, margins, strict=True)
    ]
    units = None if None in times else "second", "micrometer" if grid.pixel_size_mm else None
    path = run.out / f"{part.name}.ome.zarr"
    return Image(
        path,
        (len(ticks), *grid.shape),
        grid.depth,
        (time_step(ticks), *[pixel * grid.bin] * 3),
        (ticks[0], *origin),
        units,
    )


def memory_per_block(run: Run, part: Progress) -> int:
    wide = any(alignment.wide_sample for alignment in part.alignments.values())
    # A tilted slab is cut from more rows, which are corrected at once.
    columns, tilt = run.plan.grid.full_size, max(abs(a.tilt) for a in part.alignments.values())
    rows = tilt and tilt * columns + 2 * REACH * run.plan.grid.bin
    more = int(12 * rows * part.series.projections * columns)
    return block_memory(run.settings.method, run.plan, part.series, wide) + more


def reconstruct_reference(run: Run) -> None:
    run.begin_writing()
    run.manifest["repaired"] = Counter()
    if not (part := run.reference):
        return
    images = [_image(run, part)]
    if run.settings.method == "guided":
        side = run.plan.grid.size + 2 * recipe(run, part, 0).method.margin
        if (shape := (*images[0].shape[:2], side, side)) != images[0].shape:
            path = run.runner.workspace.private / "whole-reference.ome.zarr"
            images.append(replace(images[0], path=path, shape=shape))
        part.whole = images[-1]
    _reconstruct(run, part, "reference", images)


def reconstruct(run: Run) -> None:
    image, part = _image(run, run.volumes), run.volumes
    kept = "volumes" in getattr(run.settings, "keep", ["volumes"])
    if not kept and (image.path / "s0").exists():
        kept = True
        run.note("OUT holds volumes already, so they are kept, and renewed where they are stale.")
    # The window was fitted to a few slices. If it had to be widened, a rerun starts with that.
    records, first = run.runner.workspace.records, part.series.chosen[0]
    key = digest(run.window, recipe_key(run, part, first, recipe(run, part, first)))
    factor = (records.finished("window", "widened", key) or {"factor": 1})["factor"]
    while True:
        window = run.window and (factor * run.window[0], factor * run.window[1])
        overshoot = _reconstruct(run, part, "reconstruct", [replace(image, window=window)], kept)
        if overshoot <= 1:
            break
        factor *= 2 ** math.ceil(math.log2(overshoot))
        records.write("window", "widened", key, {"factor": factor}, [])
        log.info(
            "Some values lie outside the uint16 window, so the series is made again in a wider one."
        )
    if window:
        run.manifest["window"] = window
    run.manifest["upsample"] = upsampling(run.settings, run.plan)
    run.manifest["volumes_key"] = digest(run.volumes.keys)


def _reconstruct(
    run: Run, part: Progress, stage: str, images: list[Image], kept: bool = True
) -> float:
    """The first image gets the box; a second one gets the whole slices. It returns the overshoot."""
    slabs, blocks = len(images[0].slabs), {}
    read_soon = part is run.reference or isinstance(run.settings, RunSettings)
    recipes = {number: recipe(run, part, number) for number in part.series.chosen}
    for t, (number, made) in enumerate(recipes.items()):
        part.keys[number] = digest(recipe_key(run, part, number, made), images[0].window)
        key = digest(part.keys[number], len(images))
        blocks[number] = [
            Block(
                f"{t}-{index}", key, partial(_reconstruct_slab, made, images, read_soon, t, index)
            )
            for index in range(slabs)
        ]
    missing = [number for number, own in blocks.items() if run.runner.pending(stage, own)]
    if missing and not kept:  # The labelling makes each slab when it needs it.
        images, part.unstored = [replace(images[0], levels="coarsest")], recipes
    part.image = images[0]
    for image in images:
        image.create({"value_unit": run.manifest["value_unit"], "frames": list(part.series.chosen)})
    if part.unstored:
        return 0
    unpack(run, part, missing)
    every = [block for own in blocks.values() for block in own]
    results = run.runner.run(stage, every, memory_per_block(run, part))
    release_buffers()
    if (overshoot := max(result.get("overshoot", 0) for result in results)) <= 1:
        tell_repairs(run, part, [result["repaired"] for result in results])
    if part is run.volumes:
        checks = [result["misfit"] or (None, None) for result in results[slabs // 2 :: slabs]]
        run.manifest["misfit"], run.manifest["noise"] = map(list, zip(*checks, strict=True))
    return overshoot


def _reconstruct_slab(
    how: Recipe, images: list[Image], read_soon: bool, t: int, index: int
) -> Done:
    slabs = images[0].slabs
    prepared = how.prepared(slabs[index])

    def make(xp: ModuleType) -> tuple[list[list[np.ndarray]], dict[str, Any]]:
        made = prepared(xp)
        overshoot = images[0].overshoot(made.box)
        misfit = how.misfit(made) if index == len(slabs) // 2 else None
        pyramids = (image.pyramid(volume) for image, volume in zip(images, made[:2], strict=False))
        levels = [[download(level) for level in pyramid] for pyramid in pyramids]
        return levels, {"repaired": made.repaired, "misfit": misfit, "overshoot": overshoot}

    pyramids, result = device.compute(make)
    pairs = zip(images, pyramids, strict=True)
    return Done(
        result,
        [f for image, levels in pairs for f in image.write_slab(t, index, levels, read_soon)],
    )


def keep_labels(run: Run) -> None:
    """`reconstruct` leaves an earlier run's labels in place, and says if they no longer belong."""
    earlier = run.earlier
    if "classes" in earlier and earlier["volumes_key"] == run.manifest["volumes_key"]:
        run.manifest |= {name: earlier[name] for name in _OF_LABELS if name in earlier}
    elif (run.out / "volumes.ome.zarr" / "labels").exists():
        run.warn(
            "The labels, tables and meshes in OUT come from earlier volumes. Repeat `tomo4d run` to"
            " renew them."
        )
