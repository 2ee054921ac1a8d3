"""The light U-Net decoder that every vision network reads its encoder with."""

import torch
from torch import nn
from torch.nn import functional

from tomo4d.models.vision.encoder import convolution


def stretched(maps: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(maps, like.shape[-2:], mode="bilinear")


def shrunk(maps: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return functional.adaptive_avg_pool2d(maps, (like.shape[-2], like.shape[-1]))


class Decoder(nn.Module):
    """From the coarsest level to the finest. Each also sees the planes themselves.

    If it is `placed`, each point knows where in the image it is, and what the whole image holds.
    """

    def __init__(
        self, levels: list[tuple[float, int]], planes: int, width: int, dropout: float = 0.1,
        placed: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.dropout = nn.Dropout2d(dropout)
        self.readers = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width))
            for _, channels in levels
        )
        self.lookers = nn.ModuleList(
            nn.Conv2d(planes + 2 * placed, width, 3, padding=1) for _ in levels
        )
        self.mixers = nn.ModuleList(convolution(width, width) for _ in levels)
        self.whole = (
            nn.Sequential(convolution(width, width), nn.AdaptiveAvgPool2d(1)) if placed else None
        )

    def forward(self, planes: torch.Tensor, levels: list[torch.Tensor]) -> torch.Tensor:
        planes = 4 * shrunk(planes, levels[0]) - 2
        if self.whole:
            axes = (torch.linspace(-2, 2, side, device=planes.device) for side in planes.shape[-2:])
            places = torch.stack(torch.meshgrid(*axes, indexing="ij"))
            planes = torch.cat([planes, places.expand(len(planes), -1, -1, -1)], 1)
        planes = planes.contiguous(memory_format=torch.channels_last)
        above = None
        for index, level in reversed(list(enumerate(levels))):
            seen = self.readers[index](self.dropout(level))
            seen = seen + self.lookers[index](shrunk(planes, level))
            if above is not None:
                seen = seen + stretched(above, level)
            elif self.whole:
                seen = seen + self.whole(seen)
            above = self.mixers[index](seen)
        assert above is not None
        return above


class Refinement(nn.Module):
    """A local mean, and the level under which it counts as 0. That is fitted after training."""

    threshold: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("threshold", torch.zeros(1))

    def forward(self, logits: torch.Tensor) -> dict[str, torch.Tensor]:
        mean = functional.avg_pool2d(logits.sigmoid(), 3, 1, 1, count_include_pad=False)
        return {"map": mean[:, 0], "threshold": self.threshold.expand(len(logits))}
