"""Labelling volumes with a trained network."""

import copy
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tomo4d.kernels.arrays import batches, thread_count
from tomo4d.models.compact_net import HALO, REACH, STRIDE, CompactNet, Unit

# Voxels per forward pass: what stays in a CPU's cache, and what fills a GPU.
_BATCH_VOXELS = {"cpu": 1 << 18, "cuda": 1 << 25}
_TILE = {"cpu": 512, "cuda": 4096}


class Segmenter:
    """Statistics are fixed, and tiles are aligned and have real halos, so there are no seams."""

    def __init__(self, network: CompactNet, offset: float, scale: float, device: str) -> None:
        self.offset, self.scale, self.device = offset, scale, device
        self.dtype = torch.float16 if device == "cuda" else torch.float32
        self.network = copy.deepcopy(network).eval()
        units: list[Any] = [part for part in self.network.modules() if isinstance(part, Unit)]
        for unit in units:
            unit[0] = fuse_conv_bn_eval(unit[0], unit.pop(1))
        self.network.to(device, self.dtype).to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def label(self, slab: np.ndarray | torch.Tensor) -> torch.Tensor:
        """Class indices for all but the HALO slices at each end of `slab`, on the device."""
        torch.set_num_threads(thread_count())
        depth, height, width = len(slab) - 2 * HALO, slab.shape[1], slab.shape[2]
        volume = torch.as_tensor(slab).to(self.device)
        labels = torch.empty((depth, height, width), dtype=torch.uint8, device=self.device)
        for (rows, keep_rows), (columns, keep_columns) in product(
            self._tiles(height), self._tiles(width)
        ):
            tile, result = volume[:, rows, columns], labels[:, rows, columns]
            margins = (0, -tile.shape[2] % STRIDE, 0, -tile.shape[1] % STRIDE)
            for part in batches(depth, max(_BATCH_VOXELS[self.device] // tile[0].numel(), 1)):
                slices = (tile[part.start : part.stop + 2 * HALO] - self.offset) / self.scale
                slices = functional.pad(slices.to(self.dtype), margins, mode="replicate")
                windows = slices.unfold(0, 2 * HALO + 1, 1).permute(0, 3, 1, 2)
                best = _unfold_best(self.network.folded_logits(windows))
                result[part, keep_rows, keep_columns] = best[:, keep_rows, keep_columns]
        return labels

    def _tiles(self, length: int) -> Iterator[tuple[slice, slice]]:
        """What each tile reads, and the part of that which it keeps."""
        count = -(-length // _TILE[self.device])
        for core in batches(length, -(-length // count // STRIDE) * STRIDE):
            start = max(core.start - REACH, 0)
            yield slice(start, core.stop + REACH), slice(core.start - start, core.stop - start)


def _unfold_best(logits: torch.Tensor) -> torch.Tensor:
    """The best class at each full-resolution pixel. Several times faster than torch's argmax."""
    count, _, height, width = logits.shape
    by_class = logits.contiguous().view(count, -1, 4, height, width)
    top = by_class[:, 0]
    best = torch.zeros_like(top, dtype=torch.uint8)
    for index in range(1, by_class.shape[1]):
        best = torch.maximum(best, (by_class[:, index] > top).view(torch.uint8) * index)
        top = torch.maximum(top, by_class[:, index])
    return functional.pixel_shuffle(best, 2)[:, 0]
