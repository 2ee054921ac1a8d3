"""The blocks of `measure`. Each takes one time point through its slabs, so OUT gains few files."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tomo4d.io.files import write_arrays
from tomo4d.io.object_maps import ObjectMap, writing_map
from tomo4d.io.store import Image
from tomo4d.kernels.objects import joining, partial_volumes, pieces
from tomo4d.kernels.objects.census import Census
from tomo4d.kernels.objects.runs import Runs, across_slabs, overlaps, summed
from tomo4d.kernels.objects.shapes import ShapeSums, Surfaces
from tomo4d.kernels.objects.spacing import Spacing
from tomo4d.kernels.scanned import ScannedField
from tomo4d.tasks.blocks import Done, Permit
from tomo4d.tasks.sample import Coded

_SAMPLED_VOXELS, _WINDOWS = 1 << 22, 16  # of grey values and confidences


class Beside(NamedTuple):
    """The other images that say something about the labels."""

    unrefined: Image | None = None
    grey: Image | None = None
    confidence: Image | None = None


@dataclass(frozen=True)
class Finding:
    """How objects are found."""

    split: tuple[bool, ...]  # by class
    split_depth: float
    connectivity: str
    min_voxels: int
    most: int  # to list, of each class
    spacing: Spacing

    def memory(self, labels: Image) -> int:
        """Bytes of a block, with room for very noisy labels."""
        planes = min(labels.depth + 3, labels.shape[1])
        halo = min(2 * (pieces.reach(self.spacing) + labels.depth), labels.shape[1])
        for_splitting = any(self.split) * (60 * planes + 4 * halo)
        return (40 * planes + for_splitting) * labels.shape[2] * labels.shape[3]

    def slabs(self, coded: Coded) -> Iterator[tuple[Runs, pieces.Pieces]]:
        """Each slab's codes, and its pieces, which begin with the last plane of the slab before."""
        (_, height, _, _), depth = coded.labels.shape, coded.labels.depth
        neighbours = joining.BY_FACES if self.connectivity == "6" else joining.BY_CORNERS
        reach = pieces.reach(self.spacing) * any(self.split)
        read: Callable[[int], Runs] = lru_cache(2 * -(-(reach + 1) // depth) + 1)(
            lambda index: coded.read(coded.labels.slabs[index])
        )
        for index, slab in enumerate(coded.labels.slabs):
            lead = max(slab.start - 1, 0)
            first = max(lead - reach, 0)
            codes = across_slabs(read, depth, slice(first, min(slab.stop + reach, height)))
            if reach:
                own = slice(lead - first, slab.stop - first)
                split = np.array(self.split)
                found = pieces.split_pieces(codes.volume(), own, split, neighbours, self.spacing)
            else:
                found = pieces.whole_pieces(codes, len(self.split), neighbours)
            yield read(index), found


def count(
    coded: Coded, beside: Beside, finding: Finding, path: Path | None, permit: Permit
) -> Done:
    """Each class's totals. With a `path`, the map of the objects is stored there."""
    classes, slabs = len(coded.values), coded.labels.slabs
    unrefined, grey, confidence = beside
    census = Census(classes, finding.min_voxels, finding.most, finding.split_depth)
    surfaces = Surfaces(np.arange(2 * classes) % classes, finding.spacing)
    voxels, before = np.zeros(2 * classes, np.int64), np.zeros(classes, np.int64)
    with writing_map(path) if path else nullcontext() as writer:
        for index, (codes, found) in enumerate(finding.slabs(coded)):
            permit.check()
            voxels += codes.voxels(2 * classes)[: 2 * classes]
            surfaces.add(codes)
            objects = census.add(found, last=index == len(slabs) - 1)
            if writer:
                writer.add_slab(index, objects)
            if unrefined:
                plain = Coded(unrefined, coded.field, coded.t, coded.values)
                before += plain.read(slabs[index]).voxels(classes)[:classes]
        numbers = census.finish()
        if writer:
            writer.finish(numbers, census.classes)
    everywhere = voxels[:classes] + voxels[classes:]
    mistakes = _expected_mistakes(confidence, coded) if confidence else 0
    totals = {
        "voxels": everywhere,
        "unrefined": before if unrefined else everywhere,
        "inside": voxels[:classes],
        "gained": _gained(coded, grey)[:classes] if grey else np.zeros(classes),
        "area": surfaces.areas[:classes],
        "doubt": np.array(mistakes / max(surfaces.areas.sum(), 1)),
        "objects": np.bincount(census.classes[1:], minlength=classes) + census.unlisted,
        "unlisted": census.unlisted,
        "specks": census.specks,
    }
    return Done({name: row.tolist() for name, row in totals.items()}, [path] if path else [])


def _windows(labels: Image) -> tuple[list[slice], float]:
    """All of a small volume, or slices spread over a large one; and the volume's ratio to those."""
    _, height, *sides = labels.shape
    each = max(_SAMPLED_VOXELS // _WINDOWS // (sides[0] * sides[1]), 1)
    if height <= _WINDOWS * each:
        return [slice(0, height)], 1.0
    starts = ((np.arange(_WINDOWS) + 0.5) * height / _WINDOWS - each / 2).astype(int)
    return [slice(z, z + each) for z in starts.tolist()], height / (_WINDOWS * each)


def _gained(coded: Coded, grey: Image) -> np.ndarray:
    (windows, ratio), gained = _windows(coded.labels), np.zeros(2 * len(coded.values))
    for window in windows:
        rows = np.arange(window.start - 1, window.stop + 1).clip(0, grey.shape[1] - 1)
        codes = coded.read(slice(rows[0], rows[-1] + 1)).volume()[rows - rows[0]]
        gained += partial_volumes.gains(codes, grey.read(coded.t, window), len(gained))
    return ratio * gained


def _expected_mistakes(confidence: Image, coded: Coded) -> float:
    (windows, ratio), scanned = _windows(confidence), coded.field.mask_in
    doubts = (
        (100 - confidence.read(coded.t, z)) * scanned(range(z.start, z.stop)) for z in windows
    )
    return ratio * sum(int(percent.sum()) for percent in doubts) / 100


def describe(
    labels: Image, field: ScannedField, spacing: Spacing, current: Path, previous: Path | None,
    step: list[int], path: Path, permit: Permit,
) -> Done:  # fmt: skip
    """The shapes of the `current` map's objects, and their overlaps with the `previous` map's.

    The sample has moved by `step` between the two.
    """
    new, old = ObjectMap(current, labels), ObjectMap(previous, labels) if previous else None
    sums, shared = ShapeSums(len(new.classes) - 1, spacing, field), np.empty((0, 3), np.int64)
    for index, slab in enumerate(labels.slabs):
        permit.check()
        sums.add(runs := new.slab(index))
        start, stop = max(slab.start, step[0]), min(slab.stop, labels.shape[1] + step[0])
        if old and start < stop:
            was = old.planes(slice(start - step[0], stop - step[0]))
            now = runs.planes(slice(start - slab.start, stop - slab.start))
            found = overlaps(was, now, *step[1:])
            alike = old.classes[found[:, 0]] == new.classes[found[:, 1]]
            shared = summed(np.concatenate([shared, found[alike]]))
    arrays = {"classes": new.classes[1:], "overlaps": shared - [1, 1, 0], **sums.shapes()._asdict()}
    return Done({}, [write_arrays(path, arrays)])


def paint_tracks(image: Image, t: int, objects: Path, tracks: np.ndarray, permit: Permit) -> Done:
    numbered, table, files = ObjectMap(objects, image), np.append(0, tracks), []
    for index in range(len(image.slabs)):
        permit.check()
        slab = numbered.slab(index).renamed(table).volume(np.uint32)
        files += image.write(t, index, slab)
    return Done({}, files)
