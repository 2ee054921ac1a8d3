"""Survival, scaling and planning.

kills     `kill -9` of the driver or of a worker at a random moment, then a rerun, against a clean run.
scaling   Peak memory and time with ten times the rows, and ten times the time points.
workers   Two one-core workers against one.
overhead  The share of a run's time that is not blocks' work.
planning  `submit --dry-run` of a file with the header of a 1.2 TB series.
live      Seconds from a time point's last projection in a SWMR file to its labels.
tiny      With it, the others only show that they run. Their figures mean nothing.
"""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import h5py
import numpy as np
import psutil
import zarr

import tomo4d
from benchmarks.large import COMMAND, measured, stage_seconds
from benchmarks.timing import chosen, report, seconds_of
from tests.facility import dask_cluster, swmr_writer
from tomo4d.io.workspace import Workspace
from tomo4d.jobs.simulation import pin_settings
from tomo4d.tasks import blocks


def simulated(folder, columns, rows, frames):
    pin = folder / f"pin-{columns}-{rows}-{frames}"
    sizes = "--columns", columns, "--rows", rows, "--frames", frames
    measured("simulate", "-o", pin, *sizes, "--reference-projections", 96)
    given = pin_settings(pin, pin)
    return [given["scans"], "--reference", given["reference"], "--labels", given["labels"]]


def stamps(out):
    """Each finished block's record, and when it was written."""
    found = {}
    for record in out.glob(".tomo4d/records/*/[!.]*.json"):
        with suppress(FileNotFoundError):
            found[record] = record.stat().st_mtime_ns
    return found


def same_results(out, clean):
    arrays = [
        path.parent.relative_to(clean)
        for path in clean.glob("*.zarr/**/zarr.json")
        if json.loads(path.read_text())["node_type"] == "array"
    ]
    assert arrays
    return all(
        np.array_equal(*(zarr.open_array(root / name, mode="r")[...] for root in (out, clean)))
        for name in arrays
    ) and all(
        table.read_bytes() == (out / "tables" / table.name).read_bytes()
        for table in (clean / "tables").glob("*.csv")
    )


def kill_once(line, out, stage, seconds, victim):
    """Kill within `seconds` of the stage's start. Return the stage it hit, and what was done by then."""
    with psutil.Popen(
        [*line, "-o", out], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as run:
        while run.poll() is None and stage not in Workspace(out).progress()["stages"]:
            time.sleep(0.005)
        time.sleep(random.uniform(0, seconds))
        now, done = Workspace(out).progress(), stamps(out)
        if run.poll() is not None or now.get("ended"):
            return None, done
        psutil.Process(victim or run.pid).kill()
    if victim and run.returncode:
        sys.exit(f"The run did not outlive its worker in {now['stage']}.")
    return now["stage"], done


def kills(folder, tiny, count):
    inputs = simulated(folder, *((48, 4, 3) if tiny else (64, 80, 4)))
    good, hit, clean = 0, Counter(), folder / "clean"
    with dask_cluster() as cluster:
        arguments = ["run", *inputs, "--steps", 10 if tiny else 60]
        arguments += ["--cluster", cluster.scheduler_address]
        measured(*arguments, "-o", folder / "warming")
        measured(*arguments, "-o", clean)
        seconds = stage_seconds(clean)
        line = [COMMAND, *map(str, arguments)]
        while hit.total() < count:
            with TemporaryDirectory(dir=folder) as scratch:
                out, stage = Path(scratch) / "out", random.choice(list(seconds))
                workers = [nanny.pid for nanny in cluster.workers.values() if nanny.pid]
                victim = random.choice(workers) if hit.total() % 2 and workers else None
                stage, done = kill_once(line, out, stage, seconds[stage], victim)
                if stage is None:  # It had finished, so this was no kill.
                    continue
                measured(*arguments, "-o", out)
                hit[stage] += 1
                equal, kept = same_results(out, clean), done.items() <= stamps(out).items()
                good += equal and kept
                whom = "a worker" if victim else "the driver"
                print(
                    f"    {whom} in {stage}: equal {equal}, {len(done)} blocks kept {kept}",
                    flush=True,
                )
    report(
        "kills that end equal to a clean run, nothing redone",
        f"{good} of {count}",
        "all",
        good == count,
    )
    print("   ", dict(hit))


def scaling(folder, tiny, _):
    def run(rows, frames):
        inputs = simulated(folder, 48 if tiny else 96, rows, frames)
        return measured(
            "run", *inputs, "--steps", 10 if tiny else 100, "-o", folder / f"{rows}x{frames}"
        )

    rows, frames = (2, 3) if tiny else (64, 6)
    seconds, memory = run(rows, frames)
    report(f"run, {rows} rows, {frames} time points", f"{seconds:.0f} s, {memory:.2f} GB")
    for what, sizes in ("rows", (10 * rows, frames)), ("time points", (rows, 10 * frames)):
        slower, larger = np.divide(run(*sizes), (seconds, memory))
        figure = f"{larger:.2f}× the memory, {slower:.1f}× the time"
        report(f"  10× the {what}", figure, "1.3×; 11×", larger <= 1.3 and slower <= 11)


def workers(folder, tiny, _):
    scan = simulated(folder, *((48, 4, 3) if tiny else (384, 128, 16)))[0]
    options = {"method": "cgls", "iterations": 2 if tiny else 20}
    seconds = {}
    for count in 1, 2:
        with dask_cluster(count) as cluster:
            where = options | {"cluster": cluster.scheduler_address}
            tomo4d.reconstruct(scan, folder / f"warming-{count}", rows="0:1", **where)
            out = folder / f"workers-{count}"
            seconds[count] = seconds_of(tomo4d.reconstruct, scan, out, **where)
    gain = seconds[1] / seconds[2]
    figure = f"{gain:.2f}× ({seconds[1]:.0f} s, {seconds[2]:.0f} s)"
    report("two one-core workers against one", figure, "1.8×", gain >= 1.8)


def overhead(folder, tiny, _):
    scan = simulated(folder, *((48, 4, 3) if tiny else (384, 256, 16)))[0]
    options = {"method": "cgls", "iterations": 2 if tiny else 30}
    spans, attempt = [], blocks._retried

    def timed(work):
        start = time.perf_counter()
        try:
            return attempt(work)
        finally:
            spans.append((start, time.perf_counter()))

    tomo4d.reconstruct(scan, folder / "warming", rows="0:1", **options)
    with (
        mock.patch.object(blocks, "_retried", timed),
        mock.patch.dict(os.environ, OMP_NUM_THREADS="1"),
    ):
        whole = seconds_of(tomo4d.reconstruct, scan, folder / "overhead", **options)
    # On one core, so that any moment in which no block is at work is lost. Planning counts as lost.
    starts, ends = np.array(sorted(spans)).T
    ends = np.maximum.accumulate(ends)
    lost = 1 - (ends[-1] - starts[0] - (starts[1:] - ends[:-1]).clip(0).sum()) / whole
    figure = f"{lost:.1%} of {whole:.0f} s, {len(spans)} blocks"
    report(
        "time in which no block is at work",
        figure,
        "5% of 60 s or more",
        lost <= 0.05 and whole >= 60,
    )


def write_header(path, degrees, shape):
    """No image is stored: each reads as the open beam, so the file takes a few megabytes."""
    keys = np.pad([2, 1], (0, len(degrees)))
    with h5py.File(path, "w") as file:
        file["entry/definition"], file["entry/instrument/detector/image_key"] = "NXtomo", keys
        file["entry/sample/rotation_angle"] = np.pad(degrees, (2, 0))
        file["entry/sample/rotation_angle"].attrs["units"] = "degree"
        data = file.create_dataset(
            "entry/instrument/detector/data",
            (len(keys), *shape),
            "u2",
            chunks=(1, *shape),
            fillvalue=9000,
        )
        data[0] = 100
    return path


def planning(folder, *_):
    series = write_header(folder / "series.nxs", np.arange(21 * 91) * 180 / 91, (2160, 2560))
    dense = write_header(folder / "reference.nxs", np.linspace(0, 180, 3601), (2160, 2560))
    line = [COMMAND, "submit", "run", series, "--reference", dense, "--classes=4"]
    start = time.perf_counter()
    said = subprocess.check_output([*line, "-o", folder / "out", "--dry-run", "--json"])
    seconds, needs = time.perf_counter() - start, json.loads(said)["needs"]
    report("planning 21 × 2160 × 2560 × 2560", f"{seconds:.1f} s", "under 10 s", seconds < 10)
    figure = f"{needs['files']:,} files, {needs['disk'] / 1e12:.2f} TB"
    report("  its estimate", figure, "under 50,000 files", needs["files"] < 50_000)
    report("  memory of a block", f"{needs['block_memory'] / 1e9:.1f} GB")


def live(folder, tiny, _):
    scan, _, reference, _, labels = simulated(folder, *((48, 4, 3) if tiny else (192, 32, 12)))
    model = folder / "trained"
    measured("run", scan, "--reference", reference, "--labels", labels, "--steps", 50, "-o", model)
    for name, more in ("tv", []), ("guided", ["--reference", reference]):
        (raw := folder / name).mkdir()
        line = [COMMAND, "watch", raw, "-o", folder / f"{name}-out", "--series", "--model", model]
        line += [*more, "--projections-per-frame=24", "--json"]
        with (
            subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watch,
            swmr_writer(scan, raw / "live.nxs") as write_to,
        ):
            events, delays = map(json.loads, watch.stdout), []
            for frame in range(3 if tiny else 12):
                time.sleep(random.uniform(0, 0.5))
                write_to(30 + 24 * (frame + 1))
                start = time.perf_counter()
                next(event for event in events if event["event"] == "stored")
                delays.append(time.perf_counter() - start)
            watch.terminate()
        first, *later = delays  # The first one loads the model, and fits the centre.
        figure = f"median {np.median(later):.2f} s, worst {max(later):.2f} s; first {first:.1f} s"
        report(f"live labels, {name}", figure, "2 s", max(later) <= 2)


def main(*names):
    tiny = "tiny" in names
    parts = kills, scaling, workers, overhead, planning, live
    for part in chosen(parts, [name for name in names if name != "tiny"]):
        with TemporaryDirectory() as scratch:
            part(Path(scratch), tiny, 3 if tiny else 50)
