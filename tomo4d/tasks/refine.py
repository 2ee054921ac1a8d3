"""The stage that makes labels consistent in time, and records when each voxel changed."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tomo4d.cluster import device
from tomo4d.io.files import digest
from tomo4d.io.model_card import read_card
from tomo4d.io.scanned import scanned_field
from tomo4d.io.store import Image
from tomo4d.kernels import drift, thesis_hmm
from tomo4d.kernels import refine as hmm
from tomo4d.kernels.arrays import batches, middle
from tomo4d.kernels.scanned import ScannedField
from tomo4d.kernels.transfers import download
from tomo4d.kernels.viterbi import decode
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.labelling import Labelled

VERSION = 3
_FITTED_LABELS = 300_000  # chains × frames
_FITTED_RUNS, _FITTED_SLICES = 4, 4
_DECODED_LABELS = 1 << 24
_FOLLOWED = (48, 192, 192)  # the box in which drift is measured


class _Chains(NamedTuple):
    first: np.ndarray  # the labels at the first time point
    where: np.ndarray  # flat indices of the voxels whose label ever changes
    classes: np.ndarray  # (t, voxel)
    confidence: np.ndarray


@dataclass(frozen=True)
class _Followed:
    """The labels on a canvas that moves with the sample, and holds all of some slices' travels."""

    labels: Image
    confidence: Image
    values: np.ndarray
    shifts: np.ndarray  # (t, 3)
    field: ScannedField

    def read(self, image: Image, t: int, slices: slice) -> np.ndarray:
        """Where the canvas is out of view, it repeats the nearest voxel in view."""
        before, after = self._margins(t)
        z = np.arange(slices.start - before[0], slices.stop + after[0])
        rows = image.read_rows(t, self.field.nearest_slices(z))
        margins = [(0, 0), *zip(before[1:], after[1:], strict=True)]
        return np.pad(self.field.continued(rows), margins, "edge") if np.any(margins) else rows

    def scanned(self, t: int) -> np.ndarray:
        """Which pixels of the canvas were scanned at this time point."""
        before, after = self._margins(t)
        return np.pad(self.field.mask, list(zip(before[1:], after[1:], strict=True)))

    def in_view(self, canvas: np.ndarray, t: int) -> np.ndarray:
        sides = zip(*self._margins(t), canvas.shape, strict=True)
        return canvas[tuple(slice(before, length - after) for before, after, length in sides)]

    def _margins(self, t: int) -> tuple[np.ndarray, np.ndarray]:
        halo, shift = np.array([hmm.THICK_REACH, 0, 0]), self.shifts[t]
        return halo + self.shifts.max(axis=0) - shift, halo + shift - self.shifts.min(axis=0)

    def chains(self, slices: slice, keep_thick: bool) -> _Chains:
        """With `keep_thick`, both sides of a change that is too thick to be flicker are certain.

        Reading twice keeps the constant voxels, which are most of them, out of memory.
        """
        first = previous = self.read(self.labels, 0, slices)
        varying, frames, real = np.zeros(first.shape, bool), len(self.shifts), []
        for t in range(1, frames):
            labels = self.read(self.labels, t, slices)
            changed, previous = labels != previous, labels
            varying |= changed
            real += [hmm.thick(changed)] if keep_thick else []
        ever_scanned = reduce(np.logical_or, map(self.scanned, range(frames)))
        where = np.flatnonzero(varying & ever_scanned)
        classes, confidence = np.zeros((2, frames, len(where)), np.uint8)
        for t in range(frames if len(where) else 0):
            labels = self.read(self.labels, t, slices).ravel()[where]
            for value in self.values[1:]:
                classes[t] += labels >= value
            confidence[t] = self.read(self.confidence, t, slices).ravel()[where]
        for t, voxels in enumerate(real):
            at = np.searchsorted(where, voxels[ever_scanned.take(voxels % ever_scanned.size)])
            confidence[t : t + 2, at] = 100
        return _Chains(first, where, classes, confidence)


def refine(run: Labelled) -> None:
    labelling, how, frames = run.labelling, run.settings.refine, run.manifest["frames"]
    source, image = run.label_image("segmentation"), run.create_label_image("refined")
    field, corner = scanned_field(run.manifest), run.manifest.get("corner_label") or 0
    key, shifts = digest(VERSION, labelling.keys, how, field), np.zeros((len(frames), 3), int)
    if how == "learned":
        block = Block("drift", key, partial(_find_drift, source, field))
        (found,) = run.runner.run("drift", [block])
        shifts = np.array(found["shifts"])
    followed = _Followed(source, run.confidence_image, labelling.values, shifts, field)
    tables = _tables(run, followed, key)
    changed_at = run.image.further("changed_at", np.min_scalar_type(frames[-1]).name)
    changed_at = replace(changed_at, shape=(1, *changed_at.shape[1:]))
    images = image, run.create_further(changed_at, "time point")
    work = partial(_refine_slab, followed, images, frames, how, corner, tables)
    blocks = [Block(str(i), digest(key, tables), partial(work, i)) for i in range(len(image.slabs))]
    # Sized for a series in which a fifth of the voxels change label at some time.
    canvas = np.prod(np.ptp(shifts, axis=0) + np.array([image.depth + 4, *image.shape[2:]]))
    memory = int(canvas) * (8 * labelling.values.itemsize + 2 * len(frames) // 5)
    results = run.runner.run("refine", blocks, memory)
    run.manifest["label_keys"]["refined"] = [digest(key, tables, t) for t in range(len(frames))]
    run.manifest |= {
        "drift": shifts.tolist(),
        "hmm": tables and {name: table.tolist() for name, table in tables._asdict().items()},
        "refined_voxels": sum(result["changed"] for result in results),
    }
    if shifts.any():
        followed_by = "; refinement follows it" if tables else ""
        run.note(f"The sample drifts by {shifts[-1].tolist()} voxels (z, y, x){followed_by}.")


def _tables(run: Labelled, followed: _Followed, key: str) -> hmm.Hmm | None:
    how, folder = run.settings.refine, run.labelling.model
    if how == "learned":
        (fitted,) = run.runner.run("fit", [Block("hmm", key, partial(_fit, followed))])
        if fitted:
            return hmm.Hmm(*(np.array(fitted[name]) for name in hmm.Hmm._fields))
        run.note(
            "The sample changes too much between time points for one to correct another, so the"
            " refined labels are the unrefined ones."
        )
    elif how != "none" and folder:
        counts = np.array(read_card(folder).trained_on.symbol_counts)
        return thesis_hmm.tables(counts, with_confidence=how == "hmm-tc")
    return None


def _among(slices: range, part: slice) -> slice:
    return slice(slices[part].start, slices[part].stop)


def _find_drift(labels: Image, field: ScannedField) -> Done:
    """The field's rim stands still, so it must not look like a boundary."""
    lit = field.scanned_slices(labels.shape[1])
    rows = _among(lit, middle(len(lit), _FOLLOWED[0]))
    first = field.continued(labels.read(0, rows))
    edges = drift.boundaries(first[:: max(_FOLLOWED[0] // 8, 1)])[1:].sum(axis=(0, 1)) * field.mask
    sides = [
        [slice(start, start + most) for start in range(0, max(side - most, 0) + 1, most // 4)]
        for side, most in zip(edges.shape, _FOLLOWED[1:], strict=True)
    ]
    box = max(((y, x) for y in sides[0] for x in sides[1]), key=lambda box: edges[box].sum())
    volumes = (field.continued(labels.read(t, rows))[:, *box] for t in range(labels.shape[0]))
    return Done({"shifts": drift.find_drift(volumes, first[:, *box].shape).tolist()}, [])


def _fit(followed: _Followed) -> Done:
    """The tables, or nothing if they would do harm."""
    lit, frames = followed.field.scanned_slices(followed.labels.shape[1]), len(followed.shifts)
    runs = [_among(lit, part) for part in batches(len(lit), _FITTED_SLICES)]
    runs = runs[len(runs) // (2 * _FITTED_RUNS) :: -(-len(runs) // _FITTED_RUNS)]
    random, wanted, sample = np.random.default_rng(0), max(_FITTED_LABELS // frames, 200), []
    for slices in runs:
        found = followed.chains(slices, keep_thick=True)
        symbols = hmm.symbols(found.classes, found.confidence)
        sample.append(symbols[:, random.permutation(symbols.shape[1])[: wanted // len(runs)]])
    chains = np.concatenate(sample, axis=1)
    if hmm.too_lively(chains, len(followed.values)):
        return Done({}, [])
    tables = hmm.fit(chains, len(followed.values))
    return Done({name: table.tolist() for name, table in tables._asdict().items()}, [])


def _decode(symbols: np.ndarray, tables: hmm.Hmm, xp: ModuleType) -> np.ndarray:
    return download(decode(xp.asarray(symbols), *tables))


def _refine_slab(
    followed: _Followed, images: tuple[Image, Image], frames: list[int], how: str,
    corner: int, tables: hmm.Hmm | None, index: int,
) -> Done:  # fmt: skip
    (image, changed_at), values = images, followed.values
    canvas, where, chains, confidence = followed.chains(image.slabs[index], how == "learned")
    before = chains.copy()
    for part in batches(len(where), max(_DECODED_LABELS // len(chains), 1)):
        if tables is None:
            break
        seen = chains[:, part], confidence[:, part]
        symbols = hmm.symbols(*seen) if how == "learned" else thesis_hmm.symbols(*seen, len(values))
        chains[:, part] = device.compute(partial(_decode, symbols, tables))
    z = range(image.shape[1])[image.slabs[index]]
    changed, files, scanned = 0, [], followed.field.mask_in(z)
    visible = np.zeros(canvas.shape, bool)
    for t, classes in enumerate(chains):
        canvas.ravel()[where] = values[classes]
        labels = followed.in_view(canvas, t).copy()
        followed.field.fill_corners(labels, corner, z.start)
        files += image.write(t, index, labels)
        followed.in_view(visible, t)[...] = scanned
        changed += int(visible.ravel()[where[classes != before[t]]].sum())
        followed.in_view(visible, t)[...] = False
    first_change = np.zeros(canvas.shape, changed_at.dtype)
    first_change.ravel()[where] = np.array([0, *frames[1:]])[(chains != chains[0]).argmax(axis=0)]
    files += changed_at.write(0, index, followed.in_view(first_change, 0) * scanned)
    return Done({"changed": changed}, files)
