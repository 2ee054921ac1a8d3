"""What lies outside the scanned circle is neither labelled as a material nor counted."""

import json

import numpy as np
import pytest
from scipy import ndimage

import tomo4d
from tests.objects import ball, find
from tests.scans import DARK, DEGREES, FLAT, counts, level, manifest, said, write_exchange
from tests.test_measure import column, measured, stored, table
from tomo4d.kernels.objects.runs import Runs
from tomo4d.kernels.objects.sample import find_air
from tomo4d.kernels.scanned import ScannedField, masked_field
from tomo4d.simulate.ellipses import Ellipse, picture

SIDE = 64
FIELD = ScannedField((SIDE, SIDE), (31.5, 31.5), SIDE / 2)


def disc(center, radius, shape=(SIDE, SIDE)):
    return ball((1, *shape), (0, *center), radius)[0]


def sponge(seed, shape, share=0.3):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2)
    return noise > np.quantile(noise, 1 - share)


def test_a_field_is_its_circle_in_any_box():
    random = np.random.default_rng(0)
    for _ in range(40):
        shape, center, radius = random.integers(4, 30, 2), random.uniform(-4, 30, 2), 17.3
        field, circle = (
            ScannedField(tuple(shape), tuple(center), radius),
            disc(center, radius, shape),
        )
        assert (field.mask == circle).all()
        assert (field.rim == circle & ~ndimage.binary_erosion(circle)).all()
        volume = random.integers(3, size=(2, *shape))
        found, expected = (
            Runs.of(volume).within(field.spans, 1),
            Runs.of(np.where(circle, volume, 1)),
        )
        assert all(map(np.array_equal, found, expected, strict=True))


@pytest.mark.parametrize("blank", [0, -1024, np.nan])
@pytest.mark.parametrize(
    ("shape", "center", "radius"),
    [
        ((64, 64), (31.5, 31.5), 32),
        ((65, 65), (32, 32), 30.9),
        ((64, 64), (32, 32), 32),
        ((200, 200), (99.5, 99.5), 90),
        ((40, 56), (47.5, 39.5), 48),
    ],
)
def test_another_programs_mask_is_found(shape, center, radius, blank):
    circle = disc(center, radius, shape)
    slices = np.where(circle, np.random.default_rng(0).normal(size=(3, *shape)), blank)
    assert (masked_field(slices, labelled=False).mask == circle).all()


def test_a_background_or_a_sample_is_not_a_mask():
    noise, square = np.random.default_rng(0).normal(size=(3, SIDE, SIDE)), np.zeros((SIDE, SIDE))
    square[3:-3, 3:-3] = 1
    drawn, half = np.ones_like(noise) * FIELD.mask, np.arange(SIDE) > 9
    for slices in (
        noise,
        noise * disc((31.5, 31.5), 24),
        noise * square,
        noise * half,
        drawn,
        0 * noise,
    ):
        assert masked_field(slices, labelled=False) is None
    pores = sponge(0, noise.shape)
    for labels in pores, ~pores * disc((31.5, 31.5), 29), drawn * disc((31.5, 31.5), 20):
        assert masked_field(labels, labelled=True) is None
    assert (masked_field(~pores * FIELD.mask, labelled=True).mask == FIELD.mask).all()


def test_the_rim_is_no_surface_and_cuts_objects(tmp_path):
    shape, radius = (24, SIDE, SIDE), 8
    on_rim = 31.5 + 32 / 2**0.5
    volume = ball(shape, (12, 30, 30), radius) | ball(shape, (12, on_rim, on_rim), radius)
    found = find(tmp_path, np.where(FIELD.mask, volume, 255), 16, field=FIELD, classes=2)
    assert found.totals["voxels"] == [(~volume & FIELD.mask).sum(), (volume & FIELD.mask).sum()]
    assert found.shapes["cut"].tolist() == [True, False, True]
    z, y, x = np.random.default_rng(0).normal(size=(3, 10**5))
    y, x = (on_rim - 31.5 + radius * axis / np.sqrt(z * z + y * y + x * x) for axis in (y, x))
    areas = 4 * np.pi * radius**2 * np.array([1, np.mean(np.hypot(y, x) < 32)])
    assert found.shapes["areas"][1:] == pytest.approx(areas, rel=0.08)
    assert found.totals["area"] == pytest.approx([found.shapes["areas"][1:].sum()] * 2)


def test_air_beside_a_sample_that_sticks_out_is_told_from_pores_and_from_a_matrix():
    wide, pores = (
        ScannedField(FIELD.shape, FIELD.center, 32, True),
        sponge(1, (5, SIDE, SIDE), 0.15),
    )
    aside, grain = ~pores & disc((31.5, 45), 30), np.ones_like(pores) & disc((31.5, 31.5), 9)
    for solid, levels, air in [
        (aside, (0, 1), 0),
        (aside, (1, 2), None),
        (~pores, (0, 1), None),
        (grain, (0, 1), 0),
        (grain, (1, 2), None),
    ]:
        classes = solid.astype(np.uint8)
        assert find_air(classes, np.take(levels, classes), wide) == air


def test_masked_labels_are_followed_measured_and_meshed_in_the_circle_only(tmp_path):
    whole = sponge(2, (16, SIDE + 9, SIDE))
    series = np.uint8([np.where(FIELD.mask, whole[:, 3 * t :][:, :SIDE], 200) for t in range(4)])
    out = tomo4d.mesh(stored(tmp_path, series, refine="learned"), reduce=1)
    run, result = manifest(out), tomo4d.open(out)
    assert [item["value"] for item in run["classes"]] == [0, 1] and "masked outside" in said(out)
    assert run["drift"] == [[0, -3 * t, 0] for t in range(4)]
    assert (result.scanned == FIELD.mask).all() and run["corner_label"] == 255
    assert ((result.refined == 255) == ~result.scanned).all()
    assert not result.changed_at.values[:, ~FIELD.mask].any()
    inside = result.refined.values[..., FIELD.mask]
    assert run["refined_voxels"] == (inside != series[..., FIELD.mask]).sum() < 0.001 * inside.size
    assert column(out, "classes", "fraction", 1) == pytest.approx(inside.mean(axis=(1, 2)))
    meshed = [row["volume"] for row in run["meshed"]["meshes"]]
    assert meshed == pytest.approx(column(out, "classes", "voxels"), rel=1e-3)


GRAINS = [
    Ellipse(x, y, r, r, 0.016) for x, y, r in [(7, 8, 6), (-12, -3, 5), (9, -13, 4), (26, 5, 6)]
]
WIDE = [Ellipse(0, 0, 50, 50, 0.008), *GRAINS]


@pytest.mark.parametrize(
    ("shapes", "axis", "turns", "options", "center", "radius"),
    [
        (GRAINS[:3], 36.5, 1, {}, 31.5, 32),
        (WIDE, 36.5, 1, {"bin": 2, "roi": ":,8:,8:"}, 11.5, 13.5),
        (WIDE, 8.5, 2, {}, 55.5, 55),
    ],
)
def test_a_scans_field_is_what_every_view_sees(
    shapes, axis, turns, options, center, radius, tmp_path
):
    degrees = np.arange(0, 180 * turns, 2.0)
    scan = write_exchange(tmp_path / "s.h5", counts(degrees, SIDE, 2, axis, shapes), degrees)
    scanned = tomo4d.open(
        tomo4d.reconstruct(scan, tmp_path / "out", center=axis, **options)
    ).scanned
    assert (scanned == disc((center, center), radius, scanned.shape)).all()


def test_a_wide_sample_behind_slits_has_its_true_fractions(tmp_path):
    images = counts(DEGREES, SIDE, 12, None, WIDE, seed=0)
    flats = level(FLAT, images)
    for stack in images, flats:
        stack[:, :3] = stack[..., :5] = DARK
    scan = write_exchange(tmp_path / "s.h5", images, flats=flats)
    out = tomo4d.run(scan, tmp_path / "out", classes=2, steps=50, center=31.5)
    field = manifest(out)["field"]
    assert 24 <= field["radius"] <= 27 and field["slices"][0] in (3, 4)
    scanned = (
        disc((31.5, 31.5), field["radius"]) & (np.arange(12) >= field["slices"][0])[:, None, None]
    )
    true = np.broadcast_to(picture(GRAINS, SIDE) / 0.016, scanned.shape)[scanned].mean()
    for made in out, tomo4d.refine(out, tmp_path / "again"):
        assert ((tomo4d.open(made).refined.values[0] == 255) == ~scanned).all()
        assert sum(column(made, "classes", "voxels")) == scanned.sum()
        assert column(made, "classes", "fraction") == pytest.approx([1 - true, true], abs=0.01)
        assert column(made, "objects", "touches_edge") == [1] * 5
        meshed = [row["volume"] for row in manifest(made)["meshed"]["meshes"]]
        assert meshed == pytest.approx(column(made, "classes", "voxels"), rel=1e-3)


def test_an_out_without_a_recorded_field_has_the_inscribed_circle(labelled_copy):
    run = manifest(labelled_copy)
    del run["field"], run["corner_label"]
    (labelled_copy / "run.json").write_text(json.dumps(run))
    rows = table(measured(labelled_copy, sample="all"), "classes")
    assert sum(row["voxels"] for row in rows) == 6 * 12 * disc((47.5, 47.5), 48, (96, 96)).sum()
    assert not tomo4d.open(labelled_copy).refined.values[..., 0, 0].any()  # the air's value


def test_an_export_brings_its_field_to_refine(labelled_copy, tmp_path):
    folder = tomo4d.export(labelled_copy, images="refined", roi=":4,:60,30:", format="tiff,hdf5")
    for name in "refined.tif", "series.h5":
        out = stored(tmp_path, None, volumes=folder / "export" / name, out=tmp_path / name[:3])
        assert (tomo4d.open(out).scanned == disc((47.5, 17.5), 48, (60, 66))).all()
