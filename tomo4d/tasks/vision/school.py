"""Training on a worker: the examples are prepared once, on disk, and the one loop does the rest."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from tomo4d.cluster import device
from tomo4d.errors import InputError
from tomo4d.io.model_weights import CheckpointFile
from tomo4d.models import training
from tomo4d.models.vision.lesson import ViewLesson
from tomo4d.models.vision.network import VisionNetwork
from tomo4d.tasks.vision.gathering import Item, usual_size
from tomo4d.tasks.vision.run import Share

CACHE_BYTES = 4 << 30  # of encoded views
_PREPARING = 0.3  # of the time


@dataclass
class Shelf:
    """Columns of up to `most` rows, on disk. Floats are kept in half precision."""

    folder: Path
    most: int
    count: int = 0
    _columns: list[np.ndarray] = field(default_factory=list)

    def _on_disk(self, like: np.ndarray) -> np.ndarray:
        self.folder.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=self.folder) as file:  # The mapping keeps it alive.
            kind = np.float16 if like.dtype.kind == "f" else like.dtype
            array = np.memmap(file, kind, "w+", shape=(self.most, *like.shape[1:]))
            if sys.platform == "linux":  # A full disk would otherwise kill the process, later.
                os.posix_fallocate(file.fileno(), 0, array.nbytes)
            return np.asarray(array)

    def add(self, parts: Sequence[np.ndarray]) -> None:
        """Some rows of each column."""
        self._columns = self._columns or list(map(self._on_disk, parts))
        for column, rows in zip(self._columns, parts, strict=True):
            column[self.count : self.count + len(rows)] = rows
        self.count += len(parts[0])

    @property
    def columns(self) -> list[np.ndarray]:
        return [column[: self.count] for column in self._columns]


@dataclass(frozen=True)
class School:
    share: Share
    checkpoints: Path
    scratch: Path
    out: Path

    def each(self, work: Callable[[Item], Any]) -> Iterator[tuple[Item, Any]]:
        yield from self.share.each(work, _PREPARING)
        if len(self.share.skipped) == len(self.share.items):
            raise InputError(next(iter(self.share.skipped.values())))

    def shelf(self, most: int) -> Shelf:
        return Shelf(self.scratch, most)

    def built[Network: VisionNetwork](self, make: Callable[[], Network]) -> Network:
        settings = self.share.task.settings
        with training.seeded(settings.seed):
            network = make().to(device.current()).eval()
        network.encoder.requires_grad_(settings.trains_encoder)
        return network

    def teach(self, lesson: training.Lesson, steps: int, start: float = 0, end: float = 1) -> None:
        """Of several lessons, each takes its own part of the range from 0 to 1."""

        def report(fraction: float) -> None:
            done = start + (end - start) * fraction
            self.share.permit.report(_PREPARING + (1 - _PREPARING) * done)

        saved = CheckpointFile(self.checkpoints / f"{start}.safetensors")
        seed = self.share.task.settings.seed + round(
            start * 2**40
        )  # Lessons differ in their draws.
        training.train(lesson, max(steps, 1), seed, device.current(), saved, report)

    def shape(self) -> tuple[int, int]:
        """The usual proportions. Other images are stretched to them."""
        return self.share.task.shape_for(np.divide(*usual_size(self.share.items)))

    def encodes_once(self, network: VisionNetwork, shape: tuple[int, int], views: int) -> bool:
        """A frozen encoder gives the same answer each time, so it is asked once if that pays and fits."""
        settings = self.share.task.settings
        return (
            not settings.trains_encoder
            and views <= settings.steps * network.batch
            and views * network.encoded_bytes(shape) <= CACHE_BYTES
        )

    def views(self, network: VisionNetwork, each: int = 1) -> ViewLesson:
        """Of up to `each` examples from every item."""
        task, shape, examples = self.share.task, self.shape(), each * len(self.share.items)
        settings, copies = task.settings, task.variation.count(examples)
        shelf, labels = self.shelf(copies * examples), list[str]()
        is_encoded = self.encodes_once(network, shape, shelf.most)
        for item, found in self.each(lambda item: task.examples(item, shape, each)):
            for arrays in found:
                views = [task.view(arrays, n, [settings.seed, shelf.count]) for n in range(copies)]
                planes = np.stack([task.prepared(view[0]) for view in views])
                targets = [np.stack(column) for column in list(zip(*views, strict=True))[1:]]
                shelf.add([*(network.encoded(planes) if is_encoded else [planes]), *targets])
                labels += [item.label if task.classes else ""] * copies
        return ViewLesson(network, shelf.columns, len(shelf.columns) - len(targets), labels)

    def train(self, make: Callable[[], VisionNetwork]) -> VisionNetwork:
        lesson = self.views(network := self.built(make))
        lesson.begin()
        self.teach(lesson, self.share.task.settings.steps)
        lesson.end()
        return network
