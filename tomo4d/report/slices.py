"""The slices that the page shows, as pictures of grey values and as arrays of everything else."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from tomo4d.io.result import GREY, grey_series, label_images
from tomo4d.io.store import Image
from tomo4d.report import pictures, wording
from tomo4d.report.embedding import packed, within
from tomo4d.report.sampling import (
    WHOLE,
    affordable,
    aspects,
    class_indices,
    overview_step,
    sample,
    scanned,
    spread,
    step_for,
)

MOST_TIME_POINTS = 48
_SIDE, _LOSSLESS_SIDE = 768, 256
_PIXELS = 16_000_000  # of all cuts at all time points, unless that leaves fewer than three cuts
_LEAST_UPRIGHT_ROWS, _CHUNK_ROWS, _MOST_REFERENCES = 8, 256, 2
_CONFIDENCE_STEP = 5  # percent
_NOT_SCANNED = 255  # as a confidence, for which the page has no colour


@dataclass(frozen=True)
class _Cut:
    name: str
    axis: int  # across which it is cut: 0 for z, and 1 for y
    at: int
    step: int

    @property
    def box(self) -> list[slice]:
        return [slice(self.at, self.at + 1) if a == self.axis else slice(None) for a in range(3)]


def _cuts(manifest: dict[str, Any], images: dict[str, Image]) -> list[_Cut]:
    """The most telling first."""
    like = next(iter(images.values()))
    count, depth, height, width = like.shape
    step, cuts = step_for((height, width), _SIDE), dict[int, _Cut]()

    def across(z: int, remark: str = "") -> None:
        z -= z % step  # There every level has a slice.
        cuts.setdefault(z, _Cut(f"Row {wording.unbinned_row(manifest, z)}{remark}", 0, z, step))

    if "changed_at" in images and count > 1:
        coarse = overview_step(like)
        changed = np.count_nonzero(sample(images["changed_at"], 0, WHOLE, coarse), axis=(1, 2))
        if changed.any():
            across(int(changed.argmax()) * coarse, ", which changes most")
    across(depth // 2, ", the middle")
    if depth >= _LEAST_UPRIGHT_ROWS:
        apart = affordable(like, step_for((depth, width), _SIDE), depth * _CHUNK_ROWS * width)
        cuts[-1] = _Cut("Upright, through the middle", 1, height // 2 // apart * apart, apart)
    across(depth // 4)
    across(3 * depth // 4)
    pixels = int(np.clip(count, 8, MOST_TIME_POINTS)) * height * width // step**2
    return list(cuts.values())[: max(_PIXELS // pixels, 3)]


def slices(
    manifest: dict[str, Any], images: dict[str, Image], window: tuple[float, float], budget: int
) -> dict[str, Any]:
    """`cuts` with what does not change, and in `layers` each shown time point's, for each cut."""
    frames, cuts, grey = manifest["frames"], _cuts(manifest, images), grey_series(images)
    timed = [name for name in (grey, *label_images(manifest), "confidence") if name in images]

    def layer(name: str, t: int, cut: _Cut) -> str:
        if name in label_images(manifest):
            return packed(class_indices(manifest, images[name], t, cut.box, cut.step))
        plane = sample(images[name], t, cut.box, cut.step).squeeze(cut.axis)
        if name in GREY:
            return pictures.data_url(pictures.grey(plane, window), plane.size > _LOSSLESS_SIDE**2)
        if name == "confidence":
            inside = scanned(manifest, cut.box, cut.step).squeeze(cut.axis)
            return packed(np.where(inside, plane - plane % _CONFIDENCE_STEP, _NOT_SCANNED))
        # Of `changed_at`: 0 for never, and otherwise how far through the series, to 255.
        ticks = np.array(manifest["times"] or frames)
        through = np.interp(ticks, ticks[[0, -1]], [1, 255])
        return packed((plane > 0) * np.interp(plane, frames, through).round())

    def still(cut: _Cut) -> dict[str, Any]:
        like = next(iter(images.values()))
        sides = np.delete(like.shape[1:], cut.axis)
        height, width = (-(-sides // cut.step)).tolist()
        voxels, caption = wording.scale_bar(manifest, width * cut.step)
        scans = images["reference"].shape[0] if "reference" in images else 0
        changes = "changed_at" in images and len(frames) > 1
        return {
            "name": cut.name,
            "width": width,
            "height": height,
            "aspect": float(aspects(like)[1 - cut.axis]),
            "step": cut.step,
            "bar": {"share": voxels / (width * cut.step), "caption": caption},
            "references": [layer("reference", n, cut) for n in range(min(scans, _MOST_REFERENCES))],
            "changed": layer("changed_at", 0, cut) if changes else None,
        }

    def at_time(t: int) -> list[dict[str, str]]:
        return [{"grey" if n == grey else n: layer(n, t, cut) for n in timed if n} for cut in cuts]

    described = [still(cut) for cut in cuts]
    ts = spread(len(frames), MOST_TIME_POINTS)
    shown = within(budget - len(json.dumps(described)), ts, at_time)
    return {"cuts": described, "shown": list(shown), "layers": list(shown.values()), "grey": grey}
