"""What the tests of engines, queues and servers share."""

import asyncio
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
from distributed import LocalCluster, Security, rpc

from tests.scans import counts, write_nxtomo
from tomo4d.io.workspace import Workspace
from tomo4d.settings.compute import ComputeSettings
from tomo4d.tasks.blocks import locked_runner

TOMO4D = [sys.executable, "-m", "tomo4d"]
ROOT = Path(__file__).parents[1]

needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="the `ray` extra is not installed")
# Never a facility's own queue, just because the tests run on its login node.
needs_slurm = pytest.mark.skipif(
    not (
        os.environ.get("TOMO4D_TEST_SLURM")
        and shutil.which("sbatch")
        and find_spec("dask_jobqueue")
    ),
    reason="it needs the `slurm` extra, and the SLURM that .ci/with-slurm starts",
)


def python(*arguments, folder=None, **environment):
    line = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        line, cwd=folder, capture_output=True, text=True, env=os.environ | environment, timeout=300
    )


def tomo4d_says(*arguments, **options):
    return python("-m", "tomo4d", *arguments, **options)


def status_of(out):
    return json.loads(tomo4d_says("status", out, "--json").stdout)


def eventually(check, seconds=90):
    """The first true result of `check`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def series(path, frames=6, rows=3, columns=128, projections=30, **options):
    degrees = np.arange(frames * projections) * 180 / projections
    return write_nxtomo(path, counts(degrees, columns, rows, seed=0), degrees, **options)


def listening_at(*processes):
    """Every address and port on which these processes and their children accept connections."""
    found = set()
    for process in (each for p in processes for each in [p, *p.children(recursive=True)]):
        with suppress(psutil.NoSuchProcess):
            addresses = (s.laddr for s in process.net_connections() if s.status == "LISTEN")
            found |= {(ip.removeprefix("::ffff:"), port) for ip, port in addresses}
    return found


def listening(*processes):
    return {ip for ip, _ in listening_at(*processes)}


def check_only_the_key_is_let_in(addresses, security):
    """Each is a Dask server, which answers neither plain TCP, nor another cluster's key."""

    async def identity(address, **options):
        async with rpc(
            address, timeout=0.3 if options["connection_args"] is not key else 60, **options
        ) as server:
            return (await server.identity())["type"]

    key, stranger = (
        each.get_connection_args("client") for each in (security, Security.temporary())
    )
    stranger["ssl_context"].verify_mode = ssl.CERT_NONE  # so that it is the server that refuses
    kinds = []
    for ip, port in addresses:
        for protocol, arguments in ("tcp", {}), ("tls", stranger):
            with pytest.raises(OSError):
                asyncio.run(identity(f"{protocol}://{ip}:{port}", connection_args=arguments))
        kinds.append(asyncio.run(identity(f"tls://{ip}:{port}", connection_args=key)))
    return sorted(kinds)


def check_kept_secret(secret, process, *folders):
    """It is on no command line of the process or its children, and in no file of the folders."""
    for each in process, *process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            assert secret not in " ".join(each.cmdline())
    for file in (file for folder in folders for file in folder.rglob("*") if file.is_file()):
        with suppress(FileNotFoundError):
            assert secret.encode() not in file.read_bytes(), file


@contextmanager
def unanswered_address():
    with socket.socket() as taken:  # Bound but not listening, so nothing else can answer there.
        taken.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{taken.getsockname()[1]}"


@contextmanager
def dask_cluster(workers=2, threads=1, **options):
    anywhere = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        mock.patch.dict(os.environ),  # Dask leaves OMP_NUM_THREADS=1 behind.
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            protocol="tcp://",
            **anywhere | options,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def running_in(out, **settings):
    """A runner whose workers can import the tests."""
    with (
        mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)),
        locked_runner(Workspace(out), ComputeSettings(**settings)) as runner,
    ):
        yield runner


_SWMR_WRITER = """
import sys, h5py
names = "instrument/detector/data", "instrument/detector/image_key", "sample/rotation_angle"
with h5py.File(sys.argv[1]) as whole, h5py.File(sys.argv[2], "w", libver="latest") as file:
    whole, entry = whole["entry"], file.create_group("entry")
    entry["definition"] = "NXtomo"
    for name in names:
        side = whole[name].shape[1:]
        entry.create_dataset(name, (0, *side), whole[name].dtype, maxshape=(None, *side), chunks=(1, *side))
    entry[names[2]].attrs["units"] = "degree"
    file.swmr_mode = True
    print(flush=True)
    for line in sys.stdin:
        # The logs are a little ahead of the images, as they are at a beamline.
        for ahead, name in enumerate(names):
            done, count = len(entry[name]), min(int(line) + ahead, len(whole[name]))
            entry[name].resize(count, 0)
            entry[name][done:] = whole[name][done:count]
            entry[name].flush()
        print(flush=True)
"""


@contextmanager
def swmr_writer(whole, path):
    """Another process copies an NXtomo file, up to the image that the yielded function is given."""
    line = [sys.executable, "-c", _SWMR_WRITER, whole, path]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:

        def write_to(count):
            print(count, file=writer.stdin, flush=True)
            assert writer.stdout.readline()

        assert writer.stdout.readline()
        yield write_to
    assert writer.returncode == 0
