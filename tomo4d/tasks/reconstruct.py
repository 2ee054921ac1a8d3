"""The stage that corrects, upsamples and reconstructs in one pass over the projections."""

from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial
from types import ModuleType

import numpy as np

from tomo4d.cluster import device
from tomo4d.io.files import digest
from tomo4d.io.store import Image
from tomo4d.kernels.arrays import Array
from tomo4d.kernels.corrections import zingers
from tomo4d.kernels.corrections.chain import Corrections, Recorded
from tomo4d.kernels.gridding.cpu import release_buffers
from tomo4d.kernels.methods import Method
from tomo4d.kernels.transfers import download
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.exposure import Exposure
from tomo4d.tasks.findings import time_points
from tomo4d.tasks.plan import Grid
from tomo4d.tasks.prepare import unpack
from tomo4d.tasks.run import Progress, Run

VERSION = 1
_MANY_DEAD = 0.02
_SPARSE = 0.5  # projections per column, at and below which upsampling measures better
_UPSAMPLED, _MOST_UPSAMPLING = 0.75, 16


@dataclass(frozen=True)
class Recipe:
    """How to make any slices of one time point. Runs, previews and training all go through it."""

    exposure: Exposure
    grid: Grid
    corrections: Corrections
    method: Method
    center: float  # unbinned

    def read(self, slices: slice) -> Recorded:
        return self.exposure.read(
            self.grid.detector_rows(slices), zingers.HALO * self.corrections.zingers
        )

    def sinograms(
        self, recorded: Recorded, slices: slice, xp: ModuleType
    ) -> tuple[Array, dict[str, int]]:
        stack, repaired = self.corrections.clean(recorded, xp)
        heights = np.array(self.grid.box[0][slices]) - self._binned(
            (self.exposure.images.shape[0] - 1) / 2
        )
        return self.corrections.sinograms(stack, heights, self._binned(self.center)), repaired

    def volume(self, sinograms: Array) -> Array:
        """It scales `sinograms` in place."""
        # Per millimetre or per unbinned pixel, so that binning leaves the values as they are.
        if (length := self.grid.voxel_size_mm or self.grid.bin) != 1:
            sinograms *= np.float32(1 / length)
        return self.method(sinograms, self.exposure.angles, self._binned(self.center))

    def slices(self, slices: slice) -> np.ndarray:
        recorded = self.read(slices)
        return device.compute(
            lambda xp: download(self.volume(self.sinograms(recorded, slices, xp)[0]))
        )

    def _binned(self, pixel: float) -> float:
        return (pixel - (self.grid.bin - 1) / 2) / self.grid.bin


def upsampling(run: Run, projections: int) -> int:
    """Interpolation gives cleaner pictures of a sparse scan, but labels are better without it."""
    size = run.plan.grid.size
    if run.settings.upsample is not None:
        return run.settings.upsample
    if run.reference or run.settings.method != "fbp" or projections > _SPARSE * size:
        return 1
    return min(max(round(_UPSAMPLED * size / projections), 2), _MOST_UPSAMPLING)


def recipe(run: Run, part: Progress, number: int, thinned: np.ndarray | None = None) -> Recipe:
    """With `thinned`, only those of the reference's projections, treated as the series' are."""
    settings, grid = run.settings, run.plan.grid
    frame, found = part.series.frames[number], part.alignments[number]
    source = part.sources[frame.scan]
    dense = part is run.reference and thinned is None
    rows, columns = (slice(side.start, side.stop) for side in grid.box[1:])
    method = Method(
        settings.method,
        grid.size,
        (rows, columns),
        settings.iterations,
        1 if dense else upsampling(run, run.plan.series.projections),
        settings.interpolation,
        part.series.offset_axis is not None,
        found.wide_sample,
    )
    corrections = Corrections(
        source.calibration is None,
        settings.remove_zingers,
        settings.remove_stripes,
        grid.bin,
        found.air_level,
        found.tilt,
    )
    exposure = source.exposure(frame.projections if thinned is None else thinned)
    return Recipe(exposure, grid, corrections, method, found.center)


def recipe_key(part: Progress, number: int, made: Recipe) -> str:
    source = part.sources[part.series.frames[number].scan]
    length = source.unpacked and source.unpacked.phase_length_px
    steps = asdict(made.grid), asdict(made.corrections), asdict(made.method), made.center, length
    return digest(VERSION, source.key, made.exposure.indices, made.exposure.angles, steps)


def _image(run: Run, part: Progress) -> Image:
    grid, series = run.plan.grid, part.series
    times = [series.frames[number].time for number in series.chosen]
    ticks = np.array(series.chosen if None in times else times, float)
    step = float(np.median(np.diff(ticks))) if len(ticks) > 1 else 1.0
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
        (step, *[pixel * grid.bin] * 3),
        (ticks[0], *origin),
        units,
    )


def memory_per_block(run: Run, projections: int) -> int:
    grid = run.plan.grid
    recorded = (grid.depth * grid.bin + 4) * projections * grid.full_size * 12
    return (
        recorded
        + 10 * grid.depth * grid.shape[1] * grid.shape[2]
        + (60 if run.settings.method == "fbp" else 400) * grid.size**2
    )


def reconstruct(run: Run) -> None:
    repaired: Counter[str] = Counter()
    for part in run.parts:
        image = part.image = _image(run, part)
        stage = "reference" if part is run.reference else "reconstruct"
        blocks = {}
        for t, number in enumerate(part.series.chosen):
            made = recipe(run, part, number)
            key = part.keys[number] = recipe_key(part, number, made)
            blocks[number] = [
                Block(f"{t}-{index}", key, partial(_reconstruct_slab, made, image, t, index))
                for index in range(len(image.slabs))
            ]
        image.create({"value_unit": run.manifest["value_unit"], "frames": list(part.series.chosen)})
        unpack(
            run, part, [number for number, own in blocks.items() if run.runner.pending(stage, own)]
        )
        every = [block for own in blocks.values() for block in own]
        results = run.runner.run(stage, every, memory_per_block(run, part.series.projections))
        by_frame = {number: Counter[str]() for number in blocks}
        for at, result in enumerate(results):
            by_frame[part.series.chosen[at // len(image.slabs)]].update(result)
            repaired.update(result)
        _warn_of_repairs(run, part, by_frame)
    release_buffers()
    run.manifest["upsample"] = upsampling(run, run.plan.series.projections)
    run.manifest["repaired"] = dict(repaired)
    run.manifest["volumes_key"] = digest(run.volumes.keys)
    if repaired["dead"] or repaired["zingers"]:
        run.note(
            f"{repaired['dead']:,} pixels without a usable value and {repaired['zingers']:,} zinger"
            " pixels were filled in from their neighbours."
        )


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


def _reconstruct_slab(made: Recipe, image: Image, t: int, index: int) -> Done:
    slices = image.slabs[index]
    recorded = made.read(slices)

    def make(xp: ModuleType) -> tuple[list[np.ndarray], dict[str, int]]:
        sinograms, repaired = made.sinograms(recorded, slices, xp)
        return [download(level) for level in image.pyramid(made.volume(sinograms))], repaired

    levels, repaired = device.compute(make)
    return Done(repaired, image.write_slab(t, index, levels))
