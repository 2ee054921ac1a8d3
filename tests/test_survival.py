"""Kills, full disks and second runs never leave wrong data marked as done."""

import json
import shutil
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest

import tomo4d
from tests.facility import TOMO4D, eventually, running_in, series, status_of, tomo4d_says
from tests.scans import manifest, rebuilt
from tomo4d.errors import RunError
from tomo4d.io.files import write_array
from tomo4d.io.store import Image
from tomo4d.io.workspace import Workspace
from tomo4d.jobs.status import status
from tomo4d.tasks.blocks import Block, Done

SLOW = {"method": "cgls", "iterations": 150}


def shard_times(out):
    return {path.name: path.stat().st_mtime_ns for path in out.glob("volumes*/s0/**/c.*")}


def test_exactly_the_missing_or_stale_work_is_redone(tmp_path):
    scan, out = series(tmp_path / "s.nxs"), tmp_path / "out"

    def clean(**settings):
        shutil.rmtree(tmp_path / "clean", ignore_errors=True)
        return rebuilt(scan, tmp_path / "clean", **SLOW, **settings)

    def redone(expected, **settings):
        before = shard_times(out)
        assert np.array_equal(rebuilt(scan, out, **SLOW, **settings), expected)
        return {name for name, when in shard_times(out).items() if before.get(name) != when}

    def recorded():
        records = (json.loads(path.read_text()) for path in out.glob(".tomo4d/records/*/[!.]*"))
        return {name.rpartition("/")[2] for record in records for name in record["files"]}

    line = [*TOMO4D, "reconstruct", scan, "-o", out, *(f"--{n}={v}" for n, v in SLOW.items())]
    with subprocess.Popen(["env", "OMP_NUM_THREADS=1", *line], stderr=subprocess.DEVNULL) as run:
        eventually(lambda: len(shard_times(out)) >= 3)
        assert status(out)["state"] == "running"
        run.kill()
    assert status_of(out)["state"] == "stopped"
    every = {f"c.{t}.0.0.0" for t in range(6)}
    missing = every - recorded()
    assert 0 < len(missing) < 6
    assert redone(whole := clean()) == missing
    assert redone(whole) == set()
    next(out.glob("volumes*/s0/**/c.4.*")).unlink()
    assert redone(whole) == {"c.4.0.0.0"}
    assert redone(clean(center=64), center=64) == every
    series(scan, projections=32)
    assert redone(clean(center=64), center=64, overwrite=True) == every
    said = tomo4d_says("status", out).stdout
    assert said.startswith(f"{out}: complete.")
    assert "100% of 6 blocks" in said


@pytest.mark.parametrize("successor", ["the next run", "its replacement"])
def test_a_worker_that_was_given_up_is_waited_for(tmp_path, successor):
    workspace, order = Workspace(tmp_path), []
    workspace.private.mkdir()
    writing = partial(workspace.writing, "stage", "block", lambda: None)

    def orphan():
        with writing():
            order.append("began")
            time.sleep(0.5)
            order.append("wrote")

    thread = threading.Thread(target=orphan)
    thread.start()
    eventually(lambda: order)
    with workspace.locked() if successor == "the next run" else writing():
        order.append(successor)
    thread.join()
    assert order == ["began", "wrote", successor]
    assert not list(workspace.private.glob("writing-*"))


def test_a_second_run_is_refused_and_leaves_the_first_alone(tmp_path):
    scan, out = series(tmp_path / "s.nxs"), tmp_path / "out"
    with running_in(out) as runner:
        done = tomo4d_says("reconstruct", scan, "-o", out)
        assert (done.returncode, "Another run is using" in done.stderr) == (2, True)
        assert runner.run("stage", [Block("one", "key", lambda: Done({"a": 1}, []))]) == [{"a": 1}]
        assert status(out)["stages"] == {"stage": {"done": 1, "blocks": 1}}


def test_status_refuses_a_folder_without_a_run(tmp_path):
    with pytest.raises(tomo4d.InputError, match="holds no run"):
        status(tmp_path)


@pytest.fixture
def small_disk(tmp_path):
    """A 1 MB file system that only a child process has mounted, and a way to enlarge it."""
    (disk := tmp_path / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=1m none "$0" && echo && read && mount -o remount,size=99m "$0"'
    line = ["unshare", "--map-root-user", "--mount", "bash", "-c", f"{mount}; echo; read", disk]
    if not shutil.which("unshare"):
        pytest.skip("there is no unshare here")
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as holder:
        holder.stdout.readline()
        seen = tmp_path.joinpath("/proc", str(holder.pid), "root", *disk.parts[1:])
        if not seen.exists() or shutil.disk_usage(seen).total != 1 << 20:
            pytest.skip("this user cannot mount a small file system")
        yield seen, lambda: (holder.stdin.write(b"\n"), holder.stdout.readline())


def test_a_full_disk_is_a_clear_error_and_the_run_continues_later(tmp_path, small_disk):
    (disk, enlarge), scan = small_disk, series(tmp_path / "s.nxs")
    line = ["reconstruct", scan, "-o", disk / "out"]
    assert "is free" in tomo4d_says(*line).stderr
    # As with a quota, the file system claims more room than there is.
    unseen = "import shutil, tomo4d.cli; room = shutil.disk_usage('.')"
    unseen += "; shutil.disk_usage = lambda path: room; tomo4d.cli.main()"
    done = subprocess.run([sys.executable, "-c", unseen, *line], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "The disk is full" in done.stderr
    assert not manifest(disk / "out")["complete"]
    enlarge()
    assert np.array_equal(rebuilt(scan, disk / "out"), rebuilt(scan))


@pytest.mark.parametrize("library", ["numpy", "tensorstore"])
def test_each_librarys_word_for_a_full_disk_is_understood(small_disk, library):
    out, noise = (
        small_disk[0] / "out",
        np.random.default_rng(0).integers(0, 255, (16, 512, 512), "u1"),
    )

    def write():
        if library == "numpy":
            return Done({}, [write_array(out / "noise.npy", noise)])
        image = Image(
            out / "labels" / "a", (1, *noise.shape), 16, (1,) * 4, (0,) * 4, (None, None), "uint8"
        )
        image.create({})
        return Done({}, image.write_slab(0, 0, list(image.pyramid(noise))))

    with pytest.raises(RunError, match="The disk is full"), running_in(out) as runner:
        runner.run("stage", [Block("one", "key", write)])
    assert Workspace(out).finished("stage", "one", "key") is None
