"""Saved networks and training checkpoints."""

from dataclasses import dataclass
from pathlib import Path

import google_crc32c
import safetensors.torch
import torch

from tomo4d.errors import InputError
from tomo4d.io.files import digest, remove, replacing
from tomo4d.io.model_card import CARD, WEIGHTS, Card, ModelCard, write_card
from tomo4d.models.segmentation import untrained
from tomo4d.models.segmenter import Network


def save_model(folder: Path, network: torch.nn.Module, card: Card) -> list[Path]:
    # The card goes last, so that a kill never leaves it beside another model's weights.
    remove(folder / CARD)
    write_tensors(folder / WEIGHTS, network.state_dict())
    write_card(folder, card)
    return [folder / WEIGHTS, folder / CARD]


def load_network(folder: Path, card: ModelCard) -> Network:
    shape = card.architecture
    network = untrained(shape.name, len(card.classes), shape.widths, shape.denoises)
    return load_weights(network, folder / WEIGHTS)


def load_weights[SomeNetwork: torch.nn.Module](network: SomeNetwork, path: Path) -> SomeNetwork:
    try:
        network.load_state_dict(_read_tensors(path) or {})
    except RuntimeError:
        raise InputError(f"{path} is damaged, or belongs to another {CARD}.") from None
    return network.eval()


@dataclass(frozen=True)
class CheckpointFile:
    path: Path

    def load(self) -> dict[str, torch.Tensor] | None:
        """Without an intact one, training starts afresh."""
        return _read_tensors(self.path)

    def save(self, tensors: dict[str, torch.Tensor]) -> None:
        write_tensors(self.path, tensors)


def write_tensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    with replacing(path) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, {"checksum": _checksum(tensors)}))


def _read_tensors(path: Path) -> dict[str, torch.Tensor] | None:
    """None if the file is missing or damaged. Those of version 0.4 have no checksum."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            stated = (file.metadata() or {}).get("checksum")
        tensors = safetensors.torch.load(path.read_bytes())
    except FileNotFoundError, safetensors.SafetensorError:
        return None
    return tensors if stated in (None, _checksum(tensors)) else None


def _checksum(tensors: dict[str, torch.Tensor]) -> str:
    content = {
        n: t.detach().cpu().reshape(-1).view(torch.uint8).numpy() for n, t in tensors.items()
    }
    return digest({name: google_crc32c.value(values) for name, values in content.items()})
