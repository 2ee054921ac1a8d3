"""Stored images read right or not at all, and are valid OME-Zarr at every size."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import zarr

import tomo4d
from tests.stores import HARMS, harm, validate
from tomo4d.io.shards import shard_checksum
from tomo4d.io.store import Image

KINDS = {"floats": {}, "packed": {"window": (-1, 65534)}, "labels": {"dtype": "uint8"}}


def image_of(folder, shape, **kind):
    return Image(folder / "i.ome.zarr", shape, 16, (1,) * 4, (0,) * 4, (None, None), **kind)


@pytest.fixture(params=KINDS)
def written(request, tmp_path):
    """Its first chunk and its last slab are zeros, and its edges cut through chunks."""
    image = image_of(tmp_path, (1, 35, 301, 23), **KINDS[request.param])
    values = np.random.default_rng(0).integers(200, size=image.shape[1:]).astype(image.dtype)
    values[:8, :151] = values[32:] = 0
    image.create({})
    shards = [image.write(0, index, values[slab])[0] for index, slab in enumerate(image.slabs)]
    return image, values, shards


def test_shards_that_zarr_python_rewrote_read_right_and_keep_their_checksums(written):
    image, values, shards = written
    array = zarr.open_array(shards[0].parent, mode="r+")
    array[:] = array[:]
    assert np.array_equal(image.read(0), values)
    assert [shard_checksum(shard) for shard in shards] == [shard.checksum for shard in shards]
    array[0, 3:20, 140:160] += 7
    values[3:20, 140:160] += 7
    assert np.array_equal(image.read_box(0, np.s_[1::3, 100::2, 5:]), values[1::3, 100::2, 5:])
    assert shard_checksum(shards[0]) != shards[0].checksum


@pytest.mark.parametrize(
    "layout", [{"chunks": (1, 5, 64, 64)}, {"chunks": (1, 4, 50, 23), "shards": (1, 8, 100, 23)}]
)
def test_an_array_that_was_stored_anew_in_other_chunks_reads_right(written, layout):
    image, values, shards = written
    before = zarr.open_array(shards[0].parent)
    zarr.create_array(
        shards[0].parent, data=before[:], attributes=dict(before.attrs), overwrite=True, **layout
    )
    assert np.array_equal(image.read(0), values)
    shutil.rmtree(shards[0].parent / "c")
    with pytest.raises(tomo4d.InputError, match="damaged"):
        image.read(0)


def test_a_harmed_shard_is_named(written):
    image, values, (_, shard, _) = written
    content = shard.read_bytes()
    for how, place in [(how, 0.3) for how in HARMS] + [("flipped", 1 - 9 / len(content))]:
        assert np.array_equal(image.read(0), values)
        harm(shard, how, place)
        with pytest.raises(tomo4d.InputError, match=re.escape(str(shard))):
            image.read(0)
        shard.write_bytes(content)


def test_no_flipped_bit_of_the_metadata_changes_what_is_read(written):
    image, values, shards = written
    random = np.random.default_rng(1)
    for file in image.path / "zarr.json", shards[0].parent / "zarr.json":
        content = file.read_bytes()
        places = [found.start() for found in re.finditer(rb"[\d.]", content)]
        for at in random.permutation(places)[:25]:
            harm(file, "flipped", (at + 0.5) / len(content))
            try:
                found = Image.at(image.path, 16)
                assert (found, np.array_equal(found.read(0), values)) == (image, True)
            except tomo4d.InputError as error:
                assert str(image.path) in str(error)
            file.write_bytes(content)


@pytest.mark.parametrize("levels", ["all", "coarsest"])
@pytest.mark.parametrize("sides", [(1, 1, 9), (1, 513, 513), (40, 1025, 1025), (3, 8, 9000)])
def test_every_size_is_valid_ome_zarr(tmp_path, sides, levels):
    image = image_of(tmp_path, (2, *sides), levels=levels)
    inside = image.labels("refined", "uint8"), image.further("confidence", "uint8")
    image.create({})
    inside[0].create({}, {"image-label": {"version": "0.5"}})
    inside[1].create({})
    image.list_labels(["refined"])
    image.set_display_window(-0.5, 2)
    for each in image, *inside:
        validate(each.path)


def test_the_display_window_is_in_stored_numbers(tmp_path):
    image = replace(image_of(tmp_path, (1, 2, 9, 9)), window=(-10, 65535 / 100 - 10))
    image.create({})
    image.set_display_window(0, 5)
    (channel,) = zarr.open_group(image.path).attrs["ome"]["omero"]["channels"]
    assert channel["window"] == pytest.approx({"start": 1000, "end": 1500, "min": 0, "max": 65535})
