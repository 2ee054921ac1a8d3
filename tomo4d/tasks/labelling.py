"""What the labelling stages share, and the checks made on labels and models before any work."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.labels import Labels, open_labels
from tomo4d.io.model_card import Conditions, LabelClass, ModelCard, model_folder, read_card
from tomo4d.io.store import Image
from tomo4d.io.volume_files.calibration import as_text
from tomo4d.io.workspace import Workspace
from tomo4d.kernels.methods import SMOOTHING_METHODS
from tomo4d.report.colours import class_colour
from tomo4d.settings.tomography import RunSettings
from tomo4d.tasks.choices import frame_index
from tomo4d.tasks.method_choice import upsampling
from tomo4d.tasks.plan import Plan
from tomo4d.tasks.run import Run, Work

_METHOD_SETTINGS = ("method", "iterations", "upsample", "interpolation", "paganin")


@dataclass
class Labelling:
    classes: list[LabelClass]
    labels: Labels | None = None
    model: Path | None = None  # given by the user, or once trained
    gain: float = 1.0  # from the volumes' unit to the model's
    keys: list[str] = field(default_factory=list)  # of the segmentation, by stored time point

    @property
    def values(self) -> np.ndarray:
        values = [item.value for item in self.classes]
        return np.array(values, np.min_scalar_type(max(values)) if min(values) >= 0 else np.int32)


@dataclass(kw_only=True)
class Labelled(Work[Any]):
    labelling: Labelling

    @property
    def image(self) -> Image:
        assert self.volumes.image
        return self.volumes.image

    def label_image(self, name: str) -> Image:
        return self.image.labels(name, self.labelling.values.dtype.name)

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
        self.manifest["classes"] = [item.model_dump() for item in classes]
        self.manifest.setdefault("label_images", []).append(name)
        return image

    @property
    def confidence_image(self) -> Image:
        return self.image.further("confidence", "uint8")

    def create_further(self, image: Image, unit: str) -> Image:
        image.create({"value_unit": unit})
        self.manifest.setdefault("further_images", []).append(image.path.name)
        return image


@dataclass(kw_only=True)
class LabelledRun(Run[RunSettings], Labelled):
    pass


def with_model_settings(settings: RunSettings) -> RunSettings:
    """Reconstruct as the model's own volumes were, and refuse to do otherwise."""
    if settings.model is None:
        return settings
    trained = read_card(model_folder(settings.model)).trained_on
    if trained.method is None:
        return settings
    wanted = {name: getattr(trained, name) for name in _METHOD_SETTINGS}
    if trained.method in SMOOTHING_METHODS:  # Guided volumes are tv's wherever the sample changed.
        usual = "guided" if settings.reference else "tv"
        wanted["method"] = settings.method if settings.method in SMOOTHING_METHODS else usual
    for name in settings.model_fields_set.intersection(wanted):
        if getattr(settings, name) not in (None, "auto", wanted[name]):
            raise InputError(
                f"The model was trained with {name} = {getattr(trained, name)}, not"
                f" {getattr(settings, name)}. Use the same, or train a new model with --labels."
            )
    return settings.model_copy(update=wanted)


def conditions(settings: RunSettings, plan: Plan) -> Conditions:
    method = {name: getattr(settings, name) for name in _METHOD_SETTINGS}
    return Conditions(
        voxel_size_mm=plan.grid.voxel_size_mm,
        bin=plan.grid.bin,
        projections=plan.series.projections,
        **method | {"upsample": upsampling(settings, plan)},
    )


def named_classes(known: dict[int, str], names: Sequence[str]) -> list[LabelClass]:
    if names and len(names) != len(known):
        raise InputError(
            f"--class-names gives {len(names)} names for {len(known)} classes, whose values are"
            f" {list(known)}."
        )
    return [
        LabelClass(value=v, name=n) for v, n in zip(known, names or known.values(), strict=True)
    ]


def plan_labelling(
    settings: Any, shape: tuple[int, ...], frames: Sequence[int], alike: Conditions
) -> Labelling:
    """`settings` are those of `run`, `segment` or `train`."""
    frame = settings.labels_frame
    t = None if frame is None else frame_index(frames, frame, "--labels-frame")
    labels, folder, gain = None, None, 1.0
    if settings.labels:
        labels = open_labels(settings.labels, shape, settings.unlabelled, t)
        named = _earlier_names(settings)
        known = {value: named.get(value, f"class {value}") for value in labels.values}
    elif settings.model:
        folder = model_folder(settings.model)
        card = read_card(folder)
        gain, known = _gain_for(card, alike), {item.value: item.name for item in card.classes}
        check_refinement(getattr(settings, "refine", ""), card)
    else:
        known = {value: f"class {value}" for value in range(settings.classes)}
    return Labelling(named_classes(known, settings.class_names), labels, folder, gain)


def _earlier_names(settings: Any) -> dict[int, str]:
    """Painting more in the same file and running again keeps the classes' names."""
    earlier = Workspace(Path(settings.out)).manifest()
    same = earlier.get("settings", {}).get("labels") == settings.labels
    return {item["value"]: item["name"] for item in earlier.get("classes", [])} if same else {}


def check_refinement(refine: str, card: ModelCard | None) -> None:
    if refine.startswith("hmm") and not (card and card.trained_on.symbol_counts):
        raise InputError(
            f"--refine {refine} takes its emissions from the network's mistakes in training. Give"
            " --model with a model that records them, or use --refine learned."
        )


def _gain_for(card: ModelCard, now: Conditions) -> float:
    """Values are per millimetre or per pixel; only that difference can be made up for."""
    then = card.trained_on
    theirs, ours = then.voxel_size_mm, now.voxel_size_mm
    if theirs and ours:
        before, after = (
            1000 * np.ravel(c.unequal_sizes_mm or [c.voxel_size_mm or 0]) for c in (then, now)
        )
        if abs(after / before - 1).max() > 0.05:
            raise InputError(
                f"The model was trained on a pixel size of {as_text(before.tolist())} µm, but these"
                f" voxels are {as_text(after.tolist())} µm. Match it with --bin or --pixel-size, or"
                " train a new model with --labels."
            )
    if not (then.bin and now.bin and then.projections and now.projections):
        return 1.0  # Another program made the volumes, in a unit of its own.
    if not (theirs and ours) and then.bin != now.bin:
        raise InputError(
            f"The model was trained on another pixel size, with --bin {then.bin}. Use the same, or"
            " train a new model with --labels."
        )
    if now.projections < 0.8 * then.projections:
        raise InputError(
            f"The model was trained on time points of {then.projections} projections, and these"
            f" have only {now.projections}. Train a new model with --labels."
        )
    if theirs and ours:
        return 1.0
    return (ours / now.bin if ours else 1.0) / (theirs / now.bin if theirs else 1.0)
