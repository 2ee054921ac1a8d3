"""The stage that labels each time point on its own."""

from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from tomo4d.cluster import device
from tomo4d.errors import InputError
from tomo4d.io.files import digest, fingerprint
from tomo4d.io.model_card import WEIGHTS, read_card
from tomo4d.io.store import Image
from tomo4d.kernels.grey_levels import sample_level
from tomo4d.kernels.transfers import download
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.labelling import LabelledRun
from tomo4d.tasks.prepare import unpack
from tomo4d.tasks.reconstruct import Recipe, recipe, recipe_key

if TYPE_CHECKING:
    from tomo4d.models.segmenter import Segmenter

VERSION = 1
_GREY_TOLERANCE = 0.1  # a little over the brightness range of the training examples


@dataclass(frozen=True)
class _Model:
    folder: Path
    key: str
    gain: float


@lru_cache(maxsize=2)
def _segmenter(model: _Model, where: str) -> "Segmenter":
    from tomo4d.io.model_weights import load_network
    from tomo4d.models.segmenter import Segmenter

    card = read_card(model.folder)
    offset, scale = card.preprocessing.offset / model.gain, card.preprocessing.scale / model.gain
    return Segmenter(load_network(model.folder, card), offset, scale, where)


def check_model(run: LabelledRun) -> None:
    """Refuse a given model if a few slices show another grey scale than it was trained on."""
    labelling, chosen = run.labelling, run.plan.series.chosen
    if not run.settings.model:
        return
    assert labelling.model
    card = read_card(labelling.model)
    labelling.model_key = digest(
        fingerprint([labelling.model / WEIGHTS]), card.preprocessing, labelling.gain
    )
    model = _Model(labelling.model, labelling.model_key, labelling.gain)
    recipes = {number: recipe(run, run.volumes, number) for number in (chosen[0], chosen[-1])}
    blocks = [
        Block(
            str(number),
            digest(model.key, recipe_key(run.volumes, number, made)),
            partial(_try_model, made, model),
        )
        for number, made in recipes.items()
    ]
    if run.runner.pending("check", blocks):
        unpack(run, run.volumes, recipes)
    ratios = [
        r["level"] * labelling.gain / card.trained_on.sample_level
        for r in run.runner.run("check", blocks)
    ]
    if min(abs(ratio - 1) for ratio in ratios) > _GREY_TOLERANCE:
        raise InputError(
            f"The model does not fit this grey scale: the sample attenuates {ratios[0]:.2f} times"
            " as much as the one it was trained on. The energy, material or pixel size differs."
            " Train a new model with --labels."
        )


def _try_model(made: Recipe, model: _Model) -> Done:
    _segmenter(model, "cpu")
    rows = np.unique(((np.arange(5) + 0.5) * made.grid.shape[0] / 5).astype(int)).tolist()
    return Done(
        {"level": sample_level(np.concatenate([made.slices(slice(z, z + 1)) for z in rows]))}, []
    )


def segment(run: LabelledRun) -> None:
    labelling, volumes = run.labelling, run.volumes.image
    assert labelling.model
    assert volumes
    image = run.create_label_image("segmentation")
    # The weights, not the recipe: the same training on another device gives other weights.
    model = _Model(
        labelling.model,
        digest(labelling.model_key, fingerprint([labelling.model / WEIGHTS])),
        labelling.gain,
    )
    labelling.keys = [
        digest(VERSION, model.key, key, labelling.values) for key in run.volumes.keys.values()
    ]
    blocks = [
        Block(
            f"{t}-{index}",
            key,
            partial(_segment_slab, model, volumes, image, labelling.values, t, index),
        )
        for t, key in enumerate(labelling.keys)
        for index in range(len(image.slabs))
    ]
    results = run.runner.run(
        "segment", blocks, 14 * (image.depth + 6) * image.shape[2] * image.shape[3]
    )
    counts = np.array([result["counts"] for result in results])
    labelling.counts["segmentation"] = counts.reshape(image.shape[0], len(image.slabs), -1).sum(
        axis=1
    )


def _segment_slab(
    model: _Model, volumes: Image, image: Image, values: np.ndarray, t: int, index: int
) -> Done:
    from tomo4d.models.compact_net import HALO

    segmenter, slab = _segmenter(model, device.current()), image.slabs[index]
    wanted = np.arange(slab.start - HALO, slab.stop + HALO).clip(0, image.shape[1] - 1)
    read = volumes.read(t, slice(wanted[0], wanted[-1] + 1))

    def label(xp: ModuleType) -> tuple[list[np.ndarray], list[int]]:
        volume = xp.asarray(read)
        volume = volume if len(read) == len(wanted) else volume[xp.asarray(wanted - wanted[0])]
        indices = segmenter.label(volume)
        counts = indices.ravel().bincount(minlength=len(values)).tolist()
        labels = xp.from_dlpack(indices)
        if values[-1] != len(values) - 1 or values[0]:
            labels = xp.asarray(values)[labels]
        return [download(level) for level in image.pyramid(labels)], counts

    levels, counts = device.compute(label)
    return Done({"counts": counts}, image.write_slab(t, index, levels))
