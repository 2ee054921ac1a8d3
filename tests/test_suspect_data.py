"""Data that reconstructs to something, but not to the sample: each is refused or pointed out."""

import h5py
import numpy as np
import pytest
import tifffile

import tomo4d
from tests.scans import (
    DARK,
    DEGREES,
    FLAT,
    counts,
    error,
    inner_mean,
    manifest,
    rebuilt,
    truth,
    write_exchange,
    write_nxtomo,
    write_tiffs,
)
from tomo4d.jobs.simulation import pin_settings
from tomo4d.simulate.ellipses import Ellipse, discs

TURNS, FULL_TURN = np.arange(5 * 60) * 3.0, np.arange(360.0)


def warnings(scan, **settings):
    return " ".join(
        manifest(tomo4d.reconstruct(scan, scan.with_suffix(".out"), **settings))["warnings"]
    )


@pytest.mark.parametrize(
    ("lost", "named", "others"),
    [(slice(120, 180), "time point 2", "0:2"), (slice(90, 150), "time points 1, 2", "3:5")],
)
def test_a_lost_beam_is_refused_and_does_not_move_the_centre(tmp_path, lost, named, others):
    beam = np.ones(300)
    beam[lost] = 0
    scan = write_nxtomo(tmp_path / "s.nxs", counts(TURNS, center=66.25, beam=beam, seed=0), TURNS)
    with pytest.raises(tomo4d.InputError, match=f"beam was off .* {named} .* --frames {others}"):
        rebuilt(scan)
    assert not warnings(scan, frames=others)
    assert manifest(tmp_path / "s.out")["center"] == pytest.approx([66.25] * 2, abs=0.1)


def test_a_stalled_stage(tmp_path):
    images = counts(np.minimum(TURNS, 500), shapes=[Ellipse(20, 5, 25, 20, 0.01)], seed=0)
    with pytest.raises(tomo4d.InputError, match=r"stalled in time points 2, 3, 4.* --frames 0:2"):
        rebuilt(write_nxtomo(tmp_path / "s.nxs", images, TURNS))


def test_a_log_that_restarts_while_the_stage_keeps_turning(tmp_path):
    with pytest.raises(tomo4d.InputError, match="kept turning"):
        rebuilt(write_nxtomo(tmp_path / "a.nxs", counts(TURNS, seed=0), TURNS % 180))
    assert not warnings(write_nxtomo(tmp_path / "b.nxs", counts(TURNS % 180, seed=0), TURNS % 180))


def test_an_opaque_sample(tmp_path):
    with pytest.raises(tomo4d.InputError, match="no counts"):
        rebuilt(write_exchange(tmp_path / "b.h5", counts(shapes=discs(128, 0.8, 0.15), seed=0)))


def test_a_centre_that_cannot_be_found_is_asked_for(tmp_path):
    degrees, shapes = DEGREES[:100], [Ellipse(25, -10, 30, 4, 0.02, 1), Ellipse(-30, 9, 3, 3, 0.1)]
    scan = write_nxtomo(tmp_path / "s.nxs", counts(degrees, center=70, shapes=shapes), degrees)
    found = manifest(tomo4d.reconstruct(scan, tmp_path / "in air"))["center"]
    assert found == pytest.approx([70], abs=0.2)  # By its centre of mass.
    shapes.append(Ellipse(30, 20, 70, 30, 0.01))
    scan = write_nxtomo(tmp_path / "s.nxs", counts(degrees, center=70, shapes=shapes), degrees)
    with pytest.raises(tomo4d.InputError, match="give --center"):
        rebuilt(scan)
    assert "centre cannot be found" in tomo4d.inspect(scan)
    assert rebuilt(scan, center=70).any()


def test_files_out_of_order(tmp_path):
    for name, hour in ("a", 10), ("b", 9):
        with h5py.File(write_nxtomo(tmp_path / f"{name}.nxs"), "a") as file:
            file["entry/start_time"] = f"2026-01-01T{hour:02d}:00:00"
    with pytest.raises(tomo4d.InputError, match=r"b\.nxs is stamped earlier"):
        rebuilt(tmp_path / "*.nxs")
    assert "clock goes back" in warnings(tmp_path / "*.nxs", check=False)


@pytest.mark.parametrize(("angles", "unit"), [(DEGREES, "rad"), (np.radians(DEGREES), "degree")])
def test_a_wrong_unit_is_asked_about(tmp_path, angles, unit):
    with pytest.raises(tomo4d.InputError, match="--angle-unit"):
        rebuilt(write_nxtomo(tmp_path / "s.nxs", counts(), angles, unit=unit))


def test_normalised_projections_beside_raw_flats(tmp_path, clean):
    scan = write_exchange(tmp_path / "s.h5", ((counts() - DARK) / (FLAT - DARK)).astype("f4"))
    with pytest.raises(tomo4d.InputError, match="--values transmission"):
        rebuilt(scan)
    assert error(rebuilt(scan, values="transmission"), clean) < 1e-3


def test_an_offset_scan_keeps_a_concentric_tube_and_levels_its_one_side_of_air(tmp_path):
    tube = [Ellipse(0, 0, 80, 80, 0.02), Ellipse(0, 0, 76, 76, -0.02), *discs(128, 0.9)]
    scan = write_nxtomo(
        tmp_path / "s.nxs",
        counts(FULL_TURN, center=24.3, shapes=tube, beam=0.74, seed=0),
        FULL_TURN,
    )
    volume = rebuilt(scan)
    assert inner_mean(volume, truth(208, tube)) == pytest.approx(1, abs=0.03)
    assert volume[..., truth(208, tube[:2]) > 0.0199].mean() == pytest.approx(0.02, rel=0.05)
    with pytest.raises(tomo4d.InputError, match="less than a full turn"):
        rebuilt(scan, tmp_path / "half", projections_per_frame=180)


def test_the_air_level_holds_when_a_sample_grows_past_the_edges(tmp_path):
    parts = zip(np.split(TURNS[:180], 3), (0.9, 0.9, 1.05), strict=True)
    images = np.concatenate(
        [counts(a, shapes=[Ellipse(0, 0, 64 * f, 64 * f, 0.01)], beam=0.74) for a, f in parts]
    )
    volumes = rebuilt(write_nxtomo(tmp_path / "s.nxs", images, TURNS[:180]))
    assert volumes[..., 40:88, 40:88].mean(axis=(1, 2, 3)) == pytest.approx([0.01] * 3, rel=0.05)


def test_flats_named_before_and_after_are_blended(tmp_path, clean):
    folder = write_tiffs(
        tmp_path / "s", counts(beam=np.linspace(1, 0.7, 180)), "whitecast_{}.tif", 5, flat=None
    )
    for name, beam in ("before", 1), ("after", 0.7):
        for number, image in enumerate(counts(np.zeros(3), shapes=[], beam=beam)):
            tifffile.imwrite(folder / f"flat_{name}_{number}.tif", image)
    assert error(rebuilt(folder, angles="0:179", level_air=False), clean) < 0.005


def test_transposed_labels_and_unmarked_scribbles_are_refused(pin, tmp_path):
    labels, settings = tifffile.imread(pin / "labels.tif"), pin_settings(pin, tmp_path / "out")
    np.save(tmp_path / "swapped.npy", labels.swapaxes(1, 2))
    with pytest.raises(tomo4d.InputError, match="x and y swapped"):
        tomo4d.run(**settings | {"labels": tmp_path / "swapped.npy"})
    np.save(tmp_path / "scribbles.npy", labels * (np.arange(96) % 16 == 0))
    with pytest.raises(tomo4d.InputError, match="--unlabelled 0"):
        tomo4d.run(**settings | {"labels": tmp_path / "scribbles.npy"}, steps=5)
