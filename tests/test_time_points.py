import h5py
import numpy as np
import pytest

import tomo4d
from tests.scans import (
    DEGREES,
    counts,
    error,
    inner_mean,
    manifest,
    rebuilt,
    said,
    truth,
    write_nxtomo,
)
from tomo4d.kernels.time_points import cut
from tomo4d.simulate.ellipses import discs

JITTER = np.random.default_rng(0).normal(0, 1, 7200)
SPARSE = np.arange(24) * 7.5
LOGS = {
    "half a turn": (DEGREES, [180], 0),
    "with both ends": (np.r_[0:181], [181], 0),
    "one full turn": (np.r_[0:360], [360], 0),
    "one full turn with both ends": (np.r_[0:361], [361], 0),
    "limited angles": (np.r_[0:135], [135], 0),
    "cumulative": (37 + np.r_[0:1224], [180] * 6, 144),
    "wrapped": ((37 + np.r_[0:1224]) % 360, [180] * 6, 144),
    "wrapped about zero": ((np.r_[0:720] + 180) % 360 - 180, [180] * 4, 0),
    "backwards": (-np.arange(72) * 7.5, [24] * 3, 0),
    "closing projection": (np.arange(73) * 7.5, [24] * 3, 1),
    "jitter": (np.arange(240) * 7.5 + JITTER[:240], [24] * 10, 0),
    "jitter above the step": (np.arange(7200) * 0.1 + 0.08 * JITTER, [1800] * 4, 0),
    "back and forth": (np.tile(np.r_[SPARSE, SPARSE[::-1]], 2), [24] * 4, 0),
    "back and forth, turning once": (np.r_[0:181, 179:-1:-1, 1:181], [181, 180, 180], 0),
    "repeated": (np.tile(SPARSE, 5), [24] * 5, 0),
    "repeated with both ends": (np.tile(np.r_[0:181:2], 3), [91] * 3, 0),
    "repeated, then stopped": (np.r_[SPARSE, SPARSE, SPARSE[:9]], [24] * 2, 9),
    "interlaced": (
        np.concatenate([180 * n + SPARSE + 7.5 * o for n, o in enumerate([0, 0.5, 0.25, 0.75])]),
        [24] * 4,
        0,
    ),
    "interlaced and wrapped": (
        np.concatenate([SPARSE + 7.5 * o for o in [0, 0.5, 0.25, 0.75]]),
        [24] * 4,
        0,
    ),
    "golden ratio": (np.arange(200) * 111.24612, [200], 0),
    "golden ratio, wrapped": (np.arange(200) * 111.24612 % 180, [200], 0),
}


@pytest.mark.parametrize("name", LOGS)
def test_logs_are_cut_into_time_points(name):
    degrees, sizes, unused = LOGS[name]
    found = cut(np.radians(degrees))
    assert ([len(frame) for frame in found.frames], found.unused) == (sizes, unused)


def test_back_and_forth_gives_equal_unmirrored_volumes(tmp_path, clean):
    volumes = rebuilt(
        write_nxtomo(tmp_path / "s.nxs", angles=np.tile(np.r_[DEGREES, DEGREES[::-1]], 2))
    )
    assert len(volumes) == 4
    assert error(volumes, clean) < 0.002


@pytest.mark.parametrize("period", [np.inf, 360])
@pytest.mark.parametrize("offset", [False, True])
def test_a_long_rotation_keeps_one_orientation_and_reports_the_rest(tmp_path, period, offset):
    degrees, shapes = 37.0 + np.arange(1224), discs(128, 1.45 if offset else 0.8)
    images = counts(degrees, center=24.3 if offset else None, shapes=shapes)
    volumes = rebuilt(write_nxtomo(tmp_path / "s.nxs", images, degrees % period))
    expected = truth(volumes.shape[-1], shapes)
    assert volumes.shape == ((3, 3, 208, 208) if offset else (6, 3, 128, 128))
    assert error(volumes, expected) < 0.04
    assert inner_mean(volumes, expected) == pytest.approx(1, abs=0.01)
    assert "144 projections do not fill a time point" in said(tmp_path / "s.out")


def test_sliding_windows_of_golden_angles(tmp_path):
    scan = write_nxtomo(tmp_path / "s.nxs", angles=np.arange(200) * 111.24612)
    volumes = rebuilt(scan, projections_per_frame=89, frame_step=30)
    assert len(volumes) == 4
    assert error(volumes, truth()) < 0.06


def test_chosen_frames_keep_their_numbers_and_real_times(tmp_path):
    scan = write_nxtomo(tmp_path / "s.nxs", angles=np.arange(5 * 24) * 7.5)
    with h5py.File(scan, "a") as file:
        file["entry/instrument/detector/start_time"] = (
            np.r_[np.zeros(6), np.repeat([0, 60, 120, 200, 300], 24)] * 1000
        )
        file["entry/instrument/detector/start_time"].attrs["units"] = "ms"
    whole = rebuilt(scan)
    part = tomo4d.open(tomo4d.reconstruct(scan, tmp_path / "part", frames="1::2"))
    assert (part.frame.values.tolist(), part.t.values.tolist()) == ([1, 3], [60, 200])
    assert np.array_equal(part.volumes, whole[1::2])


def test_one_file_for_each_time_point_in_natural_order(tmp_path):
    for number in 2, 10, 1:
        write_nxtomo(tmp_path / f"scan_{number}.nxs", counts(shapes=discs(128, 0.8, number / 1000)))
    reference = write_nxtomo(tmp_path / "scan_0.nxs")
    volumes = rebuilt(tmp_path / "scan_*.nxs", tmp_path / "out", reference=reference)
    assert [inner_mean(volume, truth()) for volume in volumes] == pytest.approx(
        [0.1, 0.2, 1], rel=0.01
    )
    assert [item["role"] for item in manifest(tmp_path / "out")["inputs"]] == ["series"] * 3 + [
        "reference"
    ]
