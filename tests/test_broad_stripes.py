import shutil

import numpy as np
import pytest
import scipy.io
from scipy.ndimage import gaussian_filter, gaussian_filter1d

import tomo4d
from tests.emulated_gpu import emulate
from tests.scans import DATA, needs_data
from tomo4d.kernels.corrections.broad_stripes import remove_broad_stripes
from tomo4d.kernels.corrections.field_of_view import extend
from tomo4d.simulate.ellipses import Ellipse, discs, sinogram

COLUMNS, CENTER = 256, 129.3
HALF_TURN = np.radians(np.arange(180.0))
TURNS = {
    "half": HALF_TURN + 292,
    "backwards": -np.radians(np.arange(181.0)),
    "golden": np.radians(np.arange(233) * 111.246 % 180),
    "over half": np.radians(np.arange(210.0)),
    "full": np.radians(np.arange(360.0)),
}
TUBES = [Ellipse(0, 0, r, r, step) for r, step in ((110, 0.005), (90, -0.003), (40, 0.003))]


def grains(reach, count):
    random = np.random.default_rng(0)
    places = reach * np.sqrt(random.random(count)) * np.exp(2j * np.pi * random.random(count))
    return [
        Ellipse(z.real, z.imag, *random.uniform(2, 8, 2), random.choice([-0.002, 0.002]))
        for z in places
    ]


SAMPLES = {
    "grains": discs(COLUMNS, 0.8, 0.005) + grains(85, 40),
    "wider than the field": discs(2 * COLUMNS, 1, 0.004) + grains(240, 100),
    "tubes": TUBES + grains(70, 15),
}


def noisy(exact):
    return np.random.default_rng(1).normal(exact, 0.01, (4, *exact.shape)).astype(np.float32)


def corrected(sinograms, angles, center=CENTER):
    result = sinograms.copy()
    remove_broad_stripes(result, center, angles)
    return result


def rings(offsets, angles):
    images = tomo4d.fbp(extend(offsets, 32), angles, CENTER + 32)[:, 32:-32, 32:-32]
    return images[:, np.hypot(*np.ogrid[-127.5:128, -127.5:128]) < 110].std()


@pytest.mark.parametrize("turn", TURNS)
@pytest.mark.parametrize("sample", SAMPLES)
def test_broad_stripes_go_and_clean_data_stays(sample, turn):
    angles = TURNS[turn]
    clean = noisy(sinogram(SAMPLES[sample], angles, COLUMNS, CENTER))
    stripes = gaussian_filter1d(np.random.default_rng(2).normal(0, 0.07, (4, 1, COLUMNS)), 5)
    striped = clean + stripes.astype(np.float32)
    assert np.array_equal(corrected(clean, angles), clean)
    assert rings(corrected(striped, angles) - clean, angles) < 0.7 * rings(striped - clean, angles)


@pytest.mark.parametrize("center_error", [-8, -3, -2, 1, 1.5])
def test_a_wrong_centre_is_not_taken_for_stripes(center_error):
    clean = noisy(sinogram(TUBES, HALF_TURN, COLUMNS, CENTER))
    assert np.array_equal(corrected(clean, HALF_TURN, CENTER + center_error), clean)


@pytest.mark.parametrize(
    "sample_at",
    [
        lambda t: [each._replace(x=each.x + 4 * t) for each in discs(COLUMNS, 0.8, 0.005)],
        lambda t: [*TUBES, Ellipse(30, 20, 15 + 10 * t, 15 + 10 * t, 0.003)],
    ],
)
def test_a_changing_sample_is_not_taken_for_stripes(sample_at):
    views = [sinogram(sample_at(a / np.pi), np.array([a]), COLUMNS, CENTER) for a in HALF_TURN]
    clean = noisy(np.concatenate(views))
    assert abs(corrected(clean, HALF_TURN) - clean).max() < 0.002


@pytest.mark.parametrize("seed", range(15))
def test_any_angles_and_centre_are_harmless(seed):
    random = np.random.default_rng(seed)
    angles = random.uniform(0, random.choice([2, 3.2, 4.7, 6.3, 40]), random.integers(1, 150))
    center = random.uniform(-5, 133)
    clean = noisy(sinogram(discs(128, 0.7), angles, 128, center))
    assert abs(corrected(clean, angles, center) - clean).max() < 0.02
    assert not corrected(0 * clean, angles, center).any()


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_gpu_code_gives_the_same(monkeypatch):
    striped = noisy(sinogram(TUBES, HALF_TURN, COLUMNS, CENTER))
    striped[1:, :, 150:170] += 0.05
    expected = corrected(striped, HALF_TURN)
    assert abs(expected - striped).max() > 0.02
    found = corrected(emulate(monkeypatch).asarray(striped), HALF_TURN).get()
    np.testing.assert_allclose(found, expected, atol=1e-4)


@needs_data
def test_no_ring_is_half_as_dark_as_the_dendrites():
    file = scipy.io.loadmat(DATA / "tomo_sinograms/RealDataDend.mat")
    angles, center = file["anglesRad"].ravel(), 628.3
    cleaned = corrected(tomo4d.remove_stripes(file["sinoRD"].T[None], center), angles, center)
    image = gaussian_filter(tomo4d.fbp(extend(cleaned, 300), angles, center + 300)[0], 4)
    y, x = np.ogrid[-929.5:930, -929.5:930]
    radius = np.hypot(x, y)
    dendrite, melt = np.percentile(image[radius < 330], [3, 50])
    # Below the axis, there is only melt this close to it.
    assert image[(y > 0) & (radius < 120)].min() > (dendrite + melt) / 2
