"""The stage that makes labels consistent in time."""

from functools import partial
from types import ModuleType

import numpy as np

from tomo4d.cluster import device
from tomo4d.io.files import digest
from tomo4d.io.store import Image
from tomo4d.kernels import refine as hmm
from tomo4d.kernels.arrays import batches
from tomo4d.kernels.transfers import download
from tomo4d.kernels.viterbi import decode
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.labelling import LabelledRun

VERSION = 1
_FITTED_LABELS = 300_000  # chains × frames
_FITTED_SLICES = 16
_DECODED_LABELS = 1 << 24


def refine(run: LabelledRun) -> None:
    labelling = run.labelling
    source, image = run.label_image("segmentation"), run.create_label_image("refined")
    key = digest(VERSION, labelling.keys)
    (model,) = run.runner.run("fit", [Block("hmm", key, partial(_fit, source, labelling.values))])
    tables = hmm.Hmm(*(np.array(model[name]) for name in hmm.Hmm._fields))
    blocks = [
        Block(
            str(index), key, partial(_refine_slab, source, image, labelling.values, tables, index)
        )
        for index in range(len(image.slabs))
    ]
    # Sized for a series in which a fifth of the voxels change label at some time.
    memory = (
        (6 + image.shape[0] // 5)
        * image.depth
        * image.shape[2]
        * image.shape[3]
        * labelling.values.itemsize
    )
    results = run.runner.run("refine", blocks, memory)
    labelling.counts["refined"] = labelling.counts["segmentation"] + sum(
        np.array(r["gained"]) for r in results
    )
    run.manifest["hmm"] = model
    run.manifest["refined_voxels"] = sum(result["changed"] for result in results)


def _varying_chains(
    source: Image, slices: slice, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first time point, where labels ever differ from it, and those voxels' class indices.

    Reading twice keeps the constant voxels, which are most of them, out of memory.
    """
    first = source.read(0, slices)
    varying = np.zeros(first.shape, bool)
    for t in range(1, source.shape[0]):
        varying |= source.read(t, slices) != first
    where = np.flatnonzero(varying)
    chains = np.zeros((source.shape[0], len(where)), np.uint8)
    for t, indices in enumerate(chains):
        labels = source.read(t, slices).ravel()[where]
        for value in values[1:]:
            indices += labels >= value
    return first, where, chains


def _fit(source: Image, values: np.ndarray) -> Done:
    step = -(-source.shape[1] // _FITTED_SLICES)
    chains = _varying_chains(source, slice(step // 2, None, step), values)[2]
    picks = np.random.default_rng(0).permutation(chains.shape[1])[
        : max(_FITTED_LABELS // len(chains), 200)
    ]
    return Done(
        {
            name: table.tolist()
            for name, table in hmm.fit(chains[:, picks], len(values))._asdict().items()
        },
        [],
    )


def _decode(chains: np.ndarray, tables: hmm.Hmm, xp: ModuleType) -> np.ndarray:
    return download(decode(xp.asarray(chains), *tables))


def _refine_slab(
    source: Image, image: Image, values: np.ndarray, tables: hmm.Hmm, index: int
) -> Done:
    labels, where, chains = _varying_chains(source, image.slabs[index], values)
    gained, changed, files = np.zeros((len(chains), len(values)), np.int64), 0, []
    for part in batches(len(where), max(_DECODED_LABELS // len(chains), 1)):
        before = chains[:, part]
        after = device.compute(partial(_decode, before, tables))
        t, chain = np.nonzero(before != after)
        np.add.at(gained, (t, after[t, chain]), 1)
        np.add.at(gained, (t, before[t, chain]), -1)
        changed += len(t)
        before[...] = after
    for frame, indices in enumerate(chains):
        labels.ravel()[where] = values[indices]
        files += image.write_slab(frame, index, list(image.pyramid(labels)))
    return Done({"gained": gained.tolist(), "changed": changed}, files)
