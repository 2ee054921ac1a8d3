"""Boundaries by regression on a frozen encoder's features at single points (Bertasius et al. 2015)."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tomo4d.kernels.arrays import batches
from tomo4d.models.training import Lesson, Regime
from tomo4d.models.vision.encoder import Encoder
from tomo4d.models.vision.network import Outputs, VisionNetwork

_WIDTH, _HIDDEN, _PATCH = 96, 48, 7
_BAND = 1 << 14  # pixels, whose hidden values stay in the cache
_POINTS = 512


class EdgeNet(VisionNetwork):
    """A point is read as every level interpolated there, and the colours just around it."""

    finest, coarsest = 2, 16
    threshold: torch.Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.widths = [3 * _PATCH**2, *(channels for _, channels in self.levels)]
        self.dropout = nn.Dropout(0.5)
        self.scaling = nn.BatchNorm1d(sum(self.widths), affine=False)
        self.reader = nn.Linear(sum(self.widths), _WIDTH)
        self.head = nn.Sequential(
            nn.ReLU(True), nn.Linear(_WIDTH, _HIDDEN), nn.ReLU(True), nn.Linear(_HIDDEN, 1)
        )
        self.register_buffer("threshold", torch.zeros(1))

    def encode(self, planes: torch.Tensor) -> list[torch.Tensor]:
        padded = functional.pad(planes, [_PATCH // 2] * 4, "replicate")
        return [padded, *self.encoder(planes, self.finest)]

    def _level_at(self, index: int, level: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
        """A level's first value lies on the image's first pixel, as strided convolutions leave it."""
        last = points.new_tensor(level.shape[:1:-1]).sub(1).clamp(min=1)
        grid = 2 * points / (self.levels[index][0] * last) - 1
        values = functional.grid_sample(level, grid[None, None], "bilinear", "border", True)
        return values[0, :, 0].T

    @torch.no_grad()
    def at_points(self, planes: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(point, feature)"""
        padded, *levels = self.encode(self.tensor(planes[None]))
        y, x = self.tensor(rows), self.tensor(columns)
        patches = padded[0].unfold(1, _PATCH, 1).unfold(2, _PATCH, 1)[:, y, x].transpose(0, 1)
        patches = patches - patches.mean((2, 3), keepdim=True)
        points = torch.stack([x, y], 1).float()
        features = [self._level_at(n, level, points) for n, level in enumerate(levels)]
        return torch.cat([patches.flatten(1), *features], 1).cpu().numpy()

    def strengths(self, features: torch.Tensor) -> torch.Tensor:
        return self.head(self.reader(self.dropout(self.scaling(features))))[:, 0].sigmoid()

    def forward(self, padded: torch.Tensor, *levels: torch.Tensor) -> Outputs:
        """`strengths` at every pixel. The reader is linear, so each level is read before it is enlarged."""
        assert self.scaling.running_var is not None and self.scaling.running_mean is not None
        weights = self.reader.weight / (self.scaling.running_var + self.scaling.eps).sqrt()
        bias = self.reader.bias - weights @ self.scaling.running_mean
        patch, *others = weights.split(self.widths, 1)
        patch = patch.reshape(-1, 3, _PATCH, _PATCH)
        patch = patch - patch.mean((2, 3), keepdim=True)
        total, coarser = None, 0.0
        for (stride, _), level, own in reversed(
            list(zip(self.levels, levels, others, strict=True))
        ):
            read = functional.conv2d(level, own[..., None, None])
            total = read if total is None else read + _enlarged(total, coarser / stride, read.shape)
            coarser = stride
        assert total is not None
        height, width = (side - _PATCH + 1 for side in padded.shape[2:])
        padded, step, bands = padded.contiguous(memory_format=torch.channels_last), int(coarser), []
        for rows in batches(height, step * max(_BAND // width // step, 1)):
            near = padded[:, :, rows.start : rows.stop + _PATCH - 1]
            hidden = functional.conv2d(near, patch, bias)
            above = total[:, :, rows.start // step : rows.stop // step + 1]
            hidden += _enlarged(above, step, hidden.shape)
            bands.append(self.head(hidden.permute(0, 2, 3, 1))[..., 0])
        return {"map": torch.cat(bands, 1).sigmoid()}


def _enlarged(level: torch.Tensor, factor: float, shape: torch.Size) -> torch.Tensor:
    level = functional.pad(level, [0, 2, 0, 2], "replicate")
    sides = [round((side - 1) * factor) + 1 for side in level.shape[2:]]
    larger = functional.interpolate(level, sides, mode="bilinear", align_corners=True)
    return larger[:, :, : shape[2], : shape[3]]


class PointLesson(Lesson):
    """Least squares on the `rows` of sampled points' features and labels."""

    def __init__(
        self, network: EdgeNet, features: np.ndarray, labels: np.ndarray, rows: np.ndarray
    ) -> None:
        self._network, self._features, self._labels, self._rows = network, features, labels, rows
        self.regime = Regime({"": 2e-3})

    def network(self) -> EdgeNet:
        return self._network

    def batch(self, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        rows = random.choice(self._rows, _POINTS)
        return self._features[rows], self._labels[rows]

    def loss(self, network: Any, *batch: torch.Tensor) -> torch.Tensor:
        return functional.mse_loss(network.strengths(batch[0].float()).float(), batch[1].float())

    @torch.no_grad()
    def mined(self, unseen: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Of the `unseen` rows, the boundaries that it misses, and as many others that it gets right."""
        network = self._network
        found = np.concatenate(
            [
                network.strengths(network.tensor(self._features[unseen[part]]).float()).cpu()
                for part in batches(len(unseen), 8 * _POINTS)
            ]
        )
        is_boundary = self._labels[unseen] > 0.5
        missed, cleared = (unseen[(found <= 0.5) & own] for own in (is_boundary, ~is_boundary))
        return np.concatenate([missed, random.permutation(cleared)[: len(missed)]])
