"""What the labelling stages share, and the checks made on labels and models before any work."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.labels import Labels, open_labels
from tomo4d.io.model_card import Conditions, LabelClass, ModelCard, model_folder, read_card
from tomo4d.io.store import Image
from tomo4d.report.colours import class_colour
from tomo4d.settings.tomography import RunSettings
from tomo4d.tasks.plan import Plan
from tomo4d.tasks.run import Run

_METHOD_SETTINGS = ("method", "iterations", "upsample", "interpolation", "paganin")


@dataclass
class Labelling:
    classes: list[LabelClass]
    labels: Labels | None
    model: Path | None  # given by the user, or once trained
    model_key: str = ""
    gain: float = 1.0  # from the volumes' unit to the model's
    keys: list[str] = field(default_factory=list)  # of the segmentation, by stored time point
    counts: dict[str, np.ndarray] = field(default_factory=dict)  # by label image: (t, class)

    @property
    def values(self) -> np.ndarray:
        values = [item.value for item in self.classes]
        return np.array(values, np.min_scalar_type(max(values)) if min(values) >= 0 else np.int32)


@dataclass
class LabelledRun(Run[RunSettings]):
    labelling: Labelling

    def label_image(self, name: str) -> Image:
        assert self.volumes.image
        return self.volumes.image.labels(name, self.labelling.values.dtype.name)

    def create_label_image(self, name: str) -> Image:
        image, classes = self.label_image(name), self.labelling.classes
        colours = [
            {"label-value": c.value, "rgba": [*class_colour(i), 255 if c.value else 0]}
            for i, c in enumerate(classes)
        ]
        names = [{"label-value": c.value, "name": c.name} for c in classes]
        label = {
            "version": "0.5",
            "colors": colours,
            "properties": names,
            "source": {"image": "../../"},
        }
        image.create({"classes": {str(c.value): c.name for c in classes}}, {"image-label": label})
        return image


def with_model_settings(settings: RunSettings) -> RunSettings:
    """Reconstruct as the model's own volumes were, and refuse to do otherwise."""
    if settings.model is None:
        return settings
    trained = read_card(model_folder(settings.model)).trained_on
    for name in settings.model_fields_set.intersection(_METHOD_SETTINGS):
        if getattr(settings, name) not in (None, getattr(trained, name)):
            raise InputError(
                f"The model was trained with {name} = {getattr(trained, name)}, not"
                f" {getattr(settings, name)}. Use the same, or train a new model with --labels."
            )
    return settings.model_copy(update={name: getattr(trained, name) for name in _METHOD_SETTINGS})


def conditions(settings: RunSettings, plan: Plan, upsample: int) -> Conditions:
    method = {name: getattr(settings, name) for name in _METHOD_SETTINGS} | {"upsample": upsample}
    return Conditions(
        voxel_size_mm=plan.grid.voxel_size_mm,
        bin=plan.grid.bin,
        projections=plan.series.projections,
        **method,
    )


def plan_labelling(settings: RunSettings, plan: Plan) -> Labelling:
    if settings.labels_frame is not None and settings.labels_frame not in plan.series.chosen:
        raise InputError(
            f"--labels-frame {settings.labels_frame} is not among the time points,"
            f" {plan.series.chosen[0]} to {plan.series.chosen[-1]}."
        )
    labels, folder, gain = None, None, 1.0
    if settings.model:
        folder = model_folder(settings.model)
        card = read_card(folder)
        gain = _gain_for(card, plan)
        known = {item.value: item.name for item in card.classes}
    else:
        if settings.labels and not plan.references and settings.labels_frame is None:
            raise InputError(
                "--labels needs the scan they were painted on: give --reference SCAN, or"
                " --labels-frame T for a time point."
            )
        if settings.labels:
            labels = open_labels(settings.labels, plan.grid.shape, settings.unlabelled)
        known = {
            value: f"class {value}"
            for value in (labels.values if labels else range(settings.classes or 0))
        }
    if settings.class_names and len(settings.class_names) != len(known):
        raise InputError(
            f"--class-names gives {len(settings.class_names)} names for {len(known)} classes, whose"
            f" values are {list(known)}."
        )
    names = settings.class_names or known.values()
    return Labelling(
        [LabelClass(value=v, name=n) for v, n in zip(known, names, strict=True)],
        labels,
        folder,
        gain=gain,
    )


def _gain_for(card: ModelCard, plan: Plan) -> float:
    """Values are per millimetre or per pixel; only that difference can be made up for."""
    theirs, ours = card.trained_on.voxel_size_mm, plan.grid.voxel_size_mm
    if theirs and ours and abs(ours / theirs - 1) > 0.05:
        raise InputError(
            f"The model was trained on a pixel size of {1000 * theirs:.4g} µm, but these voxels are"
            f" {1000 * ours:.4g} µm. Match it with --bin, or train a new model with --labels."
        )
    if not (theirs and ours) and card.trained_on.bin != plan.grid.bin:
        raise InputError(
            f"The model was trained on another pixel size, with --bin {card.trained_on.bin}. Use"
            " the same, or train a new model with --labels."
        )
    if plan.series.projections < 0.8 * card.trained_on.projections:
        raise InputError(
            f"The model was trained on time points of {card.trained_on.projections} projections,"
            f" and these have only {plan.series.projections}. Train a new model with --labels."
        )
    return (
        1.0
        if theirs and ours
        else (ours / plan.grid.bin if ours else 1.0) / (theirs / plan.grid.bin if theirs else 1.0)
    )
