"""UDNN (Bellos, Basham, Pridmore and French, 2019): a network that fills in missing projections."""

from typing import Any

import numpy as np
import torch
from torch import nn

from tomo4d.kernels.arrays import batches, thread_count
from tomo4d.kernels.upsample import UDNN_WINDOW as WINDOW
from tomo4d.models.training import Lesson, Regime

WIDTHS = {"udnn": (128, 64), "udnn-narrow": (24, 12)}
_BATCH, _MOST_COLUMNS, _VALIDATED = 10, 256, 64
_BATCH_PIXELS = {"cpu": 1 << 15, "cuda": 1 << 22}


class Udnn(nn.Module):
    """Takes (batch, WINDOW, column). Gives (batch, gap, factor − 1, column)."""

    def __init__(self, factor: int, widths: tuple[int, int]) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, widths[0], (10, 17), padding=(4, 8))
        self.second = nn.Conv2d(widths[0], widths[1], (7, 13), padding=(3, 6))
        self.last = nn.Conv2d(widths[1], factor - 1, (7, 13), padding=(3, 6))
        self._start(factor)
        self.to(memory_format=torch.channels_last)

    @torch.no_grad()
    def _start(self, factor: int) -> None:
        """Start as linear interpolation, with the other channels on the small details that it misses.

        From the published start, near zero, it is still behind linear interpolation after the steps
        that a CPU has time for.
        """
        for name, parameter in self.named_parameters():
            nn.init.normal_(parameter, std=0.001 * name.endswith("weight"))
        details = self.first.weight[2:, :, 3:7, 4:13].normal_(std=2)
        details -= details.mean((2, 3), keepdim=True)
        nn.init.kaiming_normal_(self.second.weight[2:, 2:])
        later = torch.arange(1, factor) / factor
        for end, share in enumerate([1 - later, later]):
            self.first.weight[end, 0, 4 + end, 8] = self.second.weight[end, end, 3, 6] = 1
            self.last.weight[:, end, 3, 6] = share
        assert self.first.bias is not None
        assert self.last.bias is not None
        self.first.bias[:2], self.last.bias[:] = 0.5, -0.5  # clear of the rectifiers

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        # A GPU's default, TF32, rounds more coarsely than the errors to be removed. It stays off,
        # since the switch is the whole process's: other threads and the backward pass read it too.
        torch.backends.cudnn.allow_tf32 = False
        spread, mean = torch.std_mean(windows, (1, 2), keepdim=True)
        spread = 4 * spread.clamp(min=1e-12)
        features = ((windows - mean) / spread + 0.5)[:, None]
        filled = self.last(self.second(self.first(features).relu_()).relu_()).float()
        return ((filled - 0.5) * spread[:, None] + mean[:, None]).transpose(1, 2)


@torch.inference_mode()
def fill_gaps(network: Udnn, sinograms: torch.Tensor) -> torch.Tensor:
    """(slice, gap, factor − 1, column), from every window of the sinograms; overlaps are averaged."""
    torch.set_num_threads(thread_count())
    slices, count, columns = sinograms.shape
    sums = sinograms.new_zeros((slices, count - 1, network.last.out_channels, columns))
    seen = sinograms.new_zeros(count - 1)
    at_once = max(_BATCH_PIXELS[sinograms.device.type] // (WINDOW * columns), 1)
    for first in range(count - WINDOW + 1):
        gaps = slice(first, first + WINDOW - 1)
        for part in batches(slices, at_once):
            sums[part, gaps] += network(sinograms[part, first : first + WINDOW])
        seen[gaps] += 1
    return sums / seen[:, None, None]


def refill(network: Udnn, dense: Any, factor: int) -> None:
    """Replace, in NumPy or CuPy sinograms, what lies between every `factor`-th projection."""
    rows = torch.as_tensor(dense, device=network.last.weight.device)
    filled = fill_gaps(network, rows[:, ::factor])
    rows[:, : filled.shape[1] * factor].unflatten(1, (-1, factor))[:, :, 1:] = filled


class UdnnLesson(Lesson):
    """`dense` sinograms have evenly spaced angles, `gap` of which span a gap of the sparse scan."""

    def __init__(self, dense: np.ndarray, gap: float, factor: int, widths: tuple[int, int]) -> None:
        self.gap, self.factor, self.widths = gap, factor, widths
        # Wider layers take shorter steps, which move their output as far.
        self.regime = Regime({"": 0.005 / max(widths[0], 24)}, weight_decay=0, validations=10)
        held = max(len(dense) // 8, 1)
        self._training = dense[: max(len(dense) - held, 1)]
        self._validation = self._windows(dense[-held:], _VALIDATED, np.random.default_rng(0))
        self._scale = float(np.var(dense)) or 1.0

    def network(self) -> nn.Module:
        return Udnn(self.factor, self.widths)

    def _windows(
        self, dense: np.ndarray, count: int, random: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        offsets = np.arange((WINDOW - 1) * self.factor + 1) * self.gap / self.factor
        starts = random.integers(dense.shape[1] - np.ceil(offsets[-1]), size=(count, 1))
        columns = min(dense.shape[2], _MOST_COLUMNS)
        first = random.integers(dense.shape[2] - columns + 1)
        at, rows = starts + offsets, random.integers(len(dense), size=(count, 1))
        # Between two of the reference's angles, if its step does not divide the gap.
        low, high = (
            dense[rows, f(at).astype(int), first : first + columns] for f in (np.floor, np.ceil)
        )
        windows = low + (high - low) * (at % 1)[..., None].astype(np.float32)
        new = windows[:, :-1].reshape(count, WINDOW - 1, self.factor, columns)[:, :, 1:]
        return np.ascontiguousarray(windows[:, :: self.factor]), np.ascontiguousarray(new)

    def batch(self, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        return self._windows(self._training, _BATCH, random)

    def loss(self, network: nn.Module, *batch: torch.Tensor) -> torch.Tensor:
        # Eight bits of mantissa are coarser than the errors to be removed.
        with torch.autocast(batch[0].device.type, enabled=False):
            return (network(batch[0]) - batch[1]).square().mean() / self._scale

    def validation_error(self, network: nn.Module, device: str) -> float:
        return float(
            self.loss(network, *(torch.from_numpy(a).to(device) for a in self._validation))
        )
