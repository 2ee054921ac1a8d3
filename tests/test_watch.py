"""`watch`: complete scans are processed, and nothing else is."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import tomo4d
from tests.facility import TOMO4D, series, tomo4d_says
from tests.scans import counts, manifest, rebuilt, stored, write_nxtomo, write_tiffs
from tomo4d.io.hdf5 import open_hdf5
from tomo4d.jobs.watching import Watch, job_for
from tomo4d.settings.facility import WatchSettings


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "raw").mkdir()
    return tmp_path / "raw"


def watching(folder, start=None, **settings):
    """The events after the first. A test that waits in vain ends when the watcher does."""
    defaults = {"out": folder.parent / "out", "poll": 0.05, "settle": 0.2, "idle": 20}
    settings = WatchSettings.checked(defaults | settings)
    events = Watch(folder, settings).events(start or job_for(settings).start)
    assert next(events)["event"] == "watching"
    return events


def until(events, kind):
    """The kinds of event up to one of this kind, and that event."""
    seen = []
    for event in events:
        seen.append(event["event"])
        if event["event"] == kind:
            return seen, event
    pytest.fail(f"no {kind} event, but {seen}")


def outcomes(events):
    return {Path(event["scan"]).name: event["event"] for event in events}


def test_the_command_goes_on_past_bad_scans_and_prints_json(folder, clean):
    out = folder / "results"
    line = [
        *TOMO4D,
        "watch",
        folder,
        "-o",
        out,
        "--poll=0.05",
        "--settle=0.3",
        "--idle=2",
        "--json",
    ]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
        assert json.loads(watch.stdout.readline())["event"] == "watching"
        (folder / "a_junk.h5").write_text("junk")
        write_nxtomo(folder / "b_no_angles.nxs", counts(), None)
        good = write_nxtomo(folder / "c_good.nxs")
        (folder / "d_cut.nxs").write_bytes(good.read_bytes()[:50_000])
        (folder / "e_notes.txt").write_text("beam lost at noon")
        shutil.copy(good, folder / ".f.nxs.Xk2")
        said, errors = watch.communicate(timeout=120)
    events = [json.loads(line) for line in said.splitlines()]
    assert outcomes(events) == {
        "a_junk.h5": "failed",
        "b_no_angles.nxs": "failed",
        "c_good.nxs": "done",
        "d_cut.nxs": "waiting",
        "e_notes.txt": "ignored",
    }
    assert "--angles" in next(e["message"] for e in events if "b_no" in e["scan"])
    assert (watch.returncode, "Traceback" in errors) == (1, False)
    assert np.array_equal(stored(out / "c_good"), clean)


def test_a_tiff_that_is_cut_off_is_waited_for(folder):
    image = write_tiffs(folder / "scan") / "p_90.tif"
    image.write_bytes(image.read_bytes()[:-100])
    assert outcomes(watching(folder, idle=0, angles="0:179")) == {"scan": "waiting"}


def test_a_restart_redoes_only_what_changed(folder):
    for name in "a.nxs", "a.h5", "b.nxs":
        write_nxtomo(folder / name)
    assert set(outcomes(watching(folder, idle=0)).values()) == {"done"}
    write_nxtomo(folder / "b.nxs", counts(center=60))
    series(folder / "a.h5", frames=3)
    assert outcomes(watching(folder, idle=0)) == {
        "a.h5": "done",
        "a.nxs": "unchanged",
        "b.nxs": "done",
    }
    out = folder.parent / "out"
    for name, center in ("b", 63.5), ("b-2", 60):
        assert manifest(out / name)["center"] == pytest.approx([center], abs=0.2)
    assert [len(stored(out / name)) for name in ("a", "a-2", "a-3")] == [1, 1, 3]
    assert set(outcomes(watching(folder, idle=0, remove_stripes=False)).values()) == {"done"}


WRITER = """
import sys, h5py
source, target, mode = sys.argv[1:]
name = "entry/instrument/detector/data"
options = {"libver": "latest" if mode in ("swmr", "latest") else None, "locking": mode != "unlocked"}
with h5py.File(source) as whole, h5py.File(target, "w", **options) as file:
    images, logs = whole[name], ["entry/instrument/detector/image_key", "entry/sample/rotation_angle"]
    file["entry/definition"] = "NXtomo"
    grows = mode != "unlocked"  # Otherwise it is made at full size, and only its values tell.
    made = {
        n: file.create_dataset(
            n, (66 if grows else 126, *whole[n].shape[1:]), whole[n].dtype, maxshape=whole[n].shape
        )
        for n in [name, *logs]
    }
    made[logs[1]].attrs["units"] = "degree"
    if mode == "swmr":
        file.swmr_mode = True
    for n, dataset in made.items():
        dataset[:66] = whole[n][:66]
    file.flush()
    print(flush=True)
    input()
    for n, dataset in made.items():
        dataset.resize(whole[n].shape)
        dataset[66:] = whole[n][66:]
"""


@pytest.mark.parametrize("mode", ["swmr", "latest", "oldest", "unlocked"])
def test_a_writer_that_pauses_between_time_points_is_waited_for(folder, mode):
    whole, events = series(folder.parent / "whole.nxs", frames=4), watching(folder)
    line = [sys.executable, "-c", WRITER, whole, folder / "live.nxs", mode]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        try:
            assert until(events, "waiting")[0] == ["waiting"]
        finally:
            writer.communicate(b"\n")
    assert writer.returncode == 0
    seen, done = until(events, "done")
    assert seen == ["started", "done"]
    assert np.array_equal(stored(done["out"]), rebuilt(whole))


def test_a_writer_is_never_blocked_and_its_change_is_not_missed(folder):
    scan, runs = write_nxtomo(folder / "s.nxs"), []
    edit = "import sys, h5py; h5py.File(sys.argv[1], 'r+').attrs['note'] = 'late'"

    def start(settings):
        with open_hdf5(scan):
            if not runs:
                subprocess.run([sys.executable, "-c", edit, scan], check=True)
        runs.append(settings.scans)

    events = watching(folder, start)
    assert until(events, "done")[0] == ["started", "waiting", "started", "done"]
    write_nxtomo(scan, counts(center=60))
    assert until(events, "done")[0] == ["started", "done"]
    assert runs == [[str(scan)]] * 3


def test_a_master_file_waits_for_its_detector_file(folder, clean):
    master, name = write_nxtomo(folder / "s.nxs"), "entry/instrument/detector/data"
    with h5py.File(master, "r+") as file:
        images = file.pop(name)[()]
        file[name] = h5py.ExternalLink("s_data.h5", "data")
    events = watching(folder)
    assert "s_data.h5, which is missing" in until(events, "failed")[1]["message"]
    with h5py.File(folder / "s_data.h5", "w") as file:
        file["data"] = images
    assert np.array_equal(stored(until(events, "done")[1]["out"]), clean)


def test_a_folder_of_tiffs_waits_for_its_marker(folder, clean):
    write_tiffs(folder / "day1" / "s", counts()[:90])
    events = watching(folder, pattern="*/*", marker=".done", angles="0:179")
    assert until(events, "waiting")[1]["message"] == "There is no s.done yet."
    write_tiffs(folder / "day1" / "s")
    (folder / "day1" / "s.done").touch()
    until(events, "done")
    assert np.allclose(stored(folder.parent / "out" / "day1" / "s"), clean, atol=1e-5)


def test_a_saved_model_labels_each_scan_and_the_reference_is_no_scan(folder, pin, labelled):
    for name in "series.nxs", "reference.nxs":
        shutil.copy(pin / name, folder)
    events = watching(folder, idle=0, model=labelled / "model", reference=folder / "reference.nxs")
    assert outcomes(events) == {"series.nxs": "done"}
    name = "volumes.ome.zarr/labels/refined"
    assert np.array_equal(stored(folder.parent / "out" / "series", name), stored(labelled, name))


def test_bad_settings_are_refused_before_any_waiting(folder):
    (folder.parent / "full").mkdir()
    (folder.parent / "full" / "thesis.txt").touch()
    first = watching(folder)
    for settings, message in [
        ({"out": folder}, "cannot be OUT"),
        ({"out": folder.parent / "full"}, "already holds something else"),
        ({"steps": 5}, "--steps needs --labels"),
        ({"model": folder / "none"}, "does not exist"),
        ({"pattern": "/etc/*"}, "--pattern cannot be"),
        ({"pattern": "../*"}, "--pattern cannot be"),
        ({}, "Another watcher"),
    ]:
        with pytest.raises(tomo4d.InputError, match=message):
            watching(folder, **settings)
    first.close()
    assert tomo4d_says("watch", folder / "none", "-o", folder.parent / "out").returncode == 2
