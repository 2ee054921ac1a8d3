"""A tilted axis, on closed-form projections of balls and on a real texture."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import tomo4d
from tests.scans import (
    DARK,
    DATA,
    FLAT,
    manifest,
    needs_data,
    opened,
    rebuilt,
    stored,
    write_nxtomo,
)
from tomo4d.kernels.corrections.tilt import upright
from tomo4d.tasks.survey import series_tilt
from tomo4d.tasks.trial import Sampler

DEGREES = np.arange(0, 180, 1.5)


def balls(rows, columns, seed=0, count=40):
    """Rows of x, y, z, radius and attenuation."""
    random, reach = np.random.default_rng(seed), 0.3 * columns
    low, high = [-reach, -reach, -rows / 2, 2, 0.005], [reach, reach, rows / 2, columns / 16, 0.02]
    return random.uniform(low, high, (count, 5))


def chords(sample, degrees, rows, columns, tilt, center):
    """Line integrals on a detector that is turned about the axis's point in its middle row."""
    down, across = ((np.arange(2 * n) - 0.5) / 2 for n in (rows, columns))
    down, across = np.broadcast_arrays(down[:, None] - (rows - 1) / 2, across - center)
    cosine, sine = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))
    u, z = across * cosine - down * sine, down * cosine + across * sine
    total, angles = np.zeros((len(degrees), *u.shape), np.float32), np.radians(degrees)[:, None]
    for x, y, height, radius, value in sample:
        near = abs(z - height) < radius
        aside = u[near] - x * np.cos(angles) - y * np.sin(angles)
        total[:, near] += (
            2 * value * np.sqrt((radius**2 - (z[near] - height) ** 2 - aside**2).clip(0))
        )
    return halved(total)


def halved(images):
    return images.reshape(len(images), images.shape[1] // 2, 2, -1, 2).mean(axis=(2, 4))


def volume_of(sample, rows, columns):
    z, y, x = np.ix_(*(np.arange(n) - (n - 1) / 2 for n in (rows, columns, columns)))
    return sum(
        value * np.clip(radius + 0.5 - np.sqrt((x - a) ** 2 + (y + b) ** 2 + (z - c) ** 2), 0, 1)
        for a, b, c, radius, value in sample
    )


def scan_of(path, integrals, degrees=DEGREES, seed=None, **options):
    mean = DARK + (FLAT - DARK) * np.exp(-integrals.astype(float))
    images = np.rint(mean) if seed is None else np.random.default_rng(seed).poisson(mean)
    return write_nxtomo(path, images.astype("u2"), degrees, **options)


def decibels_lost(tilted, level, true):
    """Away from the top and the bottom, where a tilted detector misses part of each slice."""
    errors = [np.square(volume[0] - true)[5:-5].mean() for volume in (tilted, level)]
    return 10 * np.log10(errors[0] / errors[1])


@pytest.mark.parametrize(
    ("tilt", "settings", "seed", "decibels"), [(2, {}, 0, 0), (-2, {"center": 49.8}, None, 1.3)]
)
def test_a_tilt_is_found_and_costs_little(tmp_path, tilt, settings, seed, decibels):
    """Without noise, what remains is the aliasing of the balls' sharp edges."""
    sample = balls(40, 96)
    views = {t: chords(sample, DEGREES, 40, 96, t, 49.8) for t in (tilt, 0)}
    scans = [scan_of(tmp_path / f"{t}.nxs", views[t], seed=seed) for t in views]
    volumes = [rebuilt(scan, method="fbp", **settings) for scan in scans]
    assert manifest(tmp_path / f"{tilt}.out")["tilt_degrees"] == pytest.approx(tilt, abs=0.05)
    assert manifest(tmp_path / f"{tilt}.out")["center"] == pytest.approx([49.8], abs=0.05)
    assert manifest(tmp_path / "0.out")["tilt_degrees"] == 0
    assert decibels_lost(*volumes, volume_of(sample, 40, 96)) < decibels


def texture_scans(name, degrees, tilts, rows=40, size=96):
    """The truth, and line integrals that are made and turned at twice its resolution."""
    grey = tifffile.imread(DATA / f"tomo_textures/{name}.tif")[: rows + 8, :size, :size]
    fine = ndimage.zoom(grey / np.float32(12_000), 2, order=1, grid_mode=True, mode="nearest")
    fine *= np.hypot(*np.ogrid[0.5 - size : size, 0.5 - size : size]) < 0.88 * size
    views = tomo4d.project(fine, np.radians(degrees)).swapaxes(0, 1) / 2
    true = halved((fine[::2] + fine[1::2])[4:-4] / 2)
    turned = (
        ndimage.rotate(views, tilt, (1, 2), reshape=False) if tilt else views for tilt in tilts
    )
    return true, [halved(images)[:, 4:-4] for images in turned]


@needs_data
def test_a_tilt_of_a_real_texture(tmp_path):
    true, scans = texture_scans("cement", DEGREES[::2], (2, 0), 24, 64)
    volumes = [
        rebuilt(scan_of(tmp_path / f"{n}.nxs", views, DEGREES[::2], seed=0), method="fbp")
        for n, views in enumerate(scans)
    ]
    assert manifest(tmp_path / "0.out")["tilt_degrees"] == pytest.approx(2, abs=0.2)
    assert decibels_lost(*volumes, true) < 1


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({"bin": 2}, {"chunks": (1, 40, 64), "compression": "gzip"}),
        ({"paganin": 20, "energy": 20, "distance": 20, "pixel_size": 1}, {}),
    ],
)
def test_a_crop_and_a_preview_of_a_tilted_scan_equal_the_whole(tmp_path, settings, options):
    views = chords(balls(40, 64), DEGREES[::2], 40, 64, 4, 30.2)
    scan, factor = (
        scan_of(tmp_path / "s.nxs", views, DEGREES[::2], 0, **options),
        settings.get("bin", 1),
    )
    whole = rebuilt(scan, **settings)
    assert manifest(tmp_path / "s.out")["tilt_degrees"] == pytest.approx(4, abs=0.2)
    for first in 0, 22:
        part = rebuilt(scan, tmp_path / str(first), rows=f"{first}:{first + 4}", **settings)
        assert np.array_equal(part, whole[:, first // factor : (first + 4) // factor])
    folder = tomo4d.preview(scan, tmp_path / "preview", row=10, **settings)
    assert np.array_equal(tifffile.imread(folder / "slice.tif"), whole[0, 10 // factor])


@pytest.mark.parametrize("tilt", [0, 1.5])
def test_a_sparse_series_of_a_leaning_sample(tmp_path, tilt):
    degrees, heights = np.arange(60) * 9.0, np.linspace(-24, 24, 13)
    leaning = [(0.3 * z, 10 - 0.4 * z, z, 9, 0.01) for z in heights] + list(balls(48, 96, count=10))
    scan = scan_of(tmp_path / "s.nxs", chords(leaning, degrees, 48, 96, tilt, 46), degrees, 0)
    out = tomo4d.reconstruct(scan, tmp_path / "out", method="fbp", rows="20:22")
    assert manifest(out)["tilt_degrees"] == pytest.approx(tilt, abs=0.3)
    given = tomo4d.reconstruct(scan, tmp_path / "given", method="fbp", rows="20:22", tilt=0)
    assert np.array_equal(stored(given), stored(out)) == (tilt == 0)


@pytest.mark.parametrize("seed", range(4))
def test_the_rotation_is_that_of_a_plane_wave(seed):
    random = np.random.default_rng(seed)
    tilt, center, (down, across) = (
        random.uniform(-0.1, 0.1),
        random.uniform(30, 50),
        random.uniform(-1, 1, 2),
    )
    heights, u = np.arange(41.0) - 20 + seed % 2 / 2, np.arange(80) - center
    cosine, sine = np.cos(np.arctan(tilt)), np.sin(np.arctan(tilt))
    z = heights[:, None, None]
    seen = np.cos(down * (z * cosine + u * sine) + across * (u * cosine - z * sine))
    found = upright(seen.astype(np.float32), heights, heights[12:-12], center, tilt)
    assert found[..., 8:-8] == pytest.approx(
        np.cos(down * z + across * u)[12:-12, :, 8:-8], abs=0.02
    )


def surveyed(folder, views, degrees, seed=0):
    """The tilt in degrees, and the centre."""
    (scan,) = opened(scan_of(folder / "s.nxs", views, degrees, seed))
    found = Sampler(folder).survey(scan, range(len(degrees)))
    return np.degrees(np.arctan(series_tilt([found], views.shape[1:]))), found["center"]


@pytest.mark.parametrize(
    ("rows", "columns", "views", "tilt", "seed"),
    [(16, 256, 20, 2, 0), (16, 256, 90, 5, 2), (48, 96, 40, -15, 1)],
)
def test_a_steep_tilt_or_a_low_detector(tmp_path, rows, columns, views, tilt, seed):
    degrees, center = np.arange(views) * 180 / views, columns / 2 + 2
    images = chords(balls(rows, columns, seed), degrees, rows, columns, tilt, center)
    assert surveyed(tmp_path, images, degrees) == pytest.approx((tilt, center), abs=0.3)


@pytest.mark.parametrize("seed", [24, 33])
def test_sparse_views_that_match_by_chance_give_no_tilt(tmp_path, seed):
    degrees = np.arange(12) * 14.0
    views = chords(balls(16, 128, seed, count=6), degrees, 16, 128, 0, 66)
    assert surveyed(tmp_path, views, degrees)[0] == 0
