"""Texture is not noise: the estimates, and the volumes that rest on them."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.transform import radon

import tomo4d
from tests.scans import manifest, stored, write_exchange
from tomo4d.kernels.center import find_center
from tomo4d.kernels.grey_levels import label_by_level
from tomo4d.kernels.methods import Method, Views, choose_smoothing
from tomo4d.kernels.metrics import psnr
from tomo4d.kernels.noise import projection_noise, slice_noise
from tomo4d.kernels.projector import WHOLE

SIZE, NOISE = 65, 0.005
Y, X = np.indices((SIZE, SIZE)) - SIZE // 2
INSIDE = np.hypot(Y, X) < 28


def foam(seed, rows=6):
    """Walls and bubbles of a few voxels."""
    field = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(rows, SIZE, SIZE)), 1.2
    )
    return np.float32(0.05 * ndimage.gaussian_filter(1.0 * (field > 0), 0.6) * INSIDE)


def scanned(volume, degrees, noise=NOISE):
    exact = np.stack([radon(plane, degrees).T for plane in volume])
    grain = np.random.default_rng(len(degrees)).normal(0, noise, exact.shape)
    return Views(np.float32(exact + grain), np.radians(degrees), SIZE // 2)


def half_turn(count):
    return np.arange(count) * 180 / count


def solved(name, views, guides=(), size=SIZE, wide=False):
    smoothing = choose_smoothing(Method("tv", size, WHOLE, wide_sample=wide), views)
    method = Method(name, size, WHOLE, wide_sample=wide, smoothing=smoothing)
    return method.with_margin(views, guides)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "degrees",
    [half_turn(12), half_turn(200), 2 * half_turn(30), -half_turn(20), np.arange(40) * 111.246],
    ids=["sparse", "dense", "full turn", "backwards", "golden"],
)
def test_the_noise_of_projections_is_found_under_texture(seed, degrees):
    sinograms, angles, _ = scanned(foam(seed, 12), degrees)
    assert np.diff(sinograms, 2).std() / 6**0.5 > 3 * NOISE
    assert projection_noise(sinograms, angles) == pytest.approx(NOISE, rel=0.25)


def test_motion_is_not_taken_for_noise():
    places = 32 + np.random.default_rng(0).normal(0, 3, (24, 1))
    blobs = np.exp(-((np.arange(SIZE) - places) ** 2) / 200)
    sinograms = blobs + np.random.default_rng(1).normal(0, NOISE, (4, 24, SIZE))
    assert projection_noise(sinograms, np.radians(half_turn(24))) == pytest.approx(NOISE, rel=0.15)


def test_the_noise_of_slices_is_found_beside_texture_and_masks():
    textured = foam(0) * (X < 5)
    noisy = (textured + np.random.default_rng(0).normal(0, 0.001, textured.shape)) * INSIDE
    assert slice_noise(noisy) == pytest.approx(0.001, rel=0.25)
    assert slice_noise(np.ones((2, 3, 3))) == 0


def test_an_unchanged_texture_is_as_sharp_as_its_reference_allows(tmp_path):
    volume, paths = foam(1), []
    for count in 12, 150:
        views = scanned(volume, half_turn(count))
        counts = np.float32(100 + 9900 * np.exp(-views.sinograms)).swapaxes(0, 1)
        paths.append(write_exchange(tmp_path / f"{count}.h5", counts, half_turn(count)))
    out = tomo4d.reconstruct(paths[0], tmp_path / "out", reference=paths[1])
    least_squares = Method("cgls", SIZE, WHOLE)(views)
    assert manifest(out)["reference_match"][0][0]["used"]
    ours, theirs = (psnr(volume[:, INSIDE], v[:, INSIDE]) for v in (stored(out)[0], least_squares))
    assert ours > theirs - 0.5


@pytest.mark.parametrize(
    "change",
    [lambda v: v * (np.hypot(Y - 5, X + 8) > 6), lambda v: v + 0.01 * np.exp(-(X**2 + Y**2) / 150)],
    ids=["a pore opens", "a stain spreads"],
)
def test_a_change_in_a_texture_is_found_and_the_rest_kept(change):
    before = foam(2)
    after = np.float32(change(before))
    views = scanned(after, half_turn(14))
    guided = psnr(after, solved("guided", views, [before]))
    assert guided > 3 + max(psnr(after, before), psnr(after, solved("tv", views)))


def test_a_change_is_found_in_a_texture_that_is_wider_than_the_field():
    before, field = foam(3), slice(12, -12)
    pore = np.hypot(Y - 3, X + 4) < 6
    sinograms, angles, center = scanned(before * ~pore, half_turn(14))
    views = Views(sinograms[..., field], angles, center - 12)
    found = solved("guided", views, [before[:, 2:-2, 2:-2]], size=41, wide=True)
    assert abs(found[:, pore[2:-2, 2:-2]].mean()) < 0.2 * before[:, pore].mean()


def test_a_small_streaky_part_is_a_class_of_its_own():
    y, x = np.indices((160, 160)) - 80
    true = np.tile(1 * (np.hypot(y, x) < 50) + (np.hypot(y - 5, x) < 9), (2, 1, 1))
    grain = np.random.default_rng(0).normal(size=true.shape) * np.float32([0.01, 0.01, 0.4])[true]
    found = label_by_level(np.float32([0, 1, 7])[true] + grain, 3)
    assert np.mean(found == true) > 0.99
    assert np.mean(found[true == 2] == 2) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_the_axis_is_found_from_few_views_of_a_texture(seed):
    sinograms, angles, center = scanned(foam(seed, 1), half_turn(9))
    found = find_center(np.pad(sinograms, [(0, 0), (0, 0), (7, 0)]) + 0.1, angles)
    assert found.sure
    assert found.center == pytest.approx(center + 7, abs=0.2)


def test_few_views_of_a_wide_texture_take_the_references_axis(tmp_path):
    volume, paths = foam(1, 2), []
    for count in 9, 200:
        seen = scanned(volume, half_turn(count)).sinograms[..., 10:-14]
        counts = np.float32(100 + 9900 * np.exp(-seen)).swapaxes(0, 1)
        paths.append(write_exchange(tmp_path / f"{count}.h5", counts, half_turn(count)))
    said = manifest(tomo4d.reconstruct(paths[0], tmp_path / "out", reference=paths[1]))
    assert (said["center"], said["center_sure"]) == (pytest.approx([22], abs=0.2), [False])
