"""`model.json`: everything about a saved model except its weights. Reading it needs no torch."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from tomo4d.errors import InputError
from tomo4d.io.files import read_json, write_json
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


class ModelCard(BaseModel):
    format: Literal["tomo4d-model"] = "tomo4d-model"
    format_version: int = FORMAT_VERSION
    task: Literal["segmentation"] = "segmentation"
    architecture: Architecture
    preprocessing: Preprocessing
    classes: list[LabelClass]
    trained_on: TrainedOn


def model_folder(location: str) -> Path:
    """The folder itself, one of its two files, or the OUT that holds it."""
    path = Path(location).expanduser().absolute()
    for folder in path, path / "model", *[path.parent] * path.is_file():
        if (folder / CARD).is_file() and (folder / WEIGHTS).is_file():
            return folder
    raise InputError(f"{location} is not a model: it must be a folder with {CARD} and {WEIGHTS}.")


def read_card(folder: Path) -> ModelCard:
    content = read_json(folder / CARD)
    if isinstance(content, dict) and content.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{folder} was made by a newer tomo4d. Upgrade to use it.")
    try:
        return ModelCard.model_validate(content)
    except ValidationError:
        raise InputError(f"{folder / CARD} is damaged, or is not a segmentation model.") from None


def rename_classes(folder: Path, classes: list[LabelClass]) -> None:
    """New names need no new training."""
    card = read_card(folder)
    if card.classes != classes:
        write_json(folder / CARD, card.model_copy(update={"classes": classes}).model_dump())
