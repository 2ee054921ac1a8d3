"""Prepared views of images, as a lesson for the training loop."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tomo4d.kernels.arrays import batches
from tomo4d.models.training import Lesson, Regime
from tomo4d.models.vision.network import Outputs, VisionNetwork

_SAMPLE_PIXELS = 3_000_000


class ViewLesson(Lesson):
    """`columns` hold a row for each view: first its `inputs`, plain or encoded, and then its targets.

    Every label is drawn equally often.
    """

    def __init__(
        self, network: VisionNetwork, columns: list[np.ndarray], inputs: int, labels: Sequence[str]
    ) -> None:
        self._network, self._columns, self._inputs = network, columns, inputs
        self.regime = Regime(network.rates())
        self._chances = even_chances(labels)

    def network(self) -> VisionNetwork:
        return self._network

    @property
    def targets(self) -> list[np.ndarray]:
        return self._columns[self._inputs :]

    def _drawn(self, random: np.random.Generator, count: int) -> np.ndarray:
        return random.choice(len(self._chances), count, p=self._chances)

    def batch(self, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        rows = self._drawn(random, self._network.batch)
        return tuple(np.asarray(column[rows]) for column in self._columns)

    def _outputs(self, batch: Sequence[torch.Tensor]) -> tuple[Outputs, list[torch.Tensor]]:
        tensors = list(map(widened, batch))
        given, targets = tensors[: self._inputs], tensors[self._inputs :]
        return self._network(*(given if given[1:] else self._network.encode(*given))), targets

    def loss(self, network: Any, *batch: torch.Tensor) -> torch.Tensor:
        outputs, targets = self._outputs(batch)
        return network.loss({name: each.float() for name, each in outputs.items()}, *targets)

    def _sample(self) -> np.ndarray:
        count = _SAMPLE_PIXELS // self._columns[0][0, 0].size
        return self._drawn(
            np.random.default_rng(0), np.clip(count, 16, 2 * len(self._chances) + 16)
        )

    @torch.no_grad()
    def begin(self) -> None:
        rows, network = self._sample(), self._network
        network.begin(*(widened(network.tensor(c[rows])) for c in self.targets))

    @torch.no_grad()
    def end(self) -> None:
        rows, network = self._sample(), self._network
        parts = [
            self._outputs([network.tensor(column[rows[part]]) for column in self._columns])
            for part in batches(len(rows), network.batch)
        ]
        outputs = {name: torch.cat([part[0][name] for part in parts]) for name in parts[0][0]}
        network.end(outputs, *map(torch.cat, zip(*(part[1] for part in parts), strict=True)))


def even_chances(labels: Sequence[str] | np.ndarray) -> np.ndarray:
    """Of drawing each row, so that every label comes as often."""
    _, kinds, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return 1 / (len(counts) * counts[kinds])


def widened(stored: torch.Tensor) -> torch.Tensor:
    if stored.ndim == 4:
        return stored.to(torch.float32, memory_format=torch.channels_last)
    return stored.float() if stored.is_floating_point() else stored
