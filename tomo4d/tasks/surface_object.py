"""One object among labels, traced as the shape that `surface` fits."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import digest
from tomo4d.io.scanned import scanned_field
from tomo4d.io.shapes import Shape
from tomo4d.io.store import Image
from tomo4d.io.volume_files.calibration import timing, voxel
from tomo4d.io.volumes import Volume, open_volumes
from tomo4d.io.workspace import Workspace
from tomo4d.kernels.arrays import batches
from tomo4d.kernels.meshing.cubes import TooManyTrianglesError
from tomo4d.kernels.meshing.geometry import Mesh
from tomo4d.kernels.meshing.masks import mask_surface, rounds_for
from tomo4d.kernels.scanned import ScannedField
from tomo4d.settings.base import box
from tomo4d.settings.mesh import MOST_TRIANGLES
from tomo4d.settings.surface import SurfaceSettings
from tomo4d.tasks.choices import class_index

_SLICES = 16


def open_object(settings: SurfaceSettings) -> tuple[str, Callable[[], Shape], str]:
    """Its key, the function that traces it, and the unit of its coordinates."""
    path, size = Path(settings.shape), settings.pixel_size
    if settings.label is None:
        raise InputError(
            f"{path} is not a PLY, OBJ, STL, OFF, glTF, XYZ or PCD file. If it holds labels, name the"
            " object's class with --label."
        )
    if (path / "run.json").is_file():
        run = Workspace(path).finished_run()
        if not run.get("label_images"):
            raise InputError(f"{path} holds no labels. Make them with `tomo4d run`.")
        image = Image.at(path / "volumes.ome.zarr/labels" / run["label_images"][-1], 0)
        if size:
            raise InputError(f"{path} has coordinates of its own. Leave out --pixel-size.")
        volumes, frames, units = open_volumes([str(image.path)]), run["frames"], image.units[1]
        scale, origin = image.scale[:0:-1], image.origin[:0:-1]
        value = run["classes"][class_index(run["classes"], settings.label, "--label")]["value"]
        field = scanned_field(run)
    elif settings.label.removeprefix("-").isdecimal():
        volumes = open_volumes([settings.shape])
        sizes = np.broadcast_to(size, 3).tolist() if size else voxel(volumes).sizes_um
        frames, units = timing(volumes).frames, "micrometer" if sizes else None
        scale, origin = tuple(sizes or [1.0] * 3)[::-1], (0.0,) * 3
        value, field = int(settings.label), ScannedField(volumes[0].shape[1:])
    else:
        raise InputError(f"{path} has no class names. Give --label a label value.")
    frame = frames[0] if settings.frame is None and len(frames) == 1 else settings.frame
    if frame not in frames:
        raise InputError(f"Choose a time point, from {frames[0]} to {frames[-1]}, with --frame.")
    volume = volumes[frames.index(frame)]
    wanted = box(settings.box) if settings.box else [slice(None)] * 3
    sides = [range(side)[part] for side, part in zip(volume.shape, wanted, strict=True)]
    if not all(sides):
        raise InputError(f"--box lies outside the volume, whose shape is {volume.shape}.")
    how = value, field, sides, scale, origin, settings.at
    return digest(volume.key, how), partial(_traced, volume, *how), units or "pixel"


def _traced(
    volume: Volume, value: int, field: ScannedField, sides: list[range], scale: tuple[float, ...],
    origin: tuple[float, ...], at: tuple[float, ...] | None,
) -> Shape:  # fmt: skip
    """One object's outside, so its cavities are filled."""
    z, y, x = sides

    def planes() -> Iterator[np.ndarray]:
        for rows in batches(len(z), _SLICES):
            read = volume.read(slice(z.start + rows.start, z.start + rows.stop))
            yield from ((read == value) & field.mask_in(z[rows]))[
                :, y.start : y.stop, x.start : x.stop
            ]

    try:
        shape = len(z), len(y), len(x)
        vertices, faces = mask_surface(planes(), shape, 1, rounds_for(scale), MOST_TRIANGLES)
    except TooManyTrianglesError:
        raise InputError(
            f"Label {value} traces to over {MOST_TRIANGLES:,} triangles. Give a --box around the object."
        ) from None
    if not len(faces):
        raise InputError(f"No voxel of {volume.path} that was looked at has the label {value}.")
    mesh = Mesh((vertices + np.array([x.start, y.start, z.start])) * scale + origin, faces)
    shells = mesh.shells()
    merit = volumes = mesh.shell_volumes(shells)
    if at:
        middles = np.stack([np.bincount(shells, column) for column in mesh.vertices.T], axis=1)
        distances = np.linalg.norm(middles / np.bincount(shells)[:, None] - at, axis=1)
        merit = np.where(volumes > 0, -distances, -np.inf)
    vertices, faces = mesh.only(shells[faces[:, 0]] == merit.argmax())
    return Shape(vertices, faces=faces)
