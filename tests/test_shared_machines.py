"""Passwords, limits, SLURM's options and GPUs, without a cluster."""

import os
import re
import socket
import ssl
from concurrent.futures import Future
from contextlib import closing, nullcontext, suppress
from types import SimpleNamespace

import pytest
import torch
from distributed import Security

import tomo4d
from tests.emulated_gpu import emulate
from tests.facility import running_in, series
from tests.test_slurm import prepared, site_file
from tomo4d.cluster import dask_preload, device, slurm  # noqa: F401
from tomo4d.cluster.census import Census
from tomo4d.cluster.executor import Capacity, Executor
from tomo4d.cluster.workers import Workers
from tomo4d.errors import RunError
from tomo4d.flows import own_server, passwords
from tomo4d.jobs import submitting
from tomo4d.jobs.status import status
from tomo4d.kernels import limits
from tomo4d.models import training, udnn
from tomo4d.settings.compute import ComputeSettings
from tomo4d.tasks.blocks import Block, Done

GB = 1 << 30


def test_the_password_is_kept_and_sent_only_to_its_running_server(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        url = f"http://127.0.0.1:{port}/api"
        assert passwords._own_url(url) is None
        with passwords.kept_for(port) as first:
            assert passwords._own_url(url) == url
            assert passwords._own_url(f"http://localhost:{port}/api") == url
            for other in f"elsewhere.test:{port}", f"[::1]:{port}", "127.0.0.1:1", "127.0.0.1:x":
                assert passwords._own_url(f"http://{other}/api") is None
            listener.close()
            assert passwords._own_url(url) is None
    with passwords.kept_for(port) as second:
        assert first == second != passwords.new()
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.glob("**/") if path != tmp_path)


@pytest.mark.parametrize(
    ("text", "mode", "message"),
    [("a:b", 0o640, "Others can open"), ("", 0o600, "must hold"), ("a:b\nc", 0o600, "must hold")],
)
def test_an_exposed_or_damaged_password_is_refused(tmp_path, monkeypatch, text, mode, message):
    monkeypatch.setenv("HOME", str(tmp_path))
    passwords.file().parent.mkdir()
    passwords.file().write_text(text)
    passwords.file().chmod(mode)
    with pytest.raises(tomo4d.InputError, match=message), passwords.kept_for(1):
        pass


def test_a_password_that_is_given_is_the_one_required(tmp_path, monkeypatch):
    environment = {"HOME": str(tmp_path), "PREFECT_API_AUTH_STRING": "beamline:secret"}
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(own_server, "_running", lambda *_, **__: nullcontext())
    with own_server.own_server("127.0.0.1", 0):
        assert environment["PREFECT_SERVER_API_AUTH_STRING"] == "beamline:secret"
    assert not passwords.file().exists()


def test_a_lost_tls_connection_leaves_the_others_alone():
    security = Security.temporary()

    def connected():
        contexts = security.get_listen_args("scheduler"), security.get_connection_args("worker")
        ends = [
            each["ssl_context"].wrap_socket(end, end is pair[0], do_handshake_on_connect=False)
            for pair in [socket.socketpair()]
            for each, end in zip(contexts, pair, strict=True)
        ]
        for end in ends * 3:
            end.setblocking(False)
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
        return ends

    (kept, peer), (lost, dying) = connected(), connected()
    with kept, peer, lost:
        dying.close()
        with pytest.raises(BrokenPipeError):
            lost.send(b"work")
        with pytest.raises(ssl.SSLWantReadError):
            kept.read()


@pytest.mark.parametrize(
    ("membership", "files", "variables", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, "", (64, 256)),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": 8 * GB}, "", (3, 8)),
        (
            "0::/job/step/task",
            {"job/memory.max": 6 * GB, "job/step/memory.max": "max"},
            "",
            (64, 6),
        ),
        ("0::/user/a:b", {"user/memory.high": 4 * GB, "user/cpu.max": "50 100"}, "", (1, 4)),
        (
            "4:memory:/job/step\n2:cpu,cpuacct:/outside/the/container\n1:name=systemd:/",
            {
                "memory/job/memory.limit_in_bytes": 5 * GB,
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "cpu,cpuacct/cpu.cfs_quota_us": 200,
                "cpu,cpuacct/cpu.cfs_period_us": 100,
            },
            "",
            (2, 5),
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, "", (64, 256)),
        ("", {}, "MEM_PER_CPU=2048 CPUS_ON_NODE=8 CPUS_PER_TASK=1", (8, 16)),
        ("", {}, "MEM_PER_GPU=10240 GPUS_ON_NODE=2 CPUS_PER_TASK=4", (4, 20)),
        ("", {}, "MEM_PER_NODE=0", (64, 256)),
        ("0::/", {"memory.max": 2 * GB}, "MEM_PER_NODE=4096", (64, 2)),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, membership, files, variables, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n" if text else "")
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "environ", dict(f"SLURM_{v}".split("=") for v in variables.split()))
    assert (limits.allotted_cores(64), limits.allotted_memory(256 * GB) / GB) == expected


class Machines(Executor):
    """Workers that answer at once. Each is its host, its device and the host's megabytes."""

    def __init__(self, monkeypatch, **workers):
        self.patch, self.workers = monkeypatch, workers

    def ready(self):
        return dict.fromkeys(self.workers, Capacity(4, 1000 << 20))

    def submit(self, work, worker):
        host, self.device, megabytes = self.workers[worker]
        self.patch.setattr(socket, "gethostname", lambda: host)
        self.patch.setenv("SLURM_MEM_PER_NODE", str(megabytes))
        future = Future()
        future.set_result(work())
        return future


def test_workers_have_their_own_memory_and_those_without_the_gpu_are_left_out(monkeypatch, caplog):
    machines = Machines(
        monkeypatch,
        head=("head", "cpu", 100),
        first=("shared", "cuda", 600),
        second=("shared", "cuda", 600),
        large=("large", "cuda", 5000),
    )
    census = Census(machines, lambda: device.Found(machines.device, "", "it has none"))
    memory = {name: has.memory >> 20 for name, has in census.ready().items()}
    assert (census.chosen.device, memory) == ("cuda", {"first": 300, "second": 300, "large": 1000})
    machines.workers["late"] = "late", "cpu", 600
    assert census.ready().keys() == memory.keys()
    assert caplog.text.count("is left out") == 2


@pytest.mark.parametrize(("wanted", "nodes"), [("auto", ["gpus"] * 2), ("cpu", ["head", "gpus"])])
def test_a_ray_head_without_a_gpu_gets_no_part_of_a_run_on_gpus(monkeypatch, wanted, nodes):
    ray = pytest.importorskip("ray")
    from tomo4d.cluster.ray_executor import RayExecutor

    hired = []
    has = {
        "head": {"CPU": 2, "memory": 8 * GB},
        "gpus": {"CPU": 16, "GPU": 2, "memory": 200 * GB},
        "no cores": {"GPU": 1, "memory": GB},
    }
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")  # the command's own
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr(
        ray, "nodes", lambda: [{"NodeID": n, "Alive": True, "Resources": r} for n, r in has.items()]
    )
    monkeypatch.setattr(RayExecutor, "_hire", lambda self, *what: hired.append(what))
    RayExecutor("head:6379", wanted).ready()
    assert [node for node, _ in hired] == nodes
    assert hired[-1][1] == ((8, 100 * GB) if wanted == "auto" else (16, 200 * GB))


def failing(*_, **__):
    raise RuntimeError("no kernel image is available")


def test_a_gpu_that_gives_its_name_and_cannot_compute_is_not_used(monkeypatch):
    cupy = emulate(monkeypatch)
    assert device.resolve("auto", networks=True).device == "cuda"
    monkeypatch.setattr(torch.nn.functional, "conv2d", failing)
    assert device.resolve("auto").device == "cuda"
    assert "torch cannot compute on an emulated GPU" in device.resolve("auto", True).description
    monkeypatch.setitem(vars(cupy.fft), "rfft", failing)
    with closing(Workers(ComputeSettings())) as workers:
        assert workers.resources.device == "cpu"
    with pytest.raises(tomo4d.InputError, match=r"CuPy cannot compute on .* no kernel image"):
        Workers(ComputeSettings(device="cuda"))


def test_a_lone_block_is_tried_again_once_the_gpus_pool_is_freed(tmp_path, monkeypatch):
    held = ["an earlier stage's arrays"]
    pool = SimpleNamespace(free_all_blocks=held.clear)
    monkeypatch.setitem(vars(emulate(monkeypatch)), "get_default_memory_pool", lambda: pool)

    def work():
        if held:
            raise RuntimeError("CUDA out of memory")
        return Done({"fitted": True}, [])

    with running_in(tmp_path, device="cuda") as runner:
        assert runner.run("stage", [Block("one", "key", work)]) == [{"fitted": True}]


def test_udnn_never_convolves_in_tf32(monkeypatch):
    seen = []

    def note(*_):
        seen.append(torch.backends.cudnn.conv.fp32_precision)

    def watched(network):
        network.second.register_forward_pre_hook(note)
        network.second.weight.register_hook(note)
        return network

    dense = torch.rand(2, 45, 20).numpy()
    lesson = udnn.UdnnLesson(dense, 2, 2, (4, 4))
    monkeypatch.setattr(lesson, "network", lambda: watched(udnn.Udnn(2, (4, 4))))
    with torch.backends.cudnn.flags(allow_tf32=True):
        assert torch.backends.cudnn.conv.fp32_precision == "tf32"
        udnn.refill(training.train(lesson, 2, 0, "cpu"), dense, 2)
    assert len(seen) > 4
    assert "tf32" not in seen


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return series(tmp_path_factory.mktemp("scan") / "s.nxs", frames=1)


@pytest.mark.parametrize(
    ("site", "cluster", "expected"),
    [
        ({"options": "--mem-per-cpu=2G"}, "local", "--mem-per-cpu=2G"),
        ({"memory": "default", "gpus": 1}, "local", "--gres=gpu:1"),
        ({"options": "--mem=0"}, "local", "--mem=0"),
        ({"gpus": 2, "options": "--mem-per-gpu=9G"}, "local", "--gres=gpu:2 --mem-per-gpu=9G"),
        ({"gpus": 2, "options": ["--mem-per-gpu=9G", "--gpus=2"]}, "slurm", "--mem=4096M"),
        (
            {"memory": "3G", "gpus": 2, "options": "--gpus=a100:2"},
            "local",
            "--mem=3072M --gpus=a100:2",
        ),
        (
            {"memory": "default", "gpus": 1, "options": "--gres=tmp:9G"},
            "local",
            "--gres=tmp:9G,gpu:1",
        ),
        ({"memory": "default", "options": "--gres=gpu:a100:1,tmp:9G"}, "slurm", "--gres=tmp:9G"),
    ],
)
def test_memory_and_gpus_are_asked_for_once(scan, tmp_path, monkeypatch, site, cluster, expected):
    monkeypatch.setattr(submitting, "require_engine", lambda settings: None)
    site = site_file(tmp_path, **{"memory": None} | site)
    script = prepared(scans=scan, out=tmp_path / "out", site=site, cluster=cluster).script
    assert re.findall(r"#SBATCH (--(?:mem|gres|gpus)\S*)", script) == expected.split()


@pytest.mark.parametrize(
    ("site", "message"),
    [
        ({"options": "--mem-per-cpu=1G"}, "only one of memory and --mem-per-cpu"),
        ({"memory": None, "options": "--mem-per-gpu=1G"}, "`gpus` is needed"),
        ({"memory": None, "cores": 2, "options": "--mem-per-cpu=1K"}, "memory is 2.0 kB"),
    ],
)
def test_memory_that_cannot_be_had_is_refused(scan, tmp_path, site, message):
    with pytest.raises(tomo4d.InputError, match=message):
        prepared(scans=scan, out=tmp_path / "out", site=site_file(tmp_path, **site))


def test_a_job_is_looked_for_on_the_cluster_that_took_it(scan, tmp_path, monkeypatch):
    """Several clusters need SLURM's database, so its commands are stand-ins."""
    out, submission = tmp_path / "out", prepared(scans=scan, out=tmp_path / "out")
    commands = {
        "sbatch": "echo 'A word from the site'; echo '7;far'",
        "scontrol": "echo 'ClusterName             = near'",
        "squeue": 'case "$*" in *--all*--clusters=far*) echo "CLUSTER: far"; echo "7 PENDING";; esac',
    }
    for name, text in commands.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert submitting.send(submission)["id"] == "7"
    assert status(out)["state"] == "queued"
    assert slurm.states([slurm.JobId("7", "near")]) == {}
    (tmp_path / "squeue").unlink()
    with pytest.raises(RunError, match="may still be waiting"):
        status(out)
