"""The stage that trains a segmentation network."""

import filecmp
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tomo4d.cluster import device
from tomo4d.errors import InputError
from tomo4d.io import model_card
from tomo4d.io.files import digest, remove
from tomo4d.io.labels import Labels
from tomo4d.io.scanned import scanned_field
from tomo4d.kernels import grey_levels
from tomo4d.kernels.arrays import batches
from tomo4d.kernels.noise import slice_noise
from tomo4d.kernels.scanned import ScannedField
from tomo4d.kernels.scribbles import grown
from tomo4d.simulate.synthetic import synthetic_sample
from tomo4d.tasks.blocks import Block, Done, Permit
from tomo4d.tasks.labelling import Labelled

if TYPE_CHECKING:
    from tomo4d.models.examples import Examples

VERSION = 3
VOXELS = 1 << 28  # of all the variants together
_RUN = 8  # labelled slices that are taken together, so that they share a halo

ReadSlices = Callable[[slice], np.ndarray]


@dataclass(frozen=True)
class Material:
    """What a network is trained on. Without `variants`, that is `clean` with noise added."""

    variants: list[ReadSlices]
    clean: ReadSlices  # what the labels were painted on, and what denoising should give
    shape: tuple[int, ...]
    name: str
    key: str
    conditions: model_card.Conditions
    scanned: Callable[[np.ndarray], np.ndarray] | None = None  # makes a synthetic volume alike


def choose_slices(counts: np.ndarray, most: int, halo: int) -> np.ndarray:
    """Labelled slices: all that fit, or runs where each class is richest and then spread evenly."""
    labelled = np.flatnonzero(counts.any(axis=1))
    runs = [labelled[part] for part in batches(len(labelled), _RUN)]
    richest = set(np.argmax([counts[run].sum(axis=0) for run in runs], axis=0).tolist())
    rows = np.mean([len(np.unique(run[:, None] + np.arange(-halo, halo + 1))) for run in runs])
    spare = len(runs) if len(counts) <= most else max(int(most / rows) - len(richest), 0)
    spread = ((np.arange(spare) + 0.5) * len(runs) / max(spare, 1)).astype(int)
    return np.concatenate([runs[index] for index in sorted(richest.union(spread.tolist()))])


@dataclass(frozen=True)
class _Training:
    material: Material
    labels: Labels | None
    classes: list[model_card.LabelClass]
    course: dict[str, Any]
    folder: Path
    checkpoints: Path
    permit: Permit
    field: ScannedField

    def _read(self, read: ReadSlices, slices: np.ndarray) -> np.ndarray:
        self.permit.check()
        runs = np.split(slices, np.flatnonzero(np.diff(slices) > 1) + 1)
        parts = [run[part] for run in runs for part in batches(len(run), 32)]
        return np.concatenate([read(slice(int(part[0]), int(part[-1]) + 1)) for part in parts])

    def _examples(self, halo: int) -> Examples:
        from tomo4d.models.examples import UNLABELLED, Examples, rows_around

        material, classes = self.material, len(self.classes)
        depth, *plane = material.shape
        counts = self.labels.counts if self.labels else np.ones((depth, 1))
        counts = counts * np.isin(range(depth), self.field.scanned_slices(depth))[:, None]
        if not counts.any():
            raise InputError("All the labels lie in slices that had no beam. Paint others.")
        room = VOXELS // (plane[0] * plane[1] * (len(material.variants) + 1))
        chosen = choose_slices(counts, room, halo)
        rows = np.unique(self.field.nearest_slices(rows_around(chosen, halo, depth)))
        clean, own = self._read(material.clean, rows), np.searchsorted(rows, chosen)
        labels = np.full(clean.shape, UNLABELLED, np.uint8)
        shown = self.field.for_labelling(clean[own])
        if self.labels:
            painted = self.labels.read(chosen, UNLABELLED)
            labels[own] = grown(shown, self.field.continued(painted), classes)
        else:
            labels[own] = grey_levels.label_by_level(shown, classes, self.field.mask)
            if len(np.unique(labels[own])) < classes:
                raise InputError(
                    f"The volume does not have {classes} grey levels. Ask for fewer --classes."
                )
        self.field.fill_corners(labels, UNLABELLED)
        if (labels == UNLABELLED).all():
            raise InputError("All the labels lie outside the scanned circle. Paint inside it.")
        if not material.variants:
            noise = slice_noise(clean[own])
            return Examples(clean[None], clean, labels, rows, classes, noise)
        volumes = np.empty((len(material.variants), *clean.shape), np.float32)
        for volume, variant in zip(volumes, material.variants, strict=True):
            volume[...] = self._read(variant, rows)
        return Examples(volumes, clean, labels, rows, classes)

    def _synthetic(self, real: Examples) -> Examples:
        from tomo4d.models.examples import Examples

        clean, labels = synthetic_sample(real.clean, real.labels, real.classes, self.course["seed"])
        rows, scanned = np.arange(len(clean)), self.material.scanned
        if scanned:
            return Examples(scanned(clean)[None], clean, labels, rows, real.classes)
        noise = 2 * slice_noise(real.volumes[0])
        return Examples(clean[None], clean, labels, rows, real.classes, noise)

    def __call__(self) -> Done:
        from tomo4d.io.model_weights import CheckpointFile, save_model
        from tomo4d.models.segmentation import NETWORKS, Course, train_segmenter

        course = Course(**self.course)
        examples = self._examples(NETWORKS[course.network].halo)
        level = grey_levels.sample_level(examples.volumes[0, :: -(-len(examples.rows) // 8)])
        for slices in examples.clean, *examples.volumes:
            slices[...] = self.field.for_labelling(slices)
        trained = train_segmenter(
            examples,
            course,
            device.current(),
            self._synthetic(examples) if course.pretrain else None,
            lambda name: CheckpointFile(self.checkpoints / f"{name}.safetensors"),
            self.permit.report,
        )
        network, (offset, scale) = trained.network, examples.grey_scale
        trained_on = model_card.TrainedOn(
            **self.material.conditions.model_dump(),
            scan=self.material.name,
            labels=self.labels.volume.path.name if self.labels else "found by attenuation",
            sample_level=level,
            steps=course.steps or NETWORKS[course.network].steps,
            pretrain=course.pretrain,
            seed=course.seed,
            training_iou=trained.iou.round(4).tolist(),
            symbol_counts=trained.symbol_counts.tolist(),
        )
        card = model_card.ModelCard(
            architecture=model_card.Architecture.model_validate(
                {"name": course.network, "widths": network.widths, "denoises": network.denoises}
            ),
            preprocessing=model_card.Preprocessing(offset=offset, scale=scale),
            classes=self.classes,
            trained_on=trained_on,
        )
        files = save_model(self.folder, network, card)
        remove(self.checkpoints.parent)
        return Done({"lost": trained.lost}, files[:1])


def point_out_another_model(run: Labelled) -> None:
    """An earlier run's model is never deleted, but must not pass for the one that was given."""
    own, given = run.out / "model", run.labelling.model
    assert given
    stored, used = (folder / model_card.WEIGHTS for folder in (own, given))
    if stored.exists() and not filecmp.cmp(stored, used, shallow=False):
        run.warn(f"{own} is from an earlier run. These labels are made by {given}.")


def train(
    run: Labelled, material: Material, folder: Path, prepare: Callable[[], None] = lambda: None
) -> None:
    """`prepare` is called first, unless the model is there already."""
    labelling = run.labelling
    course = run.settings.model_dump(include={"network", "steps", "seed", "pretrain"})
    classes = labelling.labels.key if labelling.labels else len(labelling.classes)
    field = scanned_field(run.manifest)
    key = digest(VERSION, material.key, material.conditions.model_dump(), classes, course, field)
    checkpoints = run.runner.workspace.private / "checkpoints" / key
    work = _Training(
        material,
        labelling.labels,
        labelling.classes,
        course,
        folder,
        checkpoints,
        run.runner.permit,
        field,
    )
    blocks, labelling.model = [Block("model", key, work)], folder
    if not model_card.is_intact(folder):
        run.runner.workspace.forget("train", "model")
    if run.runner.pending("train", blocks):
        if course["network"].endswith("denseuseg") and run.runner.workers.resources.device == "cpu":
            run.warn(
                f"A step of {course['network']} takes minutes on a CPU. --network"
                f" {course['network']}-narrow trains there."
            )
        prepare()
    (result,) = run.runner.run("train", blocks)
    model_card.rename_classes(folder, labelling.classes)
    for index in result["lost"]:
        run.warn(
            f"The network did not learn '{labelling.classes[index].name}'. Label"
            " more of it, or raise --steps."
        )
