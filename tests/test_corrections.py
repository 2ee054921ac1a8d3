import numpy as np
import pytest

import tomo4d
from tests.scans import (
    DARK,
    DEGREES,
    FLAT,
    counts,
    error,
    inner_mean,
    level,
    manifest,
    rebuilt,
    said,
    truth,
    write_exchange,
    write_nxtomo,
)
from tomo4d.kernels.corrections.paganin import blur_length_px, paganin
from tomo4d.simulate.ellipses import Ellipse, discs, sinogram

OFF = {"remove_stripes": False, "remove_zingers": False, "level_air": False}
TUBE_AND_WIRE = [
    Ellipse(0, 0, 50, 50, 0.01),
    Ellipse(0, 0, 35, 35, -0.005),
    Ellipse(0, 0, 1.5, 1.5, 0.1),
]
CRACKED = [*discs(128, 0.8), Ellipse(-5, 20, 30, 0.5, -0.01, np.radians(20))]


@pytest.mark.parametrize("shapes", [None, TUBE_AND_WIRE, CRACKED])
@pytest.mark.parametrize("degrees", [DEGREES, DEGREES[::10]])
@pytest.mark.parametrize("seed", [None, 0])
def test_the_defaults_leave_clean_data_alone(tmp_path, shapes, degrees, seed):
    scan = write_nxtomo(tmp_path / "s.nxs", counts(degrees, shapes=shapes, seed=seed), degrees)
    corrected, plain = rebuilt(scan), rebuilt(scan, **OFF)
    assert error(corrected, plain) < 0.01
    assert corrected[..., 62:66, 62:66].mean() == pytest.approx(
        plain[..., 62:66, 62:66].mean(), rel=0.02
    )


def test_pixels_without_a_logarithm_are_mended_and_counted(tmp_path, clean):
    images = counts()
    flats = level(FLAT, images)
    flats[:, 1, 40] = DARK
    images[10, 1, 70], images[50, 1, 30], images[90, 1, 80] = 90, 0, 65535
    volume = rebuilt(write_exchange(tmp_path / "s.h5", images, flats=flats), center=63.5)
    assert error(volume[0, 1], clean[0, 1]) < 0.01
    assert np.array_equal(
        volume[0, ::2], rebuilt(write_exchange(tmp_path / "c.h5"), center=63.5)[0, ::2]
    )
    repaired = manifest(tmp_path / "s.out")["repaired"]
    assert repaired == {"blank": 0, "dead": 182, "saturated": 1, "zingers": 0}


def test_zingers_and_a_dropped_frame_are_removed(tmp_path):
    images, random = counts(rows=8, seed=0), np.random.default_rng(1)
    expected = rebuilt(write_nxtomo(tmp_path / "c.nxs", images))
    for n, row, column in random.integers(0, [180, 7, 127], (40, 3)):
        images[n, row : row + 2, column : column + 2] += 6000
    images[77] = DARK
    scan = write_nxtomo(tmp_path / "s.nxs", images)
    assert error(rebuilt(scan, remove_zingers=False), expected) > 3 * error(rebuilt(scan), expected)
    assert error(rebuilt(scan), expected) < 0.02
    assert "had no beam" in said(tmp_path / "s.out")


def test_bad_flats_and_darks_are_left_out_and_named(tmp_path, clean):
    flats, darks = level(FLAT, counts(), 10), level(DARK, counts(), 10)
    darks[[3, 7]], flats[0], flats[5, 1, 50] = FLAT, DARK, 60_000
    assert (
        error(rebuilt(write_exchange(tmp_path / "s.h5", flats=flats, darks=darks), **OFF), clean)
        < 1e-3
    )
    assert "not dark: number 3, 7" in said(tmp_path / "s.out")
    assert "little beam: number 0" in said(tmp_path / "s.out")


def test_flats_follow_a_fading_beam(tmp_path):
    keys = np.array([2, 1, *[*[0] * 60, 1] * 4])
    degrees, beam = 3.0 * np.maximum(np.cumsum(keys == 0) - 1, 0), np.linspace(1, 0.8, len(keys))
    images = counts(degrees, beam=beam)
    images[keys == 1], images[0] = counts(degrees, shapes=[], beam=beam)[keys == 1], DARK
    volumes = rebuilt(write_nxtomo(tmp_path / "s.nxs", images, degrees, keys), level_air=False)
    assert [inner_mean(volume, truth()) for volume in volumes] == pytest.approx([1] * 4, abs=0.01)


def test_air_is_brought_to_zero(tmp_path, clean):
    assert error(rebuilt(write_nxtomo(tmp_path / "s.nxs", counts(beam=0.68))), clean) < 0.005


def test_binning_bright_pixels_does_not_wrap(tmp_path):
    images = (counts(rows=2).astype(int) * 6).astype("u2")
    scan = write_exchange(
        tmp_path / "s.h5", images, flats=level(60_000, images), darks=level(600, images)
    )
    assert inner_mean(rebuilt(scan, bin=2), truth(64)) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("method", ["fbp", "cgls"])
def test_a_sample_wider_than_the_field_has_no_bright_rim(tmp_path, method):
    shapes = discs(128, 1.3)
    volume = rebuilt(write_nxtomo(tmp_path / "s.nxs", counts(shapes=shapes)), method=method)[0, 0]
    field = np.hypot(*np.ogrid[-63.5:64, -63.5:64]) < 63
    plain = tomo4d.fbp(sinogram(shapes, np.radians(DEGREES), 128), np.radians(DEGREES))
    expected = truth(128, shapes)[field]
    assert error(volume[field], expected) < min(0.12, error(plain[field], expected) / 3)


def noisy(shapes, center):
    exact = sinogram(shapes, np.radians(np.arange(360) / 2), 512, center)
    return exact + np.random.default_rng(3).normal(0, 0.005, exact.shape)


@pytest.mark.parametrize("kind", ["gain", "strong", "wide", "stuck", "flickering", "partial"])
def test_each_kind_of_stripe_goes(kind):
    random, expected = np.random.default_rng(4), noisy(discs(512, 0.85, 0.003), 259.2)
    striped, columns = expected.copy(), [70, 160, 201, 390]
    match kind:
        case "gain":
            striped += random.normal(0, 0.01, 512)
        case "strong":
            striped[:, columns] += [0.1, -0.08, 0.05, 0.2]
        case "wide":
            striped[:, 150:165] += 0.06
        case "stuck":
            striped[:, columns] = 0.2
        case "flickering":
            striped[:, columns] += random.normal(0, 0.2, (360, 4))
        case "partial":
            striped[100:280, columns] += 0.15
    assert error(tomo4d.remove_stripes(striped), expected) < 0.45 * error(striped, expected)


@pytest.mark.parametrize("opposite", ["darker", "wider", "flickering"])
def test_stripes_on_opposite_sides_are_not_taken_for_a_tube(opposite):
    expected = noisy(discs(512, 0.85, 0.003), 259)
    striped = expected.copy()
    striped[:, 159] += 0.1
    match opposite:
        case "darker":
            striped[:, 359] -= 0.1
        case "wider":
            striped[:, 359:368] += 0.1
        case "flickering":
            striped[:, 359] += np.random.default_rng(4).normal(0, 0.2, 360)
    left = tomo4d.remove_stripes(striped, 259) - expected
    assert np.sqrt(np.square(left).mean(axis=0)).max() < 0.02


@pytest.mark.parametrize("wall", [1, 8])
@pytest.mark.parametrize("center_error", [0, 0.6, 1.2])
def test_a_tube_with_fringes_is_kept_though_the_centre_is_off(wall, center_error):
    radius = 180.3
    tube = [Ellipse(0, 0, radius, radius, 0.01), Ellipse(0, 0, radius - wall, radius - wall, -0.01)]
    expected = noisy(tube, 259.2)
    expected[:, 1:-1] -= np.diff(expected.mean(axis=0), 2)
    assert abs(tomo4d.remove_stripes(expected, 259.2 + center_error) - expected).max() < 0.005


@pytest.mark.parametrize("axis", [0, 2])
def test_paganin_has_the_physical_gain(axis):
    wave = np.cos(2 * np.pi * np.arange(256) / 32)
    stack = np.moveaxis(
        np.broadcast_to(1 + 0.01 * wave[:, None, None], (256, 2, 40)), 0, axis
    ).astype(np.float32)
    found = np.moveaxis(paganin(stack, blur_length_px(20, 50, 100, 0.001)), axis, 0)
    assert (found[64:192, 0, 1] - 1) / 0.01 == pytest.approx(0.513 * wave[64:192], abs=0.002)


def test_paganin_reaches_across_slabs(tmp_path):
    wave = np.cos(2 * np.pi * np.arange(160) / 32)
    images = (
        DARK
        + (FLAT - DARK)
        * (1 + 0.01 * wave[:, None])
        * np.exp(-sinogram(discs(48), np.radians(DEGREES), 48))[:, None]
    )
    scan = write_exchange(tmp_path / "s.h5", images.astype(np.float32))
    settings = {"pixel_size": 1, "center": 23.5, **OFF}
    plain = rebuilt(scan, **settings)[0, 32:128].mean(axis=(1, 2))
    retrieved = rebuilt(scan, paganin=100, energy=20, distance=50, **settings)
    profile = retrieved[0, 32:128].mean(axis=(1, 2))
    assert profile - profile.mean() == pytest.approx(
        0.513 * (plain - plain.mean()), abs=0.02 * float(plain.std())
    )
    part = rebuilt(
        scan, tmp_path / "part", rows="60:70", paganin=100, energy=20, distance=50, **settings
    )
    assert np.array_equal(part, retrieved[:, 60:70])


def test_paganin_names_what_it_lacks(tmp_path):
    with pytest.raises(tomo4d.InputError, match="--distance and --pixel-size"):
        rebuilt(write_nxtomo(tmp_path / "s.nxs"), paganin=100, energy=20)
