import h5py
import numpy as np
import pytest

from tests.scans import DATA, needs_data
from tomo4d.kernels.center import Estimate, find_center
from tomo4d.kernels.center_series import first_view, follow
from tomo4d.simulate.ellipses import Ellipse, discs, sinogram

TIMES, VIEWS, AXIS = np.arange(8), 30, 47.3
SAMPLE, ERRATIC = discs(96, 0.65), AXIS + 2 * np.sin(TIMES**2)


def moved(x):
    return [each._replace(x=each.x + x) for each in SAMPLE]


def followed(sinograms, angles):
    own = [find_center(one[None], part) for one, part in zip(sinograms, angles, strict=True)]
    views = list(map(first_view, sinograms[:, 0], angles[:, 0], np.array(own)[:, 0], strict=True))
    return np.array(follow(own, views)).T


def scanned(sample_at, centers, rewinds=False):
    times = TIMES[:, None] + np.arange(VIEWS) / VIEWS
    angles = np.pi * (times % 1 if rewinds else times)
    exact = [
        [sinogram(sample_at(t), np.array([a]), 96, center)[0] for t, a in zip(*part, strict=True)]
        for center, *part in zip(centers, times, angles, strict=True)
    ]
    return followed(np.random.default_rng(0).normal(exact, 0.005), angles)


@pytest.mark.parametrize(
    ("sample_at", "rewinds"),
    [
        (lambda t: moved(1.2 * t - 5), False),
        (lambda t: moved(0.15 * t * t - 5), False),
        (lambda t: moved(0.15 * t * t - 5), True),
        (lambda t: moved(3 * (t > 4.5)), False),
        (lambda t: moved(3 * (t > 4.5)), True),
        (lambda t: [*SAMPLE, Ellipse(5 + t, -10, 3 + 1.5 * t, 3 + 1.5 * t, 0.02)], False),
    ],
)
def test_a_sample_that_moves_or_grows_is_not_a_drifting_axis(sample_at, rewinds):
    centers, _ = scanned(sample_at, np.full(8, AXIS), rewinds)
    assert len(set(centers)) == 1
    assert centers[0] == pytest.approx(AXIS, abs=0.1)


@pytest.mark.parametrize("speed", [0, 1.2])
@pytest.mark.parametrize("path", [0.2 * TIMES, 2.0 * (TIMES > 4), 2.0 * (TIMES == 4)])
def test_an_axis_that_moves_is_followed(path, speed):
    centers, _ = scanned(lambda t: moved(speed * (t - 4)), AXIS + path)
    assert centers == pytest.approx(AXIS + path, abs=0.2)


def test_an_erratic_axis_is_followed():
    assert scanned(lambda t: SAMPLE, ERRATIC)[0] == pytest.approx(ERRATIC, abs=0.1)


def test_motion_that_cannot_be_told_from_the_axis_is_in_the_error():
    centers, errors = scanned(lambda t: moved(1.2 * t - 5), np.full(8, AXIS), rewinds=True)
    assert (abs(centers - AXIS) < 2.5 * errors).all()


def test_the_error_covers_views_that_wobble():
    random, angles, scores = np.random.default_rng(1), np.arange(60) * np.pi / 60, []
    for _ in range(12):
        views = [sinogram(SAMPLE, np.array([a]), 96, random.normal(AXIS, 0.4))[0] for a in angles]
        found = find_center(random.normal([views], 0.005), angles)
        scores.append((found.center - AXIS) / found.error)
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 2


@pytest.mark.parametrize("seed", range(10))
def test_noise_is_no_drift_on_either_side_of_a_jump(seed):
    random = np.random.default_rng(seed)
    true, errors = 60 + 4.0 * (np.arange(40) >= 25), random.uniform(0.1, 0.3, 40)
    errors[random.choice(20, 3)] = np.inf
    own = list(map(Estimate, random.normal(true, errors.clip(0, 9)), errors, strict=True))
    found = follow(own, [first_view(np.zeros(128), 0, 60)] * 40)
    centers = np.array(found)[:, 0]
    assert centers == pytest.approx(true, abs=0.15)
    assert max(np.ptp(centers[:25]), np.ptp(centers[25:])) < 0.001


@needs_data
@pytest.mark.parametrize("views", [36, 72])
def test_the_gel_has_one_centre(views):
    with h5py.File(DATA / "tomo_4d/gel_phantom/gel_parallel.h5") as file:
        sinograms, degrees = file["exchange/data"][()], file["exchange/theta"][()]
    centers, errors = followed(
        sinograms.reshape(-1, views, 256), np.radians(degrees).reshape(-1, views)
    )
    assert len(set(centers)) == 1
    assert abs(centers[0] - 127.4) < min(0.1, 2 * errors[0])
