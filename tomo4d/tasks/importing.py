"""The stages that take in volumes and labels which were made elsewhere."""

from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import digest
from tomo4d.io.labels import check_classes, count_labels
from tomo4d.io.model_card import Conditions, read_card
from tomo4d.io.scanned import scanned_field
from tomo4d.io.store import Image, time_step
from tomo4d.io.volumes import Volume
from tomo4d.kernels.arrays import batches
from tomo4d.kernels.refine import agreement
from tomo4d.kernels.scanned import ScannedField
from tomo4d.tasks import scanned, segment
from tomo4d.tasks import train as training
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.label_check import check_labels
from tomo4d.tasks.labelling import Labelled, named_classes
from tomo4d.tasks.orientation import Given, refuse_flipped

VERSION = 1


@dataclass(kw_only=True)
class VolumeRun(Labelled):
    given: list[Volume]
    beside: list[Volume]  # `train`'s clean volume, or `refine`'s confidences


def _grey(volume: Volume, z: slice) -> np.ndarray:
    """Programs write NaN outside the field of view."""
    return np.nan_to_num(volume.read(z).astype(np.float32), copy=False, posinf=0, neginf=0)


def conditions(manifest: dict[str, Any]) -> Conditions:
    size = manifest["grid"]["voxel_size_um"]
    sizes = [side / 1000 for side in manifest["grid"].get("voxel_sizes_um", [])]
    unequal = sizes if len(set(sizes)) > 1 else None
    return Conditions(voxel_size_mm=size and size / 1000, unequal_sizes_mm=unequal)


def _painted(run: VolumeRun) -> Volume:
    frame = run.settings.labels_frame
    return run.given[0 if frame is None else run.manifest["frames"].index(frame)]


def check(run: VolumeRun) -> None:
    """The volumes' files, and whichever of labels and a model were given."""
    arrays = {volume.find_hole: volume for volume in (*run.given, *run.beside)}.values()
    blocks = [
        Block(f"chunks-{index}", volume.key, partial(_refuse_hole, volume))
        for index, volume in enumerate(arrays)
        if volume.find_hole
    ]
    if blocks:
        run.runner.run("check", blocks)
    check_labels(run, {v.key: partial(_grey, v) for v in (_painted(run), *run.beside)})
    ends = {t: run.given[t] for t in (0, len(run.given) - 1)}
    readers = {t: (volume.key, partial(_grey, volume)) for t, volume in ends.items()}
    segment.check_model(run, readers, run.given[0].shape[0])


def _refuse_hole(volume: Volume) -> Done:
    if box := volume.find_hole and volume.find_hole():
        where = ", ".join(f"{side.start}:{side.stop}" for side in box)
        raise InputError(
            f"{volume.path} has no values at [{where}], in the midst of its data. That chunk was"
            " lost or never written. Copy or save the volume again."
        )
    return Done({}, [])


def train(run: VolumeRun) -> None:
    own_job = run.manifest["job"] == "train"
    if run.labelling.model:
        training.point_out_another_model(run)
        return
    volume = _painted(run)
    material = training.Material(
        [partial(_grey, volume)] if run.beside else [],
        partial(_grey, (run.beside or [volume])[0]),
        volume.shape,
        volume.path.name,
        digest([part.key for part in (volume, *run.beside)]),
        conditions(run.manifest),
    )
    run.begin_writing()
    training.train(run, material, run.out if own_job else run.out / "model")


def _create_image(run: VolumeRun, dtype: str) -> Image:
    grid, times = run.manifest["grid"], run.manifest["times"]
    sizes, ticks = grid.get("voxel_sizes_um"), times or run.manifest["frames"]
    run.begin_writing()
    run.volumes.keys = {t: digest(VERSION, volume.key) for t, volume in enumerate(run.given)}
    run.volumes.image = Image(
        run.out / "volumes.ome.zarr",
        tuple(grid["shape"]),
        grid["slab_depth"],
        (time_step(ticks), *(sizes or [1.0] * 3)),
        (ticks[0], 0.0, 0.0, 0.0),
        ("second" if times else None, "micrometer" if sizes else None),
        dtype,
    )
    run.image.create({"value_unit": run.manifest["value_unit"], "frames": run.manifest["frames"]})
    return run.image


def _memory(image: Image) -> int:
    return 20 * (image.depth + 2) * image.shape[2] * image.shape[3]


def copy_volumes(run: VolumeRun) -> None:
    image, field = _create_image(run, "float32"), scanned_field(run.manifest)
    blocks = [
        Block(
            f"{t}-{index}",
            digest(run.volumes.keys[t], field),
            partial(_copy_slab, volume, image, field, t, index),
        )
        for t, volume in enumerate(run.given)
        for index in range(len(image.slabs))
    ]
    results = run.runner.run("import", blocks, _memory(image))
    filled = np.reshape([result["filled"] for result in results], (len(run.given), -1)).max(axis=1)
    if filled.min() == 0 and filled.max() > 0.5:  # Drawn volumes may start out empty.
        t = int(filled.argmin())
        raise InputError(
            f"Time point {run.manifest['frames'][t]}, in {run.given[t].path}, is blank, as if it"
            " had never been written. Save it again, or leave it out."
        )


def _copy_slab(volume: Volume, image: Image, field: ScannedField, t: int, index: int) -> Done:
    slab = image.slabs[index]
    values = volume.read(slab).astype(np.float32)
    if not np.isfinite(values).all():
        scanned.refuse_gaps(volume, field, values, range(volume.shape[0])[slab])
        np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    filled = np.count_nonzero(values) / values.size
    return Done({"filled": float(filled)}, image.write(t, index, values))


def check_confidence(run: VolumeRun) -> None:
    """Labels are least sure at their boundaries."""
    if run.beside and run.settings.check_confidence:
        labels, sure = run.given[0], run.beside[0]
        work = partial(_check_confidence, labels, sure)
        run.runner.run("check", [Block("confidence", digest(labels.key, sure.key), work)])


def _check_confidence(labels: Volume, sure: Volume) -> Done:
    given = Given("confidence", sure, lambda values: values < np.nanmean(values))
    refuse_flipped(given, lambda z: agreement(labels.read(z)), "the labels")
    return Done({}, [])


def find_classes(run: VolumeRun) -> None:
    field = scanned_field(run.manifest)
    blocks = [
        Block(str(t), digest(v.key, field), partial(_values, v, field))
        for t, v in enumerate(run.given)
    ]
    values = sorted({value for r in run.runner.run("classes", blocks) for value in r["values"]})
    known = {value: f"class {value}" for value in values}
    model = run.labelling.model
    if named := read_card(model).classes if model else run.labelling.classes:
        known = {item.value: item.name for item in named}
        if foreign := sorted(set(values) - set(known)):
            raise InputError(f"The labels have the values {foreign}, which the model has not.")
    check_classes(len(known), run.given[0].path)
    run.labelling.classes = named_classes(known, run.settings.class_names)


def _values(volume: Volume, field: ScannedField) -> Done:
    lit = field.scanned_slices(volume.shape[0])
    parts = (lit[part] for part in batches(len(lit), 8))
    slabs = (field.continued(volume.read(slice(z.start, z.stop))) for z in parts)
    found = (count_labels(slab, volume.path) for slab in slabs)
    return Done({"values": sorted(set().union(*found))}, [])


def copy_labels(run: VolumeRun) -> None:
    """With no grey values to show, the labels are the base image too."""
    values, field = run.labelling.values, scanned_field(run.manifest)
    corner = scanned.corner_label_of_given(run)
    images = (
        _create_image(run, values.dtype.name),
        run.create_label_image("segmentation"),
        run.create_further(run.confidence_image, "percent"),
    )
    sources = list(zip_longest(run.given, run.beside))
    run.labelling.keys = [
        digest(key, values, sure and sure.key, field, corner)
        for key, (_, sure) in zip(run.volumes.keys.values(), sources, strict=True)
    ]
    blocks = [
        Block(
            f"{t}-{index}",
            key,
            partial(_copy_labels, *sources[t], images, values, field, corner, t, index),
        )
        for t, key in enumerate(run.labelling.keys)
        for index in range(len(run.image.slabs))
    ]
    run.runner.run("import", blocks, _memory(run.image))
    run.manifest["label_keys"] = {"segmentation": run.labelling.keys}


def _copy_labels(
    volume: Volume, sure: Volume | None, images: tuple[Image, ...], values: np.ndarray,
    field: ScannedField, corner: int, t: int, index: int,
) -> Done:  # fmt: skip
    slab = images[0].slabs[index]
    first = max(slab.start - 1, 0)
    around = field.continued(volume.read(slice(first, slab.stop + 1))).astype(values.dtype)
    own = slice(slab.start - first, slab.stop - first)
    labels, confidence = around[own], _percent(sure, slab) if sure else agreement(around)[own]
    field.fill_corners(labels, corner, slab.start)
    field.fill_corners(confidence, 100, slab.start)
    files = [
        file
        for image, content in zip(images, (labels, labels, confidence), strict=True)
        for file in image.write(t, index, content)
    ]
    return Done({}, files)


def _percent(sure: Volume, slab: slice) -> np.ndarray:
    percent = np.ceil(_grey(sure, slab) * (100 if sure.dtype.kind == "f" else 1) - 1e-3)
    if percent.min() < 0 or percent.max() > 100:
        raise InputError(f"{sure.path} must hold probabilities: floats to 1, or integers to 100.")
    return percent.astype(np.uint8)
