"""What version 0.4.0 stored opens whole, and can be continued."""

import numpy as np
import pytest
import tifffile
import zarr

import tomo4d
from tests.scans import manifest, stored
from tests.stores import everything_in, harm, made_by_0_4, opened, refused, validate
from tomo4d.io.config import read_config
from tomo4d.io.painting import open_painting

PATHS = {
    "volumes": "volumes.ome.zarr",
    "reference": "reference.ome.zarr",
    **{name: f"volumes.ome.zarr/labels/{name}" for name in ("segmentation", "refined")},
    **{name: f"volumes.ome.zarr/{name}" for name in ("denoised", "confidence", "changed_at")},
}


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return made_by_0_4(tmp_path)


def test_an_out_opens_whole_and_is_not_changed_by_that(old):
    before, images = everything_in(old), opened(old / "out")
    assert images.keys() == PATHS.keys()
    for name, path in PATHS.items():
        assert np.array_equal(images[name].squeeze(), stored(old / "out", path).squeeze())
    result = tomo4d.open(old / "out")
    assert result.t.values.tolist() == [0, 4, 8]
    assert result.refined.classes == {"1": "air", "2": "metal", "3": "rust", "4": "pore"}
    assert everything_in(old) == before


def test_its_results_can_be_measured_meshed_and_exported(old):
    out, images = old / "out", opened(old / "out")
    tomo4d.measure(out, save_tracks=True)
    tomo4d.mesh(out, only=["metal"], triangles=1000)
    tomo4d.export(out, format="tiff")
    assert np.array_equal(tifffile.imread(out / "export/volumes.tif"), images["volumes"])
    assert opened(out).keys() == {*PATHS, "tracks"}


@pytest.mark.parametrize("how", ["lost", "cut", "zeroed"])
def test_its_damaged_shards_are_named(old, how):
    harm(old / "out/volumes.ome.zarr/s0/image/c.1.0.0.0", how)
    with pytest.raises(tomo4d.InputError, match=r"c\.1\.0\.0\.0"):
        opened(old / "out")


def test_its_settings_and_painting_continue_it(old):
    out, before = old / "out", opened(old / "out")
    model, painted = (
        (out / "model/model.safetensors").read_bytes(),
        tifffile.imread("pin/labels.tif"),
    )
    assert np.array_equal(open_painting(out / "painted.zarr", painted.shape, None), painted + 1)
    tomo4d.run(**read_config(old / "settings.yaml") | {"steps": 2})
    after = opened(out)
    assert np.corrcoef(after["reference"].ravel(), before["reference"].ravel())[0, 1] > 0.98
    assert after.keys() == PATHS.keys()
    assert [item["name"] for item in manifest(out)["classes"]] == ["air", "metal", "rust", "pore"]
    assert manifest(out)["meshed"]["options"]["triangles"] == 1000
    assert (out / "earlier/1/model/model.safetensors").read_bytes() == model


def test_its_model_gives_the_same_labels(old):
    before = opened(old / "out")
    again = opened(tomo4d.segment(old / "out", old / "again", model=old / "out/model"))
    inside = tomo4d.open(old / "again").scanned.values
    assert (again["segmentation"] == before["segmentation"])[..., inside].mean() > 0.999


def test_it_refuses_another_scan_under_the_same_name(old):
    (old / "pin/series.nxs").write_bytes((old / "pin/reference.nxs").read_bytes())
    refused(old / "out", "another scan", tomo4d.reconstruct, "pin/series.nxs", "out")


def test_invalid_levels_open_and_become_valid(old):
    out, labels = old / "wide", np.load(old / "wide.npy")
    with pytest.raises(RuntimeError, match="levels"):
        validate(out / "volumes.ome.zarr")
    assert np.array_equal(opened(out)["segmentation"], labels)
    tomo4d.refine("wide.npy", out)
    validate(out / "volumes.ome.zarr")
    coarser = zarr.open_array(out / "volumes.ome.zarr/labels/segmentation/s1")
    assert np.array_equal(coarser, labels[:, ::2, ::2, ::2])
