"""HD-CNN: a flat classifier weighs specialists that share its encoder (Yan et al. 2015)."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tomo4d.kernels.arrays import batches
from tomo4d.models.vision.classifier import Branch, Classifier, ClassLesson
from tomo4d.models.vision.encoder import Encoder
from tomo4d.models.vision.network import Outputs

_LEAST_WEIGHT = 0.01  # A specialist with less is not asked.


class HierarchicalNet(Classifier):
    batch, rate = 96, 3e-3
    dropout = 0.2
    members: torch.Tensor

    def __init__(self, encoder: Encoder, classes: int, groups: int) -> None:
        super().__init__(encoder, classes)
        self.specialists = nn.ModuleList(
            Branch(self.levels[-1][1], classes, self.dropout) for _ in range(groups)
        )
        self.register_buffer("members", torch.ones(groups, classes, dtype=torch.bool))

    def divide(self, members: np.ndarray) -> None:
        """Each specialist starts as the flat classifier, which stays as it is from now on."""
        self.members.copy_(torch.from_numpy(members))
        self.encoder.requires_grad_(False)
        for specialist in self.specialists:
            specialist.load_state_dict(self.branch.state_dict())

    def forward(self, level: torch.Tensor) -> Outputs:
        flat = super().forward(level)["classes"]
        weights = functional.normalize(flat.exp() @ self.members.T.float(), p=1)
        asked = weights * (weights >= weights.amax(1, keepdim=True).clamp(max=_LEAST_WEIGHT))
        chances = torch.zeros_like(flat)
        for specialist, own, weight in zip(self.specialists, self.members, asked.T, strict=True):
            if weight.any():
                chances[:, own] += weight[:, None] * specialist(level)[:, own].softmax(1)
        return {
            "classes": functional.normalize(chances, p=1).log(),
            "flat": flat,
            "groups": weights,
        }


class FlatLesson(ClassLesson):
    @torch.no_grad()
    def chances(self, rows: np.ndarray) -> np.ndarray:
        network = self._network
        levels = (
            self.level(network.tensor(self._images[rows[p]])) for p in batches(len(rows), 256)
        )
        return np.concatenate([network.branch(level).softmax(1).cpu().numpy() for level in levels])


class SpecialistLesson(ClassLesson):
    """Each learns from its own classes' images alone."""

    _network: HierarchicalNet

    def network(self) -> nn.Module:
        return self._network.specialists

    def loss(self, network: Any, *batch: torch.Tensor) -> torch.Tensor:
        level, labels, losses = self.level(*batch[:2]), batch[2], []
        for specialist, own in zip(network, self._network.members, strict=True):
            if (mine := own[labels]).sum() > 1:
                scores, within = specialist(level[mine])[:, own], own.cumsum(0)[labels[mine]] - 1
                losses.append(functional.cross_entropy(scores, within, label_smoothing=0.05))
        return torch.stack(losses).sum()
