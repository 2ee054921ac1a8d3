"""Redraw the manual's pictures from simulated scans: `python -m docs.draw_pictures DEMO_OUT`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile

import tomo4d
from tests.scans import DARK, FLAT, counts, rebuilt, write_nxtomo
from tomo4d.report import pictures
from tomo4d.simulate.ellipses import discs

FOLDER = Path(__file__).parent / "pictures"


def save(captioned, across, name):
    pictures.sheet(captioned, across, 256).quantize(128).save(FOLDER / name, optimize=True)


def overview(demo):
    result, truth = tomo4d.open(demo), tifffile.imread(demo / "simulated/true_labels.tif")
    z = int((truth[-1] == 3).sum(axis=(1, 2)).argmax())
    times, window = (0, 4, 8, 11), pictures.grey_window(result.volumes[0, z].values)
    greys = {
        f"Time point {t}: 24 projections": pictures.grey(result.volumes[t, z].values, window)
        for t in times
    }
    blank = pictures.grey(np.ones(truth.shape[2:]), (0, 1))
    labels = {
        f"Its labels{' ' * t}": pictures.overlay(blank, result.refined[t, z].values, range(4))
        for t in times
    }
    save(greys | labels, 4, "overview.png")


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


if __name__ == "__main__":
    overview(Path(sys.argv[1]))
    with TemporaryDirectory() as scratch:
        corrections(Path(scratch))
