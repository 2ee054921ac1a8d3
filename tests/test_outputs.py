import shutil

import numpy as np
import pytest
import xarray
import zarr

import tomo4d
from tests.conftest import STEPS
from tests.scans import counts, manifest, rebuilt, stored, write_nxtomo
from tomo4d.io.shards import open_array
from tomo4d.io.store import Image
from tomo4d.io.workspace import Workspace
from tomo4d.jobs.simulation import pin_settings
from tomo4d.simulate.ellipses import discs
from tomo4d.tasks import reconstruct as stage

FURTHER = "denoised", "confidence", "changed_at"
IMAGES = [
    "volumes.ome.zarr",
    "reference.ome.zarr",
    "volumes.ome.zarr/labels/segmentation",
    "volumes.ome.zarr/labels/refined",
    *(f"volumes.ome.zarr/{name}" for name in FURTHER),
]


def redone(out):
    return {
        name: t["blocks"] - t["reused"]
        for name, t in manifest(out)["timings"].items()
        if t["blocks"] > t["reused"]
    }


@pytest.mark.parametrize("name", IMAGES)
def test_other_readers_validate_and_open_every_image(labelled, name):
    ngff, models = pytest.importorskip("ngff_zarr"), pytest.importorskip("ome_zarr_models.v05")
    (models.ImageLabel if "labels" in name else models.Image).from_zarr(
        zarr.open_group(labelled / name, mode="r")
    )
    image = ngff.from_ngff_zarr(labelled / name, validate=True).images[0]
    assert list(image.dims) == ["t", "z", "y", "x"]
    assert image.scale["x"] == pytest.approx(500 / (0.8 * 96))
    assert np.array_equal(image.data.compute(), stored(labelled, name))
    level = {"drop_variables": ["s1"]} if "labels" in name else {"group": "s0"}
    (array,) = xarray.open_zarr(labelled / name, consolidated=False, **level).values()
    assert np.array_equal(array.values, stored(labelled, name))


def test_open_gives_every_image_with_coordinates(labelled):
    result = tomo4d.open(labelled)
    assert set(result) == {"volumes", "reference", "segmentation", "refined", *FURTHER}
    assert result.t.values.tolist() == [0, 6, 12, 18, 24, 30]
    assert (result.x.units, result.volumes.value_unit) == ("micrometer", "1/mm")
    assert all(array.chunks for array in result.values())
    assert np.array_equal(result.volumes.sel(t=12), stored(labelled)[2])
    assert result.refined.classes["3"] == "pore"
    assert (result.reference.dims[0], result.changed_at.dims) == ("scan", ("z", "y", "x"))


@pytest.mark.parametrize("shape", [(1, 9, 9), (37, 30, 21), (35, 1100, 601)])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_every_level_reads_back_at_its_own_coordinates(tmp_path, shape, dtype):
    image = Image(
        tmp_path / "a" / "i.zarr",
        (2, *shape),
        16,
        (60, 2, 1, 1),
        (0, 10, 5, 0),
        ("second", "micrometer"),
        dtype,
    )
    z, y, x = np.ogrid[: shape[0], : shape[1], : shape[2]]

    def field(z, y, x):
        return (z + y + 3 * x if dtype == "float32" else (z + y + 3 * x) % 251).astype(dtype)

    image.create({})
    volume = field(10 + 2 * z, 5 + y, x)
    for index, slab in enumerate(image.slabs):
        image.write(1, index, volume[slab])
    assert np.array_equal(image.read(1, slice(shape[0] // 3, None, 2)), volume[shape[0] // 3 :: 2])
    for box in np.s_[:, 5:-1:3, 7::2], np.s_[-20:, 3::500, -3:], np.s_[:, 4:4, :]:
        assert np.array_equal(image.read_box(1, box), volume[box])
    for level, dataset in enumerate(
        zarr.open_group(image.path).attrs["ome"]["multiscales"][0]["datasets"]
    ):
        scale, origin = (step[step["type"]] for step in dataset["coordinateTransformations"])
        values = stored(image.path, "", level)[1]
        assert np.array_equal(open_array(image.path / dataset["path"])[1].read().result(), values)
        assert scale[0] == 60
        whole = tuple(
            slice(max(side - 1, 1)) for side in values.shape
        )  # An odd end is a partial mean.
        places = [o + s * i for o, s, i in zip(origin[1:], scale[1:], np.ogrid[whole], strict=True)]
        assert np.array_equal(values[whole], field(*places))


@pytest.fixture
def tall(tmp_path):
    """Three time points, three slabs, and rows that differ."""
    degrees = np.arange(90) * 6.0
    rows = [
        counts(degrees, 48, 1, 24.2, discs(48, 0.5 + row / 400, 0.02), seed=row)
        for row in range(140)
    ]
    return write_nxtomo(tmp_path / "s.nxs", np.concatenate(rows, axis=1), degrees)


@pytest.mark.parametrize("settings", [{}, {"bin": 2}, {"method": "cgls", "iterations": 3}])
def test_a_crop_equals_that_part_of_a_full_run(tall, tmp_path, settings):
    whole, factor = rebuilt(tall, **settings), settings.get("bin", 1)
    part = rebuilt(
        tall, tmp_path / "part", roi="50:130,6:40,18:48", rows="60:", frames="1:", **settings
    )
    expected = whole[1:, 60 // factor : 130 // factor, 6 // factor : 40 // factor, 18 // factor :]
    np.testing.assert_allclose(part, expected, atol=1e-5 * whole.max())


def test_a_rerun_does_only_missing_or_stale_work(tall, tmp_path, monkeypatch):
    expected, out, real = rebuilt(tall), tmp_path / "out", stage.Image.write_slab

    def fail_at_the_second_time_point(image, t, *arguments):
        if t == 1:
            raise RuntimeError("stopped")
        return real(image, t, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(stage.Image, "write_slab", fail_at_the_second_time_point)
        with pytest.raises(RuntimeError, match="stopped"):
            rebuilt(tall, out)
    assert not manifest(out)["complete"]
    written = len(list(out.glob("volumes.ome.zarr/s1/image/c.*")))
    assert np.array_equal(rebuilt(tall, out), expected)
    assert redone(out) == {"reconstruct": 9 - written}

    moved = tall.rename(tmp_path / "moved.nxs")
    (out / "volumes.ome.zarr/s0/image/c.2.1.0.0").unlink()
    assert np.array_equal(rebuilt(moved, out), expected)
    assert redone(out) == {"reconstruct": 1}

    assert not np.array_equal(rebuilt(moved, out, center=20), expected)
    assert redone(out) == {"reconstruct": 9}

    degrees = np.arange(90) * 6.0
    write_nxtomo(moved, counts(degrees, 48, 140), degrees)
    replaced = rebuilt(moved, out, center=20, overwrite=True)
    assert np.array_equal(replaced, rebuilt(moved, center=20))


def test_reading_the_same_file_another_way_makes_its_blocks_stale(tmp_path):
    random = np.random.default_rng(0)
    np.savez(tmp_path / "s.npz", a=random.random((16, 16, 24)), b=random.random((16, 16, 24)))
    settings = {"angles": "0:170", "values": "attenuation", "center": 11.5}
    rebuilt(tmp_path / "s.npz", datasets="data=a", **settings)
    for index, way in enumerate([{}, {"sinograms": True}]):
        way |= settings | {"datasets": "data=b"}
        fresh = rebuilt(tmp_path / "s.npz", tmp_path / f"fresh{index}", **way)
        assert np.array_equal(rebuilt(tmp_path / "s.npz", **way), fresh)


def test_a_repeated_run_does_nothing_and_lost_labels_are_remade(pin, labelled, labelled_copy):
    tomo4d.run(**pin_settings(pin, labelled_copy), steps=STEPS)
    assert redone(labelled_copy) == {}
    shutil.rmtree(labelled_copy / IMAGES[3])
    tomo4d.run(**pin_settings(pin, labelled_copy), steps=STEPS)
    assert redone(labelled_copy) == {"refine": 1}
    assert np.array_equal(stored(labelled_copy, IMAGES[3]), stored(labelled, IMAGES[3]))


def test_new_volumes_under_old_labels_are_pointed_out(pin, labelled_copy):
    tomo4d.reconstruct(
        pin / "series.nxs", labelled_copy, reference=pin / "reference.nxs", center=47
    )
    assert "earlier volumes" in manifest(labelled_copy)["warnings"][-1]
    assert "refined" not in tomo4d.open(labelled_copy)


def test_an_out_refuses_another_scan_another_grid_and_a_second_run(tall, tmp_path):
    before, out = rebuilt(tall), tmp_path / "s.out"
    with pytest.raises(tomo4d.InputError, match="another scan"):
        rebuilt(write_nxtomo(tmp_path / "other.nxs"), out)
    with pytest.raises(tomo4d.InputError, match="other --rows"):
        rebuilt(tall, rows="0:5")
    with Workspace(out).locked(), pytest.raises(tomo4d.InputError, match="Another run"):
        rebuilt(tall)
    assert manifest(out)["complete"]
    assert np.array_equal(stored(out), before)
