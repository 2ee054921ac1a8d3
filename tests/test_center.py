import numpy as np
import pytest
import tifffile

import tomo4d
from tests.scans import DEGREES, counts, error, manifest, rebuilt, said, stored, truth, write_nxtomo
from tomo4d.simulate.ellipses import Ellipse, discs, sinogram


@pytest.mark.parametrize(
    "degrees",
    [
        DEGREES + 0.5,
        DEGREES - 90,
        np.r_[270:360, 0:90],
        np.r_[0:181],
        np.r_[0:360],
        np.r_[0:180:7.5],
        np.arange(55) * 111.246 % 180,
    ],
)
def test_the_centre_is_found_whatever_the_angles(degrees):
    random, angles = np.random.default_rng(len(degrees)), np.radians(degrees)
    center = random.uniform(58, 70)
    measured = sinogram(discs(128, 0.8), angles, 128, center) + random.normal(
        0.3, 0.01, (len(angles), 128)
    )
    assert tomo4d.find_center(measured, angles) == pytest.approx(center, abs=0.25)


def test_an_axis_far_from_the_middle_is_found():
    angles = np.radians(DEGREES)
    assert tomo4d.find_center(
        sinogram(discs(128, 0.5), angles, 128, 88.5), angles
    ) == pytest.approx(88.5, abs=0.25)


@pytest.mark.parametrize("seed", [None, *range(5)])
def test_an_empty_field_gives_no_confident_answer(seed):
    with pytest.warns(UserWarning, match="unsure"):
        tomo4d.find_center(counts(shapes=[], rows=1, seed=seed)[:, 0], np.radians(DEGREES))


def test_an_unsure_centre_is_recorded_as_unsure(tmp_path):
    out = tomo4d.reconstruct(
        write_nxtomo(tmp_path / "s.nxs", counts(shapes=[], seed=0)), tmp_path / "out"
    )
    assert manifest(out)["center_sure"] == [False]
    assert "--center" in manifest(out)["warnings"][0]


@pytest.mark.parametrize("columns", [128, 129])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": "cgls"},
        {"bin": 2},
        {"roi": "0:2,30:77,51:110"},
        {"bin": 2, "roi": ":,31:77,51:110"},
    ],
)
def test_a_blob_lands_at_its_coordinates(tmp_path, columns, settings):
    middle, (x, y) = (columns - 1) / 2, (17.3, 9.6)
    blob = [Ellipse(x, y, radius, radius, 0.005) for radius in (2, 3, 4, 5, 6)]
    scan = write_nxtomo(
        tmp_path / "s.nxs", counts(columns=columns, rows=2, center=middle + 3.25, shapes=blob)
    )
    found = (
        tomo4d.open(tomo4d.reconstruct(scan, tmp_path / "out", center=middle + 3.25, **settings))
        .volumes[0, 0]
        .load()
    )
    found = found.where(np.hypot(found.x - middle - x, found.y - middle + y) < 13, 0)
    centroid = [float((found * axis).sum() / found.sum()) for axis in (found.x, found.y)]
    assert centroid == pytest.approx([middle + x, middle - y], abs=0.1)


def test_a_drifting_axis_is_followed_and_the_reference_has_its_own(tmp_path):
    centers, degrees = [62, 62.3, 62.7, 63, 66, 66.1], np.arange(6 * 60) * 3.0
    images = [
        counts(part, center=c, seed=n)
        for n, (part, c) in enumerate(zip(np.split(degrees, 6), centers, strict=True))
    ]
    series = write_nxtomo(tmp_path / "series.nxs", np.concatenate(images), degrees)
    reference = write_nxtomo(tmp_path / "reference.nxs", counts(center=69.4))
    out = tomo4d.reconstruct(series, tmp_path / "out", reference=reference)
    assert manifest(out)["center"] == pytest.approx(centers, abs=0.15)
    assert manifest(out)["reference_center"] == pytest.approx([69.4], abs=0.05)
    assert error(stored(out, "reference.ome.zarr"), truth()) < 0.04


def test_a_tilted_axis_is_reported_and_corrected(tmp_path):
    centers = 64 + np.tan(np.radians(4)) * (np.arange(60) - 29.5)
    volume = rebuilt(write_nxtomo(tmp_path / "s.nxs", counts(rows=60, center=centers)))
    assert manifest(tmp_path / "s.out")["tilt_degrees"] == pytest.approx(4, abs=0.1)
    assert "tilted" in said(tmp_path / "s.out")
    assert max(error(plane, truth()) for plane in volume[0]) < 0.04


@pytest.mark.parametrize(
    "settings", [{}, {"paganin": 20, "energy": 20, "distance": 20, "pixel_size": 1}]
)
def test_a_full_run_reproduces_the_preview(tmp_path, settings):
    scan = write_nxtomo(tmp_path / "s.nxs", counts(rows=7, center=70.5, seed=0))
    folder = tomo4d.preview(scan, tmp_path / "preview", **settings)
    assert np.array_equal(tifffile.imread(folder / "slice.tif"), rebuilt(scan, **settings)[0, 3])
    trials = sorted((folder / "center_sweep").iterdir())
    assert len(trials) == 9
    assert float(trials[4].stem.removeprefix("center_")) == pytest.approx(70.5, abs=0.1)
    for trial in trials[::4]:
        whole = rebuilt(scan, center=trial.stem.removeprefix("center_"), **settings)
        assert np.array_equal(tifffile.imread(trial), whole[0, 3])
