"""Training material from raw scans: the reference, thinned to look like a time point."""

from dataclasses import replace
from functools import partial
from types import ModuleType

import numpy as np

from tomo4d.cluster import device
from tomo4d.io.files import digest
from tomo4d.kernels.arrays import to_host
from tomo4d.kernels.methods import Views, choose_smoothing
from tomo4d.kernels.projector import WHOLE
from tomo4d.tasks import train as training
from tomo4d.tasks.label_check import check_labels
from tomo4d.tasks.labelling import LabelledRun, conditions
from tomo4d.tasks.prepare import unpack
from tomo4d.tasks.recipe import Guide, Recipe, recipe, recipe_key
from tomo4d.tasks.run import Progress
from tomo4d.tasks.segment import check_model_on_scans

_FEWEST_VARIANTS, _MOST_VARIANTS = 4, 16
_UNGUIDED_EVERY = 4


def thinnings(dense: np.ndarray, sparse: np.ndarray, most: int, period: float) -> list[np.ndarray]:
    """Subsets of `dense` angles that are like `sparse`. Each is turned a little, so its streaks differ."""
    count = int(np.clip(len(dense) // len(sparse), 1, most))
    order = np.argsort(dense % period)
    ring = np.append(dense[order] % period, dense[order[0]] % period + period)
    subsets = []
    for turn in np.arange(count) / count * period / len(sparse):
        wanted = (sparse + turn - ring[0]) % period + ring[0]
        nearest = np.rint(np.interp(wanted, ring, np.arange(len(ring)))).astype(int)
        subsets.append(np.unique(order[nearest % len(dense)]))
    return subsets


def _painted(run: LabelledRun) -> tuple[Progress, int]:
    """The reference or time point that the labels belong to."""
    frame = run.settings.labels_frame
    if run.reference and frame is None:
        return run.reference, 0
    return run.volumes, frame or run.plan.series.chosen[0]


def check(run: LabelledRun) -> None:
    """Whichever of labels and a model were given, on a few quickly reconstructed slices."""
    check_model_on_scans(run)
    part, number = _painted(run)
    made = recipe(run, part, number).plain()
    readers = {recipe_key(run, part, number, made): made.slices}
    check_labels(run, readers, partial(unpack, run, part, [number]))


def train(run: LabelledRun) -> None:
    settings, grid, series = run.settings, run.plan.grid, run.plan.series
    if settings.model:
        training.point_out_another_model(run)
        return
    part, number = _painted(run)
    on_reference = part is run.reference
    assert part.image
    recipes = []
    if on_reference:
        room = training.VOXELS // (grid.shape[1] * grid.shape[2] * min(grid.shape[0], 64))
        most = int(np.clip(room, _FEWEST_VARIANTS, _MOST_VARIANTS))
        period = np.pi if series.offset_axis is None else 2 * np.pi
        subsets = thinnings(part.series.angles(0), series.angles(0), most, period)
        recipes = [recipe(run, part, 0, subset) for subset in subsets]
    keys = [recipe_key(run, part, number, made) for made in recipes]
    if part.whole:
        # Guided by itself, the reference would come back as it is, and show nothing that changed.
        recipes = [
            replace(made, guides=(Guide(part.whole, 0, (0, 0, 0), index),))
            if (index + 1) % _UNGUIDED_EVERY
            else replace(made, method=replace(made.method, name="tv"))
            for index, made in enumerate(recipes)
        ]
    material = training.Material(
        [made.slices for made in recipes],
        part.unstored[number].slices
        if part.unstored
        else partial(part.image.read, part.series.chosen.index(number)),
        grid.shape,
        part.series.scans[part.series.frames[number].scan].path.name,
        digest(part.keys[number], keys),
        conditions(settings, run.plan),
        partial(_scanned, recipes[0] if recipes else recipe(run, part, number)),
    )
    training.train(run, material, run.out / "model", partial(unpack, run, part, [number]))


def _scanned(like: Recipe, volume: np.ndarray) -> np.ndarray:
    """A synthetic volume, as it comes out of a scan with the same angles and noise."""
    size, real = volume.shape[1], like.middle_views(1)[1]
    name = "tv" if like.method.name == "guided" else like.method.name
    method = replace(
        like.method, name=name, size=size, box=WHOLE, offset_axis=False, wide_sample=False
    )

    def scan(xp: ModuleType) -> np.ndarray:
        noise = choose_smoothing(method, real(xp), strength=1).noise
        shape = len(volume), len(like.exposure.angles), size
        grain = xp.asarray(np.random.default_rng(0).normal(0, noise, shape), xp.float32)
        views = Views(grain, like.exposure.angles, (size - 1) / 2)
        grain += method.projector(views).project(xp.asarray(volume))
        return to_host(method(like.upsampling(views)))

    return device.compute(scan)
