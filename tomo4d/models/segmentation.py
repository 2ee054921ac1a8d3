"""The segmentation networks by name, and training one until it knows every class."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from tomo4d.kernels.metrics import class_iou, confusion
from tomo4d.kernels.thesis_hmm import BINS, symbols
from tomo4d.models.compact_lesson import CompactLesson
from tomo4d.models.compact_net import HALO, CompactNet
from tomo4d.models.dense_lesson import DenseLesson
from tomo4d.models.dense_useg import FULL, NARROW, DenseUSeg, Widths
from tomo4d.models.examples import UNLABELLED, Examples
from tomo4d.models.segmenter import Network, Segmenter
from tomo4d.models.training import Checkpoints, Lesson, train

_ATTEMPTS = 3
_LOST_IOU = 0.1


class Kind(NamedTuple):
    lesson: Callable[[Examples, tuple[float, float]], Lesson]
    halo: int  # slices on each side of a labelled one that its patches hold
    steps: int
    attempts: int = 1


NETWORKS = {
    "compact": Kind(CompactLesson, HALO, 1200, _ATTEMPTS),
    "denseuseg": Kind(partial(DenseLesson, FULL, False), FULL.patch // 2, 30_000),
    "stacked-denseuseg": Kind(partial(DenseLesson, FULL, True), FULL.patch // 2, 30_000),
    "denseuseg-narrow": Kind(partial(DenseLesson, NARROW, False), NARROW.patch // 2, 1200),
    "stacked-denseuseg-narrow": Kind(partial(DenseLesson, NARROW, True), NARROW.patch // 2, 1200),
}


def untrained(name: str, classes: int, widths: tuple[int, ...], denoises: bool) -> Network:
    if name == "compact":
        return CompactNet(classes, widths, denoises)
    return DenseUSeg(classes, Widths(*widths), denoises)


class Trained(NamedTuple):
    network: Network
    symbol_counts: np.ndarray  # on the labelled slices: [true class, symbol of HMM-TC]
    iou: np.ndarray
    lost: list[int]  # classes that no attempt learned


class Course(NamedTuple):
    network: str = "compact"
    steps: int | None = None
    seed: int = 0
    pretrain: int = 0  # steps on the synthetic examples


def train_segmenter(
    examples: Examples,
    course: Course,
    device: str,
    synthetic: Examples | None = None,
    checkpoints: Callable[[str], Checkpoints | None] = lambda name: None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Trained:
    """Train, and start again from another seed if a class was not learned."""
    kind, grey_scale = NETWORKS[course.network], examples.grey_scale
    steps, start, attempts = course.steps or kind.steps, None, []
    share = course.pretrain / (course.pretrain + steps)
    if synthetic:
        start = train(
            kind.lesson(synthetic, grey_scale), course.pretrain, course.seed, device,
            checkpoints("synthetic"), lambda fraction: progress(share * fraction),
        )  # fmt: skip
    lesson = kind.lesson(examples, grey_scale)
    for attempt in range(kind.attempts):
        network = cast(Network, train(
            lesson, steps, course.seed * _ATTEMPTS + attempt, device, checkpoints(str(attempt)),
            lambda fraction: progress(share + (1 - share) * fraction), start,
        ))  # fmt: skip
        counts = _symbol_counts(Segmenter.of(network, *grey_scale, device), examples)
        iou = np.nan_to_num(class_iou(counts.reshape(len(counts), -1, BINS).sum(axis=2)))
        # A class that was painted only outside the scanned field has nothing to learn from.
        lost = np.flatnonzero((iou < _LOST_IOU) & counts.any(axis=1))
        attempts.append(Trained(network.cpu(), counts, iou, lost.tolist()))
        if not attempts[-1].lost:
            break
    return max(attempts, key=lambda trained: (-len(trained.lost), trained.iou.mean()))


def _symbol_counts(segmenter: Segmenter, examples: Examples) -> np.ndarray:
    classes = examples.classes
    counts = np.zeros((classes, BINS * classes), np.int64)
    labelled = examples.rows[(examples.labels != UNLABELLED).any(axis=(1, 2))]
    for run in np.split(labelled, np.flatnonzero(np.diff(labelled // 32)) + 1):
        slab = slice(int(run[0]), int(run[-1]) + 1)
        found = segmenter.predict(
            examples.volumes[0, examples.nearest(segmenter.reach(slab, examples.rows[-1] + 1))],
            slab,
        )
        seen = symbols(found.labels.cpu().numpy(), found.confidence.cpu().numpy(), classes)
        for row in run:
            truth = examples.labels[examples.nearest(row)]
            known = truth != UNLABELLED
            counts += confusion(truth[known], seen[row - slab.start][known], len(counts.T))[
                :classes
            ]
    return counts
