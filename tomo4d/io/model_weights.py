"""Saved networks and training checkpoints."""

from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch

from tomo4d.errors import InputError
from tomo4d.io.files import replacing, write_json
from tomo4d.io.model_card import CARD, WEIGHTS, ModelCard
from tomo4d.models.compact_net import CompactNet


def save_model(folder: Path, network: CompactNet, card: ModelCard) -> list[Path]:
    # The card goes last, so that a kill never leaves it beside another model's weights.
    (folder / CARD).unlink(missing_ok=True)
    _write_tensors(folder / WEIGHTS, network.state_dict())
    write_json(folder / CARD, card.model_dump())
    return [folder / WEIGHTS, folder / CARD]


def load_network(folder: Path, card: ModelCard) -> CompactNet:
    network = CompactNet(len(card.classes), card.architecture.widths)
    try:
        network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    except (RuntimeError, safetensors.SafetensorError):
        raise InputError(f"{folder / WEIGHTS} is damaged, or belongs to another {CARD}.") from None
    return network


@dataclass(frozen=True)
class CheckpointFile:
    path: Path

    def load(self) -> dict[str, torch.Tensor] | None:
        return safetensors.torch.load(self.path.read_bytes()) if self.path.exists() else None

    def save(self, tensors: dict[str, torch.Tensor]) -> None:
        _write_tensors(self.path, tensors)


def _write_tensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    with replacing(path) as partial:
        partial.write_bytes(safetensors.torch.save({n: t.contiguous() for n, t in tensors.items()}))
