"""DenseUSeg and Stacked-DenseUSeg (Bellos, Basham, Pridmore and French, 2021)."""

from typing import NamedTuple

import torch
from torch import nn

_LAYERS_PER_BLOCK, _BLOCKS = 4, 4


class Widths(NamedTuple):
    stem: int
    bottleneck: int
    growth: int
    patch: int  # the side of the cubes that it is trained and run on


FULL, NARROW = Widths(32, 256, 64, 64), Widths(8, 16, 4, 32)


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv3d(inputs, outputs, kernel, stride, int(kernel == 3), bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    return convolution


def _activated_first(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = _convolution(inputs, outputs, kernel, stride)
    return nn.Sequential(nn.BatchNorm3d(inputs), nn.ReLU(inplace=True), convolution)


def _activated_last(inputs: int, outputs: int) -> nn.Sequential:
    convolution = _convolution(inputs, outputs, 3)
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))


class _DenseLayer(nn.Sequential):
    def __init__(self, inputs: int, widths: Widths, dropout: float) -> None:
        super().__init__(
            _activated_first(inputs, widths.bottleneck, 1),
            _activated_first(widths.bottleneck, widths.growth, 3),
            nn.Dropout3d(dropout),
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.cat([features, super().forward(features)], 1)


class _Body(nn.Module):
    """The encoder and decoder. It keeps its input's shape."""

    def __init__(self, widths: Widths, dropout: float = 0.0) -> None:
        super().__init__()
        self.encoder, self.up, self.merge = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        width = widths.stem
        for block in range(_BLOCKS):
            skipped, width = width, width // 2 if block else width
            layers: list[nn.Module] = [_activated_first(skipped, width, 1)] if block else []
            layers.append(_activated_first(width, width, 2, 2))
            for _ in range(_LAYERS_PER_BLOCK):
                layers.append(_DenseLayer(width, widths, dropout))
                width += widths.growth
            self.encoder.append(nn.Sequential(*layers))
            self.up.insert(0, nn.ConvTranspose3d(width, skipped, 4, 2, 1, bias=False))
            merging = (_activated_first(n * skipped, skipped, 3) for n in (2, 1))
            self.merge.insert(0, nn.Sequential(*merging))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        skipped = []
        for block in self.encoder:
            skipped.append(features)
            features = block(features)
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(torch.cat([up(features), skipped.pop()], 1))
        return features


class DenseUSeg(nn.Module):
    """Takes (batch, z, y, x). Gives logits, (batch, class, z, y, x), and if stacked the denoised cubes."""

    def __init__(self, classes: int, widths: Widths, stacked: bool) -> None:
        super().__init__()
        self.classes, self.widths, self.denoises, stem = classes, widths, stacked, widths.stem
        self.stem = nn.Sequential(
            _activated_last(1, stem), _activated_last(stem, stem), _convolution(stem, stem, 3)
        )
        if stacked:
            self.denoiser, self.denoiser_head = _Body(widths, 0.2), _activated_first(stem, 1, 1)
            self.from_features = _activated_last(stem, stem)
            self.from_denoised = _activated_last(1, stem)
        self.body, self.head = _Body(widths), _activated_first(stem, classes, 1)
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, cubes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        features = self.stem(cubes[:, None].contiguous(memory_format=torch.channels_last_3d))
        if not self.denoises:
            return self.head(self.body(features)), None
        cleaned = self.denoiser(features)
        denoised = self.denoiser_head(cleaned)
        features = features + self.from_features(cleaned) + self.from_denoised(denoised)
        return self.head(self.body(features)), denoised[:, 0]
