"""A finished OUT as a lazy xarray dataset."""

from pathlib import Path

import numpy as np
import xarray

from tomo4d.errors import InputError
from tomo4d.io.store import attributes_of
from tomo4d.io.workspace import Workspace


def _finest_level(image: Path) -> xarray.DataArray:
    attributes = attributes_of(image)
    finest, *coarser = (image / d["path"] for d in attributes["ome"]["multiscales"][0]["datasets"])
    others = [path.name for path in coarser if path.parent == finest.parent]
    group = xarray.open_zarr(finest.parent, consolidated=False, drop_variables=others)
    return group[finest.name].assign_attrs(attributes["tomo4d"])


def open(out: str | Path) -> xarray.Dataset:
    """`volumes`, and the labels, further images and `reference` that exist, with coordinates."""
    root = Path(out).expanduser()
    manifest = Workspace(root).manifest()
    if not manifest.get("complete"):
        raise InputError(f"{root} holds no finished run. Repeat its command to finish it.")
    if not (volumes := root / "volumes.ome.zarr").exists():
        raise InputError(f"{root} holds a model, not volumes.")
    paths = {"volumes": volumes}
    paths |= {
        name: volumes / "labels" / name
        for name in ("segmentation", "refined")
        if "classes" in manifest
    }
    paths |= {name: volumes / name for name in manifest.get("further_images", [])}
    paths |= {"reference": root / "reference.ome.zarr"} if manifest.get("reference_center") else {}
    arrays = {name: _finest_level(path) for name, path in paths.items()}
    if "reference" in arrays:
        arrays["reference"] = arrays["reference"].rename(t="scan")
    if "changed_at" in arrays:
        arrays["changed_at"] = arrays["changed_at"].squeeze("t")
    multiscale = attributes_of(volumes)["ome"]["multiscales"][0]
    scale, origin = (
        step[step["type"]] for step in multiscale["datasets"][0]["coordinateTransformations"]
    )
    coordinates = {}
    for axis, count, step, first in zip(
        multiscale["axes"], arrays["volumes"].shape, scale, origin, strict=True
    ):
        values = (axis["name"] == "t" and manifest["times"]) or first + step * np.arange(count)
        coordinates[axis["name"]] = (axis["name"], values, {"units": axis.get("unit", "index")})
    return xarray.Dataset(arrays, coordinates | {"frame": ("t", manifest["frames"], {})})
