"""The points that `surface` fits: those of a cloud, of a mesh, or of one labelled object."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import digest, fingerprint, modified
from tomo4d.io.shapes import SUFFIXES, Shape, read_shape
from tomo4d.kernels.meshing import clouds
from tomo4d.kernels.meshing.geometry import Mesh, unit
from tomo4d.settings.surface import MOST_POINTS, SurfaceSettings
from tomo4d.tasks.surface_object import open_object

_LEAST_POINTS = 20
_SAMPLES = 20_000
_LONG_EDGE = 1 / 4  # of the longest side
_OF_LABELS = ("label", "frame", "at", "box", "pixel_size")

_Checked = tuple[Shape, list[str]]


@dataclass
class Source:
    key: str
    read: Callable[[], Shape]
    unit: str | None = None
    checked: _Checked | None = None  # what was read in opening it, until that is taken

    def take(self, settings: SurfaceSettings) -> _Checked:
        checked, self.checked = self.checked, None
        return checked or _checked(self.read(), settings)

    def __getstate__(self) -> dict[str, Any]:
        """A worker in another process is sent the path, never the points."""
        return vars(self) | {"checked": None}


class Oriented(NamedTuple):
    cloud: clouds.Cloud  # with outward normals
    notes: list[str]
    rough: bool = False  # Its normals were estimated from few points.


def open_source(settings: SurfaceSettings) -> Source:
    """A file is read at once, so that a bad one is refused before OUT is made."""
    path = Path(settings.shape)
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        return Source(*open_object(settings))
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    if given := [name for name in _OF_LABELS if getattr(settings, name) is not None]:
        raise InputError(f"{settings.option(given[0])} is for labels, and {path} holds points.")
    key, read = digest(fingerprint([path]), modified([path])), partial(read_shape, path)
    return Source(key, read, checked=_checked(read(), settings))


def _checked(shape: Shape, settings: SurfaceSettings) -> _Checked:
    """Distinct, finite points that enclose something; and what was done to get them."""
    points, normals, notes = np.asarray(shape.points, float), shape.normals, []
    if shape.faces is not None and (mesh := Mesh.of(points, shape.faces)).area > 0:
        edges = np.linalg.norm(np.diff(points[mesh.faces], axis=1), axis=2)
        apart = edges.max() > _LONG_EDGE * np.ptp(points, axis=0).max()
        if count := _SAMPLES * apart if settings.samples is None else settings.samples:
            points, normals = clouds.sample(mesh, count, np.random.default_rng(settings.seed))
            notes.append(f"Took {count:,} points on the mesh's faces.")
        else:
            normals = mesh.normals
    finite = np.flatnonzero(np.isfinite(points).all(axis=1))
    kept = finite[np.unique(points[finite], axis=0, return_index=True)[1]]
    if len(kept) < len(points):
        notes.append(f"Left out {len(points) - len(kept):,} points that repeat or are not finite.")
    if len(kept) < _LEAST_POINTS:
        raise InputError(
            f"{settings.shape} gives {len(kept)} different points; a surface needs {_LEAST_POINTS}."
        )
    spreads = np.linalg.eigvalsh(np.cov(points[kept].T))
    if spreads[0] < 1e-10 * spreads[-1]:
        raise InputError(f"The points of {settings.shape} lie in a plane, so they enclose nothing.")
    return Shape(points[kept], None if normals is None else np.asarray(normals, float)[kept]), notes


def oriented_points(source: Source, settings: SurfaceSettings) -> Oriented:
    (points, normals, _), notes = source.take(settings)
    kept = clouds.thinned(points, MOST_POINTS)
    if len(kept) < len(points):
        notes.append(f"Thinned {len(points):,} points to {len(kept):,}.")
    points = points[kept]
    if normals is not None and not settings.estimate_normals:
        normals = unit(np.nan_to_num(normals[kept], posinf=0, neginf=0))
        # Programs write zero or NaN where they found no normal.
        if (known := normals.any(axis=1)).mean() > 0.9:
            cloud = clouds.Cloud(points[known], normals[known])
            if clouds.faces_inward(cloud):
                cloud = cloud._replace(normals=-cloud.normals)
                notes.append("Turned the normals outward.")
            return Oriented(cloud, notes)
    middle, half = clouds.frame(points)
    cloud = clouds.Cloud(points, clouds.estimate_normals((points - middle) / half))
    return Oriented(cloud, [*notes, "Estimated the normals."], len(points) <= clouds.SUMMED)
