"""Asking each worker what it has, since neither the command's machine nor a scheduler knows."""

import logging
import os
import socket
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, NamedTuple

from tomo4d.cluster import device
from tomo4d.cluster.executor import Capacity, Executor, own_memory

log = logging.getLogger("tomo4d")


class _Answer(NamedTuple):
    device: device.Found
    memory: int
    allocation: tuple[str, str]  # Workers with the same host and SLURM job share their memory.


def _answer(find_device: Callable[[], device.Found]) -> _Answer:
    allocation = socket.gethostname(), os.environ.get("SLURM_JOB_ID", "")
    return _Answer(find_device(), own_memory(), allocation)


class Census(Executor):
    """An executor's workers that have the run's device, each with the memory that it really has.

    Unless the device is `chosen`, it is a GPU if any of the first workers has one that works.
    """

    def __init__(
        self,
        executor: Executor,
        find_device: Callable[[], device.Found],
        chosen: device.Found | None = None,
    ) -> None:
        self.executor, self.chosen = executor, chosen
        self.losses, self.patience = executor.losses, executor.patience
        self._question = partial(_answer, find_device)
        self._asked: dict[str, Future[_Answer]] = {}
        self._left_out: set[str] = set()

    def ready(self) -> dict[str, Capacity]:
        while True:
            listed = self.executor.ready()
            answers = self._answers(listed)
            pending = [future for future in self._asked.values() if not future.done()]
            if answers and not self.chosen and len(answers) == len(self._asked):
                self.chosen = max(answer.device for answer in answers.values())  # "cuda" sorts last
            usable = self._usable(listed, answers) if self.chosen else {}
            if usable or len(answers) == len(self._asked):
                return usable
            wait(pending, 1)

    def _answers(self, listed: dict[str, Capacity]) -> dict[str, _Answer]:
        for name in self._asked.keys() - listed.keys():
            self._asked.pop(name).cancel()
        for name in listed.keys() - self._asked.keys():
            self._asked[name] = self.executor.submit(self._question, name)
        answers = {}
        for name, future in [(n, future) for n, future in self._asked.items() if future.done()]:
            if future.cancelled() or isinstance(future.exception(), self.losses):
                del self._asked[name]
            else:
                answers[name] = future.result()
        return answers

    def _usable(
        self, listed: dict[str, Capacity], answers: dict[str, _Answer]
    ) -> dict[str, Capacity]:
        assert self.chosen
        usable = {}
        for name, answer in answers.items():
            if self.chosen.device in ("cpu", answer.device.device):
                usable[name] = answer
            elif name not in self._left_out:
                self._left_out.add(name)
                host, why = answer.allocation[0], answer.device.why_not_gpu
                log.warning(
                    "A worker on %s is left out, since the others have GPUs: %s.", host, why
                )
        sharing = Counter(answer.allocation for answer in usable.values())
        return {
            name: Capacity(
                listed[name].threads,
                min(listed[name].memory, answer.memory // sharing[answer.allocation]),
            )
            for name, answer in usable.items()
        }

    def submit(self, work: Callable[[], Any], worker: str) -> Future[Any]:
        return self.executor.submit(work, worker)

    def close(self) -> None:
        self.executor.close()
