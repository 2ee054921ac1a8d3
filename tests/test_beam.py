"""Darks, exposures, a changing beam, slits and saturation, against the sample that was projected."""

import h5py
import numpy as np
import pytest
import tifffile

import tomo4d
from tests.scans import (
    DARK,
    DATA,
    DEGREES,
    FLAT,
    add,
    counts,
    error,
    inner_mean,
    level,
    manifest,
    needs_data,
    rebuilt,
    said,
    truth,
    write_exchange,
    write_nxtomo,
)
from tomo4d.io.scans.opening import open_scans
from tomo4d.kernels.corrections import air
from tomo4d.kernels.corrections.chain import Corrections
from tomo4d.kernels.corrections.slits import lit_in_flat, lit_in_projections
from tomo4d.settings.tomography import ScanSettings
from tomo4d.simulate.ellipses import Ellipse, discs, sinogram
from tomo4d.tasks.calibrate import calibrate
from tomo4d.tasks.exposure import Source

FULL_TURN = np.arange(0, 360.0, 2)
REFILLED = 1 - 0.4 * (np.arange(180) % 70) / 70


def integrals(shapes=None, degrees=DEGREES, center=None):
    return sinogram(discs(128, 0.8) if shapes is None else shapes, np.radians(degrees), 128, center)


def light(rows=3, **geometry):
    return np.exp(-np.repeat(integrals(**geometry)[:, None], rows, axis=1).astype(float))


def recorded(mean):
    return np.rint(mean).clip(0, 65535).astype("u2")


def transmission(folder, images, flats, darks, **logs):
    """What the calibration makes of a scan that has these logs."""
    path = write_exchange(folder / "s.h5", *map(np.float32, (images, DEGREES, flats, darks)))
    (scan,) = open_scans([str(path)], ScanSettings())
    vars(scan).update(logs)
    source = Source.calibrated(scan, "", folder, calibrate(scan, folder).result)
    return Corrections().clean(source.exposure(range(180)).read(np.arange(3)), np)[0].swapaxes(0, 1)


def test_a_dark_level_stands_in_for_empty_darks(tmp_path):
    true, flats = light(), np.full((2, 3, 128), 3100.0)
    found = transmission(tmp_path, 3000 * true + 100, flats, 0 * flats, dark_level=100.0)
    assert found == pytest.approx(true, rel=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_exposures_and_a_monitor_are_honoured(tmp_path, seed):
    random, true = np.random.default_rng(seed), light()
    offset, gain = random.uniform(90, 400, (3, 128)), random.uniform(0.9, 1.1, (3, 128))
    # Darks of one exposure are all offset. Two exposures show the current.
    current = random.uniform(500, 900, (3, 128)) * (seed % 2)
    times = [random.choice([0.01, 0.04], 180), random.uniform(0.01, 0.02, 4)]
    times.append(np.repeat([0.02, 0.02 + 0.03 * (seed % 2)], 2))
    beams = [200 * REFILLED, random.uniform(150, 200, 4), np.zeros(4)]
    images = [
        offset + t[:, None, None] * (current + 1000 * beam[:, None, None] * gain * seen)
        for t, beam, seen in zip(times, beams, (true, 1, 1), strict=True)
    ]
    names = "exposures", "flat_exposures", "dark_exposures", "monitor", "flat_monitor"
    logs = dict(zip(names, times + beams[:2], strict=True))
    assert transmission(tmp_path, *images, **logs) == pytest.approx(true, rel=2e-3)


def test_flats_without_a_monitor_reading_take_that_of_the_next_projection(tmp_path):
    true, flats = light(), np.full((2, 3, 128), 5100.0)
    images = 5000 * REFILLED[:, None, None] * true + 100
    found = transmission(tmp_path, images, flats, 0 * flats + 100, monitor=300 * REFILLED)
    assert found == pytest.approx(true, rel=1e-4)


@pytest.mark.parametrize(
    "beam",
    [REFILLED, np.random.default_rng(0).uniform(0.5, 1.3, 180), np.where(DEGREES == 50, 0.2, 1)],
    ids=["refilled", "flickering", "one dim view"],
)
def test_each_projection_is_levelled_by_its_air(tmp_path, clean, beam):
    scan = write_nxtomo(tmp_path / "s.nxs", counts(beam=beam))
    assert error(rebuilt(scan), clean) < 0.005


def test_a_crop_gets_the_levels_of_the_whole_though_its_own_rows_show_no_air(tmp_path):
    rows = [counts(rows=8, shapes=discs(128, fill), beam=REFILLED, seed=0) for fill in (0.8, 1.2)]
    scan = write_nxtomo(tmp_path / "s.nxs", np.concatenate(rows, axis=1))
    whole = rebuilt(scan)
    assert inner_mean(whole[:, :8], truth()) == pytest.approx(1, abs=0.02)
    assert np.array_equal(rebuilt(scan, tmp_path / "part", rows="11:14"), whole[:, 11:14])


def test_an_offset_scan_is_levelled_by_its_one_side_of_air(tmp_path):
    shapes = discs(128, 1.3)
    images = counts(FULL_TURN, center=24.3, shapes=shapes, beam=REFILLED, seed=0)
    volume = rebuilt(write_nxtomo(tmp_path / "s.nxs", images, FULL_TURN))
    assert inner_mean(volume, truth(208, shapes)) == pytest.approx(1, abs=0.015)


def air_of(profiles, seed, overhangs=False):
    noisy = profiles + np.random.default_rng(seed).normal(0, 0.01, (3, *profiles.shape))
    return air.find_air(noisy, np.ones((6, len(profiles)), bool), overhangs)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "shapes",
    [
        discs(128, 0.8),
        discs(128, 1.3),
        [Ellipse(30, 0, 40, 40, 0.01)],
        [Ellipse(0, 0, 100, 30, 0.01, np.pi / 2)],
        [Ellipse(0, 0, 1000, 20, 0.002, np.pi / 2), Ellipse(9, 4, 8, 8, 0.02)],
    ],
    ids=["in view", "wide", "passing a side", "passing both sides", "a plate"],
)
def test_a_sample_is_not_taken_for_a_changing_beam(shapes, seed):
    found = air_of(integrals(shapes), seed)
    assert found is None or not found.varies


def test_the_level_is_found_while_the_sample_passes_a_side():
    levels = -np.log(REFILLED)
    found = air_of(integrals([Ellipse(30, 0, 40, 40, 0.01)]) + levels[:, None], 0)
    assert found.varies
    assert found.levels == pytest.approx(levels, abs=0.015)


def test_a_monitor_that_only_adds_noise_is_undone():
    doses, steady = np.random.default_rng(0).normal(1, 0.02, 180), integrals(discs(128, 1.3))[None]
    levels = air.monitor_noise(steady + np.log(doses)[:, None], doses)
    assert levels == pytest.approx(np.log(doses), abs=0.005)
    assert air.monitor_noise(steady, doses) is None


def slits(first, last, size=128, shade=0.002, penumbra=3):
    at = np.arange(size)
    return np.clip(np.minimum(at - first, last - at) / penumbra + 1, shade, 1)


@pytest.mark.parametrize(
    ("flats", "shade"), [("shaded", 0.002), ("open", 0.002), (None, 0.002), (None, 0.5)]
)
def test_shaded_columns_are_left_out(tmp_path, flats, shade):
    beam, draw = 50_000 * slits(9, 122, shade=shade), np.random.default_rng(0).poisson
    images = recorded(draw(beam * light(center=66.3)) + DARK)
    open_beam = recorded(draw(beam if flats == "shaded" else 50_000, (20, 3, 128)) + DARK)
    scan = write_exchange(tmp_path / "s.h5", images, flats=open_beam)
    if not flats:
        with h5py.File(scan, "a") as file:
            del file["exchange/data_white"]
    volume = rebuilt(scan, values="counts")
    assert manifest(tmp_path / "s.out")["center"] == pytest.approx([66.3], abs=0.1)
    assert "the rest are left out" in said(tmp_path / "s.out")
    assert error(volume, truth()) < 0.055


def test_a_slit_beside_an_offset_axis_narrows_the_overlap(tmp_path):
    shapes, beam = discs(128, 1.3), FLAT * slits(14, 200)
    images = recorded(beam * light(shapes=shapes, degrees=FULL_TURN, center=30.3) + DARK)
    flats = recorded(beam + DARK) + level(0, images)
    volume = rebuilt(write_exchange(tmp_path / "s.h5", images, FULL_TURN, flats))
    assert error(volume, truth(volume.shape[-1], shapes)) < 0.06


def test_rows_without_beam_are_empty_and_do_not_disturb_the_rest(tmp_path, clean):
    beam, draw = FLAT * slits(17, 22, 26, 0.001, 1)[:, None], np.random.default_rng(0).poisson
    images = recorded(np.where(beam < FLAT, draw(beam * light(26)), beam * light(26)) + DARK)
    scan = write_exchange(tmp_path / "s.h5", images, flats=recorded(beam + DARK) + level(0, images))
    volume = rebuilt(scan)
    assert not volume[0, np.r_[:17, 23:26]].any()
    assert error(volume[0, 17:23], clean[0, 0]) < 0.005
    assert np.array_equal(rebuilt(scan, tmp_path / "part", rows="15:18"), volume[:, 15:18])
    with pytest.raises(tomo4d.InputError, match="--rows 17:23"):
        rebuilt(scan, tmp_path / "none", rows="2:9")


@needs_data
@pytest.mark.parametrize(("shade", "penumbra"), [(0.01, 4), (0.15, 25), (0.6, 10)])
def test_a_real_neutron_sinogram_with_shaded_edges(tmp_path, shade, penumbra):
    path = DATA / "tomo_sinograms/sinogram_360_neutron_image.tif"
    shaded = recorded(tifffile.imread(path) * slits(45, 470, 503, shade, penumbra))
    tifffile.imwrite(tmp_path / "s.tif", shaded)
    settings = {"angles": "0:360", "values": "counts", "sinograms": True}
    volume = rebuilt(tmp_path / "s.tif", **settings)
    assert manifest(tmp_path / "s.out")["center"] == pytest.approx([244.7], abs=0.4)
    inside = np.s_[..., 110:390, 110:390]
    assert error(volume[inside], rebuilt(path, tmp_path / "whole", **settings)[inside]) < 0.03


@pytest.mark.parametrize("kind", ["transmission", "attenuation"])
def test_slits_are_found_in_normalised_projections(kind):
    beam, draw = FLAT * slits(9, 122, shade=0.0005, penumbra=1), np.random.default_rng(0).poisson
    views = (draw(beam * light()[::30]) + 0.5) / (draw(beam, (3, 128)) + 0.5)
    lit = lit_in_projections(views if kind == "transmission" else -np.log(views), kind)
    assert 9 <= lit.columns[0] <= 11
    assert 120 <= lit.columns[-1] <= 122


@pytest.mark.parametrize(
    ("shapes", "center"),
    [
        (discs(128, 1.3, 0.02), 24.3),
        ([Ellipse(0, 0, 25, 25, 0.02)], 10),
        ([Ellipse(0, 0, 66, 66, 0.03), Ellipse(0, 0, 60, 60, -0.03), *discs(128, 0.4)], 63.5),
        ([Ellipse(45, 0, 25, 25, 0.1)], 63.5),
    ],
    ids=["offset", "a pin on an offset axis", "a tube at the edges", "a dense rod"],
)
def test_a_sample_at_the_edge_is_not_taken_for_a_slit(shapes, center):
    views = 5000 * light(shapes=shapes, degrees=np.arange(7) * 137.5, center=center)
    assert lit_in_projections(views, "counts") == (range(3), range(128))


def test_a_beam_that_falls_off_gently_is_kept_whole():
    bell = np.exp(-1.5 * np.linspace(-1, 1, 128) ** 2)
    assert lit_in_flat(FLAT * np.outer(bell**2, bell)) == (range(128), range(128))


@pytest.mark.parametrize("ceiling", [65535, 4095, 50_000])
def test_saturated_air_of_an_unknown_level_is_refused(tmp_path, ceiling):
    beam, draw = 0.9 * ceiling, np.random.default_rng(0).poisson
    images = recorded(draw(1.3 * beam * light()).clip(0, ceiling))
    flats = recorded(draw(beam, (3, 3, 128)))
    scan = write_exchange(tmp_path / "s.h5", images, flats=flats, darks=0 * flats)
    with pytest.raises(tomo4d.InputError, match=r"2\d% of the pixels .* are saturated"):
        rebuilt(scan)


def test_a_spell_of_saturation_below_the_top_of_the_type_is_refused(tmp_path):
    beam = 3700 * np.where((DEGREES > 100) & (DEGREES < 120), 1.3, 1)[:, None, None]
    images = recorded(beam * light()).clip(0, 4095)
    scan = write_exchange(tmp_path / "s.h5", images, DEGREES, level(3700, images), level(0, images))
    with pytest.raises(tomo4d.InputError, match="saturated"):
        rebuilt(scan)


def test_a_shutter_that_opens_late_does_not_hide_the_centre(tmp_path):
    rebuilt(write_nxtomo(tmp_path / "s.nxs", counts(center=66, beam=DEGREES > 2, seed=0)))
    assert manifest(tmp_path / "s.out")["center"] == pytest.approx([66], abs=0.15)


def test_saturated_air_is_filled_in_where_the_exposures_give_its_level(tmp_path, clean):
    images = recorded(1.3 * 60_000 * light() + DARK)
    stack = np.concatenate([level(DARK, images), level(60_000 + DARK, images), images])
    keys = np.repeat([2, 1, 0], [3, 3, 180])
    scan = write_nxtomo(tmp_path / "s.nxs", stack, np.pad(DEGREES, (6, 0)), keys)
    with h5py.File(scan, "a") as file:
        file["entry/instrument/detector/count_time"] = np.where(keys, 1, 1.3)
    assert error(rebuilt(scan), clean) < 0.02
    assert manifest(tmp_path / "s.out")["repaired"]["saturated"] == (images == 65535).sum()


def test_a_saturated_patch_is_filled_in_but_a_hidden_sample_is_refused(tmp_path):
    dome = 60_000 * (1 - 0.3 * np.linspace(-1, 1, 128) ** 2)
    for name, shapes in ("dense", discs(128, 0.6)), ("faint", discs(128, 0.6, 0.001)):
        images = recorded(1.25 * dome * light(shapes=shapes))
        flats = recorded(dome) + level(0, images)
        write_exchange(tmp_path / f"{name}.h5", images, flats=flats, darks=0 * flats)
    volume = rebuilt(tmp_path / "dense.h5")
    assert error(volume, truth(128, discs(128, 0.6))) < 0.045
    assert "saturated pixels were filled in" in said(tmp_path / "dense.out")
    with pytest.raises(tomo4d.InputError, match="too much of the sample"):
        rebuilt(tmp_path / "faint.h5")


def test_saturated_flats_are_left_out_or_refused(tmp_path, clean):
    flats = level(FLAT, counts(), 4)
    flats[2] = 65535
    flats[:, 1, 50] = 65535
    assert error(rebuilt(write_exchange(tmp_path / "a.h5", flats=flats)), clean) < 0.005
    assert "saturated flats: number 2" in said(tmp_path / "a.out")
    dome = recorded(70_000 * (1 - 0.3 * np.linspace(-1, 1, 128) ** 2)) + level(0, counts())
    with pytest.raises(tomo4d.InputError, match=r"flats .* are saturated"):
        rebuilt(write_exchange(tmp_path / "b.h5", flats=dome))


def test_the_wall_of_a_tube_at_the_edge_is_no_slit(tmp_path):
    tube = [Ellipse(0, 0, 66, 66, 0.08), Ellipse(0, 0, 62, 62, -0.08), *discs(128, 0.8)]
    images = counts(shapes=tube, center=66.0, seed=0)
    (scan,) = open_scans([str(write_nxtomo(tmp_path / "s.nxs", images))], ScanSettings())
    assert calibrate(scan, tmp_path).result["lit"] == [[0, 3], [0, 128]]


def test_line_integrals_of_a_tube_are_not_taken_for_counts(tmp_path):
    tube = [Ellipse(0, 0, 68, 68, 0.03), Ellipse(0, 0, 57, 57, -0.03), *discs(128, 0.8)]
    np.save(tmp_path / "s.npy", np.repeat(integrals(tube, center=67)[:, None], 3, axis=1))
    with pytest.raises(tomo4d.InputError, match="--values"):
        open_scans([str(tmp_path / "s.npy")], ScanSettings(angles="0:179"))


def test_a_ceiling_shows_without_noise_where_the_flats_are_uneven(tmp_path):
    beam = 45_000 * np.linspace(0.95, 1.05, 128) * np.ones((2, 3, 1))
    images = recorded(np.minimum(1.3 * beam[0] * light(), 50_000))
    scan = write_exchange(tmp_path / "s.h5", images, DEGREES, recorded(beam))
    with pytest.raises(tomo4d.InputError, match="saturated"):
        rebuilt(scan)


def test_a_monitor_that_missed_a_reading_is_still_used(tmp_path):
    current = np.pad(200 * REFILLED, (6, 0), mode="edge")
    logged = np.where(np.arange(186) == 40, np.nan, current)
    scan = add(write_nxtomo(tmp_path / "s.nxs"), entry__control__data=logged)
    assert open_scans([str(scan)], ScanSettings())[0].monitor == pytest.approx(current[6:])
