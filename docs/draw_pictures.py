"""Redraw the manual's pictures from simulated scans: `python -m docs.draw_pictures FOLDER`.

What `python -m benchmarks.quality --keep FOLDER` left there is reused. The tutorial's pictures need
Chromium, the `view` extra and a display, which `xvfb-run` can be.
"""

import io
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import tifffile
from PIL import Image

import tomo4d
from benchmarks.quality.simulated import SEEDS, cracking_rock, pin
from tests.browsing import chromium, figure, saved
from tests.scans import DARK, FLAT, counts, rebuilt, write_nxtomo
from tomo4d.jobs.simulation import simulate_job
from tomo4d.report import pictures
from tomo4d.settings.tomography import SimulateSettings
from tomo4d.simulate.ellipses import discs

FOLDER = Path(__file__).parent / "pictures"


def save(captioned, across, name):
    pictures.sheet(captioned, across, 256).quantize(128).save(FOLDER / name, optimize=True)


def overview(experiment):
    result = tomo4d.open(experiment.run("slices"))
    streaky = tomo4d.open(experiment.reconstruct("fbp", method="fbp")).volumes
    z = int((result.refined[-1] == 3).sum(["y", "x"]).values.argmax())
    window, sheet = pictures.grey_window(streaky[0, z].values), {}
    blank = pictures.grey(np.ones(streaky.shape[2:]), (0, 1))
    for t in 2, 8:
        sheet[f"Time point {t}: plain backprojection"] = pictures.grey(streaky[t, z].values, window)
        sheet[f"Time point {t}: tomo4d"] = pictures.grey(result.volumes[t, z].values, window)
        sheet[f"Time point {t}: labels"] = pictures.overlay(
            blank, result.refined[t, z].values, range(4)
        )
    save(sheet, 3, "overview.png")


def methods(experiments):
    sheet = {}
    for name, experiment in experiments.items():
        outs = {
            method: experiment.reconstruct(method, method=method)
            for method in ("fbp", "cgls", "tv")
        }
        outs["guided"] = experiment.reconstruct("guided_(default)")
        sample, z = experiment.sample, 16
        planes = {method: tomo4d.open(out).volumes[4, z].values for method, out in outs.items()}
        planes["truth"] = sample.volume(4 / 11)[z] / sample.pixel_size_mm
        planes["the reference"] = tomo4d.open(outs["guided"]).reference[0, z].values
        window = -0.1 * planes["truth"].max(), 1.15 * planes["truth"].max()
        sheet |= {f"{name}: {what}": pictures.grey(plane, window) for what, plane in planes.items()}
    pictures.sheet(sheet, 6, 192).quantize(128).save(FOLDER / "methods.png", optimize=True)


def corrections(folder):
    random, degrees = np.random.default_rng(0), np.arange(360) / 2

    def pair(name, images, angles=degrees, before=None, after=None):
        scan = write_nxtomo(folder / f"{name}.nxs", images.astype(np.uint16), angles)
        planes = [
            rebuilt(scan, folder / f"{name}{n}", **(s or {}))[0, 2]
            for n, s in enumerate((before, after))
        ]
        window = pictures.grey_window(planes[1])
        save(
            {
                caption: pictures.grey(p, window)
                for caption, p in zip(("Without", "With"), planes, strict=True)
            },
            2,
            f"{name}.png",
        )

    shapes = discs(256, 0.8, 0.005)
    clean = counts(degrees, 256, 5, shapes=shapes, seed=0)
    gain = random.normal(1, 0.01, 256) + 0.08 * (random.random(256) < 0.02)
    pair("stripes", clean * gain, before={"remove_stripes": False})
    pair(
        "zingers",
        clean + 30_000 * (random.random(clean.shape) < 2e-4),
        before={"remove_zingers": False},
    )
    pair("air", DARK + 0.68 * (clean - DARK), before={"level_air": False})
    light = (counts(degrees, 256, 5, shapes=discs(256, 0.8, 0.0004)) - DARK) / (FLAT - DARK)
    # The transport-of-intensity equation, for a blur length of 3.5 pixels.
    fringed = light - 3.5**2 * np.diff(light, 2, prepend=1, append=1)
    optics = {"pixel_size": 1, "energy": 20, "distance": 25}
    pair(
        "paganin",
        random.poisson(DARK + (FLAT - DARK) * fringed),
        before=optics,
        after=optics | {"paganin": 100},
    )


def save_small(picture, name):
    picture.convert("RGB").quantize(192, dither=Image.Dither.NONE).save(
        FOLDER / name, optimize=True
    )


def painting(out, scribbles):
    from qtpy.QtTest import QTest

    with patch("napari.run"):  # It would wait for the window to be closed.
        viewer = tomo4d.view(out)
    layer = viewer.layers["painted"]
    layer.data_setitem(np.nonzero(scribbles), scribbles[scribbles > 0])
    viewer.dims.set_current_step(1, int((scribbles == 4).sum(axis=(1, 2)).argmax()))
    layer.selected_label = 4
    viewer.window.resize(1000, 720)
    QTest.qWait(500)
    viewer.reset_view()
    QTest.qWait(500)
    shot = viewer.screenshot(canvas_only=False, flash=False)
    save_small(Image.fromarray(shot), "tutorial-painting.png")
    viewer.close()


def figures(out):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1100, "height": 880}, offline=True)
        page.goto((out / "report.html").as_uri())
        figure(page, "slices", "Volume")
        save_small(Image.open(io.BytesIO(page.screenshot())), "report.png")
        page.get_by_label("Quantity").select_option(label="Share of the sample")
        shown = figure(page, "curves", "pore"), figure(page, "solid", "3D")
        pair = [Image.open(saved(page, each, "PNG")) for each in shown]
        pair = [each.resize((360 * each.width // each.height, 360)) for each in pair]
    sheet = Image.new("RGB", (pair[0].width + 30 + pair[1].width, 360), "white")
    sheet.paste(pair[0])
    sheet.paste(pair[1], (pair[0].width + 30, 0))
    save_small(sheet, "tutorial-figure.png")


def tutorial(folder):
    """Its steps, with the simulation's scribbles in place of a reader's."""
    scans, out = simulate_job(SimulateSettings(out=folder / "pin")), folder.absolute() / "out"
    tomo4d.reconstruct(scans / "series.nxs", out, reference=scans / "reference.nxs")
    painting(out, tifffile.imread(scans / "scribbles.tif"))
    tomo4d.run(out=out, labels=out / "painted.zarr", class_names="air,metal,inclusion,pore")
    figures(out)


if __name__ == "__main__":
    kept = Path(sys.argv[1])
    samples = {
        "Pin": pin(kept, SEEDS[0]),
        "Rock": cracking_rock(kept),
    }
    overview(samples["Pin"])
    methods(samples)
    with TemporaryDirectory() as scratch:
        corrections(Path(scratch))
        tutorial(Path(scratch))
