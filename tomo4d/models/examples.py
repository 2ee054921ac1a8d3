"""What a segmentation network is taught from, and cutting patches out of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

UNLABELLED = 255


class Patch(NamedTuple):
    image: np.ndarray
    clean: np.ndarray
    labels: np.ndarray

    def turned(self, down: int, right: int, swap: int) -> Patch:
        """One of the eight flips and turns within the slice; each argument is 1 or −1."""
        flipped = (part[..., ::down, ::right] for part in self)
        return Patch(*(part.swapaxes(-1, -2) if swap > 0 else part for part in flipped))


@dataclass(frozen=True)
class Examples:
    """Some slices of a volume: the labelled ones, and those that the network reads around them."""

    volumes: np.ndarray  # (variant, slice, y, x): the same slices from different projections
    clean: np.ndarray  # (slice, y, x): what denoising should give
    labels: np.ndarray  # (slice, y, x): class indices, or UNLABELLED
    rows: np.ndarray  # each slice's place in the volume, rising
    classes: int
    noise: float = 0.0  # added to patches, where the volumes are no noisier than `clean`

    @cached_property
    def grey_scale(self) -> tuple[float, float]:
        """The offset and scale that standardise the volumes."""
        sample = self.volumes[0].ravel()[:: max(self.volumes[0].size >> 22, 1)]
        return float(sample.mean()), float(sample.std()) or 1.0

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        """Indices of the held slices nearest to `rows`. So a volume's ends are repeated."""
        return np.rint(np.interp(rows, self.rows, np.arange(len(self.rows)))).astype(int)

    def patch(self, variant: int, rows: np.ndarray, y: int, x: int, side: int) -> Patch:
        """What is outside the held slices is unlabelled."""
        held, (height, width) = self.nearest(rows), self.labels.shape[1:]
        box = held, slice(max(y, 0), y + side), slice(max(x, 0), x + side)
        image, clean, labels = self.volumes[variant][box], self.clean[box], self.labels[box]
        labels[self.rows[held] != rows] = UNLABELLED
        margins = [(max(-at, 0), max(at + side - n, 0)) for at, n in ((y, height), (x, width))]
        if np.any(margins):
            image, clean = (np.pad(part, [(0, 0), *margins], "edge") for part in (image, clean))
            labels = np.pad(labels, [(0, 0), *margins], constant_values=UNLABELLED)
        return Patch(image, clean, labels)

    def batch(
        self, patches: list[Patch], random: np.random.Generator, grey_scale: tuple[float, float]
    ) -> Patch:
        """The patches stacked and standardised."""
        images, clean, labels = (np.stack(part) for part in zip(*patches, strict=True))
        if self.noise:
            amounts = self.noise * random.random((len(images), 1, 1, 1), np.float32)
            images += amounts * random.standard_normal(images.shape, np.float32)
        offset, scale = grey_scale
        return Patch((images - offset) / scale, (clean - offset) / scale, labels)


def rows_around(slices: np.ndarray, halo: int, depth: int) -> np.ndarray:
    return np.unique(np.clip(slices[:, None] + np.arange(-halo, halo + 1), 0, depth - 1))
