"""Looking at an OUT, and harming it, as users and disks do."""

import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
import zarr

import tomo4d

_ARCHIVE = Path(__file__).parent / "data" / "made_by_0.4.0.tar.xz"
HARMS = "lost", "cut", "emptied", "flipped", "zeroed"


def made_by_0_4(folder):
    """What version 0.4.0 made of `simulate -o pin --columns 32 --rows 4 --frames 3`.

    `out` is from `reconstruct`, a painting of the true labels, `run --config settings.yaml` and
    `mesh --only metal --triangles 1000`. `wide` is from `refine wide.npy`, and has invalid levels.
    """
    with tarfile.open(_ARCHIVE) as archive:
        archive.extractall(folder)
    for record in folder.glob("*/run.json"):
        record.write_text(record.read_text().replace("/experiment", str(folder)))
    return folder


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refused(out, match, command, *arguments, **settings):
    """The command must be refused, and leave `out` as it was."""
    before = everything_in(out)
    with pytest.raises(tomo4d.InputError, match=match):
        command(*arguments, **settings)
    assert everything_in(out) == before


def harm(file, how, place=0.3):
    """The file keeps its time, as on a failing disk."""
    content, status = bytearray(file.read_bytes()), file.stat()
    at = int(place * len(content))
    match how:
        case "lost":
            return file.unlink()
        case "cut" | "emptied":
            del content[at * (how == "cut") :]
        case "flipped":
            content[at] ^= 1
        case "zeroed":
            content = bytes(len(content))
    file.write_bytes(content)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def opened(out):
    return {name: array.values for name, array in tomo4d.open(out).items()}


def same_images(found, expected):
    return found.keys() == expected.keys() and all(
        np.array_equal(found[name], expected[name]) for name in found
    )


def tables(out):
    return {path.name: path.read_bytes() for path in (out / "tables").glob("*.csv")}


def validate(image):
    """With both validators. The image's group brings its labels with it."""
    ngff, models = pytest.importorskip("ngff_zarr"), pytest.importorskip("ome_zarr_models.v05")
    group = zarr.open_group(image, mode="r")
    (models.ImageLabel if "image-label" in group.attrs["ome"] else models.Image).from_zarr(group)
    ngff.from_ngff_zarr(image, validate=True)
