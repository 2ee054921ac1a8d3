"""The training loop. It owns device, precision, seed, checkpoints, stopping and progress."""

import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from tomo4d.kernels.arrays import thread_count

_LEARNING_RATE = 1e-2
_WEIGHT_DECAY = 0.05
_CHECKPOINT_SECONDS = 30.0
_STEPS_PER_REPORT = 10


class Lesson(Protocol):
    """What a model supplies to be trained."""

    def network(self) -> nn.Module: ...

    def batch(self, random: np.random.Generator) -> tuple[np.ndarray, ...]: ...

    def loss(self, network: nn.Module, *batch: torch.Tensor) -> torch.Tensor: ...


class Checkpoints(Protocol):
    def load(self) -> dict[str, Any] | None: ...

    def save(self, state: dict[str, Any]) -> None: ...


def train(
    lesson: Lesson,
    steps: int,
    seed: int,
    device: str,
    checkpoints: Checkpoints | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> nn.Module:
    """Batches depend on the seed and step alone, so a resumed run ends where a whole one would.

    `progress` may raise to stop the training.
    """
    torch.set_num_threads(thread_count())
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = lesson.network()
    network.to(device).to(memory_format=torch.channels_last).train()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    first = 0
    if checkpoints and (state := checkpoints.load()):
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        first = state["step"]

    saved_at = time.monotonic()
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        for step in range(first, steps):
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * _schedule((step + 1) / (steps + 1))
            arrays = lesson.batch(np.random.default_rng([seed, step]))
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                loss = lesson.loss(network, *(torch.from_numpy(a).to(device) for a in arrays))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % _STEPS_PER_REPORT == 0:
                progress(step / steps)
            if checkpoints and time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
                parts = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
                checkpoints.save({"step": step + 1, **parts})
                saved_at = time.monotonic()
    return network.eval()


def _schedule(fraction: float) -> float:
    """A linear warm-up over the first tenth, then half a cosine."""
    return float(min(10 * fraction, np.cos(np.pi / 2 * fraction) ** 2))
