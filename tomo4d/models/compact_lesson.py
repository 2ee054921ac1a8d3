"""Teaching the default network, without letting it overlook a rare class."""

import numpy as np
import torch
from torch import nn

from tomo4d.models.compact_net import HALO, CompactNet
from tomo4d.models.examples import UNLABELLED, Examples, Patch
from tomo4d.models.training import Lesson, Regime

GAIN_RANGE = 0.08  # Examples vary this much in brightness, so the network tolerates it.
_BATCH, _PATCH = 12, 64
_ANCHORS_PER_CLASS = 100_000
_DENOISING_WEIGHT = 0.1


class CompactLesson(Lesson):
    regime = Regime({"": 1e-2})

    def __init__(self, examples: Examples, grey_scale: tuple[float, float]) -> None:
        self.examples, self.grey_scale, self._anchors = examples, grey_scale, []
        for index in range(examples.classes):
            if (voxels := np.flatnonzero(examples.labels == index)).size:
                picks = np.random.default_rng(index).choice(voxels, _ANCHORS_PER_CLASS)
                self._anchors.append(np.stack(np.unravel_index(picks, examples.labels.shape), 1))

    def network(self) -> nn.Module:
        return CompactNet(self.examples.classes)

    def batch(self, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Every class gets an equal share of the patches, however few voxels it has."""
        first, classes = int(random.integers(len(self._anchors))), len(self._anchors)
        patches = [self._patch((first + n) % classes, random) for n in range(_BATCH)]
        return self.examples.batch(patches, random, self.grey_scale)

    def _patch(self, index: int, random: np.random.Generator) -> Patch:
        examples = self.examples
        z, *anchor = self._anchors[index][random.integers(_ANCHORS_PER_CLASS)]
        room = np.array(examples.labels.shape[1:]) - _PATCH
        y, x = np.clip(anchor - random.integers(_PATCH, size=2), 0, np.maximum(room, 0))
        rows = examples.rows[z] + np.arange(-HALO, HALO + 1) * random.choice([-1, 1])
        patch = examples.patch(int(random.integers(len(examples.volumes))), rows, y, x, _PATCH)
        image, clean, labels = patch.turned(*random.choice([-1, 1], 3))
        gain = 1 + GAIN_RANGE * random.uniform(-1, 1)
        return Patch(gain * image, gain * clean[HALO], labels[HALO])

    def loss(self, network: nn.Module, *batch: torch.Tensor) -> torch.Tensor:
        """Cross-entropy, soft Dice, which weighs every class alike, and the denoising error."""
        images, clean, labels = batch
        logits, denoised = network(images)
        logs = logits.float().contiguous().log_softmax(1)
        classes = torch.arange(self.examples.classes, device=labels.device)[:, None, None]
        truth = (labels[:, None] == classes).float()
        belief = logs.exp() * (labels[:, None] != UNLABELLED)
        overlap, total = (belief * truth).sum((0, 2, 3)), (belief + truth).sum((0, 2, 3))
        dice = ((2 * overlap + 1) / (total + 1)).mean()
        blur = (
            (denoised - clean).square().mean() + 1e-4
        ).log()  # as a ratio, however clean the input
        return -(logs * truth).sum() / truth.sum() + 1 - dice + _DENOISING_WEIGHT * blur
