import os
import shutil

import pytest

import tomo4d
from tests.scans import rebuilt, write_nxtomo
from tomo4d.jobs.simulation import pin_settings, simulate_job
from tomo4d.settings.tomography import SimulateSettings

os.environ.pop("PREFECT_API_URL", None)
# The test processes, which start after this is read, fill the cores between them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
STEPS = 150


def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait for servers."""
    return os.process_cpu_count() + 1


def pytest_collection_modifyitems(items):
    """The files that start servers are the longest, and would otherwise end the run on one core."""
    longest = "test_serve", "test_slurm", "test_engines", "test_command_line"
    items.sort(key=lambda item: item.path.stem not in longest)


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """The volume from the plainest file of the default sample."""
    return rebuilt(write_nxtomo(tmp_path_factory.mktemp("clean") / "scan.nxs"))


@pytest.fixture(scope="session")
def pin(tmp_path_factory):
    settings = {"columns": 96, "rows": 12, "frames": 6, "reference_projections": 192, "seed": 11}
    return simulate_job(SimulateSettings(out=str(tmp_path_factory.mktemp("pin")), **settings))


@pytest.fixture(scope="session")
def labelled(pin, tmp_path_factory):
    return tomo4d.run(**pin_settings(pin, tmp_path_factory.mktemp("labelled")), steps=STEPS)


@pytest.fixture
def labelled_copy(labelled, tmp_path):
    return shutil.copytree(labelled, tmp_path / "copy")
