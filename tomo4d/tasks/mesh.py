"""The stage that writes a closed surface of each class at each time point.

A block is a time point. It reads its slabs in turn, so it holds one slab and one mesh.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import digest
from tomo4d.io.meshes import upright, write_mesh, write_series
from tomo4d.io.result import with_times
from tomo4d.io.scanned import scanned_field
from tomo4d.io.store import Image
from tomo4d.kernels.arrays import batches
from tomo4d.kernels.meshing.cubes import TooManyTrianglesError
from tomo4d.kernels.meshing.decimation import decimate, largest_shells, reduced_count
from tomo4d.kernels.meshing.geometry import Mesh
from tomo4d.kernels.meshing.masks import mask_surface, rounds_for
from tomo4d.kernels.scanned import ScannedField
from tomo4d.report.colours import class_colour
from tomo4d.settings.mesh import MOST_TRIANGLES, MeshOptions
from tomo4d.tasks.blocks import Block, Done, Permit
from tomo4d.tasks.choices import class_index
from tomo4d.tasks.mesh_files import MeshFiles
from tomo4d.tasks.run import Work

VERSION = 3
# With `--bin auto`, for each triangle of the budget: how many are traced, and from how many voxels.
_TRACED, _VOXELS, _LEAST_BUDGET = 8, 1500, 200_000
_TRIANGLE_BYTES = 220  # at the peak
_NAME_LETTERS = 40


class _Class(NamedTuple):
    value: int
    name: str
    colour: tuple[int, ...]

    @property
    def stem(self) -> str:
        """The value keeps apart names that differ only in case, or in what a file name cannot hold."""
        words = [] if self.name == f"class {self.value}" else re.findall(r"[^\W_]+", self.name)
        return "-".join([f"class{self.value}", *words])[:_NAME_LETTERS].rstrip("-")


@dataclass(frozen=True)
class _Mesher:
    labels: Image
    field: ScannedField
    classes: list[_Class]
    options: MeshOptions
    out: Path
    frames: list[int]
    permit: Permit
    insists: bool  # on `--bin`. One that was kept from before must not stop a whole run.

    @property
    def most_traced(self) -> int:
        wanted = _TRACED * max(self.options.triangles, _LEAST_BUDGET)
        return MOST_TRIANGLES if self.options.bin else min(wanted, MOST_TRIANGLES)

    def paths(self, item: _Class, t: int) -> list[Path]:
        stem = self.out / "meshes" / item.stem / f"{item.stem}_{self.frames[t]:04d}"
        return [stem.with_suffix(f".{end}") for end in sorted({"ply", *self.options.formats})]

    def series(self, item: _Class) -> list[Path]:
        return [self.out / "meshes" / f"{item.stem}.pvd"] * ("vtp" in self.options.formats)

    def names(self, paths: list[Path]) -> list[str]:
        return [path.relative_to(self.out).as_posix() for path in paths]

    def time_point(self, t: int) -> Done:
        rows, written = [], []
        for item in self.classes:
            self.permit.check()
            (vertices, faces), how = self._in_budget(item, t)
            scale, origin = np.array(self.labels.scale[:0:-1]), np.array(self.labels.origin[:0:-1])
            mesh = Mesh(vertices * scale + origin, faces)
            # Many programs refuse an empty mesh, but ParaView needs one to show nothing.
            paths = [p for p in self.paths(item, t) if len(faces) or p.suffix == ".vtp"]
            write_mesh(paths, mesh, item.name, item.colour, upright(self.labels.units[1]))
            written += paths
            rows.append(
                {"frame": self.frames[t], "class": item.value, "triangles": len(faces)}
                | {"volume": mesh.volume, "area": mesh.area, **how}
                | {"ply": next((n for n in self.names(paths) if n.endswith(".ply")), None)}
            )
        return Done({"meshes": rows, "files": self.names(written)}, written)

    def _steps(self) -> Iterator[int]:
        """The bins to try, in turn."""
        given, most = self.options.bin, _VOXELS * max(self.options.triangles, _LEAST_BUDGET)
        for doublings in range(1) if given and self.insists else count():
            step = (given or 1) << doublings
            if given or math.prod(-(-side // step) for side in self.labels.shape[1:]) <= most:
                yield step

    def _masks(self, item: _Class, t: int, step: int) -> Iterator[np.ndarray]:
        circle, lit = (
            self.field.mask[::step, ::step],
            self.field.scanned_slices(self.labels.shape[1]),
        )
        for index, plane in enumerate(_planes(self.labels, t, step)):
            yield (plane == item.value) & (circle if index * step in lit else False)

    def _in_budget(self, item: _Class, t: int) -> tuple[Mesh, dict[str, Any]]:
        options, shape = self.options, self.labels.shape[1:]
        rounds = rounds_for(self.labels.scale[1:], options.smooth)
        for step in self._steps():
            planes = self._masks(item, t, step)
            try:
                traced = mask_surface(planes, shape, step, rounds, self.most_traced)
            except TooManyTrianglesError:
                problem = f"traces to over {MOST_TRIANGLES:,} triangles. Raise --bin"
                continue
            kept, left_out = largest_shells(traced, options.triangles, options.min_voxels - 0.5)
            # Binning has reduced them already.
            kept = decimate(kept, reduced_count(kept, options.reduce / step**2), shape)
            if len((mesh := decimate(kept, options.triangles)).faces) <= options.triangles:
                return mesh, {
                    "bin": step,
                    "left_out": len(left_out),
                    "left_out_voxels": round(float(abs(left_out).sum())),
                }
            problem = (
                f"needs {len(mesh.faces):,} triangles for its holes. Raise --triangles or --bin"
            )
        raise InputError(
            f"{item.name} at time point {self.frames[t]} {problem}, or leave --bin to be chosen."
        )


def _planes(labels: Image, t: int, step: int) -> Iterator[np.ndarray]:
    """Every `step`th voxel along each axis. The pyramid of labels is made in the same way."""
    level = max(level for level in labels.shrinks if step % 2**level == 0)
    stride = step >> level
    for rows in batches(-(-labels.shape[1] >> level), stride * -(-labels.depth // stride)):
        slab = labels.read(t, slice(rows.start, rows.stop, stride), level)
        yield from slab[:, ::stride, ::stride]


def mesh(work: Work) -> None:
    files = MeshFiles(work)
    mesher, times = _mesher(work, files.options), range(len(work.manifest["frames"]))
    series = [path for item in mesher.classes for path in mesher.series(item)]
    files.claim(
        series + [p for item in mesher.classes for t in times for p in mesher.paths(item, t)]
    )

    options = mesher.options.model_dump()
    labels = mesher.labels
    place = labels.scale[1:], labels.origin[1:], labels.units[1]
    key = digest(VERSION, options, mesher.classes, place, mesher.field)
    blocks = [
        Block(str(t), digest(key, read, mesher.frames[t]), partial(mesher.time_point, t))
        for t, read in enumerate(work.manifest["label_keys"][labels.path.name])
    ]
    traced = min(mesher.most_traced, 5 * math.prod(labels.shape[1:]))
    memory = _TRIANGLE_BYTES * traced + (4 * labels.depth + 32) * math.prod(labels.shape[2:])
    results = work.runner.run("mesh", blocks, memory)
    ticks = with_times(work.manifest)["times"] or mesher.frames
    for item in mesher.classes:
        for path in mesher.series(item):
            write_series(path, [mesher.paths(item, t)[0].with_suffix(".vtp") for t in times], ticks)

    written = series + [work.out / name for result in results for name in result["files"]]
    rows = [row for result in results for row in result["meshes"]]
    work.manifest["meshed"] = files.settle(written, options) | {
        "labels": labels.path.name,
        "unit": labels.units[1] or "pixel",
        "meshes": rows,
    }
    _say_what_was_lost(work, rows, mesher.options)


def _mesher(work: Work, earlier: dict[str, Any]) -> _Mesher:
    asked = isinstance(work.settings, MeshOptions)
    given = work.settings.model_dump(include=set(MeshOptions.model_fields)) if asked else earlier
    options = MeshOptions.checked(given)
    labels = work.labels("segmentation" if options.unrefined else None)
    classes = [
        _Class(item["value"], item["name"], class_colour(index))
        for index, item in enumerate(work.manifest["classes"])
    ]
    try:
        named = {class_index(work.manifest["classes"], word, "--only") for word in options.only}
    except InputError as error:
        if asked:
            raise
        work.warn(f"The last `mesh` was of classes that are gone, so all are meshed. {error}")
        named = set()
    chosen = [classes[index] for index in sorted(named)]
    # Remembered by value, since a later run may name the classes otherwise.
    options = options.model_copy(update={"only": [str(item.value) for item in chosen]})
    field, frames, permit = (
        scanned_field(work.manifest),
        work.manifest["frames"],
        work.runner.permit,
    )
    return _Mesher(labels, field, chosen or classes, options, work.out, frames, permit, asked)


def _say_what_was_lost(work: Work, rows: list[dict[str, Any]], options: MeshOptions) -> None:
    notes = work.manifest.get("notes", [])
    work.manifest["notes"] = [note for note in notes if not note.startswith("Meshes ")]
    if (coarsest := max(row["bin"] for row in rows)) > (options.bin or 1):
        work.note(
            f"Meshes were made from voxels up to {coarsest} apart. For more detail, use `tomo4d mesh`"
            " with more --triangles."
        )
    if (most := max(rows, key=lambda row: row["left_out"]))["left_out"]:
        work.note(
            f"Meshes each leave out up to {most['left_out']:,} of the smallest objects and cavities,"
            f" {most['left_out_voxels']:,} voxels together."
        )
