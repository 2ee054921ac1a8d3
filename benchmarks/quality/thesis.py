"""The thesis's methods, run on simulated pins. These are not the thesis's own scores."""

import shutil

import numpy as np
import torch

from benchmarks.quality.simulated import REFINED, SEEDS, Experiment, pin, shifted_pin, summary
from benchmarks.timing import best_time, report
from tests.scans import manifest
from tomo4d.jobs.tomography import started
from tomo4d.models.compact_net import CompactNet
from tomo4d.models.dense_useg import FULL, DenseUSeg
from tomo4d.models.segmenter import Segmenter
from tomo4d.settings.tomography import ReconstructSettings
from tomo4d.simulate import scans
from tomo4d.tasks import fitting, prepare
from tomo4d.tasks.recipe import Upsampling, recipe

THESIS = {"method": "fbp", "network": "stacked-denseuseg-narrow"}


def _training_seconds(out):
    return manifest(out)["timings"]["train"]["seconds"]


def _with_better_hmm(experiment, name, **settings):
    rows = {}
    for refine in "hmm-t", "hmm-tc":
        out = experiment.run(name, refine=refine, **THESIS, **settings)
        rows[refine] = experiment.label_scores(out)[REFINED]
    better = min(rows, key=lambda refine: rows[refine]["wrong_voxels"])
    return rows[better], better


def pipeline(root):
    """Three labelled slices: the default against FBP, the narrow stack and the better HMM."""
    experiments = {
        "pin": pin(root, SEEDS[0]),
        "512 columns, 18 angles": Experiment.made(
            root, "wide", seed=206, columns=512, projections=18, reference_projections=720, frames=6
        ),
        "shifted reference": shifted_pin(root),
    }
    trials = (
        experiments["pin"].run(f"trial-{n}", steps=n, frames="0:1", refine="none", **THESIS)
        for n in (1, 10, 70)
    )
    (_, short, long), defaults = map(_training_seconds, trials), {}
    report("a training step of the narrow stack", f"{(long - short) / 60:.2f} s")
    for name, experiment in experiments.items():
        shutil.rmtree(experiment.folder / "timed", ignore_errors=True)
        out = experiment.run("timed")
        ours, seconds = experiment.label_scores(out)[REFINED], _training_seconds(out)
        whole = manifest(out)["seconds"]
        report(f"{name}: the default run", f"{whole:.0f} s", "under 600 s", whole < 600)
        report(f"{name}: default, trained for {seconds:.0f} s", summary(ours))
        defaults[name] = ours, seconds
    for name, experiment in experiments.items():
        ours, seconds = defaults[name]
        steps = round(seconds * 60 / (long - short))
        courses = {"thesis": {"steps": steps}}
        if name == "pin":
            courses["thesis, pre-trained, 3× as long"] = {"steps": 2 * steps, "pretrain": steps}
        for index, (course, settings) in enumerate(courses.items()):
            theirs, how = _with_better_hmm(experiment, f"thesis-{index}", **settings)
            share = ours["wrong_voxels"] / theirs["wrong_voxels"]
            report(f"{name}: {course} ({settings['steps']} steps, {how})", summary(theirs))
            report(
                f"{name}: the default's share of those errors",
                f"{share:.2f}",
                "at most 0.5",
                share <= 0.5,
            )


def inference(root):
    """Speed against the full-size stack with its overlapping windows, on the same threads."""
    compact, stack = (
        Segmenter.of(n, 0, 1, "cpu") for n in (CompactNet(4), DenseUSeg(4, FULL, True))
    )
    volume = torch.rand(38, 192, 192)
    ours = 32 * 192**2 / best_time(lambda: compact.predict(volume, slice(0, 32)), 3)
    with torch.inference_mode():
        window = best_time(lambda: stack.network(torch.rand(2, 64, 64, 64)), 1) / 2
    # Inside a large volume, each window adds 32³ voxels; in one the size of a window, 64³.
    for how, voxels in ("overlapping windows", 32**3), ("no overlap", 64**3):
        times = ours * window / voxels
        report(
            f"default against the stack, {how}",
            f"{times:,.0f}× ({ours / 1e6:.1f} Mvoxel/s)",
            "100×",
            times >= 100,
        )


def udnn(root):
    """RMS error of the new projections at twice the angles, against exact ones, over all time points."""
    experiment = pin(root, SEEDS[0])
    folder, sample = experiment.folder, experiment.sample
    settings = {"scans": folder / scans.SERIES, "reference": folder / scans.REFERENCE}
    settings |= {"out": folder / "udnn", "interpolation": "udnn-narrow"}
    errors = {"udnn-narrow": [], "linear": [], "cubic": []}
    with started("reconstruct", ReconstructSettings.checked(settings)) as run:
        for stage in prepare.average_flats, prepare.find_axis, fitting.train_upsampler:
            stage(run)
        for number, state in enumerate(scans.states_of(experiment.settings)[0]):
            made = recipe(run, run.volumes, number)
            views = made.middle_views(sample.rows)[1](np)
            for kind, found in errors.items():
                dense = (made.upsampling if kind.startswith("udnn") else Upsampling(2, kind))(views)
                exact = sample.sinograms(state, dense.angles[1::2], dense.center)
                found.append(
                    np.mean((dense.sinograms[:, 1::2] * sample.pixel_size_mm - exact) ** 2)
                )
    rms = {kind: np.sqrt(np.mean(found)) for kind, found in errors.items()}
    text = ", ".join(f"{kind} {value:.4f}" for kind, value in rms.items())
    report("sinogram error", text, "udnn lowest", min(rms, key=rms.get) == "udnn-narrow")
