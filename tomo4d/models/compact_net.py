"""The default segmentation network."""

import torch
from torch import nn
from torch.nn import functional

HALO = 3  # slices read on each side of the one being labelled
REACH = 40  # pixels seen on each side within the slice, rounded up to the stride
STRIDE = 8  # slices must be a multiple of this in both directions


class Unit(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride) // 2, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Level(nn.Module):
    """Adds what a half-resolution copy sees to its input."""

    def __init__(self, outer: int, width: int, *deeper: int) -> None:
        super().__init__()
        middle = Level(width, *deeper) if deeper else Unit(width, width)
        down, up = Unit(outer, width, 2, 2), nn.Conv2d(width, outer, 1)
        self.path = nn.Sequential(down, Unit(width, width), middle, up)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return functional.interpolate(self.path(features), scale_factor=2).add_(features)


class CompactNet(nn.Module):
    """A 7×4×4 three-dimensional convolution, then a residual U-Net within the slice.

    Streaks run within a slice, so that is where a wide view is needed; a short reach across slices
    keeps slabs' halos thin. No feature map has full resolution, which is where a U-Net spends most.
    Takes (batch, 2·HALO + 1, y, x). Gives the middle slice's logits, (batch, class, y, x), and
    that slice denoised.
    """

    def __init__(
        self, classes: int, widths: tuple[int, ...] = (24, 32, 48), denoises: bool = True
    ) -> None:
        super().__init__()
        self.classes, self.widths, self.denoises = classes, widths, denoises
        self.stem = Unit(2 * HALO + 1, widths[0], 4, 2)
        self.before, self.after = Unit(widths[0], widths[0]), Unit(widths[0], widths[0])
        self.levels = Level(*widths)
        self.head = nn.Conv2d(widths[0], 4 * (classes + 2 * denoises), 1)
        self.head.weight.data[4 * classes :] = 0
        self.to(memory_format=torch.channels_last)

    def folded(self, slices: torch.Tensor) -> torch.Tensor:
        """The logits, then the two terms of `denoise`, at half resolution: 2×2 channels for each."""
        features = self.stem(slices.contiguous(memory_format=torch.channels_last))
        features = self.levels(features + self.before(features))
        return self.head(features + self.after(features))

    def forward(self, slices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        maps = functional.pixel_shuffle(self.folded(slices), 2)
        return maps[:, : self.classes], denoise(slices[:, HALO], maps[:, -2], maps[:, -1])


def denoise(given: torch.Tensor, dropped: torch.Tensor, added: torch.Tensor) -> torch.Tensor:
    """Half-resolution features cannot cancel a pixel's noise, but they can say how much of it to keep."""
    return torch.addcmul(given + added, given, dropped, value=-1)
