"""How to make any slices of one time point. Runs, previews and training all go through it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tomo4d.cluster import device
from tomo4d.io.files import digest
from tomo4d.io.store import Image
from tomo4d.kernels import shifts
from tomo4d.kernels.arrays import Array, middle, namespace
from tomo4d.kernels.corrections import zingers
from tomo4d.kernels.corrections.broad_stripes import remove_broad_stripes
from tomo4d.kernels.corrections.chain import Corrections, Recorded
from tomo4d.kernels.corrections.tilt import heights_needed
from tomo4d.kernels.methods import Method, Views, misfit
from tomo4d.kernels.transfers import download
from tomo4d.kernels.upsample import upsample
from tomo4d.tasks.exposure import Exposure
from tomo4d.tasks.method_choice import upsampling
from tomo4d.tasks.plan import Grid
from tomo4d.tasks.run import Progress, Run

VERSION = 7
_CHECKED_SLICES = 8


@dataclass(frozen=True)
class Guide:
    """A reference volume, placed where the time point's sample is."""

    image: Image
    scan: int
    shift: shifts.Shift
    disturbance: int | None = None  # a seed: for training, the guide is made wrong in places

    def read(self, slices: slice) -> Callable[[ModuleType], Array]:
        whole = round(self.shift[0])
        reach = shifts.REACH * (whole != self.shift[0] or self.disturbance is not None)
        rows = np.arange(slices.start - reach, slices.stop + reach) - whole
        return partial(self._placed, self.image.read_rows(self.scan, rows), reach)

    def _placed(self, rows: np.ndarray, reach: int, xp: ModuleType) -> Array:
        z, y, x = self.shift
        volume = shifts.moved(xp.asarray(rows), z - round(z), 0)
        if self.disturbance is not None:
            volume = shifts.disturbed(volume, np.random.default_rng(self.disturbance))
        volume = volume[reach : len(volume) - reach]
        return xp.ascontiguousarray(shifts.moved(shifts.moved(volume, y, 1), x, 2))


class Upsampling(NamedTuple):
    factor: int = 1
    kind: str = "linear"
    weights: Path | None = None
    key: str = ""

    def __call__(self, views: Views) -> Views:
        if self.factor == 1:
            return views
        dense, angles = upsample(*views, self.factor, "linear" if self.weights else self.kind)
        if self.weights:
            from tomo4d.models import udnn

            network = _udnn(self, "cpu" if namespace(dense) is np else "cuda")
            udnn.refill(network, dense, self.factor)
        return Views(dense, angles, views.center)


@lru_cache(maxsize=2)
def _udnn(upsampling: Upsampling, where: str) -> Any:
    from tomo4d.io.model_weights import load_weights
    from tomo4d.models.udnn import WIDTHS, Udnn

    assert upsampling.weights
    network = Udnn(upsampling.factor, WIDTHS[upsampling.kind])
    return load_weights(network, upsampling.weights).to(where)


class Made(NamedTuple):
    box: Array
    whole: Array | None  # from every method but fbp: uncropped, and with its margin
    repaired: dict[str, int]
    views: Views  # as measured


@dataclass(frozen=True)
class Recipe:
    exposure: Exposure
    grid: Grid
    corrections: Corrections
    method: Method
    center: float  # unbinned
    upsampling: Upsampling
    guides: tuple[Guide, ...] = ()

    def rows(self, slices: slice) -> range:
        """The binned detector rows that `slices` are made from. A tilted axis needs more of them."""
        own, (height, _) = self.grid.box[0][slices], self.exposure.images.shape
        if not (tilt := self.corrections.tilt):
            return own
        columns = len(self.exposure.lit.columns) // self.grid.bin
        ends = heights_needed(np.array(own) - self._middle, columns, self._axis, tilt)
        first, last = (self._middle + ends).astype(int).clip(0, height // self.grid.bin - 1)
        return range(min(first, own.start), max(last + 1, own.stop))

    def read(self, slices: slice) -> Recorded:
        rows, factor = self.rows(slices), self.grid.bin
        return self.exposure.read(
            np.arange(rows.start * factor, rows.stop * factor),
            zingers.HALO * self.corrections.zingers,
        )

    def views(
        self, recorded: Recorded, slices: slice, xp: ModuleType, counted: slice | None = None
    ) -> tuple[Views, dict[str, int]]:
        """The corrected sinograms, and the pixels that were mended in them or in the `counted` ones."""
        rows, own = self.rows(slices), self.grid.box[0][slices]
        tallied = self.grid.detector_rows(counted or slices)
        tallied = tallied[np.isin(tallied, self.exposure.lit.rows)] - rows.start * self.grid.bin
        among = slice(tallied[0], tallied[-1] + 1) if tallied.size else slice(0)
        stack, repaired = self.corrections.clean(recorded, xp, among)
        heights, wanted = (np.array(some) - self._middle for some in (rows, own))
        sinograms = self.corrections.sinograms(stack, heights, self._axis, wanted)
        if self.corrections.stripes:
            remove_broad_stripes(sinograms, self._axis, self.exposure.angles)
        sinograms[: max(self._lit.start - own.start, 0)] = 0
        sinograms[max(self._lit.stop - own.start, 0) :] = 0
        # Per millimetre or per unbinned pixel, so that binning leaves the values as they are.
        if (length := self.grid.voxel_size_mm or self.grid.bin) != 1:
            sinograms *= np.float32(1 / length)
        return Views(sinograms, self.exposure.angles, self._axis), repaired

    def middle_views(self, most: int) -> tuple[slice, Callable[[ModuleType], Views]]:
        """Some rows from the middle of what has beam in the box, read now and corrected later."""
        box = self.grid.box[0]
        lit = range(len(box))[max(self._lit.start - box.start, 0) : self._lit.stop - box.start]
        chosen = (lit or range(len(box)))[middle(len(lit or box), most)]
        rows = slice(chosen.start, chosen.stop)
        recorded = self.read(rows)
        return rows, lambda xp: self.views(recorded, rows, xp)[0]

    def prepared(self, slices: slice, counted: slice | None = None) -> Callable[[ModuleType], Made]:
        """Read what `slices` need. The returned function makes them on the device.

        Mended pixels are counted in `slices`, or in the `counted` ones among them.
        """
        halo = self.method.halo
        wide = slice(max(slices.start - halo, 0), min(slices.stop + halo, self.grid.shape[0]))
        own = slice(slices.start - wide.start, slices.stop - wide.start)
        recorded, guides = self.read(wide), [guide.read(wide) for guide in self.guides]

        def make(xp: ModuleType) -> Made:
            views, repaired = self.views(recorded, wide, xp, counted or slices)
            measured = views._replace(sinograms=views.sinograms[own])
            if self.method.name == "fbp":
                return Made(self.method(self.upsampling(views)), None, repaired, measured)
            placed = [guide(xp) for guide in guides]
            whole = self.method.with_margin(self.upsampling(views), placed)[own]
            return Made(self.method.cropped(whole), whole, repaired, measured)

        return make

    def misfit(self, made: Made) -> tuple[float, float] | None:
        """How well the middle of these slices accounts for its projections."""
        rows = middle(len(made.box), _CHECKED_SLICES)
        views = made.views._replace(sinograms=made.views.sinograms[rows])
        if made.whole is not None:
            return misfit(self.method, views, made.whole[rows])
        if made.box.shape[1:] == (self.method.size + 2 * self.method.margin,) * 2:
            return misfit(self.method, views, made.box[rows])
        return misfit(self.method, views, self.method.with_margin(self.upsampling(views)))

    def slices(self, slices: slice) -> np.ndarray:
        make = self.prepared(slices)
        return device.compute(lambda xp: download(make(xp).box))

    def plain(self) -> Recipe:
        """By filtered backprojection, which needs nothing fitted first."""
        method = replace(self.method, name="fbp", smoothing=None)
        return replace(self, method=method, upsampling=Upsampling(), guides=())

    @property
    def _axis(self) -> float:
        """In the sinograms, which start at the first column that has beam."""
        return self._binned(self.center - self.exposure.lit.columns.start)

    @property
    def _middle(self) -> float:
        return self._binned((self.exposure.images.shape[0] - 1) / 2)

    @property
    def _lit(self) -> range:
        rows = self.exposure.lit.rows
        return range(rows.start // self.grid.bin, -(-rows.stop // self.grid.bin))

    def _binned(self, pixel: float) -> float:
        return (pixel - (self.grid.bin - 1) / 2) / self.grid.bin


def upsampler_path(run: Run) -> Path:
    return run.runner.workspace.private / "udnn.safetensors"


def recipe(run: Run, part: Progress, number: int, thinned: np.ndarray | None = None) -> Recipe:
    """With `thinned`, only those of the reference's projections, treated as the series' are."""
    settings, grid, series = run.settings, run.plan.grid, run.volumes
    frame, found = part.series.frames[number], part.alignments[number]
    source = part.sources[frame.scan]
    dense = part is run.reference and thinned is None
    guided, guides = settings.method == "guided", part.guides.get(number, {})
    rows, columns = (slice(side.start, side.stop) for side in grid.box[1:])
    method = Method(
        "tv" if guided and not guides and thinned is None else settings.method,
        grid.size,
        (rows, columns),
        None if guided and dense else settings.iterations,
        part.series.offset_axis is not None,
        # A guide has the same margin as what it guides.
        any(a.wide_sample for p in run.parts for a in p.alignments.values())
        if guided
        else found.wide_sample,
        part.smoothings.get(number) if dense else series.smoothings.get(series.series.chosen[0]),
    )
    air = found.air_level
    if thinned is not None and isinstance(air, np.ndarray):
        air = air[thinned]
    corrections = Corrections(
        source.calibration is None,
        settings.remove_zingers,
        settings.remove_stripes,
        grid.bin,
        air,
        found.tilt,
    )
    filling = Upsampling(upsampling(settings, run.plan), settings.interpolation)
    if run.upsampler_key:
        filling = filling._replace(weights=upsampler_path(run), key=run.upsampler_key)
    whole = run.reference.whole if run.reference else None
    return Recipe(
        source.exposure(frame.projections if thinned is None else thinned),
        grid,
        corrections,
        method,
        found.center,
        Upsampling() if dense else filling,
        tuple(Guide(whole, scan, shift) for scan, shift in guides.items() if whole),
    )


def recipe_key(run: Run, part: Progress, number: int, made: Recipe) -> str:
    source = part.sources[part.series.frames[number].scan]
    length = source.unpacked and source.unpacked.phase_length_px
    steps = asdict(made.grid), asdict(made.corrections), asdict(made.method), made.center, length
    guides = [(run.reference.keys[g.scan], g.shift) for g in made.guides if run.reference]
    filling = made.upsampling._replace(weights=None)
    return digest(
        VERSION, source.key, made.exposure.indices, made.exposure.angles, steps, filling, guides
    )
