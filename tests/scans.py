"""Small scans with closed-form projections, written as beamlines write them."""

import json
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pytest
import tifffile
import zarr

import tomo4d
from tomo4d.io.scans.opening import open_scans
from tomo4d.settings.tomography import ScanSettings
from tomo4d.simulate import ellipses

FLAT, DARK = 10_000, 100
DEGREES = np.arange(180.0)
DATA = Path(__file__).parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public sample data is not here")


def counts(degrees=DEGREES, columns=128, rows=3, center=None, shapes=None, beam=1.0, seed=None):
    """(projection, row, column). `center` may have one value per row, `beam` one per projection."""
    shapes = ellipses.discs(columns, 0.8) if shapes is None else shapes
    centers = np.broadcast_to((columns - 1) / 2 if center is None else center, rows)
    made = {c: ellipses.sinogram(shapes, np.radians(degrees), columns, c) for c in set(centers)}
    light = np.exp(-np.stack([made[c] for c in centers], axis=1)) * np.reshape(beam, (-1, 1, 1))
    mean = DARK + (FLAT - DARK) * light
    return (np.rint(mean) if seed is None else np.random.default_rng(seed).poisson(mean)).astype(
        "u2"
    )


def level(value, like, count=3):
    return np.full((count, *like.shape[1:]), value, like.dtype)


def write_nxtomo(path, images=None, angles=DEGREES, keys=None, unit="degree", **options):
    """Without `keys`, darks and flats are put before the projections."""
    images = counts(angles) if images is None else images
    if keys is None:
        keys = np.repeat([2, 1, 0], [3, 3, len(images)])
        images = np.concatenate([level(DARK, images), level(FLAT, images), images])
        angles = None if angles is None else np.pad(angles, (6, 0), mode="edge")
    with h5py.File(path, "w") as file:
        file["entry/definition"] = "NXtomo"
        file.create_dataset("entry/instrument/detector/data", data=images, **options)
        file["entry/instrument/detector/image_key"] = keys
        if angles is not None:
            file["entry/sample/rotation_angle"] = angles
            file["entry/sample/rotation_angle"].attrs.update({"units": unit} if unit else {})
    return path


def write_exchange(path, images=None, angles=DEGREES, flats=None, darks=None, **extra):
    images = counts(angles) if images is None else images
    with h5py.File(path, "w") as file:
        file["exchange/data"] = images
        file["exchange/data_white"] = level(FLAT, images) if flats is None else flats
        file["exchange/data_dark"] = level(DARK, images) if darks is None else darks
        file.update(extra | ({} if angles is None else {"exchange/theta": angles}))
    return path


def write_tiffs(
    folder, images=None, name="p_{}.tif", first=1, flat="flat.tif", dark="dark.tif", **options
):
    images = counts() if images is None else images
    named = {name.format(n): image for n, image in enumerate(images, first)}
    named |= {file: level(value, images)[0] for file, value in ((flat, FLAT), (dark, DARK)) if file}
    for file, image in named.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / file, image, **options)
    return folder


def stored(out, name="volumes.ome.zarr", level=0):
    """Read with zarr-python, which took no part in the writing."""
    group = zarr.open_group(Path(out) / name, mode="r")
    return group[group.attrs["ome"]["multiscales"][0]["datasets"][level]["path"]][...]


def manifest(out):
    return json.loads((Path(out) / "run.json").read_text())


def said(out):
    return " ".join(manifest(out)["notes"] + manifest(out)["warnings"])


def rebuilt(scan, out=None, **settings):
    return stored(tomo4d.reconstruct(scan, out or Path(scan).with_suffix(".out"), **settings))


def truth(columns=128, shapes=None):
    return ellipses.picture(ellipses.discs(columns, 0.8) if shapes is None else shapes, columns)


def error(found, expected):
    """Relative RMS difference. A mirrored `discs` slice scores 0.3, and an empty one 1."""
    expected = np.broadcast_to(expected, found.shape)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def inner_mean(volume, expected):
    """Mean over the sample, as a fraction of the true one."""
    inside = expected > 0.0099
    return float(volume[..., inside].mean() / expected[inside].mean())


def opened(scans, **settings):
    scans = scans if isinstance(scans, list) else [scans]
    return open_scans([str(scan) for scan in scans], ScanSettings.checked(settings))


def pixels(images):
    return images.read(np.arange(images.shape[0]))


def add(path, **datasets):
    """Names have __ for /. A value may be (value, attributes)."""
    with h5py.File(path, "a") as file:
        for name, given in datasets.items():
            value, attributes = given if isinstance(given, tuple) else (given, {})
            file.pop(name.replace("__", "/"), None)
            if value is not None:
                file.create_dataset(name.replace("__", "/"), data=value).attrs.update(attributes)
    return path
