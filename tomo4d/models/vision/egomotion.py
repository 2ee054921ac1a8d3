"""Siamese pre-training without labels, on pairs of views of one image (Agrawal et al. 2015)."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tomo4d.models.training import Lesson, Regime
from tomo4d.models.vision.classifier import FEATURES, Classifier, moved, rigid
from tomo4d.models.vision.lesson import widened

_PAIRS, _CODE, _BINS = 64, 128, 10
_SHIFT = 3 / 14  # of half the image: 3 pixels of a digit's 28
_DISTORTION = 0.25  # of each view, so that the pair cannot simply be matched pixel by pixel
_MARGIN = 10.0


def _layer(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU(True))


class PairLesson(Lesson):
    """Both views go through the classifier's features. What reads them is dropped afterwards."""

    reach: np.ndarray  # how far the views of a pair are apart at most, as (x, y, turn)
    around: np.ndarray  # and how far from the image itself they lie together

    def __init__(self, classifier: Classifier, images: np.ndarray) -> None:
        self._classifier, self._images = classifier, images
        rates = classifier.rates()
        self.regime = Regime({"base.encoder": 1.5 * rates["encoder"], "": 1.5 * rates[""]})

    def top(self) -> nn.Module:
        return nn.Identity()

    def network(self) -> nn.Module:
        parts = {"base": self._classifier, "code": _layer(FEATURES, _CODE), "top": self.top()}
        return nn.ModuleDict(parts)

    def batch(self, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        rows = random.choice(len(self._images), min(_PAIRS, len(self._images)), replace=False)
        apart, middle = random.uniform(-1, 1, (2, len(rows), 3))
        matrices = rigid(
            np.concatenate([self.around * middle + s * self.reach * apart for s in (-0.5, 0.5)])
        )
        matrices[..., :2] += random.uniform(-_DISTORTION, _DISTORTION, (len(matrices), 2, 2))
        return self._images[rows], matrices, ((apart + 1) / 2 * _BINS).astype(np.int64)

    def codes(self, network: Any, images: torch.Tensor, matrices: torch.Tensor) -> Any:
        views = moved(widened(images).repeat(2, 1, 1, 1), matrices)
        return network.code(network.base.branch.features(*network.base.encode(views))).chunk(2)


class EgomotionLesson(PairLesson):
    """It names the shift and the turn between the views. Only wide turns make it learn what it sees."""

    reach = np.array([_SHIFT, _SHIFT, np.radians(150)])
    around = reach / 2

    def top(self) -> nn.Module:
        return nn.Sequential(_layer(2 * _CODE, 256), nn.Linear(256, 3 * _BINS))

    def loss(self, network: Any, *batch: torch.Tensor) -> torch.Tensor:
        scores = network.top(torch.cat(self.codes(network, *batch[:2]), 1))
        return functional.cross_entropy(scores.unflatten(1, (_BINS, 3)), batch[2])


class SlowLesson(PairLesson):
    """Views that are close get like codes, and other images' views lie a margin away."""

    reach = np.array([_SHIFT / 3, _SHIFT / 3, np.radians(3)])
    around = np.array([_SHIFT / 2, _SHIFT / 2, np.radians(15)])

    def loss(self, network: Any, *batch: torch.Tensor) -> torch.Tensor:
        first, second = self.codes(network, *batch[:2])
        return contrastive(first.float(), second.float(), _MARGIN)


def contrastive(first: torch.Tensor, second: torch.Tensor, margin: float) -> torch.Tensor:
    """Hadsell's: D² for the rows that belong together, and max(0, margin − D)² for all others."""
    distance = torch.cdist(first, second)
    others = ~torch.eye(len(first), dtype=torch.bool, device=first.device)
    return distance.diagonal().square().mean() + (margin - distance[others]).relu().square().mean()
