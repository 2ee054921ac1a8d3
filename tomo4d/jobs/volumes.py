"""`train`, `segment` and `refine`: the labelling stages, on volumes that were made elsewhere."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tomo4d.errors import InputError
from tomo4d.io.model_card import LabelClass, model_folder, read_card
from tomo4d.io.volume_files.calibration import as_text
from tomo4d.io.volumes import Volume, open_volumes
from tomo4d.io.workspace import Workspace
from tomo4d.jobs import manifest, volume_manifest
from tomo4d.jobs.catalogue import CallStage, directly
from tomo4d.jobs.results import SUMMARIES
from tomo4d.jobs.stages import Location, Stages, absolute, finish, holding
from tomo4d.report.wording import counted
from tomo4d.settings.volumes import RefineSettings, SegmentSettings, TrainSettings, VolumeSettings
from tomo4d.tasks import importing, scanned
from tomo4d.tasks import refine as refinement
from tomo4d.tasks import segment as segmentation
from tomo4d.tasks.importing import VolumeRun
from tomo4d.tasks.labelling import Labelling, check_refinement, plan_labelling
from tomo4d.tasks.needs import Needs, for_volumes
from tomo4d.tasks.plan import slab_depth

Locations = Location | Sequence[Location]
_IN_TIME: Stages = {"refine": refinement.refine, **SUMMARIES}
_JOB_OF: dict[type, str] = {
    TrainSettings: "train",
    SegmentSettings: "segment",
    RefineSettings: "refine",
}
_FIELD: Stages = {"field": scanned.field_of_volumes}
TRAIN: Stages = {**_FIELD, "check": importing.check, "train": importing.train}
SEGMENT: Stages = {
    **_FIELD,
    "check": importing.check,
    "import": importing.copy_volumes,
    "train": importing.train,
    "segment": segmentation.segment,
    **_IN_TIME,
}
REFINE: Stages = {
    **_FIELD,
    "classes": importing.find_classes,
    "check": importing.check_confidence,
    "import": importing.copy_labels,
    **_IN_TIME,
}


def train(volume: Locations, labels: Location, out: Location, **settings: Any) -> Path:
    """A model in `out`. The settings are the command's options, with underscores."""
    given = {"volumes": volume, "labels": labels, "out": out, **settings}
    return train_job(TrainSettings.checked(given))


def segment(volumes: Locations, out: Location, **settings: Any) -> Path:
    """Labels and curves for volumes, one for each time point."""
    return segment_job(SegmentSettings.checked({"volumes": volumes, "out": out, **settings}))


def refine(labels: Locations, out: Location, **settings: Any) -> Path:
    """Labels from any program, made consistent in time."""
    return refine_job(RefineSettings.checked({"volumes": labels, "out": out, **settings}))


def train_job(settings: TrainSettings, call: CallStage = directly) -> Path:
    settings = absolute(settings)
    volumes = _opened(settings)
    clean = _beside(volumes[:1], settings.clean, "--clean")
    described = volume_manifest.describe_volumes("train", settings, volumes)
    return _run(described, settings, volumes, clean, _labelling(settings, described), TRAIN, call)


def segment_job(settings: SegmentSettings, call: CallStage = directly) -> Path:
    settings = absolute(settings)
    volumes = _opened(settings)
    described = volume_manifest.describe_volumes("segment", settings, volumes)
    return _run(described, settings, volumes, [], _labelling(settings, described), SEGMENT, call)


def refine_job(settings: RefineSettings, call: CallStage = directly) -> Path:
    settings = _with_labels_of_out(absolute(settings))
    volumes, model = _opened(settings), model_folder(settings.model) if settings.model else None
    check_refinement(settings.refine, read_card(model) if model else None)
    confidence = _beside(volumes, settings.confidence, "--confidence")
    classes = [
        LabelClass(**item) for item in volume_manifest.source_run(volumes).get("classes", [])
    ]
    labelling = Labelling(classes, model=model)
    described = volume_manifest.describe_volumes("refine", settings, volumes)
    return _run(described, settings, volumes, confidence, labelling, REFINE, call)


def _with_labels_of_out(settings: RefineSettings) -> RefineSettings:
    """An OUT stands for its unrefined labels, and unless others are given, their confidence."""
    images = [Path(location) / "volumes.ome.zarr" for location in settings.volumes]
    if not (ours := next((path for path in images if (path / "confidence").is_dir()), None)):
        return settings
    if len(images) > 1:
        raise InputError(f"{ours.parent} is a whole series, so it must be the only VOLUME.")
    labels, confidence = ours / "labels/segmentation", settings.confidence or ours / "confidence"
    return settings.model_copy(update={"volumes": [str(labels)], "confidence": str(confidence)})


def needs(settings: VolumeSettings) -> Needs:
    if isinstance(settings, RefineSettings):
        settings = _with_labels_of_out(settings)
    volumes, out = _opened(settings), Path(settings.out)
    described = volume_manifest.describe_volumes(_JOB_OF[type(settings)], settings, volumes)
    manifest.check_fits(out, Workspace(out).manifest(), described)
    if isinstance(settings, TrainSettings | SegmentSettings):
        _labelling(settings, described)
    return _needs(settings, volumes)


def _needs(settings: VolumeSettings, volumes: list[Volume]) -> Needs:
    depth, height, width = volumes[0].shape
    return for_volumes(settings, (len(volumes), depth, height, width), slab_depth(height * width))


def _opened(settings: VolumeSettings) -> list[Volume]:
    """A glob or folder never picks up the labels, or another input with a role of its own."""
    out = Path(settings.out).resolve()
    Workspace(out).manifest()
    others = [getattr(settings, name, None) for name in ("labels", "clean", "confidence")]
    skip = {Path(other).resolve() for other in others if other and "::" not in other}
    volumes = open_volumes(settings.volumes, skip=frozenset({*skip, out}))
    if inside := [v.path for v in volumes if v.path.resolve().is_relative_to(out)]:
        raise InputError(
            f"{inside[0]} is inside {out}, which would be rewritten. Choose another OUT."
        )
    return volumes


def _beside(volumes: list[Volume], location: str | None, option: str) -> list[Volume]:
    found = open_volumes([location], volumes[0].shape) if location else []
    if found and (len(found), *found[0].shape) != (len(volumes), *volumes[0].shape):
        raise InputError(
            f"{option} has shape {(len(found), *found[0].shape)}, but"
            f" {(len(volumes), *volumes[0].shape)} is needed (t, z, y, x)."
        )
    return found


def _labelling(settings: TrainSettings | SegmentSettings, described: dict[str, Any]) -> Labelling:
    count, *shape = described["grid"]["shape"]
    if settings.labels and count > 1 and settings.labels_frame is None:
        raise InputError(
            f"There are {count} time points. Say which was painted, with --labels-frame T."
        )
    alike = importing.conditions(described)
    return plan_labelling(settings, tuple(shape), described["frames"], alike)


def _run(
    described: dict[str, Any], settings: VolumeSettings, volumes: list[Volume], beside: list[Volume],
    labelling: Labelling, stages: Stages, call: CallStage,
) -> Path:  # fmt: skip
    notes, warnings = described["notes"], described["warnings"]
    described |= {"notes": [], "warnings": []}
    with holding(settings, described, _needs(settings, volumes)) as held:
        run = VolumeRun(**held, labelling=labelling, given=volumes, beside=beside)
        shape = " × ".join(map(str, volumes[0].shape))
        run.note(f"Read {counted(len(volumes), 'time point')} of {shape} voxels (z, y, x).")
        if sizes := described["grid"].get("voxel_sizes_um"):
            run.note(f"A voxel is {as_text(sizes)} µm.")
        for note in notes:
            run.note(note)
        for warning in warnings:
            run.warn(warning)
        return finish(run, stages, call)
