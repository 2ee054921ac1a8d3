"""`watch --series`: one series that grows."""

import numpy as np
import pytest
import tifffile

import tomo4d
from tests.facility import swmr_writer
from tests.scans import counts, manifest, rebuilt, stored, write_nxtomo
from tests.test_watch import until
from tomo4d.jobs.series import SeriesWatch
from tomo4d.settings.facility import WatchSettings
from tomo4d.simulate.ellipses import discs

FLATS_AND_DARKS, PER_FRAME = 30, 24


@pytest.fixture
def raw(tmp_path):
    (tmp_path / "raw").mkdir()
    return tmp_path / "raw"


def watching(raw, **settings):
    usual = {"out": raw.parent / "out", "series": True, "poll": 0.05, "settle": 0.3, "idle": 20}
    events = SeriesWatch(raw, WatchSettings.checked(usual | settings)).events()
    assert next(events)["event"] == "watching"
    return events


def test_a_file_is_labelled_while_it_is_written(pin, labelled, raw):
    out = raw.parent / "out"
    events = watching(raw, model=labelled, projections_per_frame=PER_FRAME, settle=2)
    true = tifffile.imread(pin / "true_labels.tif")
    with swmr_writer(pin / "series.nxs", raw / "live.nxs") as write_to:
        for frame in range(3):
            write_to(FLATS_AND_DARKS + PER_FRAME * (frame + 1) + 10)
            assert until(events, "stored")[1]["frame"] == frame
            labels = tomo4d.open(out).segmentation.values
            assert np.mean(labels == true[: frame + 1]) > 0.98
            assert manifest(out)["timings"]["segment"]["reused"] == frame
        write_to(FLATS_AND_DARKS + PER_FRAME * 6)
    assert until(events, "done")[0] == ["stored"] * 3 + ["done"]
    events.close()
    assert np.mean(tomo4d.open(out).refined.values == true) > 0.98
    assert manifest(out)["timings"]["reconstruct"]["reused"] == 6


def test_without_a_count_no_unfinished_half_turn_is_stored(pin, raw):
    events = watching(raw, settle=5)
    with swmr_writer(pin / "series.nxs", raw / "live.nxs") as write_to:
        write_to(FLATS_AND_DARKS + 2 * PER_FRAME)
        assert "half turns" in until(events, "waiting")[1]["message"]
        write_to(FLATS_AND_DARKS + 4 * PER_FRAME - 1)
        assert [next(events)["frame"] for _ in range(3)] == [0, 1, 2]
    events.close()
    assert manifest(raw.parent / "out")["projections"] == [PER_FRAME] * 3


def test_files_join_in_order_past_a_bad_one_and_a_restart_redoes_nothing(raw):
    def write(number, columns=128):
        shapes = discs(columns, value=0.005 + 0.001 * number)
        return write_nxtomo(raw / f"scan_{number}.nxs", counts(columns=columns, shapes=shapes))

    out, good = raw.parent / "out", [write(1), write(2)]
    assert [event["event"] for event in watching(raw, idle=0)] == ["stored", "stored", "done"]
    write(3, columns=100)
    (raw / "scan_4.nxs").write_text("junk")
    good.append(write(10))
    said = {event["scan"].rsplit("/")[-1]: event["event"] for event in watching(raw, idle=0)}
    assert [said[f"scan_{n}.nxs"] for n in (3, 4, 10)] == ["failed", "failed", "stored"]
    assert np.allclose(stored(out), rebuilt(good, raw.parent / "batch"), atol=2e-4)
    before = {shard: shard.stat().st_mtime_ns for shard in out.rglob("c.*")}
    assert list(watching(raw, idle=0))[-1]["event"] == "done"
    assert before == {shard: shard.stat().st_mtime_ns for shard in out.rglob("c.*")}
