"""The images of a finished OUT, and all of them as a lazy xarray dataset."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.levels import Level
from tomo4d.io.scanned import scanned_field
from tomo4d.io.store import Image, attributes_of
from tomo4d.io.workspace import Workspace

if TYPE_CHECKING:
    import xarray

GREY = ("volumes", "denoised", "preview", "reference")  # They share one unit and one window.
_OUTERMOST = ("volumes.ome.zarr", "reference.ome.zarr")


def label_images(manifest: dict[str, Any]) -> list[str]:
    """Both, unless the run says otherwise: a series that still grows is not refined yet."""
    return manifest.get("label_images", ["segmentation", "refined"] * ("classes" in manifest))


def with_times(manifest: dict[str, Any]) -> dict[str, Any]:
    """Where the inputs had no times, `measure --frame-seconds` may have given them."""
    seconds = manifest.get("measured", {}).get("options", {}).get("frame_seconds")
    if manifest["times"] or not seconds:
        return manifest
    return manifest | {"times": [frame * seconds for frame in manifest["frames"]]}


def stored_images(root: Path, manifest: dict[str, Any]) -> dict[str, Image]:
    """By their last names. Of volumes that were not kept, there is only a coarse `preview`."""
    volumes, depth = root / "volumes.ome.zarr", manifest["grid"]["slab_depth"]
    paths = {name: volumes / "labels" / name for name in label_images(manifest)}
    paths |= {name: volumes / name for name in manifest.get("further_images", [])}
    paths |= {"reference": root / "reference.ome.zarr"} if manifest.get("reference_center") else {}
    images = {name: Image.at(path, depth) for name, path in paths.items()}
    if manifest["job"] == "refine":  # Its base image only repeats the labels that it was given.
        return images
    base = Image.at(volumes, depth)
    return {"volumes" if 0 in base.shrinks else "preview": base} | images


def grey_series(images: dict[str, Image]) -> str | None:
    """The name of the best picture of the series, if there is any."""
    return next((name for name in GREY[:-1] if name in images), None)


def is_series(name: str) -> bool:
    """Whether the image's first axis is the series' time points."""
    return name not in ("reference", "changed_at")


def positions(image: Image) -> dict[str, np.ndarray]:
    """Of the voxels' centres along z, y and x."""
    sides = zip("zyx", image.shape[1:], image.scale[1:], image.origin[1:], strict=True)
    return {axis: first + step * np.arange(count) for axis, count, step, first in sides}


def stored_level(path: Path) -> Level | None:
    """The Zarr array at `path`, if it is one of tomo4d's, so that reading it notices any damage."""
    path = path.resolve()
    level = path.parent if path.name == "image" else path
    if not (re.fullmatch(r"s\d", level.name) and _is_ours(level.parent)):
        return None
    image = Image.at(level.parent, 1)
    root = next((p.parent for p in path.parents if p.name in _OUTERMOST), None)
    if root and (root / "run.json").exists():
        listed = stored_images(root, Workspace(root).finished_run()).values()
        if image.path not in (root / _OUTERMOST[0], *(each.path for each in listed)):
            raise InputError(
                f"{image.path} comes from earlier volumes. Repeat `tomo4d run` to renew it."
            )
    return Level(image, int(level.name[1]))


def _is_ours(group: Path) -> bool:
    return "layout" in attributes_of(group).get("tomo4d", {})


def _finest_level(name: str, image: Image) -> xarray.DataArray:
    import dask.array
    import xarray

    level = Level(image, 0, only=0 if not is_series(name) and name != "reference" else None)
    # Whole slices: with the store's small chunks, a full-size series has half a million tasks.
    chunks = (1, image.chunk_depth, -1, -1)[-level.ndim :]
    meta = np.empty((0,) * level.ndim, level.dtype)
    array = dask.array.from_array(level, chunks, name=False, fancy=False, meta=meta)
    said = attributes_of(image.path)["tomo4d"].items()
    return xarray.DataArray(
        array,
        dims=("scan" if name == "reference" else "t", *"zyx")[-level.ndim :],
        attrs={key: value for key, value in said if key not in ("layout", "checksum")},
    )


def open(out: str | Path) -> xarray.Dataset:
    """`volumes`, and the labels, further images and `reference` that exist, with coordinates.

    Nothing is read until it is used. `t` is in seconds, and z, y and x in micrometres, where the
    scans say so; otherwise they count time points and unbinned pixels.
    """
    import xarray

    root = Path(out).expanduser().absolute()
    manifest = with_times(Workspace(root).finished_run())
    images = {n: image for n, image in stored_images(root, manifest).items() if n != "preview"}
    first = next(iter(images.values()))
    time_unit = {"units": "second" if manifest["times"] else "index"}
    unit = {"units": first.units[1] or "index"}
    coordinates = {
        "t": ("t", np.array(manifest["times"] or manifest["frames"], float), time_unit),
        **{axis: (axis, values, unit) for axis, values in positions(first).items()},
        "scanned": (("y", "x"), scanned_field(manifest).mask, {}),
        "frame": ("t", manifest["frames"], {}),
    }
    arrays = {name: _finest_level(name, image) for name, image in images.items()}
    sizes = {name: manifest["grid"].get(name) for name in ("voxel_size_um", "voxel_sizes_um")}
    return xarray.Dataset(arrays, coordinates, {name: size for name, size in sizes.items() if size})
