"""Fitting a quota."""

import shutil

import numpy as np
import pytest
import xarray

import tomo4d
from tests.scans import counts, manifest, rebuilt, stored, write_nxtomo
from tomo4d.jobs.volumes import needs
from tomo4d.settings.volumes import RefineSettings
from tomo4d.simulate.ellipses import Ellipse, discs


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def again(pin, labelled, out, **settings):
    scans = {"scans": pin / "series.nxs", "reference": pin / "reference.nxs"}
    return tomo4d.run(**scans, out=out, model=labelled, **settings)


def test_uint16_takes_half_the_space_and_reads_as_the_same_values(pin, labelled, tmp_path):
    out = again(pin, labelled, tmp_path / "out", dtype="uint16")
    packed, exact = tomo4d.open(out), tomo4d.open(labelled)
    assert stored(out).dtype == np.uint16
    assert size(out / "volumes.ome.zarr") < 0.56 * size(labelled / "volumes.ome.zarr")
    assert abs(packed.volumes - exact.volumes).max() < 1e-3 * exact.volumes.max()
    assert abs(packed.denoised - exact.denoised).max() < 5e-3 * exact.volumes.max()
    assert (packed.refined == exact.refined).mean() > 0.9999
    alone = xarray.open_zarr(out / "volumes.ome.zarr", group="s0", consolidated=False).image
    assert np.array_equal(alone, packed.volumes)
    assert tomo4d.evaluate(out, labelled)["volumes"]["psnr_db"] > 70


def test_values_beyond_the_uint16_window_widen_it(tmp_path):
    faint = discs(128, value=2e-4)
    images = counts(rows=9, shapes=faint)
    images[:, 1:2] = counts(rows=1, shapes=[*faint, Ellipse(9, 9, 6, 6, 0.1)])
    scan, settings = write_nxtomo(tmp_path / "s.nxs", images), {"method": "fbp"}
    exact = rebuilt(scan, **settings)
    for _ in range(2):
        out = tomo4d.reconstruct(scan, tmp_path / "out", dtype="uint16", **settings)
        assert abs(tomo4d.open(out).volumes - exact).max() < 1e-4 * exact.max()
    assert manifest(out)["timings"]["reconstruct"] == {"seconds": 0, "blocks": 1, "reused": 1}


@pytest.mark.parametrize("deep_slabs", [True, False])
def test_labels_alone_are_made_without_storing_the_volumes(
    pin, labelled, tmp_path, monkeypatch, deep_slabs
):
    if not deep_slabs:
        monkeypatch.setattr("tomo4d.tasks.plan.slab_depth", lambda values: 8)
    out = again(pin, labelled, tmp_path / "out", keep="labels")
    result = tomo4d.open(out)
    assert {"volumes", "denoised"}.isdisjoint(result)
    assert (result.refined == tomo4d.open(labelled).refined).mean() > 0.999
    assert size(out / "volumes.ome.zarr") < 0.12 * size(labelled / "volumes.ome.zarr")
    assert manifest(out)["repaired"] == manifest(labelled)["repaired"]
    with pytest.raises(tomo4d.InputError, match="not kept"):
        tomo4d.segment(out, tmp_path / "again", model=labelled)
    assert needs(RefineSettings.checked({"volumes": out, "out": tmp_path / "again"})).disk > 0
    again(pin, labelled, out, keep="labels")
    assert all(t["blocks"] == t["reused"] for t in manifest(out)["timings"].values())
    assert np.allclose(tomo4d.open(again(pin, labelled, out)).volumes, stored(labelled), atol=0.3)


def test_volumes_that_are_there_already_are_not_thrown_away(pin, labelled, labelled_copy):
    again(pin, labelled, labelled_copy, keep="labels")
    assert np.array_equal(stored(labelled_copy), stored(labelled))
    assert "volumes" in tomo4d.open(
        again(pin, labelled, labelled_copy, keep="labels", dtype="uint16")
    )


def test_too_little_free_space_is_refused_before_any_work(
    pin, labelled, labelled_copy, tmp_path, monkeypatch
):
    little = shutil.disk_usage(tmp_path)._replace(free=size(labelled) - 2_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: little)
    with pytest.raises(tomo4d.InputError, match=r"free.*--keep"):
        again(pin, labelled, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    again(pin, labelled, tmp_path / "out", keep="labels")
    assert manifest(again(pin, labelled, labelled_copy))["complete"]  # What it holds is counted.
