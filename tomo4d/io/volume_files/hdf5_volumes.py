"""Volumes in HDF5: plain, or as ilastik, Fiji, netCDF and NeXus describe them."""

import re
from functools import partial
from pathlib import Path
from posixpath import dirname
from typing import Any

import h5py
import numpy as np

from tomo4d.errors import InputError
from tomo4d.io import hdf5
from tomo4d.io.hdf5 import text
from tomo4d.io.volume_files.axes import Axis, element_sizes, merged, tagged, with_coordinates
from tomo4d.io.volume_files.chunks import first_hole
from tomo4d.io.volume_files.volume import Array, Index


def open_array(path: Path, name: str) -> Array:
    with hdf5.open_hdf5(path) as file:
        name = name or _only_volume(path, file)
        if isinstance(group := file.get(name), h5py.Group) and _signal(group):
            name = f"{name.rstrip('/')}/{_signal(group)}"
        dataset, group = hdf5.require(file, name), file[dirname(name) or "/"]
        axes = merged(
            path,
            dataset.ndim,
            tagged(dataset.attrs),
            [Axis(dimension.label) for dimension in dataset.dims],
            _scales(dataset),
            _nexus_axes(group, dataset),
        )
        files, read = [path, *hdf5.backing(dataset)[0]], partial(_read, path, name)
        sizes = element_sizes(group.attrs) | element_sizes(dataset.attrs)
        hole = partial(_find_hole, path, name)
        return Array(path, dataset.shape, dataset.dtype, axes, read, files, name, sizes, hole)


def _find_hole(path: Path, name: str) -> Index | None:
    with hdf5.open_hdf5(path) as file:
        dataset, stored = file[name], set[tuple[int, ...]]()
        chunks = dataset.chunks
        if not chunks or dataset.id.get_space_status() == h5py.h5d.SPACE_STATUS_ALLOCATED:
            return None
        dataset.id.chunk_iter(lambda c: stored.add(tuple(np.array(c.chunk_offset) // chunks)))
        return first_hole(
            dataset, chunks, dataset.fillvalue, stored.__contains__, stores_blanks=True
        )


def _read(path: Path, name: str, index: Index) -> np.ndarray:
    with hdf5.open_hdf5(path) as file:
        return file[name][index]


def _signal(group: h5py.Group) -> str:
    """The name of the array that an NXdata group presents."""
    if text(group.attrs.get("NX_class")) != "NXdata":
        return text(group.attrs.get("signal"))
    marked = (n for n in group if text(getattr(group.get(n), "attrs", {}).get("signal")) == "1")
    return text(group.attrs.get("signal")) or next(marked, "")


def _only_volume(path: Path, file: h5py.File) -> str:
    """The only array, or else the only one that NeXus presents, or presents by default."""
    stacks = hdf5.stacks(file)
    signals = [
        name for name in stacks if _signal(file[dirname(name) or "/"]) == name.rpartition("/")[2]
    ]
    default = ""
    for _ in range(hdf5.MAX_DEPTH):
        if step := text(getattr(file.get(default or "/"), "attrs", {}).get("default")):
            default = f"{default}/{step}"
    deep = [name for name in signals if stacks[name].ndim > 2]
    chosen = [name for name in deep if dirname(name) == default.strip("/")] or deep
    # One array may be linked under several names.
    names = list({stacks[name].id: name for name in reversed(chosen or list(stacks))}.values())
    if not names:
        raise InputError(f"{path} holds no array of two or more axes.")
    if len(names) > 1:
        raise InputError(
            f"{path} holds {len(names)} volumes: {', '.join(names[::-1][:8])}. Name one, as"
            f" '{path}::/DATASET'."
        )
    return names[0]


def _scales(dataset: h5py.Dataset) -> list[Axis]:
    """Dimension scales, as netCDF and `export` write them."""
    return [
        with_coordinates(dimension[0].name.rpartition("/")[2], dimension[0], side)
        if len(dimension)
        else Axis()
        for dimension, side in zip(dataset.dims, dataset.shape, strict=True)
    ]


def _names(attribute: Any) -> list[str]:
    """A list, or in older files one string with colons or commas."""
    return re.findall(r"[^\s:,\[\]'\"]+", ",".join(map(text, np.ravel(attribute))))


def _nexus_axes(group: h5py.Group, dataset: h5py.Dataset) -> list[Axis]:
    signal = group.get(_signal(group) or ".")
    if isinstance(signal, h5py.Dataset) and signal.shape != dataset.shape:
        return []
    names = _names(group.attrs.get("axes", dataset.attrs.get("axes", [])))
    if len(names) == 1 and len(names[0]) == dataset.ndim and set(names[0].lower()) <= set("tczyx"):
        names = list(names[0])
    places = {
        key.removesuffix("_indices"): int(np.ravel(value)[0])
        for key, value in group.attrs.items()
        if key.endswith("_indices") and np.size(value) == 1
    }
    if len(names) == dataset.ndim:
        places |= {name: index for index, name in enumerate(names)}
    elif not set(names) <= set(places):
        return [Axis(name) for name in names]
    places = places or _numbered_axes(group, dataset.shape)
    found = []
    for index, side in enumerate(dataset.shape):
        own = [name for name, place in places.items() if place == index]
        own.sort(key=lambda name: name not in names)
        axes = [with_coordinates(name, group.get(name), side) for name in own] or [Axis()]
        found.append(max(axes, key=lambda axis: (bool(axis.role), axis.has_unit)))
    return found


def _numbered_axes(group: h5py.Group, shape: tuple[int, ...]) -> dict[str, int]:
    """The oldest way, which NXtomoproc uses: each axis holds its number, from 1."""
    if text(group.attrs.get("NX_class")) != "NXdata":
        return {}
    attributes = {name: getattr(group.get(name), "attrs", {}) for name in group}
    places = {name: int(text(own["axis"])) - 1 for name, own in attributes.items() if "axis" in own}
    if all(group[name].size - shape[place] in (0, 1) for name, place in places.items()):
        return places
    return {name: len(shape) - 1 - place for name, place in places.items()}  # 1 is the fastest.
