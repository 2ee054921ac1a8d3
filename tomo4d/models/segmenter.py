"""Labelling volumes with a trained network."""

import copy
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tomo4d.kernels.arrays import batches, thread_count
from tomo4d.models.compact_net import HALO, STRIDE, CompactNet, Unit

# Voxels per forward pass: what stays in a CPU's cache, and what fills a GPU.
_BATCH_VOXELS = {"cpu": 1 << 18, "cuda": 1 << 25}


class Segmenter:
    """Statistics are fixed and slices are never tiled, so labels do not depend on the slab."""

    def __init__(self, network: CompactNet, offset: float, scale: float, device: str) -> None:
        self.offset, self.scale, self.device = offset, scale, device
        self.dtype = torch.float16 if device == "cuda" else torch.float32
        self.network: Any = copy.deepcopy(network).eval()
        for unit in [module for module in self.network.modules() if isinstance(module, Unit)]:
            unit[0] = fuse_conv_bn_eval(unit[0], unit.pop(1))
        self.network.to(device, self.dtype, memory_format=torch.channels_last)

    @torch.inference_mode()
    def label(self, slab: np.ndarray | torch.Tensor) -> torch.Tensor:
        """Class indices for all but the HALO slices at each end of `slab`, on the device."""
        torch.set_num_threads(thread_count())
        depth, height, width = len(slab) - 2 * HALO, slab.shape[1], slab.shape[2]
        volume = torch.as_tensor(slab).to(self.device)
        labels = torch.empty((depth, height, width), dtype=torch.uint8, device=self.device)
        for part in batches(depth, max(_BATCH_VOXELS[self.device] // (height * width), 1)):
            slices = (volume[part.start : part.stop + 2 * HALO] - self.offset) / self.scale
            margins = (0, -width % STRIDE, 0, -height % STRIDE)
            slices = functional.pad(slices.to(self.dtype), margins, mode="replicate")
            windows = slices.unfold(0, 2 * HALO + 1, 1).permute(0, 3, 1, 2)
            labels[part] = _unfold_best(self.network.folded_logits(windows))[:, :height, :width]
        return labels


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
