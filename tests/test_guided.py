"""The iterative methods, and reconstruction with a reference."""

import numpy as np
import pytest
from scipy import ndimage

import tomo4d
from tests.scans import (
    counts,
    error,
    inner_mean,
    manifest,
    rebuilt,
    said,
    stored,
    truth,
    write_nxtomo,
)
from tomo4d.jobs.simulation import simulate_job
from tomo4d.kernels import shifts
from tomo4d.kernels.methods import Method, Views, choose_smoothing
from tomo4d.kernels.metrics import psnr
from tomo4d.kernels.projector import WHOLE
from tomo4d.settings.tomography import SimulateSettings
from tomo4d.simulate.ellipses import discs
from tomo4d.simulate.pin import Pin
from tomo4d.simulate.rock import Rock
from tomo4d.simulate.sample import State
from tomo4d.tasks.fitting import _SURE_MATCH

PIN, ANGLES = Pin(96, 16, seed=5), np.arange(16) * np.pi / 16


def scanned(state, angles=ANGLES, sample=PIN):
    exact = sample.sinograms(state, angles)
    noise = np.random.default_rng(0).normal(0, 0.01, exact.shape).astype(np.float32)
    return Views(exact + noise, angles, 47.5)


def solved(name, views, guides=()):
    smoothing = choose_smoothing(Method("tv", 96, WHOLE), views)
    return Method(name, 96, WHOLE, smoothing=smoothing)(views, guides)


def simulated(folder, **settings):
    small = {"columns": 96, "rows": 16, "frames": 3, "reference_projections": 144, "seed": 5}
    return simulate_job(SimulateSettings.checked({"out": folder, **small, **settings}))


def true_volumes():
    return np.stack([PIN.volume(time) for time in (0, 0.5, 1)]) / PIN.pixel_size_mm


@pytest.mark.parametrize("method", ["sirt", "tv", "guided"])
@pytest.mark.parametrize("degrees", [np.arange(0, 180, 4.0), np.arange(0, 360, 4.0)])
def test_every_method_has_the_true_scale_and_place(tmp_path, method, degrees):
    scan = write_nxtomo(tmp_path / "s.nxs", counts(degrees, center=66.75), degrees)
    dense = write_nxtomo(tmp_path / "r.nxs", counts(center=61.0))
    volume = rebuilt(scan, method=method, reference=dense, projections_per_frame=len(degrees))
    assert inner_mean(volume[0, 1], truth()) == pytest.approx(1, abs=0.02)
    assert error(volume[0, 1], truth()) < 0.08


def test_each_better_prior_gives_a_better_volume():
    views, true = scanned(0.3), PIN.volume(0.3)
    fbp, cgls, tv = (psnr(true, solved(name, views)) for name in ("fbp", "cgls", "tv"))
    guided = psnr(true, solved("guided", views, [PIN.volume(1)]))
    assert fbp + 3 < cgls < tv - 3 < guided - 6


def test_what_the_projections_contradict_is_not_painted_in():
    true, later = PIN.volume(0), PIN.volume(1)
    pores = (PIN.labels(1) == 3) & (PIN.labels(0) != 3)
    found = solved("guided", scanned(0), [later])
    assert abs((found - true)[pores].mean()) < 0.1 * abs((later - true)[pores].mean())


def test_another_sample_as_the_reference_falls_back_to_the_data():
    views, true = scanned(0.5), PIN.volume(0.5)
    misled = solved("guided", views, [Pin(96, 16, seed=6).volume(1)])
    assert psnr(true, misled) > psnr(true, solved("tv", views)) - 1.5


def test_two_references_each_guide_where_they_fit():
    true, views, half = PIN.volume(1), scanned(1), np.arange(96) < 48
    left, right = (np.where(side, true, np.roll(true, 3, 1)) for side in (half, ~half))
    both = psnr(true, solved("guided", views, [left, right]))
    assert both > 3 + max(psnr(true, solved("guided", views, [one])) for one in (left, right))


def test_repeated_angles_do_not_make_it_diverge():
    assert psnr(PIN.volume(1), solved("tv", scanned(1, np.tile(ANGLES, 12)))) > 25


@pytest.mark.parametrize("columns", [96, 384, 1536])
def test_the_right_reference_is_told_from_another_at_any_width(columns):
    sample = Rock(columns, 2, seed=5)
    measured = scanned(0.5, sample=sample).sinograms
    right, wrong = (
        shifts.match_projections(measured, one.sinograms(1, ANGLES), 0, ANGLES).correlation
        for one in (sample, Rock(columns, 2, seed=6))
    )
    assert wrong < _SURE_MATCH < right


@pytest.mark.parametrize("seed", range(6))
def test_a_shift_is_found_from_few_projections(seed):
    shift = tuple(np.random.default_rng(seed).uniform(-1, 1, 3) * (4, 7, 7))
    views = scanned(State(0.6, shift))
    match = shifts.match_projections(views.sinograms[2:14], PIN.sinograms(1, ANGLES), 2, ANGLES)
    assert match.shift == pytest.approx(shift, abs=0.2)


@pytest.mark.parametrize("axis", range(3))
def test_moving_a_parabola_is_exact(axis):
    place = np.indices((12, 12, 12), np.float32)[axis]
    moved = shifts.moved(place**2, 1.3, axis)
    assert moved[4:-2, 4:-2, 4:-2] == pytest.approx((place - 1.3)[4:-2, 4:-2, 4:-2] ** 2, abs=1e-4)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_remounted_reference_is_found_and_stored_where_it_was(tmp_path, when):
    folder = simulated(tmp_path / "pin", reference_shift="1.5,-4,2.3", reference_time=when)
    out = tomo4d.reconstruct(
        folder / "series.nxs", tmp_path / "out", reference=folder / "reference.nxs"
    )
    for (match,) in manifest(out)["reference_match"]:
        assert match["used"]
        assert match["shift"] == pytest.approx([-1.5, 4, -2.3], abs=0.25)
    assert psnr(true_volumes(), stored(out)) > 30
    as_mounted = PIN.volume(State(float(when == "after"), (1.5, -4, 2.3))) / PIN.pixel_size_mm
    assert psnr(as_mounted, stored(out, "reference.ome.zarr")[0]) > 30


def test_a_useless_reference_is_named_and_left_out(tmp_path):
    folder, other = simulated(tmp_path / "pin"), simulated(tmp_path / "rock", sample="rock")
    out = tomo4d.reconstruct(
        folder / "series.nxs", tmp_path / "out", reference=other / "reference.nxs"
    )
    alone = rebuilt(folder / "series.nxs", tmp_path / "tv", method="tv")
    assert psnr(true_volumes(), stored(out)) > psnr(true_volumes(), alone) - 0.3
    used = [match["used"] for (match,) in manifest(out)["reference_match"]]
    assert ("does not help" in said(out)) == (not all(used))


def test_a_box_and_slabs_give_the_values_of_the_whole(tmp_path, monkeypatch):
    folder = simulated(tmp_path / "pin", rows=36, frames=1)
    given = {"scan": folder / "series.nxs", "reference": folder / "reference.nxs"}
    whole = rebuilt(**given, out=tmp_path / "whole")
    assert np.array_equal(
        rebuilt(**given, out=tmp_path / "box", roi=":,10:50,30:90"), whole[..., 10:50, 30:90]
    )
    monkeypatch.setattr("tomo4d.tasks.plan._SLAB_VOXELS", 1)
    assert np.std(rebuilt(**given, out=tmp_path / "slabs") - whole) < 0.003 * whole.max()


def test_a_sample_wider_than_the_field_is_guided_too(tmp_path):
    shapes, degrees = discs(128, 1.25), np.arange(0, 180, 6.0)
    scan = write_nxtomo(tmp_path / "s.nxs", counts(degrees, shapes=shapes, seed=0), degrees)
    dense = write_nxtomo(tmp_path / "r.nxs", counts(shapes=shapes, seed=1))
    inner, true = np.s_[24:104, 24:104], truth(shapes=shapes)
    guided, cgls = (
        rebuilt(scan, tmp_path / m, reference=dense, method=m, center=63.5)[0, 1]
        for m in ("guided", "cgls")
    )
    assert np.std((guided - true)[inner]) < 0.6 * np.std((cgls - true)[inner])


def test_a_new_reference_makes_the_series_stale(tmp_path):
    first, second = simulated(tmp_path / "a"), simulated(tmp_path / "b", reference_time="before")
    for folder, reused in (first, 0), (first, 3), (second, 0):
        out = tomo4d.reconstruct(
            first / "series.nxs", tmp_path / "out", reference=folder / "reference.nxs"
        )
        assert manifest(out)["timings"]["reconstruct"]["reused"] == reused


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "guided"}, "needs --reference"),
        ({"method": "tv", "upsample": 2}, "takes no --upsample"),
        ({"interpolation": "udnn"}, "trained on the reference"),
    ],
)
def test_impossible_choices_are_refused_before_any_work(tmp_path, settings, message):
    with pytest.raises(tomo4d.InputError, match=message):
        tomo4d.reconstruct(write_nxtomo(tmp_path / "s.nxs"), tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options", [{}, {"roi": ":,40:60,50:80"}, {"method": "cgls"}])
def test_a_wrong_centre_shows_in_the_misfit(tmp_path, options):
    scan = write_nxtomo(tmp_path / "s.nxs", counts(seed=0))
    right, wrong = (
        manifest(
            tomo4d.reconstruct(scan, tmp_path / str(center), center=center, check=False, **options)
        )
        for center in (63.5, 69.5)
    )
    exact = -np.log((counts() - 100) / 9900)
    noise = np.std(-np.log((counts(seed=0) - 100) / 9900) - exact) / np.sqrt(np.mean(exact**2))
    assert right["noise"][0] == pytest.approx(noise, rel=0.25)
    assert right["misfit"][0] < 1.5 * noise < 0.7 * wrong["misfit"][0]


@pytest.mark.parametrize(("method", "doubted"), [("fbp", True), ("auto", False)])
def test_the_report_says_when_volumes_leave_out_what_was_measured(tmp_path, method, doubted):
    degrees = np.arange(0, 180, 15.0)
    scan = write_nxtomo(tmp_path / "s.nxs", counts(degrees, seed=0), degrees)
    out = tomo4d.reconstruct(scan, tmp_path / "out", method=method, upsample=1)
    assert ("leave out much" in (out / "report.html").read_text()) == doubted


def test_a_boundary_leaves_the_guide_for_a_fraction_of_a_voxel():
    """Shortly before the reference, pores are smaller by a third of a voxel in radius."""
    true, later = PIN.volume(0.88), PIN.volume(1)
    around = ndimage.binary_dilation(PIN.labels(1) == 3)
    found = solved("guided", scanned(0.88), [later])
    assert abs((found - true)[around].sum()) < 0.4 * abs((later - true)[around].sum())
