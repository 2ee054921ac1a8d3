"""Saved networks and training checkpoints."""

from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch

from tomo4d.errors import InputError
from tomo4d.io.files import replacing, write_json
from tomo4d.io.model_card import CARD, WEIGHTS, Card, ModelCard
from tomo4d.models.segmentation import untrained
from tomo4d.models.segmenter import Network


def save_model(folder: Path, network: torch.nn.Module, card: Card) -> list[Path]:
    # The card goes last, so that a kill never leaves it beside another model's weights.
    (folder / CARD).unlink(missing_ok=True)
    write_tensors(folder / WEIGHTS, network.state_dict())
    write_json(folder / CARD, card.model_dump())
    return [folder / WEIGHTS, folder / CARD]


def load_network(folder: Path, card: ModelCard) -> Network:
    shape = card.architecture
    network = untrained(shape.name, len(card.classes), shape.widths, shape.denoises)
    return load_weights(network, folder / WEIGHTS)


def load_weights[SomeNetwork: torch.nn.Module](network: SomeNetwork, path: Path) -> SomeNetwork:
    try:
        network.load_state_dict(safetensors.torch.load_file(path))
    except RuntimeError, safetensors.SafetensorError:
        raise InputError(f"{path} is damaged, or belongs to another {CARD}.") from None
    return network.eval()


@dataclass(frozen=True)
class CheckpointFile:
    path: Path

    def load(self) -> dict[str, torch.Tensor] | None:
        return safetensors.torch.load(self.path.read_bytes()) if self.path.exists() else None

    def save(self, tensors: dict[str, torch.Tensor]) -> None:
        write_tensors(self.path, tensors)


def write_tensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    with replacing(path) as partial:
        partial.write_bytes(safetensors.torch.save({n: t.contiguous() for n, t in tensors.items()}))
