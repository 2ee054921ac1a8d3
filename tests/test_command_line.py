import json
import logging
import signal
import subprocess
import sys
from contextlib import closing
from functools import partial
from typing import get_args

import hdf5plugin
import numpy as np
import psutil
import pytest

import tomo4d
from tests.conftest import STEPS
from tests.facility import dask_cluster, listening, python, tomo4d_says, unanswered_address
from tests.scans import counts, manifest, rebuilt, stored, write_nxtomo
from tests.test_outputs import IMAGES
from tomo4d.cli import main
from tomo4d.cluster.dask_executor import DaskExecutor
from tomo4d.jobs.simulation import pin_settings
from tomo4d.jobs.tomography import RECONSTRUCT
from tomo4d.settings.tomography import MethodName


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    # `main` takes these over, which would hide later tests' messages from caplog.
    for name in "handlers", "propagate":
        monkeypatch.setattr(logger := logging.getLogger("tomo4d"), name, getattr(logger, name))

    def run(line):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["tomo4d", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_help_and_kernels_import_nothing_heavy():
    def imported(modules, among):
        done = python(
            "-c", f"import sys, {modules}; print(*(m for m in {among} if m in sys.modules))"
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    assert imported("tomo4d.cli", ("numpy", "torch", "prefect")) == []
    bare = "tomo4d.kernels.verbs, tomo4d.models.segmentation"
    assert imported(bare, ("torch", "pydantic", "dask", "h5py", "cupy")) == ["torch"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reconstruct none.nxs -o out", "none.nxs does not exist"),
        ("reconstruct cut.nxs -o out", "is cut off"),
        ("reconstruct empty.nxs -o out", "cannot be read as HDF5"),
        ("reconstruct full/thesis.txt -o out", "is not a scan"),
        ("reconstruct bare.nxs -o out", "--angles"),
        ("reconstruct s.nxs", "-o OUT is required"),
        ("reconstruct s.nxs -o full", "already holds something else"),
        ("reconstruct s.nxs -o s.nxs", "already holds something else"),
        ("reconstruct s.nxs -o out --method gridrek", "'cgls', 'tomopy:gridrec'"),
        ("reconstruct s.nxs -o out --rows 2-3", "write A:B"),
        ("reconstruct s.nxs -o out --rows 1:9", "outside the volume"),
        ("reconstruct s.nxs -o out --frames 3:4", "there are 1 time points"),
        ("reconstruct s.nxs -o out --center 300", "off the detector"),
        ("reconstruct s.nxs -o out --config typo.yaml", "Did you mean 'center'"),
        ("reconstruct s.nxs -o out --cluster lokal", "HOST:PORT"),
        ("reconstruct s.nxs -o out --cluster slurm --engine ray", "starts Dask workers"),
        ("submit reconstruct s.nxs -o out --site typo.yaml", "In the site file typo.yaml"),
        ("submit surface s.ply -o x.ply", "x --formats ply"),
        ("surface s.ply -o x.gltf", "cannot be saved as .gltf"),
        ("submit segment small.npy -o out --classes 2 --class-names a,b,c", "3 names for 2"),
        ("status full", "holds no run"),
        ("export full", "holds no run"),
        ("status out", "out does not exist"),
        ("view out", "out does not exist"),
        ("run -o out --classes 2", "out holds no `reconstruct` to continue"),
        ("run s.nxs -o out", "--labels VOLUME"),
        ("run s.nxs -o out --labels small.npy", "--reference"),
        (
            "run s.nxs -o out --reference r.nxs --labels small.npy",
            "(2, 8, 8), but the volumes have (3, 128, 128)",
        ),
        ("run s.nxs -o out --classes 2 --class-names a,b,c", "3 names for 2 classes"),
        ("run s.nxs -o out --model full", "is not a model"),
        ("demo -o full", "already holds something else"),
        ("preview s.nxs -o full", "already holds something else"),
        ("simulate -o full", "already holds something else"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(command, tmp_path, line, message):
    scan = write_nxtomo(tmp_path / "s.nxs").read_bytes()
    write_nxtomo(tmp_path / "bare.nxs", counts(), None)
    np.save(tmp_path / "small.npy", np.ones((2, 8, 8)))
    (tmp_path / "full").mkdir()
    files = {
        "r.nxs": scan,
        "cut.nxs": scan[:50_000],
        "empty.nxs": b"",
        "full/thesis.txt": b"mine",
        "typo.yaml": b"centre: 60",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    before = sorted(tmp_path.rglob("*"))
    code, text = command(line)
    assert (code, text.count("Error:")) == (2, 1)
    assert message in text
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "line",
    [
        "reconstruct s.nxs -o out --prefect",
        "submit reconstruct s.nxs -o out --dry-run",
        "serve",
        "watch . -o out --idle 0",
    ],
)
@pytest.mark.parametrize(("option", "extra"), [("--engine", "ray"), ("--cluster", "slurm")])
def test_a_missing_extra_is_named_before_anything_starts(
    command, monkeypatch, tmp_path, line, option, extra
):
    monkeypatch.setattr("tomo4d.cluster.executor.find_spec", lambda name: None)
    scan = write_nxtomo(tmp_path / "s.nxs")
    code, text = command(f"{line} {option} {extra}")
    assert (code, text.count("\n")) == (2, 1)
    assert f'pip install ".[{extra}]"' in text
    assert list(tmp_path.iterdir()) == [scan]


def test_help_cuts_no_summary_short(command):
    for line in "--help", "submit --help":
        listed = " ".join(command(line)[1].split("Commands:")[1].split())
        assert "consistent in time, and curves." in listed
        assert "..." not in listed


def test_an_out_of_other_work_is_refused_before_it_is_queued_or_continued(command, tmp_path):
    write_nxtomo(tmp_path / "s.nxs")
    np.save(tmp_path / "labels.npy", np.arange(128).reshape(2, 8, 8) // 64)
    assert command("reconstruct s.nxs -o out")[0] == command("refine labels.npy -o refined")[0] == 0
    for line, message in {
        "submit reconstruct s.nxs -o out --bin 2 --dry-run": "made with other --rows",
        "submit refine labels.npy -o out --dry-run": "holds the results of `reconstruct`",
        "run -o refined --classes 2": "holds the results of `refine`",
    }.items():
        code, text = command(line)
        assert (code, message in text) == (2, True), text
    assert command("submit reconstruct s.nxs -o out --dry-run")[0] == 0
    assert f"Wrote {tmp_path / 'refined/meshes'}\n" in command("mesh refined")[1]
    assert f"Wrote {tmp_path / 'refined/tables'}. Open" in command("measure refined")[1]


def test_inspect_points_out_a_reference_among_the_time_points(command, pin):
    text = command(f"inspect {pin / 'series.nxs'} {pin / 'reference.nxs'}")[1]
    assert "7 time points of 24 to 192 projections" in text
    assert "reference.nxs has far more projections" in text
    assert "3.5 MB in all" in text


def test_options_win_over_the_file_and_negative_angles_parse(command, tmp_path):
    write_nxtomo(tmp_path / "s.nxs")
    (tmp_path / "c.yaml").write_text("scans: s.nxs\nout: out\nrows: 0:2\nbin: 2\nprefect: no\n")
    assert (
        command("reconstruct --config c.yaml --bin 1 --angles -90:89 --no-remove-stripes")[0] == 0
    )
    settings = manifest(tmp_path / "out")["settings"]
    assert [settings[name] for name in ("rows", "bin", "angles", "remove_stripes")] == [
        "0:2",
        1,
        "-90:89",
        False,
    ]


def test_inspect_speaks_plainly(command, pin):
    code, text = command(f"inspect {pin / 'series.nxs'}")
    center = json.loads((pin / "simulation.json").read_text())["center"]
    assert code == 0
    assert "6 time points of 24 projections, over 30 s" in text
    assert float(text.split("centre is column ")[1].split()[0]) == pytest.approx(center, abs=0.15)


def test_a_run_through_prefect_equals_a_direct_run(pin, labelled, tmp_path):
    inputs = [
        pin / "series.nxs",
        "--reference",
        pin / "reference.nxs",
        "--labels",
        pin / "labels.tif",
    ]
    done = tomo4d_says("run", *inputs, "--steps", STEPS, "-o", tmp_path, "--prefect")
    assert done.returncode == 0, done.stderr
    assert "Prefect server" in done.stderr
    assert "Traceback" not in done.stderr
    for name in IMAGES:
        assert np.array_equal(stored(tmp_path, name), stored(labelled, name))


FLOW = """
import json, sys, time, httpx, psutil
from tomo4d.flows.server import prefect_api
with prefect_api():
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings
    from tomo4d.flows.tomography import reconstruct
    from tomo4d.jobs.tomography import RECONSTRUCT
    reconstruct({"scans": sys.argv[1], "out": sys.argv[2]})
    with get_client(sync_client=True) as client:
        for _ in range(60):  # Task runs reach the server as events.
            if len(tasks := client.read_task_runs()) >= len(RECONSTRUCT):
                break
            time.sleep(0.5)
    sockets = psutil.Process().net_connections()
    print(json.dumps({
        "tasks": sorted(task.name for task in tasks),
        "listening": sorted({c.laddr.ip for c in sockets if c.status == "LISTEN"}),
        "without the password": httpx.get(f"{client.api_url}hello", trust_env=False).status_code,
        "analytics": get_current_settings().server.analytics_enabled,
        "form": reconstruct.parameters.definitions["ReconstructSettings"]["properties"]["method"]["enum"],
    }))
"""


def test_a_flow_has_a_task_for_each_stage_and_a_typed_form(pin, tmp_path):
    done = python("-c", FLOW, pin / "series.nxs", tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "tasks": sorted(RECONSTRUCT),
        "listening": ["127.0.0.1"],
        "without the password": 401,
        "analytics": False,
        "form": ["auto", *get_args(MethodName)],
    }


def test_an_unreachable_prefect_server_is_a_clear_error(tmp_path):
    with unanswered_address() as address:
        url = f"http://{address}/api"
        scan = write_nxtomo(tmp_path / "s.nxs")
        done = tomo4d_says(
            "reconstruct",
            scan,
            "-o",
            tmp_path / "out",
            PREFECT_API_URL=url,
            PREFECT_HOME=str(tmp_path / "home"),
        )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "--no-prefect" in done.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes_to_the_same_result(pin, labelled, tmp_path, how):
    settings = pin_settings(pin, tmp_path) | {"steps": STEPS}
    line = [sys.executable, "-m", "tomo4d", "run", settings["scans"]]
    line += [f"--{name}={settings[name]}" for name in ("reference", "labels", "steps", "out")]
    # A test run in a shell's background ignores Ctrl-C, and its children would inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        next(said for said in process.stderr if said.startswith("reconstruct:"))
        process.send_signal(how)
        last = process.stderr.read()
    assert "Traceback" not in last
    if how == signal.SIGINT:
        assert last.endswith("Interrupted. Repeat the command to continue.\n")
    assert process.returncode == (1 if how == signal.SIGINT else -how)
    assert not manifest(tmp_path)["complete"]
    tomo4d.run(**settings)
    assert manifest(tmp_path)["timings"]["reconstruct"]["reused"] == 6
    assert np.array_equal(stored(tmp_path, IMAGES[3]), stored(labelled, IMAGES[3]))


def test_the_local_cluster_listens_on_loopback_only():
    with closing(DaskExecutor("local")):
        assert listening(psutil.Process()) == {"127.0.0.1"}


def test_worker_processes_read_plugin_compression_and_agree(tmp_path):
    degrees = np.arange(90) * 6.0
    images = counts(degrees, rows=70, seed=0)
    packed = write_nxtomo(
        tmp_path / "s.nxs", images, degrees, chunks=(1, 70, 128), **hdf5plugin.Bitshuffle()
    )
    with dask_cluster() as cluster:
        found = rebuilt(packed, cluster=cluster.scheduler_address)
    assert np.array_equal(found, rebuilt(write_nxtomo(tmp_path / "plain.nxs", images, degrees)))
