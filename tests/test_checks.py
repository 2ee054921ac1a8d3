"""A misread scan is refused by the name of its cause, and a sound one never is."""

import numpy as np
import pytest

import tomo4d
from tests.scans import (
    DARK,
    DATA,
    DEGREES,
    FLAT,
    counts,
    error,
    level,
    needs_data,
    rebuilt,
    said,
    truth,
    write_exchange,
    write_nxtomo,
)
from tests.test_tilt import balls, chords, scan_of
from tomo4d.kernels.consistency import Trial
from tomo4d.settings.tomography import ReconstructSettings
from tomo4d.simulate.ellipses import Ellipse, discs, sinogram
from tomo4d.tasks import trial
from tomo4d.tasks.plan import make_plan

SPARSE, GOLDEN = DEGREES[::3], np.arange(89) * 111.24612 % 180
SHUFFLED = np.random.default_rng(0).permutation(DEGREES)
WAVY = np.rint(level(FLAT, counts()) * (1 + 0.3 * np.sin(np.arange(128) / 5)))


def planned(scan, **settings):
    return make_plan(ReconstructSettings.checked({"scans": scan, "out": "unused", **settings}), [])


def grains(random, radius=45, count=6):
    places, sizes = random.uniform(-0.55, 0.55, (count, 2)), random.uniform(0.05, 0.3, (count, 2))
    return [Ellipse(*radius * at, *radius * r, 0.01) for at, r in zip(places, sizes, strict=True)]


@pytest.mark.parametrize("seed", range(4))
def test_a_still_sample_leaves_the_noise_and_shuffled_views_leave_far_more(seed):
    random = np.random.default_rng(seed)
    angles, center = np.sort(random.uniform(0, np.pi, 32)), random.uniform(60, 68)
    clean = sinogram(grains(random), angles, 128, center)
    views = Trial(clean + random.normal(0, 0.02, (4, 32, 128)), angles)
    fit = views.fit(angles, center, stripes=False)
    assert fit.ratio == pytest.approx(1, abs=0.25)
    assert views.fit(random.permutation(angles), center).ratio > 5


@pytest.mark.parametrize(
    ("true", "logged", "settings", "named"),
    [
        (SHUFFLED, DEGREES, {}, "out of order"),
        (np.sort(GOLDEN), GOLDEN, {}, "order of their angles"),
        (GOLDEN, np.sort(GOLDEN), {}, "golden-ratio order, 111.246°"),
        (DEGREES[np.argsort(np.arange(1, 181).astype(str))], DEGREES, {}, "alphabetical order"),
        (2 * DEGREES, DEGREES, {}, "about 360°, not 180°.*--angles 0:358"),
        (DEGREES, 2 * DEGREES, {}, "about 180°, not 360°.*--angles 0:179"),
        (DEGREES, DEGREES, {"angle_unit": "radians"}, "--angle-unit degrees"),
        (DEGREES, DEGREES, {"angles": "0:3.124"}, "in radians"),
        (DEGREES, DEGREES, {"center": 55}, "column 63.5, and not --center 55"),
        (DEGREES, DEGREES, {"values": "attenuation"}, "--values counts"),
        (np.r_[SPARSE, SPARSE[::-1]], np.r_[SPARSE, SPARSE], {}, "time point 1.*other direction"),
    ],
)
def test_the_cause_is_named_before_out_is_made(tmp_path, true, logged, settings, named):
    scan = write_nxtomo(tmp_path / "s.nxs", counts(true, seed=0), logged)
    with pytest.raises(tomo4d.InputError, match=named):
        rebuilt(scan, **settings)
    assert not (tmp_path / "s.out").exists()
    assert planned(scan, check=False, **settings).series.frames


@pytest.mark.parametrize(
    ("flats", "named"), [(counts()[:1], "projection 0"), (WAVY, "another beam")]
)
def test_wrong_flats(tmp_path, flats, named):
    with pytest.raises(tomo4d.InputError, match=f"{named}.*--flats"):
        planned(write_exchange(tmp_path / "s.h5", counts(seed=0), flats=flats))


def test_line_integrals_beside_placeholder_flats(tmp_path):
    images = np.float32(1e-3 - np.log((counts() - DARK) / (FLAT - DARK)))
    scan = write_exchange(tmp_path / "s.h5", images, flats=level(1, images), darks=level(0, images))
    with pytest.raises(tomo4d.InputError, match="--values attenuation"):
        planned(scan)


@pytest.mark.parametrize(("true", "named"), [(-DEGREES, "other direction"), (2 * DEGREES, "360°")])
def test_a_reference_is_checked_alone_and_against_the_series(tmp_path, true, named):
    series = write_nxtomo(tmp_path / "s.nxs", counts(DEGREES[::9], seed=0), DEGREES[::9])
    reference = write_nxtomo(tmp_path / "r.nxs", counts(true, center=66, seed=1))
    with pytest.raises(tomo4d.InputError, match=f"r.nxs.*{named}.*--reference-angles"):
        planned(series, reference=reference)


@pytest.mark.parametrize(
    "degrees", [np.arange(150) * 1.19999, np.arange(170) * 1.0613, np.arange(90) * 2.0071]
)
@pytest.mark.parametrize("unit", ["degrees", "radians"])
def test_the_projections_tell_the_unit(tmp_path, degrees, unit):
    degrees = degrees if unit == "degrees" else np.r_[degrees, degrees + 180, degrees + 360] * 2
    logged = degrees if unit == "degrees" else np.radians(degrees)
    images = counts(degrees, rows=1, seed=0)
    np.savetxt(tmp_path / "angles.txt", logged)
    scan = write_nxtomo(tmp_path / "s.nxs", images, logged, unit=None)
    for settings in {}, {"angles": tmp_path / "angles.txt"}:
        assert planned(scan, **settings).series.scans[0].angles == pytest.approx(
            np.radians(degrees)
        )


def test_a_horizontal_axis_is_named_and_can_be_reconstructed(tmp_path):
    scan = write_exchange(tmp_path / "s.h5", counts(rows=48).mT)
    with pytest.raises(tomo4d.InputError, match="--axis horizontal"):
        rebuilt(scan)
    volume = rebuilt(scan, axis="horizontal")
    assert volume.shape == (1, 48, 128, 128)
    assert error(volume, truth()) < 0.1


def test_a_horizontal_axis_through_a_sample_that_varies_along_it(tmp_path):
    random = np.random.default_rng(0)
    layers = [counts(rows=4, shapes=grains(random), seed=seed) for seed in range(8)]
    with pytest.raises(tomo4d.InputError, match="--axis horizontal"):
        planned(write_exchange(tmp_path / "s.h5", np.concatenate(layers, axis=1).mT))


def test_a_misread_scan_can_be_looked_at_or_forced(tmp_path):
    scan = write_nxtomo(tmp_path / "s.nxs", counts(SHUFFLED, seed=0))
    assert "A run would be refused" in tomo4d.inspect(scan)
    assert (tomo4d.preview(scan, tmp_path / "preview") / "slice.png").exists()
    assert "agree with each other" in tomo4d.inspect(write_nxtomo(tmp_path / "sound.nxs"))
    assert rebuilt(scan, check=False).shape == (1, 3, 128, 128)
    assert "trial slice" not in said(tmp_path / "s.out")


@pytest.mark.parametrize("seed", range(12))
def test_samples_that_move_or_overhang_are_passed(tmp_path, seed):
    random = np.random.default_rng(seed)
    degrees = [SPARSE, 2 * SPARSE, GOLDEN, SPARSE[:35], SPARSE[::4], np.arange(60) * 9.0][seed % 6]
    radius = random.choice([45, 120])
    shapes = discs(2 * radius, 1, 0.4 / radius) + grains(random, radius)
    moves = random.normal(0, 5, len(shapes))
    views = [
        counts(
            [angle],
            rows=1,
            seed=number,
            shapes=[
                s._replace(x=s.x + move * number / len(degrees))
                for s, move in zip(shapes, moves, strict=True)
            ],
        )
        for number, angle in enumerate(degrees)
    ]
    plan = planned(write_nxtomo(tmp_path / "s.nxs", np.concatenate(views), degrees))
    assert "trial slice" in plan.series.scans[0].notes[-1]


@needs_data
@pytest.mark.parametrize(
    "name", ["tomo_raw/aps_tooth/tooth.h5", "tomo_raw/dls_savu_nxtomo/savu_repacked.nxs"]
)
def test_real_scans_pass_unless_their_range_is_doubled(name):
    assert "agree" in planned(DATA / name).series.scans[0].notes[-1]
    with pytest.raises(tomo4d.InputError, match="range is about 18"):
        planned(DATA / name, angles="0:360")


def test_a_long_series_costs_no_more_and_is_not_tried_twice(tmp_path, monkeypatch):
    read, real = [], trial.band_sinograms
    monkeypatch.setattr(trial, "band_sinograms", lambda *given: read.append(1) or real(*given))
    for number in range(9):
        write_nxtomo(tmp_path / f"{number}.nxs", counts(SPARSE, rows=1), SPARSE)
    for _ in range(2):
        planned(tmp_path / "*.nxs")
        assert len(read) == 3
    write_nxtomo(tmp_path / "8.nxs", counts(2 * SPARSE, rows=1), SPARSE)
    with pytest.raises(tomo4d.InputError, match=r"8\.nxs"):
        planned(tmp_path / "*.nxs")


@pytest.mark.parametrize("turned", [True, False])
def test_grains_that_fit_a_slice_either_way_still_show_the_axis(tmp_path, turned):
    views = chords(balls(96, 64, count=60), SPARSE[::2], 96, 64, 0, 33)
    scan = scan_of(tmp_path / "s.nxs", views.mT if turned else views, SPARSE[::2], seed=0)
    if turned:
        with pytest.raises(tomo4d.InputError, match="--axis horizontal"):
            planned(scan)
    else:
        assert "agree with each other" in planned(scan).series.scans[0].notes[-1]


@pytest.mark.parametrize("seed", range(3))
def test_stripes_that_drift_down_the_beam_are_no_horizontal_axis(tmp_path, seed):
    degrees = SPARSE[::2]
    stripes = 0.05 * np.sin((np.arange(64) + np.linspace(0, 12, len(degrees))[:, None]) / 2)
    views = chords(balls(64, 64, seed, count=5), degrees, 64, 64, 0, 33) + stripes[..., None]
    plan = planned(scan_of(tmp_path / "s.nxs", views, degrees, seed))
    assert "trial slice" in plan.series.scans[0].notes[-1]
