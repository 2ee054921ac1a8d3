"""Real textures, projected by ASTRA with photon noise, beside CGLS and svmbir."""

from importlib.util import find_spec

import astra
import numpy as np
import tifffile

import tomo4d
from benchmarks.timing import half_turn, report
from tests.scans import DATA, write_exchange
from tomo4d.kernels.metrics import psnr

FILES = {
    "foam": "tomo_4d/liquid_foam/Raw_005.tiff",
    **{name: f"tomo_textures/{name}.tif" for name in ("cement", "bone", "nerve")},
}
ROWS = slice(56, 88)  # Rows 8 to 24, and the foam's first volume, were used for tuning.
THICKEST = 2.0  # line integral


def cylinder(name):
    """The texture above its 20th percentile, inside a circle, and that circle."""
    grey = tifffile.imread(DATA / FILES[name]).astype(np.float32)
    place = np.arange(grey.shape[1]) - (grey.shape[1] - 1) / 2
    inside = np.hypot(place[:, None], place) < 0.42 * len(place)
    volume = (grey - np.percentile(grey, 20)).clip(0)[ROWS] * inside
    return np.float32(volume * THICKEST / volume.sum(axis=1).max()), inside


def scanned(path, volume, views, photons):
    """Write a scan. Give its noisy (row, view, column) sinograms, and ASTRA's operator."""
    size, random = volume.shape[1], np.random.default_rng(views)
    geometry = astra.create_proj_geom("parallel", 1, size, half_turn(views))
    operator = astra.OpTomo(
        astra.create_projector("linear", geometry, astra.create_vol_geom(size, size))
    )
    counts = random.poisson(
        photons * np.exp(-np.stack([operator.FP(plane) for plane in volume], 1))
    )
    flats = random.poisson(photons, (20, *counts.shape[1:])).astype("u2")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_exchange(path, counts.astype("u2"), np.degrees(half_turn(views)), flats, 0 * flats)
    return np.float32(-np.log(counts / flats.mean(axis=0))).swapaxes(0, 1), operator


def unchanged(root):
    """PSNR of 20 views with a reference of 240, where nothing has changed."""
    for name in FILES:
        (volume, inside), folder = cylinder(name), root / f"unchanged-{name}"
        scanned(folder / "scan.h5", volume, 20, 20_000)
        dense, operator = scanned(folder / "dense.h5", volume, 240, 50_000)
        cgls = np.stack([operator.reconstruct("CGLS", row.copy(), iterations=20) for row in dense])
        out = tomo4d.reconstruct(folder / "scan.h5", folder / "out", reference=folder / "dense.h5")
        ours, theirs = (
            psnr(volume[:, inside], found[:, inside])
            for found in (tomo4d.open(out).volumes.values[0], cgls)
        )
        text = f"{ours:.1f} dB ({theirs:.1f})"
        report(f"{name} (ASTRA's CGLS of the reference)", text, "within 0.5", ours > theirs - 0.5)


def sparse(root):
    """PSNR of 32 views with no reference and no options. svmbir is used if it is installed."""
    for name in FILES:
        (volume, inside), folder = cylinder(name), root / f"sparse-{name}"
        sinograms, _ = scanned(folder / "scan.h5", volume, 32, 20_000)
        found = tomo4d.open(tomo4d.reconstruct(folder / "scan.h5", folder / "out")).volumes.values[
            0
        ]
        ours = psnr(volume[:, inside], found[:, inside])
        if not find_spec("svmbir"):
            report(name, f"{ours:.1f} dB")
            continue
        import svmbir

        views, cache = sinograms.swapaxes(0, 1).copy(), str(folder)
        found = svmbir.recon(views, half_turn(32), verbose=0, svmbir_lib_path=cache)
        theirs = psnr(volume[:, inside], np.rot90(found[:, ::-1], 3, (1, 2))[:, inside])
        report(
            f"{name} (svmbir)", f"{ours:.1f} dB ({theirs:.1f})", "within 0.5", ours > theirs - 0.5
        )
