"""Volumes and label volumes that other programs wrote, read a few slices at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.errors import InputError, as_input_error
from tomo4d.io import hdf5, store
from tomo4d.io.files import digest, fingerprint, modified
from tomo4d.io.scans.finding import expand
from tomo4d.io.scans.scan import Images, check_stack
from tomo4d.io.scans.tiff_names import in_order
from tomo4d.io.tiff import is_tiff, stacks_in, tiff_stack

_MOST_CHANNELS = 6  # A last axis this short is not x.
Index = tuple[int | slice, ...]


@dataclass(frozen=True)
class Volume:
    """One time point, (z, y, x). It holds no open file, so it can be sent to a worker."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    files: Sequence[Path]
    part: str  # which array of the files, and which of its time points
    slices: Callable[[slice], np.ndarray]

    def read(self, z: slice) -> np.ndarray:
        with as_input_error(f"{self.path} cannot be read"):
            values = self.slices(slice(*z.indices(self.shape[0])[:2]))
        return np.asarray(values, self.dtype).reshape(-1, *self.shape[1:])

    @property
    def key(self) -> str:
        return digest(fingerprint(self.files), modified(self.files), self.part)


def open_volumes(
    locations: Sequence[str],
    expected: tuple[int, ...] | None = None,
    skip: frozenset[Path] = frozenset(),
) -> list[Volume]:
    """Every time point in some files, folders or globs. FILE::NAME picks an array in HDF5 or Zarr.

    TIFFs of one image each are the slices of one volume; any other file is one or more time points.
    `skip` is left out wherever there is more than it.
    """
    named = [(location.partition("::")[2], location.partition("::")[0]) for location in locations]
    found = [(path, name) for name, pattern in named for path in expand(pattern)]
    volumes = _open_all(found, expected, skip)
    for volume in volumes:
        check_stack(volume.path, volume.shape, volume.dtype)
        if volume.shape != volumes[0].shape:
            raise InputError(
                f"{volume.path} has shape {volume.shape}, but {volumes[0].path} has"
                f" {volumes[0].shape}. They must share one grid."
            )
    return volumes


def _open_all(
    found: list[tuple[Path, str]], expected: tuple[int, ...] | None, skip: frozenset[Path]
) -> list[Volume]:
    found = [(path, name) for path, name in found if path.resolve() not in skip] or found
    if all(is_tiff(path) for path, _ in found):
        return _tiffs([path for path, _ in found], expected)
    volumes = []
    for path, name in found:
        with as_input_error(f"{path} cannot be read"):
            volumes += _open(path, name, expected, skip)
    return volumes


def _open(
    path: Path, name: str, expected: tuple[int, ...] | None, skip: frozenset[Path]
) -> list[Volume]:
    path = path / "volumes.ome.zarr" if (path / "volumes.ome.zarr").is_dir() else path
    if _is_zarr(path):
        return _zarr(path / name.lstrip("/"))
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
        return _tiffs([path], expected)
    elif path.name.lower().endswith((".nii", ".nii.gz")):
        return _nifti(path, expected)
    elif path.suffix.lower() == ".npy":
        return _time_points(path, "", np.load(path, mmap_mode="r"), partial(_read_npy, path))
    elif hdf5.is_hdf5(path):
        return _hdf5(path, name)
    raise InputError(f"{path} is not TIFF, HDF5, Zarr, NIfTI or npy, so it cannot be read.")


def _time_points(
    path: Path,
    name: str,
    array: Any,
    read: Callable[[Index], Any],
    files: Sequence[Path] = (),
) -> list[Volume]:
    """Of the axes before z, one may be time; the others must have length 1."""
    sides = tuple(array.shape)
    sides = sides[:-1] if len(sides) > 2 and sides[-1] == 1 else sides  # ilastik's channel axis
    leading, shape = sides[:-3], (1, *sides)[-3:]
    channels = leading and sides[-1] <= _MOST_CHANNELS
    if len(sides) < 2 or channels or sum(side > 1 for side in leading) > 1:
        raise InputError(
            f"{path} has shape {array.shape}. Give (z, y, x) or (t, z, y, x), with one channel."
        )
    dtype = np.dtype(np.uint8 if array.dtype == bool else array.dtype).newbyteorder("=")
    return [
        Volume(
            path, shape, dtype, files or [path], f"{name}{at}", partial(_part, read, at, len(sides))
        )
        for at in np.ndindex(leading)
    ]


def _part(read: Callable[[Index], Any], at: Index, axes: int, z: slice) -> np.ndarray:
    return read((*at, z if axes > 2 else slice(None)))


def _tiffs(paths: list[Path], expected: tuple[int, ...] | None) -> list[Volume]:
    """A stack of the `expected` shape is one volume, whatever ImageJ called its axis."""
    stacks = [tiff_stack(path) for path in paths]
    if all(stack.shape[0] == 1 for stack in stacks):
        return [_from_images(paths[0].parent if paths[1:] else paths[0], Images.of(stacks), 0)]
    return [
        _from_images(path, Images.of([stack]).select(pages), t)
        for path, stack in zip(paths, stacks, strict=True)
        for t, pages in enumerate(
            np.arange(stack.shape[0]).reshape(1 if stack.shape == expected else stacks_in(path), -1)
        )
    ]


def _from_images(path: Path, images: Images, t: int) -> Volume:
    files = [file for source in images.sources for file in source.files]
    shape = (len(images), *images.shape)
    return Volume(path, shape, images.dtype, files, str(t), partial(_read_images, images))


def _read_images(images: Images, z: slice) -> np.ndarray:
    return images.select(range(z.start, z.stop)).read(np.arange(images.shape[0]))


def _read_npy(path: Path, index: Index) -> np.ndarray:
    return np.load(path, mmap_mode="r")[index]


def _nifti(path: Path, expected: tuple[int, ...] | None) -> list[Volume]:
    import nibabel

    image: Any = nibabel.load(path)
    sides = (*image.shape, 1)[: max(len(image.shape), 3)]
    # Its axes are x, y, z and t, unless it was saved from NumPy without reversing them.
    reverse = not sides[:3] == expected != sides[2::-1]
    dtype = np.asarray(image.dataobj[(slice(0, 1),) * image.ndim]).dtype
    like = np.broadcast_to(np.zeros((), dtype), sides[::-1] if reverse else sides[:3])
    return _time_points(path, "", like, partial(_read_nifti, path, sides, reverse))


def _read_nifti(path: Path, sides: tuple[int, ...], reverse: bool, index: Index) -> np.ndarray:
    import nibabel

    image: Any = nibabel.load(path)
    values = image.dataobj.reshape(sides)
    return values[:, :, *index[::-1]].T if reverse else values[index]


def _hdf5(path: Path, name: str) -> list[Volume]:
    with hdf5.open_hdf5(path) as file:
        names = [name] if name else list(hdf5.stacks(file))
        if len(names) != 1:
            raise InputError(
                f"{path} holds {len(names)} volumes: {', '.join(names[:8])}. Name one, as"
                f" '{path}::/DATASET'."
            )
        dataset = hdf5.require(file, names[0])
        files = [path, *hdf5.backing(dataset)[0]]
        return _time_points(path, names[0], dataset, partial(_read_hdf5, path, names[0]), files)


def _read_hdf5(path: Path, name: str, index: Index) -> np.ndarray:
    with hdf5.open_hdf5(path) as file:
        return file[name][index]


def _is_zarr(path: Path) -> bool:
    return any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))


def _zarr(path: Path) -> list[Volume]:
    import zarr

    attributes, finest = store.attributes_of(path), path
    for multiscale in attributes.get("ome", attributes).get("multiscales", [])[:1]:
        finest = path / multiscale["datasets"][0]["path"]
        if "tomo4d" in attributes and not finest.is_relative_to(path / "s0"):
            raise InputError(f"{path} holds only a preview: its volumes were not kept.")
    node = zarr.open(finest, mode="r")
    arrays = list(node.arrays()) if isinstance(node, zarr.Group) else [("", node)]
    if len(arrays) != 1:
        raise InputError(f"{path} holds {len(arrays)} arrays. Give the path of one.")
    name, array = arrays[0]
    files = sorted(file for file in (finest / name).rglob("*") if file.is_file())
    if "scale_factor" in array.attrs:
        floats = np.broadcast_to(np.float32(0), array.shape)
        return _time_points(path, "", floats, partial(_unpacked, array), files)
    return _time_points(path, "", array, array.__getitem__, files)


def _unpacked(array: Any, index: Index) -> np.ndarray:
    return array[index] * array.attrs["scale_factor"] + array.attrs.get("add_offset", 0)
