"""Rendering, training and reporting, for the vision tasks' scores."""

import time
from pathlib import Path

from benchmarks.timing import report
from tomo4d import vision

DATA = Path(__file__).parents[3] / "shared" / "data"


def rendered(folder, task, name, **settings):
    return (
        folder / name
        if (folder / name).exists()
        else vision.simulate(task, folder / name, **settings)
    )


def trained(task, data, out, **settings):
    start = time.process_time()
    vision.train(task, data, out, **settings)
    report(f"{out.name}: training", f"{time.process_time() - start:.0f} s of CPU")
    return out


def show(what, scores, name, target=None, met=None):
    """The first method's score is held against the target."""
    for index, (method, each) in enumerate(scores.items()):
        others = ", ".join(f"{n} {v:.3g}" for n, v in each.items() if n != name)
        verdict = (target, met(each[name])) if target and index == 0 else ()
        report(f"{what}: {method}", f"{name} {each[name]:.4g} ({others})", *verdict)
