"""The default on simulated samples. Seeds below 100 were used for tuning; the rock never was."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile

import tomo4d
from benchmarks.timing import report
from tests.scans import manifest
from tomo4d.settings.tomography import SimulateSettings
from tomo4d.simulate import scans
from tomo4d.simulate.ellipses import Ellipse
from tomo4d.simulate.pin import Pin

SEEDS = 201, 202, 203
BASELINE, REFINED, UNREFINED = (
    "copying the baseline",
    "refined in time",
    "each time point on its own",
)


@dataclass
class Experiment:
    folder: Path
    settings: SimulateSettings
    sample: object

    @classmethod
    def made(cls, root, name, own=None, **given):
        folder = root / name
        settings = SimulateSettings.checked({"out": folder, **given})
        sample = own or scans.SAMPLES[settings.sample](
            settings.columns, settings.rows, settings.seed
        )
        if not (folder / scans.TRUTH).exists():
            scans.write_experiment(folder, settings, sample)
        return cls(folder, settings, sample)

    def _where(self, name):
        return {"scans": self.folder / scans.SERIES, "out": self.folder / name}

    def reconstruct(self, name, reference=True, **settings):
        dense = {"reference": self.folder / scans.REFERENCE} if reference else {}
        return tomo4d.reconstruct(**self._where(name), **dense, **settings)

    def run(self, name, **settings):
        usual = {"reference": self.folder / scans.REFERENCE, "labels": self.folder / scans.SLICES}
        return tomo4d.run(**self._where(name), **usual | settings)

    def _saved(self, name, make):
        if not (path := self.folder / f"{name}.npy").exists():
            np.save(path, make())
        return path

    def _states(self):
        """The baseline is the reference's truth, put exactly where the series' sample is."""
        series, reference = scans.states_of(self.settings)
        return series, reference._replace(shift=series[-1].shift)

    def volume_scores(self, out):
        """Errors are in units of the sample's attenuation."""
        (series, reference), size = self._states(), np.float32(self.sample.pixel_size_mm)
        truth = self._saved(
            "volumes", lambda: np.stack([self.sample.volume(s) for s in series]) / size
        )
        baseline = self._saved("baseline", lambda: self.sample.volume(reference) / size)
        scores = tomo4d.evaluate(out, truth, baseline=baseline)
        unit = self.sample.attenuation / size
        return {name: (row["psnr_db"], row["rms_changed"] / unit) for name, row in scores.items()}

    def label_scores(self, out, name="same", renumbered=(0, 1, 2, 3)):
        table = np.uint8(renumbered)
        truth = self._saved(name, lambda: table[tifffile.imread(self.folder / scans.TRUTH)])
        copied = self._saved(f"{name}-copied", lambda: table[self.sample.labels(self._states()[1])])
        return tomo4d.evaluate(out, truth, baseline=copied)


def summary(row):
    return (
        f"IoU {row['mean_iou']:.3f}, worst {min(row['iou'].values()):.3f}, changed"
        f" {row['changed_right']:.1%}, wrong {row['wrong_voxels']:,}"
    )


def pin(root, seed):
    return Experiment.made(root, f"pin-{seed}", seed=seed)


def shifted_pin(root):
    return Experiment.made(root, "shifted", seed=204, reference_shift="2.4,-5.3,3.7")


def cracking_rock(root):
    return Experiment.made(root, "rock", sample="rock", seed=201)


def compare_methods(experiment, name, others=True):
    choices = {"guided (default)": {}}
    if others:
        choices |= {method: {"method": method} for method in ("tv", "sirt", "cgls", "fbp")}
        choices["fbp, upsampled"] = {"reference": False, "method": "fbp"}
    for index, (method, settings) in enumerate(choices.items()):
        out = experiment.reconstruct(method.replace(" ", "_"), **settings)
        scores, seconds = (
            experiment.volume_scores(out),
            manifest(out)["timings"]["reconstruct"]["seconds"],
        )
        if not index:
            report(
                f"{name}: copying the true reference",
                "{:.1f} dB, {:.3f} where changed".format(*scores[BASELINE]),
            )
        psnr, changed = scores["volumes"]
        target = (
            ("34 dB, 0.11", psnr >= 34 and changed <= 0.11)
            if name.startswith("pin") and not index
            else ()
        )
        report(
            f"{name}: {method}",
            f"{psnr:.1f} dB, {changed:.3f} where changed, {seconds:.1f} s",
            *target,
        )


def volumes(root):
    """PSNR, and the RMS error on changed voxels as a share of the pin's attenuation."""
    for seed in SEEDS:
        compare_methods(pin(root, seed), f"pin {seed}", others=seed == SEEDS[0])
    compare_methods(shifted_pin(root), "shifted reference, pin 204", others=False)


def compare_labels(experiment, name, others=True):
    targeted = name.startswith("pin")
    out = experiment.run("slices")
    scores = experiment.label_scores(out)
    row = scores[REFINED]
    met = (
        row["mean_iou"] >= 0.965 and min(row["iou"].values()) >= 0.9 and row["changed_right"] >= 0.9
    )
    report(f"{name}: copying the reference", summary(scores[BASELINE]))
    report(f"{name}: three slices, unrefined", summary(scores[UNREFINED]))
    report(f"{name}: three slices", summary(row), *("0.965, 0.90, 90%", met) * targeted)
    seconds = manifest(out)["seconds"]
    report(f"{name}: that run", f"{seconds:.0f} s", "under 600 s", seconds < 600)
    report(
        f"{name}: denoised",
        "{:.1f} dB, {:.3f} where changed".format(*experiment.volume_scores(out)["denoised"]),
    )
    out = experiment.run("scribbles", labels=experiment.folder / scans.SCRIBBLES, unlabelled=0)
    row = experiment.label_scores(out, "from-one", (1, 2, 3, 4))[REFINED]
    report(f"{name}: scribbles", summary(row), *("0.93", row["mean_iou"] >= 0.93) * targeted)
    if not others:
        return
    # Voids have the air's grey level, so they are one class here.
    levels = (0, 2, 1, 0) if targeted else (0, 1, 2, 0)
    out = experiment.run("classes", labels=None, classes=3)
    report(f"{name}: --classes 3", summary(experiment.label_scores(out, "levels", levels)[REFINED]))
    out = experiment.run("alone", reference=[], labels_frame=experiment.settings.frames - 1)
    report(f"{name}: three slices, no reference", summary(experiment.label_scores(out)[REFINED]))


def labels(root):
    """`run` on unseen pins."""
    for seed in SEEDS:
        compare_labels(pin(root, seed), f"pin {seed}", others=seed == SEEDS[0])


def rock(root):
    """The same on a mottled rock with a growing crack."""
    experiment = cracking_rock(root)
    compare_methods(experiment, "rock")
    compare_labels(experiment, "rock")


class BrieflyPorous(Pin):
    """A pore of radius 4 opens in solid metal at time points 5 and 6 of 12, and closes again."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        places = np.random.default_rng(0).uniform(-45, 45, (500, 2))
        gaps = [
            min(np.hypot(*(p - item.center[:2])) - item.axes.max() for item in self.inclusions)
            for p in places
        ]
        self.place = places[np.argmax(gaps)]

    def sections(self, height, time):
        yield from super().sections(height, time)
        if 4.5 < 11 * time < 6.5 and abs(height - 16) < 4:
            radius = np.sqrt(16 - (height - 16) ** 2)
            yield 3, Ellipse(*self.place, radius, radius, -self.attenuation)


def brief_pore(root):
    """A pore that exists for two time points, labelled by the first pin's model."""
    model = pin(root, SEEDS[0]).run("slices")
    experiment = Experiment.made(root, "brief", BrieflyPorous(192, 32, 205), seed=205)
    result = tomo4d.open(experiment.run("out", labels=None, model=model))
    truth = tifffile.imread(experiment.folder / scans.TRUTH)
    pore = (truth[5] == 3) & (truth[4] == 1)
    before, after = (
        (result[n].values[4:8, pore] == 3).mean(axis=1) for n in ("segmentation", "refined")
    )
    shares = ", ".join(f"{a:.0%} ({b:.0%})" for a, b in zip(after, before, strict=True))
    report(
        "labelled pore at time points 4 to 7 (unrefined)",
        shares,
        "survives",
        after[1:3].min() > 0.5,
    )
