"""Teaching DenseUSeg and Stacked-DenseUSeg, as their authors' code does."""

from itertools import product

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tomo4d.kernels.arrays import batches
from tomo4d.kernels.metrics import class_iou, confusion
from tomo4d.models.dense_useg import FULL, DenseUSeg, Widths
from tomo4d.models.examples import UNLABELLED, Examples, Patch
from tomo4d.models.training import Lesson, Regime

_DENOISING_WEIGHT = 10.0
_LAYER_SHIFT = 12 / 64  # of a patch
_VALIDATED, _MOST_VALIDATED = 1 / 8, 32


class DenseLesson(Lesson):
    def __init__(
        self, widths: Widths, stacked: bool, examples: Examples, grey_scale: tuple[float, float]
    ) -> None:
        self.widths, self.stacked = widths, stacked
        self.examples, self.grey_scale = examples, grey_scale
        rates = {"stem": 1e-4, "denoiser": 1e-4, "": 1e-5 if stacked else 1e-4}
        # The published rates suit 30,000 steps of a large network; a CPU has time for far fewer.
        self.regime = Regime(
            rates if widths == FULL else {"": 1e-2},
            lambda fraction: 1 if fraction <= 0.5 else 0.1,
            weight_decay=5e-4,
            decoupled=False,
            validations=100,
        )
        self._batch = 8 if widths == FULL else 2
        random = np.random.default_rng(0)
        places, counts = self._grid(random)
        present = (counts > 0).sum(axis=0)
        frequency = counts.sum(axis=0) / present.clip(1)
        self._weights = np.median(frequency[present > 0]) / frequency.clip(1) * (present > 0)
        # A class's only patches are needed for training.
        order = random.permutation(len(places))
        needed = np.isin(order, counts.argmax(axis=0))
        spare = order[~needed][: min(round(_VALIDATED * len(places)), _MOST_VALIDATED)]
        self._training = np.delete(places, spare, axis=0)
        self._validation = places[spare] if len(spare) else places[:1]

    def _grid(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each patch's corner and turn, and its voxels of each class. Those of one air alone are left out."""
        examples, side, places, counts = self.examples, self.widths.patch, [], []
        height, width = examples.labels.shape[1:]
        for z in np.unique((examples.rows - examples.rows[0]) // side) * side + examples.rows[0]:
            first_y, first_x = -(random.normal(0, _LAYER_SHIFT * side, 2).round() % side).astype(
                int
            )
            for y, x in product(range(first_y, height, side), range(first_x, width, side)):
                labels = examples.patch(0, z + np.arange(side), y, x, side).labels
                count = np.bincount(labels.ravel(), minlength=UNLABELLED)[: examples.classes]
                if count[1:].any():
                    places.append([z, y, x, *random.choice([-1, 1], 3)])
                    counts.append(count)
        return np.array(places), np.array(counts)

    def network(self) -> nn.Module:
        return DenseUSeg(self.examples.classes, self.widths, self.stacked)

    def _cut(self, places: np.ndarray, random: np.random.Generator) -> Patch:
        examples, side = self.examples, self.widths.patch
        variants = random.integers(len(examples.volumes), size=len(places))
        patches = [
            examples.patch(variant, z + np.arange(side), y, x, side).turned(*turn)
            for variant, (z, y, x, *turn) in zip(variants, places, strict=True)
        ]
        return examples.batch(patches, random, self.grey_scale)

    def batch(self, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        return self._cut(random.choice(self._training, self._batch), random)

    def loss(self, network: nn.Module, *batch: torch.Tensor) -> torch.Tensor:
        images, clean, labels = batch
        logits, denoised = network(images)
        weights = torch.tensor(self._weights, dtype=torch.float32, device=images.device)
        # As the voxels of a flat batch, for which the GPU's sum is repeatable.
        loss = functional.cross_entropy(
            logits.float().movedim(1, -1).flatten(0, -2),
            labels.long().flatten(),
            weights,
            ignore_index=UNLABELLED,
        )
        if denoised is None:
            return loss
        # In units of four standard deviations, about the 0 to 1 of the published volumes.
        return loss + _DENOISING_WEIGHT * ((denoised - clean) / 4).square().mean()

    def validation_error(self, network: nn.Module, device: str) -> float:
        classes, random = self.examples.classes, np.random.default_rng(0)
        counts = np.zeros((classes, classes), np.int64)
        for part in batches(len(self._validation), 4):
            images, _, labels = self._cut(self._validation[part], random)
            found = network(torch.from_numpy(images).to(device))[0].argmax(1).cpu().numpy()
            counts += confusion(labels[labels != UNLABELLED], found[labels != UNLABELLED], classes)
        return 1 - float(np.nanmean(class_iou(counts)))
