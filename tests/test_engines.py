"""Every engine gives the same result, and a run outlives its workers."""

import os
import signal
import sys
import tempfile
import threading
import time
from contextlib import closing
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import psutil
import pytest
from distributed import LocalCluster

import tomo4d
from tests.facility import (
    check_kept_secret,
    check_only_the_key_is_let_in,
    dask_cluster,
    listening,
    listening_at,
    needs_ray,
    running_in,
    series,
    tomo4d_says,
    unanswered_address,
)
from tests.scans import rebuilt, stored
from tomo4d.cluster import device
from tomo4d.cluster.dask_executor import DaskExecutor
from tomo4d.cluster.spreading import MOST_LOSSES
from tomo4d.cluster.workers import Workers
from tomo4d.errors import RunError
from tomo4d.io.store import Image
from tomo4d.settings.compute import ComputeSettings
from tomo4d.tasks.blocks import Block, Done


def blocks_of(work, count):
    return [Block(str(n), "key", partial(work, n)) for n in range(count)]


def dying_once(folder, victim, number):
    """Block `victim` is killed halfway through its file, the first time."""
    with (folder / "calls").open("a") as calls:
        calls.write(f"{number}\n")
    file = folder / f"{number}.txt"
    first = not file.exists()
    file.write_text("half")
    if number == victim and first:
        os.kill(os.getpid(), signal.SIGKILL)
    file.write_text(f"whole {number}")
    return Done({"number": number}, [file])


def check_a_killed_worker_is_replaced(runner, caplog):
    out = runner.workspace.root
    results = runner.run("stage", blocks_of(partial(dying_once, out, 7), 12))
    assert results == [{"number": n} for n in range(12)]
    assert [(out / f"{n}.txt").read_text() for n in range(12)] == [f"whole {n}" for n in range(12)]
    calls = (out / "calls").read_text().split()
    assert (calls.count("0"), calls.count("7")) == (1, 2)
    assert "A worker was lost" in caplog.text


def test_a_killed_dask_worker_is_replaced(tmp_path, caplog):
    with dask_cluster() as cluster, running_in(tmp_path, cluster=cluster.scheduler_address) as run:
        assert run.workers.resources[:2] == (2, 1)
        check_a_killed_worker_is_replaced(run, caplog)


def always_dying(number):
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_block_that_kills_every_worker_fails_the_run(tmp_path, monkeypatch):
    assert MOST_LOSSES > 2
    monkeypatch.setattr("tomo4d.cluster.spreading.MOST_LOSSES", 2)
    with (
        dask_cluster() as cluster,
        pytest.raises(RunError, match="lost with its worker 2 times"),
        running_in(tmp_path, cluster=cluster.scheduler_address) as runner,
    ):
        runner.run("stage", blocks_of(always_dying, 1))
    assert not list(tmp_path.rglob("records/*/*"))


def test_a_cluster_without_workers_or_scheduler_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(DaskExecutor, "patience", 0.5)
    monkeypatch.setattr("tomo4d.cluster.dask_executor._CONNECT_SECONDS", 1)
    with dask_cluster(0) as cluster:
        with pytest.raises(RunError, match="has had no worker"):
            Workers(ComputeSettings(cluster=cluster.scheduler_address))
        executor = DaskExecutor(cluster.scheduler_address)
    with closing(executor), pytest.raises(RunError, match="scheduler has gone"):
        executor.ready()


def test_the_local_cluster_lets_in_only_its_own_key():
    before = listening_at(psutil.Process())
    with closing(DaskExecutor("local")) as executor:
        ours, key = listening_at(psutil.Process()) - before, executor._client.security
        assert check_only_the_key_is_let_in(ours, key) == ["Scheduler", "Worker"]
        assert executor.submit(os.getpid, *executor.ready()).result() == os.getpid()


class Crowd:
    """Counts the blocks that run at once in this process, and fails those beyond `room`."""

    lock, now, most = threading.Lock(), 0, 0

    @classmethod
    def enter(cls, room, error, number):
        with cls.lock:
            cls.now += 1
            cls.most, crowded = max(cls.most, cls.now), cls.now > room
        time.sleep(0.2)
        with cls.lock:
            cls.now -= 1
        if crowded:
            raise error
        return Done({"number": number}, [])


@pytest.mark.parametrize(
    "error",
    [
        MemoryError("Unable to allocate 8 GiB"),
        RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("CUFFT_ALLOC_FAILED"),
    ],
)
def test_running_out_of_memory_means_fewer_blocks_at_once(tmp_path, monkeypatch, caplog, error):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    with running_in(tmp_path) as runner:
        results = runner.run("stage", blocks_of(partial(Crowd.enter, 2, error), 6))
        assert results == [{"number": n} for n in range(6)]
        assert "ran out of memory" in caplog.text
        with pytest.raises(RunError, match="One block alone does not fit"):
            runner.run("too large", blocks_of(partial(Crowd.enter, 0, error), 2))


@pytest.mark.parametrize(("megabytes", "at_once"), [(1000, 2), (100, 1), (20_000, 6)])
def test_a_workers_memory_decides_how_many_blocks_run(tmp_path, monkeypatch, megabytes, at_once):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(megabytes))
    monkeypatch.setattr(Crowd, "most", 0)
    with running_in(tmp_path) as runner:
        runner.run("stage", blocks_of(partial(Crowd.enter, 99, None), 6), 300 << 20)
    assert Crowd.most == at_once


def write_slab(image, values, index):
    return Done({}, image.write_slab(0, index, list(image.pyramid(values[image.slabs[index]]))))


def test_processes_never_overwrite_each_others_slabs(tmp_path):
    values = np.arange(1, 100**3 + 1).reshape(100, 100, 100)
    with (
        dask_cluster(4, 2) as cluster,
        running_in(tmp_path, cluster=cluster.scheduler_address) as runner,
    ):
        for name in ("float32", "uint32") * 3:
            path = tmp_path / f"{len(runner.timings)}" / "image.ome.zarr"
            image = Image(path, (1, 100, 100, 100), 16, (1,) * 4, (0,) * 4, (None, None), name)
            image.create({})
            blocks = blocks_of(partial(write_slab, image, values.astype(name)), len(image.slabs))
            runner.run(path.parent.name, blocks)
            assert np.array_equal(stored(path.parent, path.name)[0], values)
            halved = (
                values.reshape(50, 2, 50, 2, 50, 2).mean(axis=(1, 3, 5))
                if name == "float32"
                else values[::2, ::2, ::2]
            )
            assert np.allclose(stored(path.parent, path.name, 1)[0], halved, rtol=1e-6)


def a_gpu(wanted, networks):
    return device.Found("cuda", "a GPU")


def test_several_gpus_get_a_dask_cuda_worker_each(monkeypatch, caplog):
    """Against a cluster of the class that dask-cuda's derives from."""
    asked = {}

    def cluster(**options):
        asked.update(options)
        return LocalCluster(processes=True, **options)

    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    monkeypatch.setattr(device, "resolve", a_gpu)
    monkeypatch.setattr(device, "gpu_count", lambda: 2)
    monkeypatch.setitem(sys.modules, "dask_cuda", None)
    with closing(Workers(ComputeSettings())) as workers:
        assert len(list(workers.run([device.current] * 4, 0, lambda: None))) == 4
    assert "Only one of 2 GPUs" in caplog.text
    module = SimpleNamespace(LocalCUDACluster=cluster, __spec__=ModuleSpec("dask_cuda", None))
    monkeypatch.setitem(sys.modules, "dask_cuda", module)
    before = listening_at(psutil.Process())
    with mock.patch.dict(os.environ), closing(Workers(ComputeSettings())) as workers:
        assert dict(workers.run([device.current] * 4, 0, lambda: None))[3] == "cuda"
        ours = listening_at(psutil.Process()) - before
        kinds = check_only_the_key_is_let_in(ours, asked["security"])
        assert kinds == ["Nanny", "Nanny", "Scheduler", "Worker", "Worker"]
    assert (asked["n_workers"], asked["threads_per_worker"], asked["host"]) == (2, 8, "127.0.0.1")


def ray_environment(number):
    names = "HOME", "RAY_USAGE_STATS_ENABLED"
    return Done({name: os.environ[name] for name in names}, [])


@needs_ray
def test_ray_stays_private_replaces_a_worker_and_takes_others_by_address(
    tmp_path, caplog, monkeypatch
):
    import ray

    (too_long_for_a_socket := tmp_path / ("long" * 20)).mkdir()
    monkeypatch.setenv("TMPDIR", str(too_long_for_a_socket))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")  # as for the user's other clusters
    monkeypatch.setenv("RAY_AUTH_TOKEN", "another cluster's")

    with running_in(tmp_path / "out", engine="ray") as runner:
        check_a_killed_worker_is_replaced(runner, caplog)
        assert runner.run("environment", blocks_of(ray_environment, 1)) == [
            {"HOME": os.environ["HOME"], "RAY_USAGE_STATS_ENABLED": "0"}
        ]
        assert listening(psutil.Process()) == {"127.0.0.1"}
        (head,) = (p for p in psutil.Process().children() if p.name() == "gcs_server")
        assert Path(head.environ()["HOME"], "ray_bootstrap_config.yaml").is_file()

        token = Path(head.environ()["RAY_AUTH_TOKEN_PATH"])
        assert token.stat().st_mode & 0o777 == 0o600
        check_kept_secret(
            token.read_text(), psutil.Process(), tmp_path, token.with_name("session_latest")
        )

        runner.workers._engine.executor._dismiss()  # Its cores are free for the command that joins.
        scan, address = series(tmp_path / "s.nxs"), ray.get_runtime_context().gcs_address
        line = "reconstruct", scan, "-o", tmp_path / "joined", "--engine=ray", "--cluster", address
        monkeypatch.delenv("RAY_AUTH_MODE")
        refused = tomo4d_says(*line)
        assert (refused.returncode, "token" in refused.stderr) == (2, True), refused.stderr
        monkeypatch.delenv("RAY_AUTH_TOKEN")
        done = tomo4d_says(*line, RAY_AUTH_TOKEN_PATH=str(token))
        assert done.returncode == 0, done.stderr
    assert np.array_equal(stored(tmp_path / "joined"), rebuilt(scan))
    assert not head.is_running() or head.status() == psutil.STATUS_ZOMBIE


@needs_ray
def test_ray_trains_and_labels_as_dask_does(pin, tmp_path):
    settings = {"classes": 2, "steps": 10, "frames": "0:3", "rows": "0:4", "bin": 2}
    outs = [
        tomo4d.run(pin / "series.nxs", tmp_path / engine, engine=engine, **settings)
        for engine in ("dask", "ray")
    ]
    for name in "volumes.ome.zarr", "volumes.ome.zarr/labels/refined":
        assert np.array_equal(*(stored(out, name) for out in outs))


@pytest.mark.parametrize("engine", ["dask", pytest.param("ray", marks=needs_ray)])
def test_an_address_that_does_not_answer_is_refused(tmp_path, monkeypatch, engine):
    monkeypatch.setattr("tomo4d.cluster.dask_executor._CONNECT_SECONDS", 1)
    with unanswered_address() as address, pytest.raises(tomo4d.InputError, match="is not a"):
        rebuilt(series(tmp_path / "s.nxs"), tmp_path / "out", engine=engine, cluster=address)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("module", "settings", "extra"),
    [("ray", {"engine": "ray"}, "ray"), ("dask_jobqueue", {"cluster": "slurm"}, "slurm")],
)
def test_a_missing_extra_gives_its_install_command(monkeypatch, module, settings, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(tomo4d.InputError, match=rf'pip install "\.\[{extra}\]"'):
        Workers(ComputeSettings(**settings))
