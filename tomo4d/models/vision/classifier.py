"""A plain classifier of small images, and its lesson. `egomotion` and `hierarchical` build on it."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tomo4d.models.training import Lesson, Regime
from tomo4d.models.vision.encoder import Encoder, convolution
from tomo4d.models.vision.lesson import even_chances, widened
from tomo4d.models.vision.network import Outputs, VisionNetwork

_CHANNELS, _SIDE = 96, 4
FEATURES = _CHANNELS * _SIDE**2


class _Pooled(nn.Module):
    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        # At the usual size it would change nothing, and still take a twentieth of the time.
        is_sized = maps.shape[2:] == (_SIDE, _SIDE)
        return (maps if is_sized else functional.adaptive_avg_pool2d(maps, _SIDE)).flatten(1)


class Branch(nn.Module):
    """From an encoder's last level to a score for each class."""

    def __init__(self, channels: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.features = nn.Sequential(
            convolution(channels, _CHANNELS // 2),
            convolution(_CHANNELS // 2, _CHANNELS, stride=2),
            _Pooled(),
        ).to(memory_format=torch.channels_last)
        self.head = nn.Sequential(
            nn.Dropout(dropout),
            nn.Linear(FEATURES, 256),
            nn.ReLU(True),
            nn.Dropout(dropout),
            nn.Linear(256, classes),
        )

    def forward(self, level: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(level))


class Classifier(VisionNetwork):
    finest, coarsest, batch, rate = 16, 16, 32, 2e-3
    dropout = 0.5

    def __init__(self, encoder: Encoder, classes: int) -> None:
        super().__init__(encoder)
        self.branch = Branch(self.levels[-1][1], classes, self.dropout)

    def base(self) -> nn.Module:
        """All that does not depend on the classes."""
        return nn.ModuleDict({"encoder": self.encoder, "features": self.branch.features})

    def encode(self, planes: torch.Tensor) -> list[torch.Tensor]:
        return super().encode(planes)[-1:]

    def forward(self, level: torch.Tensor) -> Outputs:
        return {"classes": self.branch(level).log_softmax(1)}


def rigid(moves: np.ndarray) -> np.ndarray:
    """(…, x y turn) as matrices. Shifts are shares of half the image, and turns radians."""
    x, y, turn = moves.T
    cos, sin = np.cos(turn), np.sin(turn)
    return np.stack([cos, -sin, x, sin, cos, y], axis=1).reshape(-1, 2, 3).astype(np.float32)


def moved(planes: torch.Tensor, matrices: torch.Tensor, mode: str = "bilinear") -> torch.Tensor:
    with torch.autocast(planes.device.type, enabled=False):
        grid = functional.affine_grid(matrices, list(planes.shape), False)
        return functional.grid_sample(planes, grid, mode, "border", False)


class ClassLesson(Lesson):
    """The `rows` of images, plain or encoded, with every class drawn equally often.

    Plain ones are moved by up to `jolt`, as (x, y, turn).
    """

    def __init__(
        self, network: Classifier, images: np.ndarray, labels: np.ndarray, rows: np.ndarray,
        is_encoded: bool, jolt: tuple[float, float, float],
    ) -> None:  # fmt: skip
        self._network, self._images, self._labels, self._rows = network, images, labels, rows
        self._is_encoded, self._jolt = is_encoded, np.array(jolt)
        self._chances, self.regime = even_chances(labels[rows]), Regime(network.rates())

    def network(self) -> nn.Module:
        return self._network

    def batch(self, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        rows = random.choice(self._rows, self._network.batch, p=self._chances)
        moves = self._jolt * random.uniform(-1, 1, (len(rows), 3))
        return self._images[rows], rigid(moves), self._labels[rows]

    def level(self, images: torch.Tensor, matrices: torch.Tensor | None = None) -> torch.Tensor:
        images = widened(images)
        if self._is_encoded:
            return images
        if matrices is not None:  # Shifts by whole pixels keep fine texture sharp.
            images = moved(images, matrices, "bilinear" if self._jolt[2] else "nearest")
        return self._network.encode(images)[0]

    def loss(self, network: Any, *batch: torch.Tensor) -> torch.Tensor:
        scores = network.branch(self.level(*batch[:2]))
        return functional.cross_entropy(scores, batch[2], label_smoothing=0.05)
