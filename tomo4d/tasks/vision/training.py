"""The stage that trains a vision model."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from tomo4d.io.files import remove
from tomo4d.tasks.blocks import Done
from tomo4d.tasks.vision.gathering import Gathering
from tomo4d.tasks.vision.run import Share, VisionRun


def hold_out(found: Gathering) -> None:
    """The same share of every class."""
    random, classes = np.random.default_rng(found.settings.seed), defaultdict(list)
    for index, item in enumerate(found.items):
        classes[item.label].append(index)
    held = {
        index
        for own in classes.values()
        for index in random.permutation(own)[1:][: round(found.settings.hold_out * len(own))]
    }
    if held:
        found.notes.append(f"{len(held)} of the {len(found.items)} inputs are left for `evaluate`.")
    found.items = [item for index, item in enumerate(found.items) if index not in held]


def train(run: VisionRun) -> None:
    private = run.runner.workspace.private
    scratch = Path(run.settings.scratch or private)

    def work(share: Share) -> partial[Done]:
        checkpoint = private / "checkpoints" / run.manifest["key"]
        return partial(_block, share, run.out, checkpoint, scratch)

    run.compute("train", [run.found.items], work)


def _block(share: Share, out: Path, checkpoint: Path, scratch: Path) -> Done:
    from tomo4d.io.model_weights import save_model
    from tomo4d.tasks.vision.school import School

    task = share.task
    network = task.fit(School(share, checkpoint, scratch, out))
    used = [item for item in share.items if str(item.path) not in share.skipped]
    task.card.trained_on.images += [item.source.identity() for item in used]
    files = save_model(out, network, task.card)
    remove(checkpoint.parent)
    return Done({"skipped": share.skipped}, files)
