"""`model.json`: everything about a saved model except its weights. Reading it needs no torch."""

import hashlib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from tomo4d.errors import InputError
from tomo4d.io.files import digest, read_json, write_json
from tomo4d.settings.tomography import Interpolation, MethodName, NetworkName

CARD, WEIGHTS = "model.json", "model.safetensors"
FORMAT_VERSION = 2


class LabelClass(BaseModel):
    value: int
    name: str


class Architecture(BaseModel):
    name: NetworkName
    widths: tuple[int, ...]
    denoises: bool = False


class Preprocessing(BaseModel):
    offset: float
    scale: float


class Conditions(BaseModel):
    """What the volumes were like; unknown if another program made them. A model needs alike ones."""

    voxel_size_mm: float | None = None
    unequal_sizes_mm: list[float] | None = None  # z, y, x
    bin: int | None = None
    projections: int | None = None
    method: MethodName | None = None
    iterations: int | None = None
    upsample: int | None = None
    interpolation: Interpolation | None = None
    paganin: float | None = None


class TrainedOn(Conditions):
    scan: str
    labels: str
    sample_level: float
    steps: int
    seed: int
    training_iou: list[float]
    pretrain: int = 0
    symbol_counts: list[list[int]] = []  # [true class, symbol]: the emissions of HMM-T and HMM-TC


class Card(BaseModel):
    format: Literal["tomo4d-model"] = "tomo4d-model"
    format_version: int = FORMAT_VERSION


class ModelCard(Card):
    task: Literal["segmentation"] = "segmentation"
    architecture: Architecture
    preprocessing: Preprocessing
    classes: list[LabelClass]
    trained_on: TrainedOn


class EncoderCard(BaseModel):
    """Enough to build it again. Its weights are saved with the rest."""

    source: str
    fingerprint: str
    architecture: str  # in timm
    arguments: dict[str, Any]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class VisionArchitecture(BaseModel):
    encoder: EncoderCard | None = None
    options: dict[str, Any] = {}  # of the task's network


class VisionPreprocessing(BaseModel):
    size: int | None = None


class VisionTrainedOn(BaseModel):
    data: str
    settings: dict[str, Any]
    conditions: dict[str, float] = {}  # that later images should share
    images: list[str] = []  # fingerprints, so that `evaluate` can leave them out


class VisionCard(Card):
    task: str
    architecture: VisionArchitecture
    preprocessing: VisionPreprocessing
    classes: list[LabelClass]
    trained_on: VisionTrainedOn


def model_folder(location: str) -> Path:
    """The folder itself, one of its two files, or the OUT that holds it."""
    path = Path(location).expanduser().absolute()
    for folder in path, path / "model", *[path.parent] * path.is_file():
        if (folder / CARD).is_file() and (folder / WEIGHTS).is_file():
            return folder
    raise InputError(f"{location} is not a model: it must be a folder with {CARD} and {WEIGHTS}.")


def weights_digest(folder: Path) -> str:
    """Of the whole file: models that share a frozen encoder differ in too little for a fingerprint."""
    with (folder / WEIGHTS).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def read_card(folder: Path) -> ModelCard:
    return _read(folder, ModelCard, "segmentation")


def read_vision_card(folder: Path, task: str) -> VisionCard:
    return _read(folder, VisionCard, task)


def _read[SomeCard: Card](folder: Path, kind: type[SomeCard], task: str) -> SomeCard:
    content = read_json(folder / CARD)
    if isinstance(content, dict):
        if content.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(f"{folder} was made by a newer tomo4d. Upgrade to use it.")
        if (found := content.get("task", task)) != task:
            raise InputError(f"{folder} is not a {task} model: it was trained for {found}.")
    if not is_intact(folder):
        raise InputError(f"{folder / CARD} is damaged. Restore it from a copy, or train again.")
    try:
        return kind.model_validate(content)
    except ValidationError:
        raise InputError(f"{folder / CARD} is damaged, or is not a {task} model.") from None


def _checksum(content: dict[str, Any]) -> str:
    """Of what decides the labels. The classes' names may be edited by hand."""
    values = [item["value"] for item in content["classes"]]
    return digest(values, [content[n] for n in ("architecture", "preprocessing", "trained_on")])


def is_intact(folder: Path) -> bool:
    """Whether the card is there, and as it was written. Those of version 0.4 have no checksum."""
    content = read_json(folder / CARD)
    try:
        unchecked = "checksum" not in content or content["format_version"] < FORMAT_VERSION
        return unchecked or content["checksum"] == _checksum(content)
    except LookupError, TypeError:
        return False


def write_card(folder: Path, card: Card) -> None:
    content = card.model_dump(mode="json")
    write_json(folder / CARD, content | {"checksum": _checksum(content)})


def rename_classes(folder: Path, classes: list[LabelClass]) -> None:
    """New names need no new training."""
    card = read_card(folder)
    if card.classes != classes:
        write_card(folder, card.model_copy(update={"classes": classes}))
