"""Every job as a function, a command and a Prefect flow, on a small input and one ten times as large.

The sizes are odd, and nothing was tuned on them. A function's time has no imports in it. Flows
report to a server that is already running. Plain I/O is the time to write the job's bytes durably.
"""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import tomo4d
from benchmarks.large import command, measured, plain_copy, size_of, stage_seconds
from benchmarks.timing import best_time, chosen, report, seconds_of
from tests.scans import DATA
from tomo4d import vision
from tomo4d.flows.server import prefect_api
from tomo4d.jobs.catalogue import JOBS
from tomo4d.jobs.simulation import simulate_job
from tomo4d.jobs.vision.catalogue import TASKS
from tomo4d.settings.tomography import SimulateSettings

SIZES = {"small": (151, 21, 4), "large": (383, 33, 4)}  # columns, rows and time points
TOOTH = DATA / "tomo_raw/aps_tooth/tooth.h5"


def cases(pin, done):
    """Each job's name, its argument, and its options. Without an argument it takes a copy of `done`."""
    scan, reference, model = pin / "series.nxs", pin / "reference.nxs", done / "model"
    volumes = done / "volumes.ome.zarr"
    painted = {"labels": pin / "labels.tif", "steps": 50}
    return [
        ("inspect", scan, {"out": None}),
        ("preview", scan, {}),
        ("reconstruct", scan, {"method": "fbp"}),
        ("run", scan, {"reference": reference, "model": model}),
        ("train", done / "reference.ome.zarr", painted),
        ("segment", volumes, {"model": model}),
        ("refine", done, {}),
        ("evaluate", done, {"truth": pin / "true_labels.tif", "out": None}),
        *((name, None, {}) for name in ("measure", "mesh", "report", "export")),
        ("surface", max((done / "meshes").rglob("*.ply"), key=size_of), {"steps": 100}),
    ]


def timed(way, name, given, options, done, out):
    shutil.rmtree(out, ignore_errors=True)
    if given is None:
        shutil.copytree(done, out, ignore=shutil.ignore_patterns("records"))
    options = {"out": out} | options if given else options
    options = {key: value for key, value in options.items() if value is not None}
    if way == "function":
        return seconds_of(getattr(tomo4d, name), given or out, **options)
    flags = [f"--{key}={value}" for key, value in options.items()]
    flags += ["--prefect" if way == "flow" else "--no-prefect"] * (name in JOBS)
    return command(name, given or out, *flags)


def jobs(folder, names=()):
    stages, voxels, out = {}, {}, folder / "out"
    for size, (columns, rows, frames) in SIZES.items():
        shape = {"columns": columns, "rows": rows, "frames": frames, "projections": columns // 8}
        pin = simulate_job(SimulateSettings(out=str(folder / size), **shape, seed=41))
        done = tomo4d.run(
            pin / "series.nxs", folder / f"{size}-done", reference=pin / "reference.nxs",
            labels=pin / "labels.tif", steps=150,
        )  # fmt: skip
        voxels[size] = frames * rows * columns**2
        report(f"{size}: {frames} × {rows} × {columns}²", "function, command, flow; plain I/O")
        for name, *case in cases(pin, done):
            if names and name not in names:
                continue
            ways = ["command", "flow"][: 1 + (name in JOBS)]
            if size == "small":
                timed("function", name, *case, done, out)  # It imports.
            times = [timed("function", name, *case, done, out)]
            if name == "run":
                stages[size] = stage_seconds(out)
            times += [timed(way, name, *case, done, out) for way in ways]
            written = max(size_of(out) - (case[0] is None) * size_of(done), 0)
            plain = plain_copy(pin / "series.nxs", folder / "plain", written)
            report(f"  {name}", ", ".join(f"{t:.1f} s" for t in times) + f"; {plain:.2f} s")
    report("stages of `run`", "ns a voxel, small and large")
    for stage in stages.get("large", ()):
        each = (1e9 * stages[size][stage] / voxels[size] for size in SIZES)
        report(f"  {stage}", "{:.0f}, {:.0f}".format(*each))


def vision_jobs(folder):
    """Each task's `predict`, with a model that is barely trained, since that costs the same."""
    for task, entry in TASKS.items():
        data = [
            vision.simulate(task, folder / f"{task}-{n}", count=n, width=211) for n in (11, 110)
        ]
        options = {}
        if task not in ("obstacles", "measure"):
            brief = {n: 2 for n in entry.settings[0].model_fields if n.endswith("steps")}
            lessons = data["classes.csv" in entry.training]  # A class needs a few images.
            options["model"] = vision.train(task, lessons, folder / f"{task}-model", **brief)
        vision.predict(task, data[0], folder / f"{task}-imports", **options)
        flags, figures = [f"--{key}={value}" for key, value in options.items()], []
        for images in data:
            outs = [folder / f"{images.name}-{way}" for way in range(3)]
            times = [seconds_of(vision.predict, task, images, outs[0], **options)]
            for out, way in zip(outs[1:], ("--no-prefect", "--prefect"), strict=True):
                times.append(command("vision", task, "predict", images, "-o", out, way, *flags))
            figures.append(", ".join(f"{t:.1f}" for t in times))
        report(f"vision {task} predict, 11 and 110 scenes", " s; ".join(figures) + " s")


def start_up(folder):
    seconds = best_time(lambda: command("--help"))
    report("tomo4d --help", f"{seconds:.2f} s", "under 0.5 s", seconds < 0.5)
    if TOOTH.exists():
        seconds = [
            command("reconstruct", TOOTH, "--method=fbp", "-o", folder / out) for out in "12"
        ][1]
        report("reconstruct the tooth scan", f"{seconds:.1f} s", "at most 3 s", seconds <= 3)


def demo(folder):
    """It starts a Prefect server of its own."""
    seconds, peak = measured("demo", "-o", folder / "demo")
    met = seconds < 180 and peak < 4
    report("tomo4d demo", f"{seconds:.0f} s, {peak:.1f} GB", "under 180 s and 4 GB", met)


def interfaces(folder, names=()):
    with mock.patch.dict(os.environ), prefect_api():
        from prefect.settings import PREFECT_API_URL

        os.environ["PREFECT_API_URL"] = PREFECT_API_URL.value()
        if names != ("vision",):
            jobs(folder, names)
        if find_spec("timm") and "vision" in (names or ["vision"]):
            vision_jobs(folder)


def main(*names):
    with TemporaryDirectory() as folder:
        if names and set(names) <= {*JOBS, "inspect", "preview", "evaluate", "vision"}:
            interfaces(Path(folder), names)
            return
        for part in chosen([start_up, interfaces, demo], names):
            part(Path(folder))
