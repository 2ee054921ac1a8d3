"""Labelling volumes with a trained network. Neither way leaves seams between slabs or tiles."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tomo4d.kernels.arrays import batches, thread_count
from tomo4d.models.compact_net import HALO, REACH, STRIDE, CompactNet, Unit, denoise
from tomo4d.models.dense_useg import DenseUSeg

Network = CompactNet | DenseUSeg

# Voxels per forward pass: what stays in a CPU's cache, and what fills a GPU.
_BATCH_VOXELS = {"cpu": 1 << 18, "cuda": 1 << 25}
_TILE = {"cpu": 512, "cuda": 4096}


class Prediction(NamedTuple):
    labels: torch.Tensor  # class indices
    confidence: torch.Tensor  # the label's probability in percent, rounded up
    denoised: torch.Tensor | None


class Segmenter(ABC):
    def __init__(self, network: Network, offset: float, scale: float, device: str) -> None:
        self.offset, self.scale, self.device = offset, scale, device
        self.dtype = torch.float16 if device == "cuda" else torch.float32
        self.network = copy.deepcopy(network).eval()
        units: list[Any] = [part for part in self.network.modules() if isinstance(part, Unit)]
        for unit in units:
            unit[0] = fuse_conv_bn_eval(unit[0], unit.pop(1))
        self.network.to(device, self.dtype)

    @staticmethod
    def of(network: Network, offset: float, scale: float, device: str) -> Segmenter:
        kind = _Tiled if isinstance(network, CompactNet) else _Windowed
        return kind(network, offset, scale, device)

    @abstractmethod
    def reach(self, slab: slice, depth: int) -> np.ndarray:
        """The rows that are read for `slab`. Beyond a volume's ends they are repeated."""

    @abstractmethod
    def _fill(self, volume: torch.Tensor, slab: slice, result: Prediction) -> None: ...

    @torch.inference_mode()
    def predict(self, rows: Any, slab: slice) -> Prediction:
        """The slab's prediction, on the device, from the `rows` that `reach` names."""
        torch.set_num_threads(thread_count())
        volume = torch.as_tensor(rows).to(self.device)
        shape = (slab.stop - slab.start, *volume.shape[1:])
        result = Prediction(
            volume.new_empty(shape, dtype=torch.uint8),
            volume.new_empty(shape, dtype=torch.uint8),
            volume.new_empty(shape) if self.network.denoises else None,
        )
        self._fill(volume, slab, result)
        return result

    def _standard(self, volume: torch.Tensor) -> torch.Tensor:
        return ((volume - self.offset) / self.scale).to(self.dtype)


class _Tiled(Segmenter):
    """Statistics are fixed, and tiles are aligned and have real halos."""

    def reach(self, slab: slice, depth: int) -> np.ndarray:
        return np.arange(slab.start - HALO, slab.stop + HALO).clip(0, depth - 1)

    def _fill(self, volume: torch.Tensor, slab: slice, result: Prediction) -> None:
        assert isinstance(self.network, CompactNet)
        for (rows, own_rows), (columns, own_columns) in product(
            *map(self._tiles, volume.shape[1:])
        ):
            tile = volume[:, rows, columns]
            margins = (0, -tile.shape[2] % STRIDE, 0, -tile.shape[1] % STRIDE)
            at_once = max(_BATCH_VOXELS[self.device] // tile[0].numel(), 1)
            for part in batches(len(result.labels), at_once):
                slices = self._standard(tile[part.start : part.stop + 2 * HALO])
                slices = functional.pad(slices, margins, mode="replicate")
                folded = self.network.folded(slices.unfold(0, 2 * HALO + 1, 1).permute(0, 3, 1, 2))
                by_class = folded.contiguous().unflatten(1, (-1, 4))
                found = _best(by_class[:, : self.network.classes].float())
                own = slice(None), own_rows, own_columns
                for whole, values in zip(result[:2], found, strict=True):
                    whole[part, rows, columns][own] = _unfolded(values)[own]
                if result.denoised is not None:
                    terms = (_unfolded(by_class[:, term]) for term in (-2, -1))
                    denoised = denoise(slices[HALO:-HALO], *terms)[own].float()
                    result.denoised[part, rows, columns][own] = denoised * self.scale + self.offset

    def _tiles(self, length: int) -> Iterator[tuple[slice, slice]]:
        """What each tile reads, and the part of that which it keeps."""
        count = -(-length // _TILE[self.device])
        for core in batches(length, -(-length // count // STRIDE) * STRIDE):
            start = max(core.start - REACH, 0)
            yield slice(start, core.stop + REACH), slice(core.start - start, core.stop - start)


class _Windowed(Segmenter):
    """Cubes that overlap by half, on one grid for the whole volume. Their probabilities are averaged."""

    def reach(self, slab: slice, depth: int) -> np.ndarray:
        starts = self._starts(slab, depth)
        return np.arange(starts[0], starts[-1] + self.network.widths[-1]).clip(0, depth - 1)

    def _starts(self, span: slice, length: int) -> range:
        """No window starts in the last half patch, where it would hold little but padding."""
        step = self.network.widths[-1] // 2
        stop = min(span.stop, max(length - step, 1))
        return range(max(span.start // step - 1, 0) * step, stop, step)

    def _fill(self, volume: torch.Tensor, slab: slice, result: Prediction) -> None:
        side, classes = self.network.widths[-1], self.network.classes
        depth, height, width = result.labels.shape
        ys, xs = (self._starts(slice(0, n), n) for n in (height, width))
        margins = 0, xs[-1] + side - width, 0, ys[-1] + side - height
        volume = functional.pad(self._standard(volume), margins, mode="replicate")
        sums = volume.new_zeros((classes + 1, depth, *volume.shape[1:]), dtype=torch.float32)
        starts = self._starts(slab, slab.stop + side)[: 2 * len(volume) // side - 1]
        corners = list(product(starts, ys, xs))
        # Never one at a time: torch then takes a convolution that is ten times slower on a CPU.
        for part in batches(len(corners), max(_BATCH_VOXELS[self.device] // 16 // side**3, 4)):
            cubes = [
                volume[z - starts[0] :, y:, x:][:side, :side, :side] for z, y, x in corners[part]
            ]
            logits, denoised = self.network(torch.stack(cubes))
            for index, (z, y, x) in enumerate(corners[part]):
                own = slice(max(slab.start - z, 0), slab.stop - z)
                target = sums[:, max(z - slab.start, 0) : z + side - slab.start]
                target = target[..., y : y + side, x : x + side]
                target[:classes] += logits[index, :, own].float().softmax(0)
                if denoised is not None:
                    target[classes] += denoised[index, own]
        sums = sums[..., :height, :width]
        sums /= sums[:classes].sum(0)
        top, best = sums[:classes].max(0)
        result.labels[...], result.confidence[...] = best, _percent(top)
        if result.denoised is not None:
            result.denoised[...] = sums[classes] * self.scale + self.offset


def _best(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The best class along axis 1, and its probability. Several times faster than torch's argmax."""
    top = logits[:, 0]
    best = torch.zeros_like(top, dtype=torch.uint8)
    for index in range(1, logits.shape[1]):
        best = torch.maximum(best, (logits[:, index] > top).view(torch.uint8) * index)
        top = torch.maximum(top, logits[:, index])
    # Clamped, since the exponential is slow where it underflows.
    return best, _percent((logits - top[:, None]).clamp_(min=-30).exp_().sum(1).reciprocal_())


def _percent(probability: torch.Tensor) -> torch.Tensor:
    return (100 * probability).ceil_().to(torch.uint8)


def _unfolded(values: torch.Tensor) -> torch.Tensor:
    return functional.pixel_shuffle(values, 2)[:, 0]
