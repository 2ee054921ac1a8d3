"""The stage that labels and denoises each time point on its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tomo4d.cluster import device
from tomo4d.errors import InputError
from tomo4d.io.files import digest, fingerprint, remove
from tomo4d.io.model_card import WEIGHTS, read_card
from tomo4d.io.scanned import scanned_field
from tomo4d.io.store import Image
from tomo4d.kernels.grey_levels import sample_level
from tomo4d.kernels.objects.sample import air_all_round
from tomo4d.kernels.scanned import ScannedField, spare_label
from tomo4d.kernels.transfers import download
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.labelling import Labelled, LabelledRun, Labelling
from tomo4d.tasks.prepare import unpack
from tomo4d.tasks.recipe import Recipe, recipe, recipe_key
from tomo4d.tasks.reconstruct import memory_per_block
from tomo4d.tasks.repairs import tell_repairs
from tomo4d.tasks.scanned import telling_rows
from tomo4d.tasks.train import ReadSlices

if TYPE_CHECKING:
    from tomo4d.models.segmenter import Segmenter

VERSION = 3
_CERTAIN = 100  # percent
_GREY_TOLERANCE = 0.1  # a little over the brightness range of the training examples


@dataclass(frozen=True)
class _Model:
    folder: Path
    key: str
    gain: float

    @classmethod
    def of(cls, labelling: Labelling) -> _Model:
        """Keyed by the weights, not the recipe: the same training on another device gives others."""
        folder = labelling.model
        assert folder
        scale = read_card(folder).preprocessing.model_dump()
        return cls(
            folder, digest(fingerprint([folder / WEIGHTS]), scale, labelling.gain), labelling.gain
        )


@lru_cache(maxsize=2)
def _segmenter(model: _Model, where: str) -> Segmenter:
    from tomo4d.io.model_weights import load_network
    from tomo4d.models.segmenter import Segmenter

    card = read_card(model.folder)
    offset, scale = card.preprocessing.offset / model.gain, card.preprocessing.scale / model.gain
    return Segmenter.of(load_network(model.folder, card), offset, scale, where)


def check_model_on_scans(run: LabelledRun) -> None:
    part, chosen = run.volumes, run.plan.series.chosen
    recipes = {
        number: recipe(run, part, number).plain()
        for number in (chosen[0], chosen[0 if run.growing else -1])
    }
    readers = {n: (recipe_key(run, part, n, made), made.slices) for n, made in recipes.items()}
    check_model(run, readers, run.plan.grid.shape[0], partial(unpack, run, part, recipes))


def check_model(
    run: Labelled,
    readers: dict[int, tuple[str, Any]],
    depth: int,
    prepare: Callable[[], None] = lambda: None,
) -> None:
    """Refuse a given model if a few slices of these time points show another grey scale."""
    if not run.labelling.model:
        return
    model, field = _Model.of(run.labelling), scanned_field(run.manifest)
    work = partial(_try_model, model, field, depth)
    blocks = [
        Block(str(number), digest(VERSION, model.key, key, field), partial(work, read))
        for number, (key, read) in readers.items()
    ]
    if run.runner.pending("check", blocks):
        prepare()
    trained_level = read_card(model.folder).trained_on.sample_level
    levels = (level for result in run.runner.run("check", blocks) for level in result["levels"])
    ratios = [level * model.gain / trained_level for level in levels]
    if min(abs(ratio - 1) for ratio in ratios) > _GREY_TOLERANCE:
        raise InputError(
            f"The model does not fit this grey scale: the sample attenuates {ratios[0]:.2f} times"
            " as much as the one it was trained on. The energy, material, pixel size or unit"
            " differs. Train a new model with --labels."
        )


def _try_model(model: _Model, field: ScannedField, depth: int, read: ReadSlices) -> Done:
    """Around a wide sample the corners pass for air, or do not, as their share of the box has it.

    The model's own level may have been read either way, so both readings are given too.
    """
    _segmenter(model, "cpu")
    slices = np.concatenate([read(z) for z in telling_rows(field.scanned_slices(depth))])
    if not slices.any():
        return Done({"levels": [0.0]}, [])
    levels = [sample_level(slices)]
    if field.has_corners and field.wide_sample is not False:
        levels += [sample_level(field.continued(slices)), float(np.median(slices[:, field.mask]))]
    return Done({"levels": levels}, [])


def _corner_label(run: Labelled, model: _Model, field: ScannedField) -> int | None:
    """For what was not scanned: the air's value if air surrounds the sample, else that of no class."""
    values = run.labelling.values.tolist()
    if field.is_whole or field.slices:  # A sample goes on into the slices that had no beam.
        return None if field.is_whole else spare_label(values)
    number, key = next(iter(run.volumes.keys.items()))
    made = run.volumes.unstored.get(number)
    read = made.slices if made else partial(run.image.read, 0)
    work = partial(_air_all_round, model, read, run.image.shape[1], field)
    blocks = [Block("air", digest(VERSION, model.key, key, field), work)]
    if made and isinstance(run, LabelledRun) and run.runner.pending("corners", blocks):
        unpack(run, run.volumes, [number])
    air = run.runner.run("corners", blocks)[0]["air"]
    return spare_label(values) if air is None else values[air]


def _air_all_round(model: _Model, read: ReadSlices, depth: int, field: ScannedField) -> Done:
    segmenter, slab = _segmenter(model, device.current()), slice(depth // 2, depth // 2 + 1)
    rows = segmenter.reach(slab, depth)
    grey = read(slice(int(rows[0]), int(rows[-1]) + 1))
    found = segmenter.predict(field.for_labelling(grey[rows - rows[0]]), slab)
    air = air_all_round(found.labels.cpu().numpy(), grey[[slab.start - rows[0]]], field)
    return Done({"air": air}, [])


def segment(run: Labelled) -> None:
    labelling, volumes, model = run.labelling, run.image, _Model.of(run.labelling)
    field = scanned_field(run.manifest)
    corner = run.manifest["corner_label"] = _corner_label(run, model, field)
    images = [
        run.create_label_image("segmentation"),
        run.create_further(run.confidence_image, "percent"),
    ]
    denoised, architecture = (
        volumes.further("denoised", "float32"),
        read_card(model.folder).architecture,
    )
    if architecture.denoises and "denoised" in getattr(run.settings, "keep", ["denoised"]):
        images.append(run.create_further(denoised, run.manifest["value_unit"]))
    else:
        remove(denoised.path)
    labelling.keys = [
        digest(VERSION, model.key, key, labelling.values, volumes.levels, field, corner)
        for key in run.volumes.keys.values()
    ]
    work, blocks = (
        partial(_segment_slab, model, volumes, images, labelling.values, field, corner),
        {},
    )
    for t, (number, key) in enumerate(zip(run.volumes.keys, labelling.keys, strict=True)):
        made = run.volumes.unstored.get(number)
        blocks[number] = [
            Block(f"{t}-{index}", digest(key, len(images)), partial(work, made, t, index))
            for index in range(len(volumes.slabs))
        ]
    # A DenseUSeg reads whole windows, and keeps every class's probability.
    more = 0 if architecture.name == "compact" else 24 + 4 * len(labelling.classes)
    memory = (28 + more) * (volumes.depth + 6 + more) * volumes.shape[2] * volumes.shape[3]
    fused = run if isinstance(run, LabelledRun) and run.volumes.unstored else None
    if fused:
        missing = [number for number, own in blocks.items() if run.runner.pending("segment", own)]
        unpack(fused, fused.volumes, missing)
        memory += (
            memory_per_block(fused, fused.volumes) * (volumes.depth + 6 + more) // volumes.depth
        )
    results = run.runner.run("segment", [b for own in blocks.values() for b in own], memory)
    run.manifest["label_keys"] = {"segmentation": labelling.keys}
    if fused:
        tell_repairs(fused, fused.volumes, [result["repaired"] for result in results])


def _segment_slab(
    model: _Model, volumes: Image, images: list[Image], values: np.ndarray, field: ScannedField,
    corner: int | None, made: Recipe | None, t: int, index: int,
) -> Done:  # fmt: skip
    """With `made`, the volume is reconstructed here, and only its preview is stored."""
    segmenter, slab = _segmenter(model, device.current()), volumes.slabs[index]
    reach = segmenter.reach(slab, volumes.shape[1])
    first, wanted = int(reach[0]), field.nearest_slices(reach).clip(reach[0], reach[-1])
    prepared = made.prepared(slice(first, int(reach[-1]) + 1), slab) if made else None
    stored = None if made else volumes.read_rows(t, wanted)
    targets = [*images, volumes] if made else images

    def label(xp: ModuleType) -> tuple[list[list[np.ndarray]], dict[str, Any]]:
        box, _, repaired = prepared(xp)[:3] if prepared else (None, None, {})
        rows = xp.asarray(stored) if box is None else box[xp.asarray(wanted - first)]
        found = segmenter.predict(field.for_labelling(rows), slab)
        arrays = [xp.from_dlpack(part) for part in found[: len(images)]]
        if values[-1] != len(values) - 1 or values[0]:
            arrays[0] = xp.asarray(values)[arrays[0]]
        for array, value in zip(arrays, (corner or 0, _CERTAIN, 0), strict=False):
            field.fill_corners(array, value, slab.start)
        arrays += [] if box is None else [box[slab.start - first : slab.stop - first]]
        pyramids = (image.pyramid(array) for image, array in zip(targets, arrays, strict=True))
        levels = [[download(level) for level in pyramid] for pyramid in pyramids]
        return levels, {"repaired": repaired}

    pyramids, result = device.compute(label)
    pairs = zip(targets, pyramids, strict=True)
    return Done(result, [f for image, levels in pairs for f in image.write_slab(t, index, levels)])
