"""The training loop. It owns device, precision, seed, checkpoints, stopping and progress."""

import time
from collections.abc import Callable
from typing import Protocol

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
    def load(self) -> dict[str, torch.Tensor] | None: ...

    def save(self, tensors: dict[str, torch.Tensor]) -> None: ...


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
    saved = checkpoints.load() if checkpoints else None
    first = _restore(saved, network, optimizer) if saved else 0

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
                checkpoints.save(_snapshot(step + 1, network, optimizer))
                saved_at = time.monotonic()
    return network.eval()


def _snapshot(
    step: int, network: nn.Module, optimizer: torch.optim.Optimizer
) -> dict[str, torch.Tensor]:
    tensors = {"step": torch.tensor(step), **network.state_dict(prefix="network/")}
    for name, parameter in network.named_parameters():
        tensors |= {f"{name}/{kind}": value for kind, value in optimizer.state[parameter].items()}
    return tensors


def _restore(
    saved: dict[str, torch.Tensor], network: nn.Module, optimizer: torch.optim.Optimizer
) -> int:
    network.load_state_dict({name: saved[f"network/{name}"] for name in network.state_dict()})
    for name, parameter in network.named_parameters():
        # The fused optimiser needs its moments laid out exactly as the parameter is.
        moments = {
            kind: torch.empty_like(parameter).copy_(saved[f"{name}/{kind}"])
            for kind in ("exp_avg", "exp_avg_sq")
        }
        optimizer.state[parameter] = {"step": saved[f"{name}/step"].to(parameter.device), **moments}
    return int(saved["step"])


def _schedule(fraction: float) -> float:
    """A linear warm-up over the first tenth, then half a cosine."""
    return float(min(10 * fraction, np.cos(np.pi / 2 * fraction) ** 2))
