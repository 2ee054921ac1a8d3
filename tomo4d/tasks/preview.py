"""The pictures of `preview`: one slice, a sweep of centres, and the corrections' effect."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from tomo4d.cluster import device
from tomo4d.io.files import replacing
from tomo4d.kernels.arrays import to_host
from tomo4d.kernels.corrections.chain import Corrections, Recorded
from tomo4d.report import pictures
from tomo4d.tasks.recipe import Recipe

_SWEEP = range(-4, 5)
_ZOOM = 480  # A larger slice is shown in part, since scaling it down would hide a wrong centre.
PICTURES = {"slice.png", "slice.tif", "corrections.png", "center_sweep.png", "center_sweep"}


def draw(made: Recipe, step: float, out: Path) -> None:
    one = slice(0, 1)
    read = {made.rows(one): made.read(one)}

    def sinogram_and_slice(variant: Recipe, given: Recorded | None = None) -> list[np.ndarray]:
        if given is None and (rows := variant.rows(one)) not in read:
            read[rows] = variant.read(one)  # About another centre, a tilt draws on other rows.
        recorded = given or read[variant.rows(one)]

        def make(xp: Any) -> list[np.ndarray]:
            views = variant.views(recorded, one, xp)[0]
            return [
                to_host(views.sinograms[0]),
                to_host(variant.method(variant.upsampling(views))[0]),
            ]

        return device.compute(make)

    plain = Corrections(
        made.corrections.logarithmic, zingers=False, stripes=False, bin=made.grid.bin
    )
    bare = replace(made, corrections=plain, method=replace(made.method, wide_sample=False))
    after = sinogram_and_slice(made)
    before = sinogram_and_slice(bare, replace(bare, exposure=made.exposure.as_recorded()).read(one))
    windows = [pictures.grey_window(*pair) for pair in zip(before, after, strict=True)]
    window = pictures.grey_window(after[1])

    # Each trial is what --center gives.
    trials = [round(made.center + step * offset, 2) for offset in _SWEEP]
    lit = made.exposure.lit.columns
    sweep = {
        c: sinogram_and_slice(replace(made, center=c))[1] for c in trials if lit[0] <= c <= lit[-1]
    }
    zoom = slice(max(made.grid.size - _ZOOM, 0) // 2, (made.grid.size + _ZOOM) // 2)

    for old in (out / "center_sweep").glob("center_*.tif"):
        old.unlink()
    for name, plane in {
        "slice": after[1],
        **{f"center_sweep/center_{c:.2f}": p for c, p in sweep.items()},
    }.items():
        with replacing(out / f"{name}.tif") as partial:
            tifffile.imwrite(partial, plane)
    pictures.grey(after[1], window).save(out / "slice.png")
    pictures.sheet(
        {f"--center {c:.2f}": pictures.grey(p[zoom, zoom], window) for c, p in sweep.items()}, 3
    ).save(out / "center_sweep.png")
    pairs = {
        f"{name}, {when}": pictures.grey(planes[index], windows[index])
        for index, name in ((1, "Slice"), (0, "Sinogram"))
        for when, planes in (("flats and darks only", before), ("corrected", after))
    }
    pictures.sheet(pairs, 2, 640).save(out / "corrections.png")
