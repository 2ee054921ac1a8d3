"""Volumes in Zarr: plain, as xarray writes them, or OME-Zarr, which bioformats2raw nests."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.result import stored_level
from tomo4d.io.store import attributes_of
from tomo4d.io.volume_files import ome_xml
from tomo4d.io.volume_files.axes import (
    Axis,
    element_sizes,
    merged,
    positive,
    tagged,
    with_coordinates,
)
from tomo4d.io.volume_files.chunks import first_hole
from tomo4d.io.volume_files.volume import Array, Index


def is_zarr(path: Path) -> bool:
    return any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))


def open_array(path: Path) -> Array:
    import zarr

    place = _finest(path)
    if own := stored_level(place):  # Zarr libraries would read a lost shard as zeros.
        axes = _ome_axes(place, own.shape)
        return Array(path, own.shape, np.dtype(own.dtype), axes, own.__getitem__, _files(place))
    array = zarr.open(place, mode="r")
    if isinstance(array, zarr.Group):
        arrays = {name: item for name, item in array.arrays() if item.ndim > 1}
        if len(arrays) != 1:
            raise InputError(
                f"{path} holds {len(arrays)} arrays: {', '.join(sorted(arrays or array)[:8])}. Name"
                f" one, as '{path}::NAME'."
            )
        name, array = arrays.popitem()
        place /= name
    attributes: dict[str, Any] = dict(array.attrs)
    names = getattr(array.metadata, "dimension_names", None) or attributes.get("_ARRAY_DIMENSIONS")
    beside: Any = zarr.open_group(place.parent, mode="r") if is_zarr(place.parent) else {}
    named = [
        with_coordinates(name or "", name and beside.get(name), side)
        for name, side in zip(names or [], array.shape, strict=bool(names))
    ]
    axes = merged(path, array.ndim, _ome_axes(place, array.shape), named, tagged(attributes))
    found = Array(path, array.shape, array.dtype, axes, array.__getitem__, _files(place))
    if "scale_factor" in attributes:
        found = replace(found, dtype=np.dtype("f4"), read=partial(_unpacked, array))
    hole = partial(_find_hole, place, array)
    return replace(found, calibration=element_sizes(attributes), find_hole=hole)


def _find_hole(place: Path, array: Any) -> Index | None:
    def is_stored(at: tuple[int, ...]) -> bool:
        return (place / array.metadata.encode_chunk_key(at)).is_file()

    chunks, fill = array.shards or array.chunks, array.fill_value or 0
    return first_hole(array, chunks, fill, is_stored, stores_blanks=False)


def _files(place: Path) -> list[Path]:
    return sorted(file for file in place.rglob("*") if file.is_file())


def _unpacked(array: Any, index: Index) -> np.ndarray:
    return array[index] * array.attrs["scale_factor"] + array.attrs.get("add_offset", 0)


def _ome(path: Path) -> dict[str, Any]:
    attributes = attributes_of(path)
    return attributes.get("ome", attributes)


def _images(path: Path) -> list[str]:
    """The images that bioformats2raw put in this group, in the order of its OME-XML."""
    if "bioformats2raw.layout" not in _ome(path):
        return []
    numbered = sorted((entry.name for entry in path.iterdir() if entry.name.isdecimal()), key=int)
    return _ome(path / "OME").get("series") or numbered


def _finest(path: Path) -> Path:
    if len(images := _images(path)) > 1:
        raise InputError(
            f"{path} holds {len(images)} images: {', '.join(images[:8])}. Name one, as"
            f" '{path}::{images[0]}'."
        )
    path = path.joinpath(*images)
    if not (multiscales := _ome(path).get("multiscales")):
        return path
    finest = path / multiscales[0]["datasets"][0]["path"]
    if "tomo4d" in attributes_of(path) and not finest.is_relative_to(path / "s0"):
        raise InputError(f"{path} holds only a preview: its volumes were not kept.")
    return finest


def _ome_axes(place: Path, shape: tuple[int, ...]) -> list[Axis]:
    """What the image that has this array as a level says of it."""
    for image in place.parents[:2]:
        for multiscale in _ome(image).get("multiscales", []):
            for level in multiscale["datasets"]:
                if image / level["path"] == place:
                    axes = _level_axes(multiscale, level, shape)
                    return [_with_plane_times(image, a) if a.role == "t" else a for a in axes]
    return []


def _level_axes(
    multiscale: dict[str, Any], level: dict[str, Any], shape: tuple[int, ...]
) -> list[Axis]:
    # Versions before 0.3 always have five axes, 0.3 has only names, and 0.6 has coordinate systems.
    systems = multiscale.get("coordinateSystems", [multiscale])
    listed = systems[0].get("axes", "tczyx" if len(shape) == 5 else "?" * len(shape))
    axes = [{"name": axis} if isinstance(axis, str) else axis for axis in listed]
    scale, origin = np.ones(len(axes)), np.zeros(len(axes))
    for outer in (
        t for own in (level, multiscale) for t in own.get("coordinateTransformations", [])
    ):
        for transform in outer.get("transformations", [outer]):
            scale = scale * transform.get("scale", 1)
            origin = origin * transform.get("scale", 1) + transform.get("translation", 0)
    found: list[Axis] = []
    for axis, step, first in zip(axes, scale.tolist(), origin.tolist(), strict=True):
        name = axis["type"] if axis.get("type") in ("time", "channel") else axis["name"]
        own = Axis(name, positive(abs(step)), axis.get("unit") or "")
        if own.role == "t" and len(axes) == len(shape):
            times = first + step * np.arange(shape[len(found)])
            own = replace(own, positions=tuple(times.tolist()))
        found.append(own)
    return found


def _with_plane_times(image: Path, axis: Axis) -> Axis:
    """OME-Zarr has room for one time step. bioformats2raw keeps each plane's time beside it."""
    xml, images = image.parent / "OME/METADATA.ome.xml", _images(image.parent)
    if image.name not in images or not xml.is_file():
        return axis
    return ome_xml.calibration(xml.read_bytes(), images.index(image.name)).get("t", axis)
