"""The stage that trains the network on the reference scan, thinned to the series' angles."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tomo4d.cluster import device
from tomo4d.errors import InputError
from tomo4d.io import model_card
from tomo4d.io.files import digest
from tomo4d.io.labels import Labels
from tomo4d.kernels.arrays import batches
from tomo4d.kernels.grey_levels import label_by_level, sample_level, smoothed, unexplained
from tomo4d.tasks.blocks import Block, Done, Permit
from tomo4d.tasks.labelling import LabelledRun, conditions
from tomo4d.tasks.prepare import unpack
from tomo4d.tasks.reconstruct import recipe, upsampling

VERSION = 1
_VOXELS = 1 << 28  # of all the variants together
_FEWEST_VARIANTS, _MOST_VARIANTS = 4, 16
_RUN = 8  # labelled slices that are taken together, so that they share a halo

ReadSlices = Callable[[slice], np.ndarray]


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


def choose_slices(counts: np.ndarray, most: int) -> np.ndarray:
    """Labelled slices: all that fit, or runs where each class is richest and then spread evenly."""
    labelled = np.flatnonzero(counts.any(axis=1))
    runs = [labelled[part] for part in batches(len(labelled), _RUN)]
    richest = set(np.argmax([counts[run].sum(axis=0) for run in runs], axis=0).tolist())
    rows = np.mean([len(np.unique(run[:, None] + np.arange(-3, 4))) for run in runs])
    spare = len(runs) if len(counts) <= most else max(int(most / rows) - len(richest), 0)
    spread = ((np.arange(spare) + 0.5) * len(runs) / max(spare, 1)).astype(int)
    return np.concatenate([runs[index] for index in sorted(richest.union(spread.tolist()))])


@dataclass(frozen=True)
class _Training:
    variants: list[ReadSlices]
    clean: ReadSlices  # what classes are found on, where there are no labels
    labels: Labels | None
    slices: np.ndarray
    depth: int
    classes: list[model_card.LabelClass]
    trained_on: dict
    folder: Path
    checkpoints: Path
    permit: Permit

    def _read(self, read: ReadSlices, slices: np.ndarray) -> np.ndarray:
        self.permit.check()
        runs = np.split(slices, np.flatnonzero(np.diff(slices) > 1) + 1)
        parts = [run[part] for run in runs for part in batches(len(run), 32)]
        return np.concatenate([read(slice(int(part[0]), int(part[-1]) + 1)) for part in parts])

    def _check_fit(self, labels: np.ndarray) -> bool:
        """Refuse labels that fit the volume better another way round. Tell whether they fit poorly."""
        step = -(-len(labels) // 8)
        labels, slices = labels[::step], smoothed(self._read(self.clean, self.slices[::step]), 1)
        turned = {
            "y reversed": labels[:, ::-1],
            "x reversed": labels[..., ::-1],
            "x and y reversed": labels[:, ::-1, ::-1],
        }
        if labels.shape[1] == labels.shape[2]:
            turned["x and y swapped"] = labels.swapaxes(1, 2)
        given = unexplained(slices, labels, len(self.classes))
        for how, other in turned.items():
            if unexplained(slices, other, len(self.classes)) < 0.6 * given - 0.005:
                raise InputError(
                    f"The labels fit the volume much better with {how}. Save them in z, y, x order."
                )
        return given > 0.8

    def __call__(self) -> Done:
        from tomo4d.io.model_weights import CheckpointFile, save_model
        from tomo4d.models import segmentation_lesson as lesson

        windows = lesson.windows_around(self.slices, self.depth)
        needed, mixed = np.unique(windows), False
        if self.labels:
            labels = self.labels.read(self.slices, lesson.UNLABELLED)
            mixed = self._check_fit(labels)
        else:
            labels = label_by_level(self._read(self.clean, self.slices), len(self.classes))
            if len(np.unique(labels)) < len(self.classes):
                raise InputError(
                    f"The volume does not have {len(self.classes)} grey levels. Ask for fewer"
                    " --classes."
                )
        volumes = np.empty((len(self.variants), len(needed), *labels.shape[1:]), np.float32)
        for volume, variant in zip(volumes, self.variants, strict=True):
            volume[...] = self._read(variant, needed)
        trained = lesson.train_segmenter(
            lesson.Examples(volumes, np.searchsorted(needed, windows), labels, len(self.classes)),
            self.trained_on["steps"],
            self.trained_on["seed"],
            device.current(),
            lambda attempt: CheckpointFile(self.checkpoints / f"{attempt}.safetensors"),
            self.permit.report,
        )
        level = sample_level(volumes[0, :: -(-len(needed) // 8)])
        card = model_card.ModelCard(
            architecture=model_card.Architecture(widths=trained.network.widths),
            preprocessing=model_card.Preprocessing(offset=trained.offset, scale=trained.scale),
            classes=self.classes,
            trained_on=model_card.TrainedOn(
                **self.trained_on, sample_level=level, training_iou=trained.iou.round(4).tolist()
            ),
        )
        files = save_model(self.folder, trained.network, card)
        shutil.rmtree(self.checkpoints.parent, ignore_errors=True)
        return Done({"lost": trained.lost, "mixed": mixed}, files[:1])


def train(run: LabelledRun) -> None:
    settings, labelling, grid, series = run.settings, run.labelling, run.plan.grid, run.plan.series
    if settings.model:
        return
    plane = grid.shape[1] * grid.shape[2]
    on_reference = run.reference if settings.labels_frame is None else None
    part, number = (
        (on_reference, 0)
        if on_reference
        else (run.volumes, settings.labels_frame or series.chosen[0])
    )
    assert part.image
    clean: ReadSlices = partial(part.image.read, part.series.chosen.index(number))
    variants, subsets = [clean], []
    if on_reference:
        most = int(
            np.clip(_VOXELS // (plane * min(grid.shape[0], 64)), _FEWEST_VARIANTS, _MOST_VARIANTS)
        )
        period = np.pi if series.offset_axis is None else 2 * np.pi
        subsets = thinnings(part.series.angles(0), series.angles(0), most, period)
        variants = [recipe(run, part, 0, subset).slices for subset in subsets]
    counts = labelling.labels.counts if labelling.labels else np.ones((grid.shape[0], 1))
    alike = conditions(settings, run.plan, upsampling(run, series.projections))
    trained_on = alike.model_dump() | {"steps": settings.steps, "seed": settings.seed}
    key = digest(
        VERSION,
        part.keys[number],
        subsets,
        labelling.labels.key if labelling.labels else settings.classes,
        trained_on,
    )
    trained_on |= {
        "scan": part.series.scans[part.series.frames[number].scan].path.name,
        "labels": Path(settings.labels or "found by attenuation").name,
    }
    labelling.model, labelling.model_key = run.out / "model", key
    work = _Training(
        variants,
        clean,
        labelling.labels,
        choose_slices(counts, _VOXELS // (plane * len(variants))),
        grid.shape[0],
        labelling.classes,
        trained_on,
        labelling.model,
        run.runner.workspace.private / "checkpoints" / key,
        run.runner.permit,
    )
    blocks = [Block("model", key, work)]
    if not (labelling.model / model_card.CARD).exists():
        run.runner.workspace.forget("train", "model")
    if on_reference and run.runner.pending("train", blocks):
        unpack(run, part, [0])
    (result,) = run.runner.run("train", blocks)
    model_card.rename_classes(labelling.model, labelling.classes)
    if result["mixed"]:
        run.warn(
            "The labelled classes have much the same grey levels. If you painted only parts of "
            "slices, add --unlabelled 0; otherwise check that the labels belong to this scan."
        )
    for index in result["lost"]:
        run.warn(
            f"The network did not learn '{labelling.classes[index].name}' in three tries. Label"
            " more of it, or raise --steps."
        )
