"""The labels for the 3D view, at a size that a browser can trace while the slider moves.

Packed labels are a small fraction of the size of their meshes, and can be cut open.
"""

from typing import Any

import numpy as np

from tomo4d.io.store import Image
from tomo4d.report import wording
from tomo4d.report.embedding import packed, within
from tomo4d.report.sampling import WHOLE, aspects, class_indices, overview_step

_MOST_FACES = 400_000
_MOST_SEEN_THROUGH = 2


def _faces(volume: np.ndarray) -> int:
    return sum(int(np.count_nonzero(np.diff(volume, axis=axis))) for axis in range(3))


def solid(manifest: dict[str, Any], labels: Image, ts: list[int], budget: int) -> dict[str, Any]:
    step = overview_step(labels)

    def read(t: int) -> np.ndarray:
        return class_indices(manifest, labels, t, WHOLE, step)

    while max(map(_faces, ends := [read(ts[0]), read(ts[-1])])) > _MOST_FACES:
        step *= 2

    def traceable(t: int) -> str | None:
        return packed(volume) if _faces(volume := read(t)) <= 3 * _MOST_FACES else None

    shown = within(budget, ts, traceable)
    voxels, caption = wording.scale_bar(manifest, max(aspects(labels) * labels.shape[1:]))
    return {
        "shape": ends[0].shape,
        "aspects": aspects(labels).tolist(),
        "step": step,
        "shown": list(shown),
        "volumes": list(shown.values()),
        "looks": _first_looks(np.stack(ends), len(manifest["classes"])),
        "bar": {"voxels": voxels / step, "caption": caption},
    }


def _first_looks(volumes: np.ndarray, count: int) -> list[str]:
    """What lines the sides is hidden, and the rarest class is seen through the others."""
    from scipy.ndimage import binary_erosion

    scanned = (volumes[0] < count).any(axis=0)
    sides = volumes[:, :, scanned & ~binary_erosion(scanned)].ravel()
    outside = np.bincount(sides, minlength=count)[:count].argmax()
    sizes = np.bincount(volumes.ravel(), minlength=count)[:count]
    inside = [index for index in np.argsort(-sizes) if index != outside and sizes[index]]
    if not inside:
        return ["solid"] * count
    clear = inside[:-1] if len(inside) <= _MOST_SEEN_THROUGH + 1 else inside[:1]
    return ["hidden" if i == outside else "clear" if i in clear else "solid" for i in range(count)]
