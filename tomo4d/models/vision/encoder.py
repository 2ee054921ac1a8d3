"""A timm model, or a few untrained layers, as a pyramid of features."""

import logging
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from torch import nn

from tomo4d.errors import InputError

# It warns that the classifier's weights go unused, which is the point of an encoder.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


def convolution(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(True))


class _Small(nn.ModuleList):
    """For small images, where a pretrained model costs too much and its strides lose the detail."""

    def __init__(self) -> None:
        super().__init__(
            [
                convolution(3, 16, 5, 2),
                nn.Sequential(convolution(16, 32), nn.MaxPool2d(2, ceil_mode=True)),
            ]
        )

    def forward(self, values: torch.Tensor) -> list[torch.Tensor]:
        return [values := stage(values) for stage in self]


def _from_timm(
    architecture: str, pretrained: Path | None, arguments: dict[str, Any], coarsest: int | None
) -> nn.Module:
    import timm

    if ":" in architecture or not timm.is_model(architecture):
        raise InputError(f"timm {timm.__version__} has no model '{architecture}'.")
    if coarsest:
        whole: Any = timm.create_model(architecture, features_only=True, **arguments)
        count = sum(stride <= coarsest for stride in whole.feature_info.reduction())
        arguments = arguments | {"out_indices": tuple(range(max(count, 1)))}
    name = f"local-dir:{pretrained}" if pretrained else architecture
    return timm.create_model(name, bool(pretrained), features_only=True, **arguments)


class Encoder(nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self, architecture: str, arguments: dict[str, Any], mean: tuple[float, ...],
        std: tuple[float, ...], pretrained: Path | None = None, coarsest: int | None = None,
    ) -> None:  # fmt: skip
        """Its weights are random, unless they come from the folder `pretrained`.

        Levels with a stride over `coarsest` are left out.
        """
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean)[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor(std)[:, None, None], persistent=False)
        self.is_small = architecture == "small"
        try:
            self.body = (
                _Small()
                if self.is_small
                else _from_timm(architecture, pretrained, arguments, coarsest)
            )
            with torch.no_grad():
                levels = self.body.eval()(torch.zeros(1, 3, 64, 96))
        except (RuntimeError, AssertionError, SafetensorError) as error:
            raise InputError(
                f"{architecture} cannot be the encoder ({str(error).splitlines()[0]}). It must be a"
                " convolutional model with its own weights."
            ) from None
        self._levels = [(96 / level.shape[-1], level.shape[1]) for level in levels]
        self.to(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> Self:
        """A frozen one keeps its statistics too."""
        return super().train(mode and next(self.parameters()).requires_grad)

    def levels(self, finest: int) -> list[tuple[float, int]]:
        """The stride and channels of each level whose stride is about `finest` or more, or the last."""
        return [level for level in self._levels if level[0] > 0.75 * finest] or self._levels[-1:]

    def forward(self, colours: torch.Tensor, finest: int) -> list[torch.Tensor]:
        scaled = ((colours - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return self.body(scaled)[-len(self.levels(finest)) :]
