"""Volumes and label volumes that other programs wrote, read a few slices at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError, as_input_error
from tomo4d.io import hdf5
from tomo4d.io.scans.finding import expand
from tomo4d.io.scans.scan import check_stack
from tomo4d.io.scans.tiff_names import in_order
from tomo4d.io.tiff import is_tiff
from tomo4d.io.volume_files import (
    hdf5_volumes,
    nifti_volumes,
    numbering,
    tiff_volumes,
    zarr_volumes,
)
from tomo4d.io.volume_files.axes import Axis
from tomo4d.io.volume_files.volume import Array, Index, Volume

__all__ = ["Volume", "open_volumes"]
Named = tuple[Path, str]  # a file, and the name of an array in it


def open_volumes(
    locations: Sequence[str],
    expected: tuple[int, ...] | None = None,
    skip: frozenset[Path] = frozenset(),
) -> list[Volume]:
    """Every time point in some files, folders or globs. FILE::NAME picks one of a file's arrays.

    TIFFs of one image each are slices; any other file is one or more time points.
    `skip` is left out wherever there is more than it.
    """
    named = [(location.partition("::")[2], location.partition("::")[0]) for location in locations]
    found = [(path, name) for name, pattern in named for path in expand(pattern)]
    volumes = _open_all(found, expected, skip)
    for volume in volumes:
        check_stack(volume.path, volume.shape, volume.dtype)
        _check_grid(volume, volumes[0])
    return volumes


def _check_grid(volume: Volume, first: Volume) -> None:
    if volume.shape != first.shape:
        raise InputError(
            f"{volume.path} has shape {volume.shape}, but {first.path} has {first.shape}. They must"
            " share one grid."
        )


def _open_all(
    found: list[Named], expected: tuple[int, ...] | None, skip: frozenset[Path]
) -> list[Volume]:
    found = [(path, name) for path, name in found if path.resolve() not in skip] or found
    if len({name for _, name in found}) == 1:
        found = [(path, found[0][1]) for path in numbering.by_value([path for path, _ in found])]
    numbering.refuse_channels([path for path, _ in found])
    if all(is_tiff(path) for path, _ in found):
        return _tiffs(found, expected)
    volumes = []
    for path, name in found:
        with as_input_error(f"{path} cannot be read"):
            volumes += _open(path, name, expected, skip)
    return volumes


def _open(
    path: Path, name: str, expected: tuple[int, ...] | None, skip: frozenset[Path]
) -> list[Volume]:
    path = path / "volumes.ome.zarr" if (path / "volumes.ome.zarr").is_dir() else path
    if zarr_volumes.is_zarr(path):
        return zarr_volumes.open_array(path / name.lstrip("/")).time_points()
    if path.is_dir():
        entries = in_order(
            [
                entry
                for entry in path.iterdir()
                if not entry.name.startswith(".") and entry.resolve() not in skip
            ]
        )
        inside = [e for e in entries if is_tiff(e)] or [
            e
            for e in entries
            if e.is_dir() or e.suffix.lower() in (".npy", ".nii", ".gz", *hdf5.SUFFIXES)
        ]
        if inside:
            return _open_all([(entry, name) for entry in inside], expected, skip)
    elif is_tiff(path):
        return _tiffs([(path, name)], expected)
    elif path.name.lower().endswith((".nii", ".nii.gz")):
        return nifti_volumes.open_array(path, expected).time_points()
    elif path.suffix.lower() == ".npy":
        array, read = np.load(path, mmap_mode="r"), partial(_read_npy, path)
        axes = [Axis()] * array.ndim
        return Array(path, array.shape, array.dtype, axes, read, [path]).time_points()
    elif hdf5.is_hdf5(path):
        return hdf5_volumes.open_array(path, name).time_points()
    raise InputError(f"{path} is not TIFF, HDF5, Zarr, NIfTI or npy, so it cannot be read.")


def _read_npy(path: Path, index: Index) -> np.ndarray:
    return np.array(np.load(path, mmap_mode="r")[index])


def _tiffs(found: list[Named], expected: tuple[int, ...] | None) -> list[Volume]:
    opened, in_a_set = [], set[Named]()
    for path, name in found:
        if (path, name) not in in_a_set:  # Any file of an OME-TIFF set stands for all of it.
            array = tiff_volumes.open_array(path, name, expected)
            opened.append(array.time_points())
            in_a_set |= {(file, name) for file in array.files if len(array.files) > 1}
    if len(opened) == 1 or any(len(own) > 1 or own[0].shape[0] > 1 for own in opened):
        return [volume for own in opened for volume in own]
    images = {own[0].path: own[0] for own in opened}
    if len(images) < len(opened):
        raise InputError(f"The slices from {opened[0][0].path} on name one file more than once.")
    groups = numbering.volumes_of_slices(list(images))
    apart = len({paths[0].parent for paths in groups}) == len(groups)
    return [
        _stacked(paths[0].parent if apart else paths[0], [images[path] for path in paths])
        for paths in groups
    ]


def _stacked(path: Path, images: list[Volume]) -> Volume:
    for image in images:
        _check_grid(image, images[0])
    return replace(
        images[0],
        path=path,
        shape=(len(images), *images[0].shape[1:]),
        dtype=np.result_type(*{image.dtype for image in images}),
        files=[file for image in images for file in image.files],
        slices=partial(_read_stacked, images),
        spacings={spacing: file for image in images for spacing, file in image.spacings.items()},
    )


def _read_stacked(images: list[Volume], z: slice) -> np.ndarray:
    return np.concatenate([image.read(slice(None)) for image in images[z]])
