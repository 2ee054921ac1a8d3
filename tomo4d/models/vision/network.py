"""What a vision network supplies: its outputs from encoded images, and its loss."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from torch import nn

from tomo4d.kernels.arrays import thread_count

if TYPE_CHECKING:
    from tomo4d.models.vision.encoder import Encoder

Outputs = dict[str, torch.Tensor]


class VisionNetwork(nn.Module):
    finest: ClassVar[int] = 4  # the stride of the finest features that it reads
    coarsest: ClassVar[int | None] = None
    batch: ClassVar[int] = 16
    rate: ClassVar[float] = 4e-3
    encoder_rate: ClassVar[float] = 2e-4  # if it is fine-tuned
    encodings = 1  # of each image

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder, self.levels = encoder, encoder.levels(self.finest)

    def encode(self, planes: torch.Tensor) -> list[torch.Tensor]:
        """All that depends only on the encoder. `forward` takes it."""
        return [planes, *self.encoder(planes[:, :3], self.finest)]

    def rates(self) -> dict[str, float]:
        return {"encoder": self.rate if self.encoder.is_small else self.encoder_rate, "": self.rate}

    def loss(self, outputs: Outputs, *targets: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def begin(self, *targets: torch.Tensor) -> None:
        """Take first values from a sample of the targets."""

    def end(self, outputs: Outputs, *targets: torch.Tensor) -> None:
        """Fit what has no gradient, such as a threshold, to a sample of the training views."""

    def encoded_bytes(self, shape: tuple[int, int]) -> float:
        numbers = 4 + self.encodings * sum(channels / stride**2 for stride, channels in self.levels)
        return 2 * numbers * shape[0] * shape[1]

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.array(array)).to(self.encoder.mean.device)

    @torch.no_grad()
    def encoded(self, planes: np.ndarray) -> list[np.ndarray]:
        return [part.half().cpu().numpy() for part in self.encode(self.tensor(planes).float())]

    @torch.no_grad()
    def infer(self, planes: np.ndarray) -> dict[str, np.ndarray]:
        """The outputs for one image."""
        torch.set_num_threads(thread_count())
        outputs = self(*self.encode(self.tensor(planes[None]).float()))
        return {name: values[0].cpu().numpy() for name, values in outputs.items()}


def known_mean(errors: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
    return (errors * known).sum() / known.sum().clamp(min=1)
