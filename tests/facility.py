"""What the tests of engines, queues and servers share."""

import json
import os
import shutil
import socket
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
from distributed import LocalCluster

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


def listening(*processes):
    """Every address on which these processes and their children accept connections."""
    found = set()
    for process in (each for p in processes for each in [p, *p.children(recursive=True)]):
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            found |= {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == "LISTEN"}
    return found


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
