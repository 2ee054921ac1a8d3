"""`submit`, `status` and `--cluster slurm`, on a real SLURM where .ci/with-slurm has started one."""

import json
import os
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

import tomo4d
from tests.facility import (
    ROOT,
    check_kept_secret,
    check_only_the_key_is_let_in,
    eventually,
    listening,
    listening_at,
    needs_slurm,
    running_in,
    series,
    status_of,
    tomo4d_says,
)
from tests.scans import manifest, rebuilt, stored
from tests.test_engines import blocks_of
from tomo4d.cluster import slurm
from tomo4d.errors import RunError
from tomo4d.io.config import read_site
from tomo4d.jobs import submitting
from tomo4d.jobs.catalogue import JOBS
from tomo4d.jobs.simulation import pin_settings
from tomo4d.jobs.status import status
from tomo4d.tasks.blocks import Done

AWKWARD = 'it\'s 100%j $(touch made) `touch made`; "x"\n#SBATCH --nodes=9'


def site_file(folder, **values):
    values = {"memory": "3G", "logs": str(folder / "worker's logs %j")} | values
    (folder / "site.yaml").write_text(json.dumps(values))
    return str(folder / "site.yaml")


def queued():
    return slurm.call("squeue", "--all", "--noheader", "--format=%i").split()


def prepared(name="reconstruct", **settings):
    return submitting.prepare(JOBS[name], JOBS[name].settings.checked(settings), None)


def test_the_example_sites_are_read_as_they_are_meant():
    site = read_site(str(ROOT / "conf/site-gpu.yaml"))
    assert (site.seconds, site.memory, site.setup) == (7200, 128 << 30, ["module load cuda/13"])
    assert read_site(str(ROOT / "conf/site-cpu.yaml")).cores == 32


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"partition": "gpu\n#SBATCH --nodes=9"}, "partition cannot be"),
        ({"account": "a b"}, "use only letters"),
        ({"options": ["--qos=$(id)"]}, "write --name=value"),
        ({"time": "90"}, "HOURS:MINUTES:SECONDS"),
        ({"memory": "64"}, "as in 64G"),
        ({"partiton": "gpu"}, "Did you mean 'partition'"),
    ],
)
def test_a_bad_site_file_is_named_with_its_key(tmp_path, values, message):
    with pytest.raises(tomo4d.InputError, match=f"In the site file .*{message}"):
        read_site(site_file(tmp_path, **values))


def test_a_dry_run_shows_the_script_and_writes_nothing(tmp_path):
    scan, out = series(tmp_path / "s.nxs", rows=40, compression="gzip", chunks=(1, 40, 128)), "out"
    site = ROOT / "conf/site-gpu.yaml"
    line = "submit", "reconstruct", scan.name, "-o", out, "--site", site, "--dry-run", "--json"
    said = json.loads(tomo4d_says(*line, folder=tmp_path).stdout)
    for expected in "--partition=gpu", "--gres=gpu:4", "--mem=131072M", "--qos=normal", "--requeue":
        assert f"\n#SBATCH {expected}\n" in said["script"]
    assert "\nmodule load cuda/13\n" in said["script"]
    assert "# Disk: about 18.0 MB" in said["script"]
    assert list(tmp_path.iterdir()) == [scan]
    shards = list(tomo4d.reconstruct(scan, tmp_path / out).rglob("c.*"))
    assert said["needs"]["disk"] == pytest.approx(sum(f.stat().st_size for f in shards), rel=0.05)
    assert said["needs"]["files"] == 3 * len(shards) // 2
    assert said["needs"]["scratch"] == 180 * 40 * 128 * 2


def test_the_estimate_covers_what_a_run_writes_and_every_job_has_one(pin, labelled, tmp_path):
    needs = prepared("run", **pin_settings(pin, tmp_path / "out")).needs
    files = [*labelled.rglob("c.*"), *labelled.glob("meshes/*/*")]
    assert 0.9 < needs.disk / sum(file.stat().st_size for file in files) < 1.3
    assert len(files) < needs.files < 2 * len(files)
    given = {"volumes": labelled / "volumes.ome.zarr", "out": tmp_path / "out"}
    train, segment, refine = (
        prepared(name, **given, **settings).needs.disk
        for name, settings in [
            ("train", {"labels": pin / "labels.tif", "labels_frame": 5}),
            ("segment", {"model": labelled / "model"}),
            ("refine", {}),
        ]
    )
    assert train < refine < segment < needs.disk


def test_a_finished_job_has_a_status_while_the_queue_is_down(tmp_path, monkeypatch):
    (tmp_path / "squeue").write_text("#!/bin/sh\necho no controller >&2; exit 1\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    out = tomo4d.reconstruct(series(tmp_path / "s.nxs"), tmp_path / "out", frames="0:1")
    (out / ".tomo4d/slurm").mkdir()
    (out / ".tomo4d/slurm/id").write_text("7")
    with pytest.raises(RunError, match="no controller"):  # With no log, job 7 may still wait.
        status(out)
    (out / ".tomo4d/slurm/7.log").touch()
    assert status(out)["state"] == "complete"


def test_submit_refuses_bad_input_before_it_queues(tmp_path):
    scan = series(tmp_path / "s.nxs")
    for settings, message in [
        ({"rows": "0:99"}, "outside the volume"),
        ({"out": tmp_path}, "already holds something else"),
        ({"device": "cuda"}, "needs `gpus`"),
        ({"name": "run", "classes": 2, "class_names": "a,b,c"}, "3 names for 2 classes"),
    ]:
        with pytest.raises(tomo4d.InputError, match=message):
            prepared(**{"scans": scan, "out": tmp_path / "out"} | settings)


def test_the_script_passes_on_names_and_the_exit_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = prepared(scans=series(tmp_path / f"{AWKWARD}.nxs"), out="out").script
    (tmp_path / f"{AWKWARD}.nxs").unlink()
    done = subprocess.run(["bash"], input=script, text=True, capture_output=True)
    assert (done.returncode, done.stderr) == (
        2,
        f"Error: {tmp_path / AWKWARD}.nxs does not exist.\n",
    )
    assert not list(tmp_path.iterdir())


@needs_slurm
def test_a_submitted_job_requeues_at_its_time_limit_and_carries_on(tmp_path):
    folder = tmp_path / AWKWARD
    folder.mkdir()
    scan, out = series(folder / "s.nxs", frames=12), folder / "out"
    options = {"method": "cgls", "iterations": 2000}  # long enough to be caught at work
    line = ["submit", "reconstruct", "s.nxs", "-o", "out", "--site", site_file(folder), "--json"]
    line += [f"--{name}={value}" for name, value in options.items()]
    job = json.loads(tomo4d_says(*line, folder=folder).stdout)
    assert "already queued" in tomo4d_says(*line, folder=folder, SQUEUE_PARTITION="other").stderr
    eventually(lambda: len(list(out.rglob("c.*"))) >= 4)
    assert status(out)["state"] == "running"
    slurm.call("scancel", "--batch", "--signal=USR1", job["id"])  # as SLURM does before the limit
    eventually(lambda: status(out)["state"] == "queued")
    assert not manifest(out)["complete"]
    eventually(lambda: job["id"] not in queued())
    assert status_of(out)["state"] == "complete", Path(job["log"]).read_text()
    assert "Restarts=1" in slurm.call("scontrol", "show", "job", job["id"])
    assert sum(timing["reused"] for timing in manifest(out)["timings"].values()) > 13
    assert "Done." in Path(job["log"]).read_text()
    assert np.array_equal(stored(out), rebuilt(scan, **options))
    assert not list(tmp_path.rglob("made"))


@needs_slurm
def test_a_job_is_queued_until_it_ends_whatever_hides_it(tmp_path, monkeypatch):
    out = tmp_path / "out"
    site = site_file(
        tmp_path, memory=None, partition="hidden", options=["--hold", "--mem-per-cpu=3G"]
    )
    job = submitting.send(prepared(scans=series(tmp_path / "s.nxs"), out=out, site=site))
    for name in "SQUEUE_STATES=running", "SQUEUE_PARTITION=main", "SLURM_CLUSTERS=other":
        monkeypatch.setenv(*name.split("="))
    assert status(out)["state"] == "queued"
    slurm.cancel(slurm.JobId(job["id"]))
    assert status(out)["state"] == "stopped"
    assert slurm.states([slurm.JobId("999999", "test")]) == {}


@needs_slurm
def test_a_submitted_job_can_start_workers_of_its_own(tmp_path):
    scan, out, site = series(tmp_path / "s.nxs"), tmp_path / "out", site_file(tmp_path)
    submitting.send(prepared(scans=scan, out=out, site=site, cluster="slurm"))
    eventually(lambda: not queued())
    assert status(out)["state"] == "complete"
    assert np.array_equal(stored(out), rebuilt(scan))
    assert len(list(tmp_path.glob("worker*/*/*.log"))) == 2
    assert not list(tmp_path.rglob("keys"))


def ended_by_slurm(folder, number):
    """Two blocks have their jobs cancelled in the middle of writing."""
    file = folder / f"{number}.txt"
    first = not file.exists()
    file.write_text("half")
    if first and number in (2, 5):
        subprocess.run(["scancel", os.environ["SLURM_JOB_ID"]], check=True)
        time.sleep(60)
    file.write_text(f"whole {number}")
    addresses = sorted(listening_at(psutil.Process().parent()))
    return Done({"job": os.environ["SLURM_JOB_ID"], "listening": addresses}, [file])


@needs_slurm
def test_slurm_workers_that_end_mid_write_are_replaced(tmp_path, monkeypatch):
    out, site = (
        tmp_path / "out",
        site_file(tmp_path, workers=1, memory="default", options=["--mem-per-cpu=1500"]),
    )
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "300")  # as inside a submitted job
    before = listening_at(psutil.Process())
    with running_in(out, cluster="slurm", site=site) as runner:
        results = runner.run("stage", blocks_of(partial(ended_by_slurm, out), 8))
        assert listening(psutil.Process()) == {"127.0.0.1"}
        assert runner.workers.resources.memory == 1500 << 20
        ours = {*map(tuple, results[-1]["listening"]), *listening_at(psutil.Process()) - before}
        key = runner.workers._engine.executor._client.security
        assert check_only_the_key_is_let_in(ours, key) == ["Nanny", "Scheduler", "Worker"]
        assert {file.stat().st_mode & 0o777 for file in tmp_path.rglob("keys/*")} == {0o600}
    check_kept_secret(key.tls_worker_key.splitlines()[5], psutil.Process(), tmp_path)
    assert [(out / f"{n}.txt").read_text() for n in range(8)] == [f"whole {n}" for n in range(8)]
    assert len({result["job"] for result in results}) == 3
    assert {ip for result in results for ip, _ in result["listening"]} == {"127.0.0.1"}
    eventually(lambda: not queued())


@needs_slurm
def test_workers_that_cannot_start_fail_the_run_with_their_log(tmp_path):
    scan, out = series(tmp_path / "s.nxs"), tmp_path / "out"
    for values, message in [
        ({"partition": "none"}, "(?i)invalid partition"),
        ({"interface": "none0"}, "no network interface none0"),
    ]:
        with pytest.raises(tomo4d.InputError, match=message):
            rebuilt(scan, out, cluster="slurm", site=site_file(tmp_path, **values))
        assert not out.exists()
    site = site_file(tmp_path, setup="no-such-module load cuda", workers=3)
    with pytest.raises(RunError, match="no-such-module: command not found"):
        rebuilt(scan, out, cluster="slurm", site=site)
    assert status(out)["state"] == "failed"
    # Importing dask-jobqueue installs a handler of its own. A background job ignores the signal.
    assert signal.getsignal(signal.SIGINT) in (signal.default_int_handler, signal.SIG_IGN)
