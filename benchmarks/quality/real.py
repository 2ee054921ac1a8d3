"""Real volumes and projections, from the folder of public data that the tests use."""

from dataclasses import replace

import numpy as np
import tifffile
from skimage.filters import threshold_otsu
from skimage.transform import radon

import tomo4d
from benchmarks.quality.simulated import BASELINE, REFINED, UNREFINED
from benchmarks.timing import report
from tests.scans import DATA
from tomo4d.jobs.looking import surveyed
from tomo4d.kernels.methods import Views, choose_smoothing
from tomo4d.kernels.upsample import upsample
from tomo4d.settings.tomography import ScanSettings
from tomo4d.tasks.recipe import recipe


def _project(volume, count):
    """By scikit-image, in a field that holds the cube's corners: (angle, row, column)."""
    padded = np.pad(volume.astype(np.float32) / 10_000, [(0, 0), (22, 23), (22, 23)])
    return np.stack([radon(plane, np.arange(count) * 180 / count).T for plane in padded], axis=1)


def foam(root):
    """A real moving foam, projected to 45 angles. The first step, at 228 angles, is the reference."""
    folder = root / "foam"
    steps = np.stack(
        [tifffile.imread(f) for f in sorted((DATA / "tomo_4d/liquid_foam").glob("*.tiff"))]
    )
    truth = np.stack([step > threshold_otsu(step) for step in steps]).astype(np.uint8)
    if not folder.exists():
        folder.mkdir(parents=True)
        for t, step in enumerate(steps):
            np.save(folder / f"step-{t}.npy", _project(step, 45))
        np.save(folder / "dense.npy", _project(steps[0], 228))
    np.save(folder / "truth.npy", truth)
    np.save(folder / "first.npy", truth[0])
    scans = {
        "scans": folder / "step-*.npy",
        "angles": "0:176",
        "values": "attenuation",
        "roi": ":,22:122,22:122",
    }
    dense = {"reference": folder / "dense.npy", "reference_angles": f"0:{180 * 227 / 228}"}

    def score(result):
        scores = tomo4d.evaluate(result, folder / "truth.npy", baseline=folder / "first.npy")
        return {name: row["mean_iou"] for name, row in scores.items()}

    volumes = tomo4d.open(
        tomo4d.reconstruct(**scans, out=folder / "cgls", method="cgls")
    ).volumes.values
    np.save(folder / "cgls.npy", np.uint8([volume > threshold_otsu(volume) for volume in volumes]))
    guided = score(tomo4d.run(**scans, **dense, out=folder / "guided", classes=2))
    alone = score(tomo4d.run(**scans, out=folder / "alone", classes=2))
    report("mean IoU: copying the first step", f"{guided[BASELINE]:.3f}")
    report("mean IoU: thresholded CGLS", f"{score(folder / 'cgls.npy')['given']:.3f}")
    report("mean IoU: no reference (unrefined)", f"{alone[REFINED]:.4f} ({alone[UNREFINED]:.4f})")
    met = guided[REFINED] >= max(0.83, alone[REFINED], guided[UNREFINED])
    report(
        "mean IoU: default (unrefined)",
        f"{guided[REFINED]:.4f} ({guided[UNREFINED]:.4f})",
        "0.83, and no worse",
        met,
    )


def cells(root):
    """Real cells: trained on three of the first 20 slices, scored on the last 25."""
    source, folder = DATA / "tomo_labelled/xbrain_v2", root / "cells"
    image, truth = (tifffile.imread(source / name) for name in ("image.tif", "cells.tif"))
    chosen, painted = [3, 10, 17], np.zeros_like(truth)
    painted[chosen] = truth[chosen]
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "painted.npy", painted)
    out = tomo4d.segment(source / "image.tif", folder / "out", labels=folder / "painted.npy")

    def dice(found, slices=slice(35, None)):
        return (
            2 * (found[slices] & truth[slices]).sum() / (found[slices].sum() + truth[slices].sum())
        )

    bands = [(low, high) for low in range(0, 256, 4) for high in range(low + 4, 260, 4)]
    low, high = max(bands, key=lambda band: dice((image >= band[0]) & (image < band[1]), chosen))
    report("Dice: the best band of grey levels", f"{dice((image >= low) & (image < high)):.3f}")
    report(
        "Dice: the data's second label set",
        f"{dice(tifffile.imread(source / 'cells_annotator2.tif')):.3f}",
    )
    found = dice(tomo4d.open(out).refined.values[0])
    report("Dice: default", f"{found:.3f}", "0.70", found >= 0.7)


def projections(root):
    """Real scans cut in three: a sparse scan, a reference, and projections to predict (relative RMS)."""
    scans = {
        "tooth": ("tomo_raw/aps_tooth/tooth.h5", 6),
        "Savu": ("tomo_raw/dls_savu_nxtomo/savu_repacked.nxs", 4),
        "dendrites": ("tomo_sinograms/RealDataDend.mat", 6),
        "gel": ("tomo_4d/gel_phantom/gel_parallel.h5", 4),
    }
    for name, (path, every) in scans.items():
        with surveyed(ScanSettings(scans=[str(DATA / path)])) as run:
            made = recipe(run, run.volumes, 0)
            sinograms, angles, center = made.middle_views(8)[1](np)
        place = np.arange(len(angles)) % every
        sparse, dense, hidden = (
            Views(sinograms[:, which], angles[which], center)
            for which in (place == 0, place % 2 == 1, (place % 2 == 0) & (place > 0))
        )

        def solved(kind, views, guides=(), method=made.method):
            method = replace(method, name=kind)
            return replace(method, smoothing=choose_smoothing(method, views)).with_margin(
                views, guides
            )

        volumes = {kind: solved(kind, sparse) for kind in ("fbp", "cgls", "tv")}
        filled = Views(*upsample(*sparse, 8, "linear"), center)
        volumes["upsampled"] = replace(made.method, name="fbp").with_margin(filled)
        volumes["guided"] = solved("guided", sparse, [solved("tv", dense)])
        errors = {
            kind: np.linalg.norm(made.method.projector(hidden).project(volume) - hidden.sinograms)
            / np.linalg.norm(hidden.sinograms)
            for kind, volume in volumes.items()
        }
        met = max(errors["tv"], errors["guided"]) < min(
            errors[k] for k in ("fbp", "cgls", "upsampled")
        )
        text = ", ".join(f"{kind} {error:.2%}" for kind, error in errors.items())
        report(f"{name}, {len(sparse.angles)} projections", text, "below the others", met)
