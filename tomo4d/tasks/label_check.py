"""The check, on a few slices and before any long work, that labels belong to their volume."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import digest
from tomo4d.io.labels import Labels
from tomo4d.kernels import label_fit
from tomo4d.kernels.label_fit import Arrangement, Voxels
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.labelling import Labelled
from tomo4d.tasks.train import ReadSlices

VERSION = 1
_PLANES = 6
_UNLABELLED = 255
_MARGIN, _WEAK = 0.05, 0.2  # nats
_FEW_VOXELS = 500
_UNLIKELY = 0.97
# Labels moved by these shares of a slice show what fits by chance.
_SHIFTS = np.random.default_rng(0).uniform(0.15, 0.85, (128, 2))
_OVERRULE = "If they are right as they are, add --no-check-labels."


def check_labels(
    run: Labelled, readers: Mapping[str, ReadSlices], prepare: Callable[[], None] = lambda: None
) -> None:
    """Against each volume, by its key. `prepare` is called first, unless they were checked before."""
    if not ((labels := run.labelling.labels) and run.settings.check_labels):
        return
    blocks = [
        Block(f"labels-{index}", digest(VERSION, labels.key, key), partial(_check, labels, read))
        for index, (key, read) in enumerate(readers.items())
    ]
    if run.runner.pending("check", blocks):
        prepare()
    run.runner.run("check", blocks, 64 * labels.volume.shape[1] * labels.volume.shape[2])


def _check(labels: Labels, read: ReadSlices) -> Done:
    refuse_misfit(labels, read)
    return Done({}, [])


def _planes(labels: Labels, axis: int) -> list[Voxels]:
    """Across this axis of the labels, the richest labelled plane in each of a few stretches."""
    counts = labels.counts_along(axis)
    richness = (counts / counts.sum(axis=0).clip(1)).sum(axis=1)
    labelled = np.flatnonzero(richness)
    stretches = [part for part in np.array_split(labelled, _PLANES) if len(part)]
    chosen = np.array([part[richness[part].argmax()] for part in stretches], int)
    planes = labels.read(chosen, _UNLABELLED, axis)
    return [
        Voxels.of(plane, len(labels.values), axis, index)
        for plane, index in zip(planes, chosen.tolist(), strict=True)
    ]


@dataclass(frozen=True)
class _Overlay:
    """Labelled planes on the volume's slices."""

    planes: list[Voxels]
    read: ReadSlices
    shape: tuple[int, ...]

    def features(self, trials: Sequence[tuple[Arrangement, Sequence[int]]]) -> np.ndarray:
        """(trial, feature, voxel) for arrangements and shifts that differ only within a slice."""
        first, parts = trials[0][0], []
        for plane in self.planes:
            z = int(plane.places[first.axes[0], 0])
            z = self.shape[0] - 1 - z if first.reversed[0] else z
            features = label_fit.features_of(self.read(slice(z, z + 1))[0])
            parts.append([plane.under(features, *trial) for trial in trials])
        return np.concatenate(parts, axis=2)

    def by_chance(self, how: Arrangement) -> np.ndarray:
        moved = self.features([(how, shift) for shift in (_SHIFTS * self.shape[1:]).astype(int)])
        return label_fit.information(self.planes, moved)


def refuse_misfit(labels: Labels, read: ReadSlices) -> None:
    """Labels that fit another way round, fit no better than by chance, or are only scribbles."""
    shape, given = labels.volume.shape, Arrangement()
    ways = list(label_fit.arrangements(shape, shape))
    overlays = {
        axis: _Overlay(_planes(labels, axis), read, shape) for axis in {w.axes[0] for w in ways}
    }

    def slicing(how: Arrangement) -> tuple[int, bool]:
        return how.axes[0], how.reversed[0]

    fits, scribbled = dict[Arrangement, float](), False
    for (axis, _), group in groupby(sorted(ways, key=slicing), slicing):
        overlay, trials = overlays[axis], [(how, (0, 0)) for how in group]
        if trials[0][0] == given:  # Otherwise a flip could win by making up for a pixel's offset.
            trials += [(given, (y, x)) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
        if not overlay.planes:
            continue
        features = overlay.features(trials)
        for (how, _), fit in zip(
            trials, label_fit.information(overlay.planes, features), strict=True
        ):
            fits[how] = max(fits.get(how, 0), fit)
        if trials[0][0] == given and 0 in labels.values:
            scribbled = label_fit.is_unpainted(
                overlay.planes, features[0, 0], labels.values.index(0)
            )
    best, path = max(fits, key=fits.__getitem__), labels.volume.path
    few = sum(plane.weights.sum() for plane in overlays[0].planes) < _FEW_VOXELS
    if fits[best] > fits[given] + _MARGIN:
        chance = overlays[best.axes[0]].by_chance(best)
        # A few strokes of two classes can land on something clearer by luck.
        lucky = few and len(labels.values) == 2 and fits[given] > np.quantile(chance, _UNLIKELY)
        needed = max(fits[given] + _MARGIN + 3 * chance.std(), 2 * chance.max())
        if fits[best] > needed and not lucky:
            raise InputError(
                f"The labels in {path} fit the volume much better with {best}. Save them that way:"
                f" in NumPy, {best.in_numpy}. {_OVERRULE}"
            )
    if scribbled:
        raise InputError(
            f"In {path}, the value 0 covers most of every painted class's grey level, so it seems"
            f" to mean unpainted. Add --unlabelled 0. {_OVERRULE}"
        )
    weak = fits[given] < _WEAK and not few
    if weak and fits[given] < 1.5 * np.quantile(overlays[0].by_chance(given), _UNLIKELY):
        raise InputError(
            f"The labels in {path} fit the volume's grey levels and texture no better than by"
            f" chance. Check that they belong to this scan and time point. {_OVERRULE}"
        )
