"""Stored images as ImageJ TIFF, HDF5 and MP4, written a slab at a time."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.errors import InputError, RunError
from tomo4d.io.files import replacing
from tomo4d.io.result import is_series, positions
from tomo4d.io.store import Image, attributes_of, cf_packing, time_step

TIFF_BYTES = 2**32 - 2**27  # Beyond this, readers other than ImageJ and tifffile see one slice.
_CHUNK_SIDE = 1024
_EXACT_IN_FLOAT32 = 1 << 24


@dataclass(frozen=True)
class Part:
    """What is exported of one image."""

    name: str
    image: Image
    ts: Sequence[int]  # along the image's first axis
    frames: Sequence[int]
    times: Sequence[float] | None
    box: tuple[slice, slice, slice]
    dtype: str
    window: tuple[float, float] | None  # Of grey values. As whole numbers, they span it.
    colours: dict[int, tuple[int, ...]]  # of labels, by value
    field: dict[str, Any] | None  # what of the box was scanned, unless all

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.ts), *(side.stop - side.start for side in self.box)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def packing(self) -> dict[str, float]:
        return cf_packing(self.window, self.dtype)

    @property
    def positions(self) -> dict[str, np.ndarray]:
        axes = zip(positions(self.image).items(), self.box, strict=True)
        return {axis: values[side] for (axis, values), side in axes}

    @property
    def said(self) -> dict[str, Any]:
        """The `value_unit` or the `classes`."""
        own = attributes_of(self.image.path)["tomo4d"]
        return {name: own[name] for name in ("value_unit", "classes") if name in own}

    def slabs(self, t: int) -> Iterator[np.ndarray]:
        z = self.box[0]
        for slab in self.image.slabs:
            if (first := max(slab.start, z.start)) < (stop := min(slab.stop, z.stop)):
                yield self.image.read_box(t, (slice(first, stop), *self.box[1:]))

    def planes(self, clipped: list[int]) -> Iterator[np.ndarray]:
        """Every slice in order. How many values of each did not fit is added to `clipped`."""
        for plane in (plane for t in self.ts for slab in self.slabs(t) for plane in slab):
            if packing := self.packing:
                steps = np.rint((plane - packing["add_offset"]) / packing["scale_factor"])
                plane = steps.clip(0, np.iinfo(self.dtype).max)
                clipped.append(int(np.count_nonzero(plane != steps)))
            elif (
                not self.window and self.dtype == "float32" and abs(plane).max() > _EXACT_IN_FLOAT32
            ):
                raise InputError(
                    f"ImageJ cannot hold whole numbers above {_EXACT_IN_FLOAT32:,}, as {self.name}"
                    " has. Use --format hdf5."
                )
            yield plane.astype(self.dtype, copy=False)


def write_tiff(path: Path, part: Part) -> int:
    """One hyperstack, with its scale, origin and display range. Returns the values clipped."""
    import tifffile

    sides = dict(zip("zyx", part.image.scale[1:], strict=True))
    ticks = {"frames": list(part.frames), "times_s": part.times} if is_series(part.name) else {}
    metadata: dict[str, Any] = {
        "axes": "TZYX",
        "unit": "um" if part.image.units[1] else "pixel",
        "spacing": sides["z"],
        **{f"{axis}origin": -values[0] / sides[axis] for axis, values in part.positions.items()},
        "Info": json.dumps(part.said | ticks | ({"field": part.field} if part.field else {})),
    }
    if part.times and len(part.times) > 1:
        metadata |= {"finterval": time_step(part.times), "tunit": "sec"}
    if packing := part.packing:  # ImageJ's calibration function 0 is a straight line.
        metadata |= {"cf": 0, "c0": packing["add_offset"], "c1": packing["scale_factor"]}
        metadata |= {"vunit": part.said["value_unit"], "min": 0, "max": np.iinfo(part.dtype).max}
    elif shown := part.window or (part.colours and part.dtype != "uint8" and list(part.colours)):
        metadata |= {"min": min(shown), "max": max(shown)}
    palette = None
    if part.colours and part.dtype == "uint8":
        palette = np.zeros((3, 256), np.uint16)
        palette[:, list(part.colours)] = 257 * np.transpose(list(part.colours.values()))
    clipped: list[int] = []
    with replacing(path) as partial:
        tifffile.imwrite(
            partial,
            part.planes(clipped),
            shape=part.shape,
            dtype=part.dtype,
            imagej=True,
            truncate=part.nbytes > TIFF_BYTES,
            resolution=(1 / sides["x"], 1 / sides["y"]),
            colormap=palette,
            metadata=metadata,
        )
    return sum(clipped)


def write_hdf5(path: Path, parts: Sequence[Part]) -> int:
    """A dataset for each part, with dimension scales as netCDF has them. Returns the values clipped."""
    import h5py

    first, clipped = next((part for part in parts if is_series(part.name)), parts[0]), list[int]()
    with replacing(path) as partial, h5py.File(partial, "w", track_order=True) as file:

        def scale(name: str, values: Any, unit: str | None) -> None:
            if name not in file:
                file.create_dataset(name, data=values).make_scale(name)
                file[name].attrs["units"] = unit or "index"

        for axis, values in first.positions.items():
            scale(axis, values, first.image.units[1])
        file.attrs.update({"field": json.dumps(first.field)} if first.field else {})
        for part in parts:
            if is_series(part.name):
                leading = ["t"]
                scale(
                    "t",
                    np.array(part.times or part.frames, float),
                    "second" if part.times else None,
                )
            elif leading := ["scan"] * (part.name == "reference"):
                scale("scan", part.ts, None)
            shape = part.shape[1 - len(leading) :]
            dataset = file.create_dataset(
                part.name,
                shape,
                part.dtype,
                chunks=(*[1] * (len(shape) - 2), *(min(n, _CHUNK_SIDE) for n in shape[-2:])),
                compression=None if part.window else 1,  # gzip, which every reader has
            )
            for index, plane in zip(np.ndindex(shape[:-2]), part.planes(clipped), strict=True):
                dataset[index] = plane
            for dimension, axis in zip(dataset.dims, [*leading, *"zyx"], strict=True):
                dimension.attach_scale(file[axis])
            dataset.attrs.update(_attributes(part))
        if "t" in file:
            file.create_dataset("frame", data=first.frames).dims[0].attach_scale(file["t"])
    return sum(clipped)


def _attributes(part: Part) -> dict[str, Any]:
    said, found = part.said, dict[str, Any](part.packing)
    found |= {"units": said["value_unit"]} if "value_unit" in said else {}
    found |= {"classes": json.dumps(said["classes"])} if "classes" in said else {}
    found |= {"window": part.window} if part.window else {}
    # ilastik and Fiji's HDF5 plugin look for the voxel's size under this name.
    return found | ({"element_size_um": part.image.scale[1:]} if part.image.units[1] else {})


def exported_field(path: Path) -> dict[str, Any] | None:
    """The scanned field that `write_tiff` or `write_hdf5` recorded, if one of them wrote the file."""
    from tomo4d.io import hdf5, tiff

    with suppress(KeyError, TypeError, ValueError):  # Other programs keep other things there.
        if tiff.is_tiff(path):
            with tiff.opened(path) as stack:
                return json.loads((stack.imagej_metadata or {})["Info"])["field"]
        if path.is_file() and hdf5.is_hdf5(path):
            with hdf5.open_hdf5(path) as file:
                return json.loads(file.attrs["field"])
    return None


def write_movie(path: Path, pictures: Iterable[np.ndarray], fps: float) -> None:
    """H.264 in the pixel format that browsers and slide programs play. Sides must be even."""
    import imageio_ffmpeg

    pictures = iter(pictures)
    first = next(pictures)
    with replacing(path) as partial:
        writer = imageio_ffmpeg.write_frames(
            str(partial.absolute()),
            first.shape[1::-1],
            fps=fps,
            quality=None,
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=["-crf", "16", "-preset", "fast", "-movflags", "+faststart"],
        )
        writer.send(None)
        try:
            for picture in chain([first], pictures):
                writer.send(picture)
        finally:
            writer.close()
        if not (partial.exists() and partial.stat().st_size):  # Its exit status is not passed on.
            raise RunError(f"ffmpeg could not write {path}.")
