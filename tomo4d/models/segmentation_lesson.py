"""Teaching the segmentation network, without letting it overlook a rare class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import nn

from tomo4d.kernels.metrics import class_iou, confusion
from tomo4d.models.compact_net import HALO, CompactNet
from tomo4d.models.segmenter import Segmenter
from tomo4d.models.training import Checkpoints, train

UNLABELLED = 255
GAIN_RANGE = 0.08  # Examples vary this much in brightness, so the network tolerates it.
_BATCH, _PATCH = 12, 64
_ANCHORS_PER_CLASS = 100_000
_ATTEMPTS = 3
_LOST_IOU = 0.1


@dataclass(frozen=True)
class Examples:
    volumes: np.ndarray  # (variant, slice, y, x): the same slices from different projections
    windows: np.ndarray  # (labelled slice, 2·HALO + 1): indices into the slices of `volumes`
    labels: np.ndarray  # (labelled slice, y, x): class indices, or UNLABELLED
    classes: int


class Trained(NamedTuple):
    network: CompactNet
    offset: float
    scale: float
    iou: np.ndarray  # per class, on the labelled slices
    lost: list[int]  # classes that no attempt learned


class SegmentationLesson:
    def __init__(self, examples: Examples) -> None:
        self.examples = examples
        sample = examples.volumes[0].ravel()[:: max(examples.volumes[0].size >> 22, 1)]
        self.offset, self.scale = float(sample.mean()), float(sample.std()) or 1.0
        self._anchors = []
        for index in range(examples.classes):
            voxels = np.flatnonzero(examples.labels == index)
            picks = np.random.default_rng(index).integers(len(voxels), size=_ANCHORS_PER_CLASS)
            self._anchors.append(
                np.stack(np.unravel_index(voxels[picks], examples.labels.shape), 1)
            )

    def network(self) -> nn.Module:
        return CompactNet(self.examples.classes)

    def batch(self, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Every class gets an equal share of the patches, however few voxels it has."""
        first = int(random.integers(self.examples.classes))
        patches = [self._patch((first + n) % self.examples.classes, random) for n in range(_BATCH)]
        images, labels = (np.stack(part) for part in zip(*patches, strict=True))
        gain = 1 + GAIN_RANGE * random.uniform(-1, 1, (_BATCH, 1, 1, 1)).astype(np.float32)
        return images * (gain / self.scale) - np.float32(self.offset / self.scale), labels

    def _patch(self, index: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        examples = self.examples
        z, *anchor = self._anchors[index][random.integers(_ANCHORS_PER_CLASS)]
        room = np.array(examples.labels.shape[1:]) - _PATCH
        y, x = np.clip(anchor - random.integers(_PATCH, size=2), 0, np.maximum(room, 0))
        box = slice(y, y + _PATCH), slice(x, x + _PATCH)
        window = examples.windows[z, :: random.choice([-1, 1])]
        image = examples.volumes[random.integers(len(examples.volumes))][window, *box]
        label = examples.labels[z, *box]
        if room.min() < 0:
            margins = [(0, max(-side, 0)) for side in room]
            image = np.pad(image, [(0, 0), *margins], mode="edge")
            label = np.pad(label, margins, constant_values=UNLABELLED)
        down, right, swap = random.choice([-1, 1], 3)
        image, label = image[..., ::down, ::right], label[::down, ::right]
        return (image.swapaxes(1, 2), label.T) if swap > 0 else (image, label)

    def loss(self, network: nn.Module, *batch: torch.Tensor) -> torch.Tensor:
        """Cross-entropy plus soft Dice, which weighs every class alike."""
        images, labels = batch
        logs = network(images).float().contiguous().log_softmax(1)
        classes = torch.arange(self.examples.classes, device=labels.device)[:, None, None]
        truth = (labels[:, None] == classes).float()
        belief = logs.exp() * (labels[:, None] != UNLABELLED)
        overlap, total = (belief * truth).sum((0, 2, 3)), (belief + truth).sum((0, 2, 3))
        return -(logs * truth).sum() / truth.sum() + 1 - ((2 * overlap + 1) / (total + 1)).mean()


def train_segmenter(
    examples: Examples,
    steps: int,
    seed: int,
    device: str,
    checkpoints: Callable[[int], Checkpoints | None] = lambda attempt: None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Trained:
    """Train, and start again from another seed if a class was not learned."""
    lesson, attempts = SegmentationLesson(examples), []
    for attempt in range(_ATTEMPTS):
        own_seed = seed * _ATTEMPTS + attempt
        network = cast(
            CompactNet, train(lesson, steps, own_seed, device, checkpoints(attempt), progress)
        )
        iou = _iou(Segmenter(network, lesson.offset, lesson.scale, device), examples)
        lost = np.flatnonzero(iou < _LOST_IOU).tolist()
        attempts.append(Trained(network.cpu(), lesson.offset, lesson.scale, iou, lost))
        if not lost:
            break
    return max(attempts, key=lambda trained: (-len(trained.lost), trained.iou.mean()))


def _iou(segmenter: Segmenter, examples: Examples) -> np.ndarray:
    counts = np.zeros((examples.classes, examples.classes), np.int64)
    for window, truth in zip(examples.windows, examples.labels, strict=True):
        predicted = segmenter.label(examples.volumes[0, window])[0].cpu().numpy()
        known = truth != UNLABELLED
        counts += confusion(truth[known], predicted[known], examples.classes)
    return class_iou(counts)


def windows_around(slices: np.ndarray, depth: int) -> np.ndarray:
    """The slices that the network reads for each of `slices`; a volume's ends are repeated."""
    return np.clip(slices[:, None] + np.arange(-HALO, HALO + 1), 0, depth - 1)
