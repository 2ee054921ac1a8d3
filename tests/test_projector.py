import numpy as np
import pytest

import tomo4d
from tests.scans import error, inner_mean
from tomo4d.kernels.angles import angle_weights, missing_wedge
from tomo4d.kernels.arrays import limit_threads
from tomo4d.kernels.gridding.lane_fft import plan_fft, transform
from tomo4d.kernels.metrics import psnr
from tomo4d.kernels.projector import projector_for
from tomo4d.kernels.upsample import upsample
from tomo4d.simulate.ellipses import Ellipse, discs, picture, sinogram
from tomo4d.simulate.pin import Pin


def turn(count, span=np.pi):
    return np.arange(count) * span / count


@pytest.mark.parametrize("length", [8, 24, 40, 120, 256, 1200, 1536])
def test_lane_fft_matches_numpy(length):
    cells = np.random.default_rng(length).standard_normal((length, 2, 8)).astype(np.float32)
    expected, plan = (
        np.fft.ifft(cells[:, 0] + 1j * cells[:, 1], axis=0, norm="forward"),
        plan_fft(length),
    )
    transform(cells.ravel(), plan)
    found = cells[plan.place // 16]
    assert error(found[:, 0] + 1j * found[:, 1], expected) < 1e-6


@pytest.mark.parametrize("seed", range(12))
def test_backprojection_is_the_projector_transposed(seed):
    random = np.random.default_rng(seed)
    slices, count, columns = random.integers(1, [20, 50, 90])
    angles, size = random.uniform(-7, 7, count), columns + random.integers(9)
    projector = projector_for(np, angles, columns, random.uniform(0, columns - 1), size)
    x, y = (
        random.standard_normal((slices, size, size)),
        random.standard_normal((slices, count, columns)),
    )
    projected = projector.project(x)
    scale = np.linalg.norm(projected) * np.linalg.norm(y)
    assert abs(np.vdot(projected, y) - np.vdot(x, projector.backproject(y))) < 1e-5 * scale


@pytest.mark.parametrize("columns", [128, 129])
def test_projections_match_the_closed_form(columns):
    shapes, angles, center = discs(columns, 0.8), turn(50, 2 * np.pi) + 0.3, columns / 2 + 3.25
    found = tomo4d.project(picture(shapes, columns), angles, center)
    assert error(found, sinogram(shapes, angles, columns, center)) < 0.005


@pytest.mark.parametrize("count", [45, 180, 2047, 2048])
@pytest.mark.parametrize("span", [np.pi, 2 * np.pi])
@pytest.mark.parametrize("method", ["fbp", "upsampled", "cgls"])
def test_every_path_gives_the_true_attenuation(count, span, method):
    shapes, angles = discs(96), turn(count, span)
    measured = sinogram(shapes, angles, 96)[None]
    if method == "upsampled":
        measured, angles = upsample(measured, angles, 47.5, 2)
    found = (tomo4d.cgls if method == "cgls" else tomo4d.fbp)(measured, angles)
    assert inner_mean(found, picture(shapes, 96)) == pytest.approx(1, abs=0.005)


def test_fbp_is_no_worse_than_astra():
    astra = pytest.importorskip("astra")
    angles, shapes = turn(256), discs(256, 0.9)
    measured, expected = sinogram(shapes, angles, 256), picture(shapes, 256)
    geometry = astra.create_proj_geom("parallel", 1, 256, angles), astra.create_vol_geom(256, 256)
    theirs = astra.OpTomo(astra.create_projector("linear", *geometry)).reconstruct("FBP", measured)
    circle = np.hypot(*np.ogrid[-127.5:128, -127.5:128]) < 127
    assert error(tomo4d.fbp(measured, angles)[circle], expected[circle]) <= error(
        theirs[circle], expected[circle]
    )


def test_slices_do_not_depend_on_each_other_or_on_threads():
    measured = np.random.default_rng(0).random((19, 31, 50), np.float32)
    with limit_threads(1):
        alone = np.stack([tomo4d.fbp(one, turn(31)) for one in measured])
    measured[4] = np.nan
    with limit_threads(3):
        together = tomo4d.fbp(measured, turn(31))
    assert np.array_equal(np.delete(alone, 4, 0), np.delete(together, 4, 0))


def test_cgls_beats_fbp_on_few_angles_and_leaves_an_empty_slice_empty():
    shapes, angles = discs(96), turn(14)
    measured, expected = sinogram(shapes, angles, 96), picture(shapes, 96)
    found = tomo4d.cgls(np.stack([measured, 0 * measured]), angles)
    assert error(tomo4d.project(found[0], angles), measured) < 0.002
    assert error(found[0], expected) < error(tomo4d.fbp(measured, angles), expected)
    assert not found[1].any()


def test_both_ends_of_a_half_turn_share_one_weight():
    weights = np.degrees(angle_weights(np.radians(np.arange(181.0))))
    assert weights == pytest.approx([0.5, *[1] * 179, 0.5])
    shapes, angles = discs(128), np.radians(np.arange(181.0))
    measured = sinogram(shapes, angles, 128)
    assert error(tomo4d.fbp(measured, angles), tomo4d.fbp(measured[:-1], angles[:-1])) < 1e-3


def test_uneven_angles_are_weighted():
    shapes = [Ellipse(5, 3, 50, 12, 0.01, 0.6)]
    angles = np.radians(np.r_[0:90:0.5, 90:180])
    found = tomo4d.fbp(sinogram(shapes, angles, 128), angles)
    assert inner_mean(found, picture(shapes, 128)) == pytest.approx(1, abs=0.01)


def test_a_missing_wedge_is_not_loaded_onto_the_end_views():
    angles = np.radians(np.arange(136.0))
    assert np.degrees(angle_weights(angles)) == pytest.approx(np.ones(136))
    assert np.degrees(missing_wedge(angles)) == pytest.approx(44)


@pytest.mark.parametrize("kind", ["linear", "cubic"])
@pytest.mark.parametrize(
    "degrees",
    [np.r_[0:180:4], np.r_[0:181:4], np.r_[176:-1:-4], np.r_[270:360:4, 2:90:4], np.r_[0:360:4]],
)
def test_upsampled_projections_match_the_closed_form(kind, degrees):
    shapes, angles = [Ellipse(12, -7, 30, 18, 0.01, 0.4)], np.radians(degrees)
    found, dense = upsample(sinogram(shapes, angles, 128, 66.2)[None], angles, 66.2, 4, kind)
    assert np.degrees(np.diff(dense)) == pytest.approx(1, abs=1e-3)
    assert not missing_wedge(dense)
    assert error(found[0], sinogram(shapes, dense, 128, 66.2)) < 0.01


def test_upsampling_a_sparse_scan_gains_decibels():
    pin, angles = Pin(192, 2, seed=5), turn(24)
    measured = pin.sinograms(1, angles)
    plain, dense = tomo4d.fbp(measured, angles), tomo4d.fbp(*upsample(measured, angles, 95.5, 6))
    assert psnr(pin.volume(1), dense) > psnr(pin.volume(1), plain) + 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((10, 2, 32)), turn(10)), "10 angles but 2 projections"),
        ((np.ones((10, 32)), turn(10), 40), "off the detector"),
        ((np.ones((2, 32)), [0, np.nan]), "finite"),
        ((np.ones(32), [0]), "2 or 3 axes"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(tomo4d.InputError, match=message):
        tomo4d.fbp(*arguments)


def test_angles_that_look_like_degrees_bring_a_warning(recwarn):
    sinogram = np.ones((24, 16), np.float32)
    for radians in np.linspace(0, np.pi, 24), np.linspace(0, 40 * np.pi, 24), np.arange(24) * 1.94:
        tomo4d.fbp(sinogram, radians)
    assert not recwarn
    for degrees in np.arange(24) * 7.5, np.linspace(-180, 180, 24):
        with pytest.warns(UserWarning, match="must be radians"):
            tomo4d.fbp(sinogram, degrees)
