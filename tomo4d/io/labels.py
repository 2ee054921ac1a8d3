"""The user's label volume, read a few slices at a time."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io import hdf5, store
from tomo4d.io.scans.finding import expand
from tomo4d.io.scans.hdf5_parts import stack
from tomo4d.io.scans.scan import Images
from tomo4d.io.scans.tiff_names import in_order
from tomo4d.io.tiff import is_tiff, tiff_stack
from tomo4d.kernels.arrays import batches
from tomo4d.settings.tomography import MAX_CLASSES

_READ_VOXELS = 1 << 24


class _Volume(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[slice], np.ndarray]


def _from_images(images: Images) -> _Volume:
    rows = np.arange(images.shape[0])
    return _Volume(
        (len(images), *images.shape), lambda z: images.select(range(z.start, z.stop)).read(rows)
    )


def _from_array(array: Any) -> _Volume:
    """Leading axes of length 1 are dropped: napari keeps the reference's time axis."""
    extra = max(len(array.shape) - 3, 0)
    if len(array.shape) < 3:
        array = np.atleast_2d(array)[None]
    elif any(side != 1 for side in array.shape[:extra]):
        extra = 0
    return _Volume(tuple(array.shape[extra:]), lambda z: np.asarray(array[(*[0] * extra, z)]))


def _from_nifti(path: Path, shape: tuple[int, ...]) -> _Volume:
    import nibabel

    image: Any = nibabel.load(path, keep_file_open=True)
    sides = image.shape[:3] if set(image.shape[3:]) <= {1} else image.shape
    if sides == shape != sides[::-1]:  # saved from NumPy without reversing the axes
        return _from_array(np.asarray(image.dataobj).reshape(sides))
    return _Volume(sides[::-1], lambda z: image.dataobj[:, :, z].reshape(*sides[:2], -1).T)


def _from_hdf5(path: Path, name: str) -> _Volume:
    with hdf5.open_hdf5(path) as file:
        names = (
            [name] if name else [n for n, item in hdf5.walk(file) if getattr(item, "ndim", 0) > 1]
        )
        names = [n for n in names if "label" in n.lower()] or names
        if len(names) != 1:
            raise InputError(
                f"{path} holds {len(names)} volumes. Name one, as --labels '{path}::/DATASET'."
            )
        dataset = hdf5.require(file, names[0])
        return (
            _from_images(Images.of([stack(dataset)]))
            if dataset.ndim < 4
            else _from_array(dataset[()])
        )


def _from_zarr(path: Path) -> _Volume:
    import zarr

    attributes = store.attributes_of(path)
    for multiscale in attributes.get("ome", attributes).get("multiscales", [])[:1]:
        path = path / multiscale["datasets"][0]["path"]
    node = zarr.open(path, mode="r")
    arrays = [array for _, array in node.arrays()] if isinstance(node, zarr.Group) else [node]
    if len(arrays) != 1:
        raise InputError(f"{path} holds {len(arrays)} arrays. Give the path of one.")
    return _from_array(arrays[0])


def _open(location: str, shape: tuple[int, ...]) -> _Volume:
    pattern, _, dataset = location.partition("::")
    path, *others = expand(pattern)
    if (path / "zarr.json").exists() or (path / ".zarray").exists() or (path / ".zgroup").exists():
        return _from_zarr(path / dataset.lstrip("/"))
    if tiffs := [
        f
        for f in in_order(list(path.iterdir()) if path.is_dir() else [path, *others])
        if is_tiff(f)
    ]:
        return _from_images(Images.of(map(tiff_stack, tiffs)))
    if path.name.lower().endswith((".nii", ".nii.gz")):
        return _from_nifti(path, shape)
    if path.suffix.lower() == ".npy":
        return _from_array(np.load(path, mmap_mode="r"))
    if hdf5.is_hdf5(path):
        return _from_hdf5(path, dataset)
    raise InputError(
        f"{path} is not TIFF, HDF5, Zarr, NIfTI or npy, so it cannot be read as labels."
    )


@dataclass(frozen=True)
class Labels:
    location: str
    shape: tuple[int, ...]
    values: list[int]  # the user's value for each class, rising
    counts: np.ndarray  # (slice, class): labelled voxels
    key: str

    def read(self, slices: np.ndarray, unlabelled: int) -> np.ndarray:
        """Class indices as uint8, with `unlabelled` for every other value."""
        volume = _open(self.location, self.shape)
        indices = np.full((len(slices), *self.shape[1:]), unlabelled, np.uint8)
        for plane, z in zip(indices, slices.tolist(), strict=True):
            given = volume.read(slice(z, z + 1))[0]
            for index, value in enumerate(self.values):
                plane[given == value] = index
        return indices


def open_labels(location: str, shape: tuple[int, ...], ignored: int | None) -> Labels:
    """Check the whole volume and count its classes. A slice that is all zero is unlabelled."""
    try:
        volume = _open(location, shape)
        if volume.shape != shape:
            raise InputError(
                f"The labels in {location} have shape {volume.shape}, but the volumes have {shape} "
                "(z, y, x). Paint on a reconstruction made with the same --rows, --roi and --bin."
            )
        census, content = [], hashlib.sha256()
        for part in batches(shape[0], max(_READ_VOXELS // (shape[1] * shape[2]), 1)):
            for plane in volume.read(part):
                census.append(_count(plane, location) if plane.any() else Counter())
                content.update(plane.astype(np.int64).tobytes() if census[-1] else b"-")
    except InputError:
        raise
    except Exception as error:  # Five libraries, each with its own kinds for a damaged file.
        raise InputError(f"The labels in {location} cannot be read: {error}") from None
    values = sorted(set().union(*census) - {ignored})
    if not 2 <= len(values) <= MAX_CLASSES:
        raise InputError(
            f"The labels in {location} have {len(values)} classes; there must be 2 to"
            f" {MAX_CLASSES}."
        )
    counts = np.array([[plane[value] for value in values] for plane in census])
    return Labels(location, shape, values, counts, f"{content.hexdigest()}-{ignored}")


def _count(plane: np.ndarray, location: str) -> Counter[int]:
    values, counts = np.unique(plane, return_counts=True)
    if (
        len(values) > MAX_CLASSES + 1
        or (values != np.rint(values.astype(float))).any()
        or abs(values.astype(float)).max() >= 2**31
    ):
        raise InputError(
            f"{location} does not look like labels: they must be whole numbers, with at most"
            f" {MAX_CLASSES} different ones."
        )
    return Counter(dict(zip(values.astype(int).tolist(), counts.tolist(), strict=True)))
