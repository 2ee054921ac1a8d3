"""Whole commands on large scans: `python -m benchmarks.large disk|series FOLDER [COLUMNS [ROWS]]`.

disk    `reconstruct` of a dense scan, beside only reading and writing as many bytes.
series  `run` on 21 time points of 91 angles and a 3601-angle reference, storing a central box.
FOLDER needs room for the scans and results: 60 GB at the default sizes. They are deleted at the end.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.timing import fft2_time, half_turn, report
from tomo4d.io.nxtomo_writer import write_nxtomo
from tomo4d.io.store import open_array
from tomo4d.kernels.arrays import batches, thread_count
from tomo4d.kernels.metrics import class_iou, confusion
from tomo4d.simulate import ellipses
from tomo4d.simulate.pin import Pin

PHOTONS = 10_000
POOL = ThreadPoolExecutor(thread_count())


def write_scan(path, sinograms, angles, rows, columns):
    """Repeat `sinograms` (row, angle, column) down the detector, pad them sideways, and add noise."""
    noise = np.random.default_rng(0).standard_normal(2 * rows * columns, dtype=np.float32)
    margin = (columns - sinograms.shape[2]) // 2
    source = bouncing(rows, len(sinograms))

    def image(index):
        counts = PHOTONS * np.exp(-np.pad(sinograms[:, index], ((0, 0), (margin, margin))))
        start = np.random.default_rng([len(angles), index]).integers(rows * columns)
        fresh = noise[start : start + rows * columns].reshape(rows, columns)
        return (counts[source] + np.sqrt(counts)[source] * fresh).astype(np.uint16)[None]

    def images():
        yield np.zeros((1, rows, columns), np.uint16)
        yield np.full((1, rows, columns), PHOTONS, np.uint16)
        for part in batches(len(angles), 64):
            yield from POOL.map(image, range(part.start, part.stop))

    keys, degrees = np.pad([2, 1], (0, len(angles))), np.pad(np.degrees(angles), (2, 0))
    write_nxtomo(
        path, "benchmark", images(), keys, degrees, datetime.now(UTC), np.arange(len(keys)), 1e-3
    )
    os.sync()


def bouncing(count, length):
    return length - 1 - (abs(np.arange(count) % (2 * length) - length + 0.5)).astype(int)


def command(*arguments, out):
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "tomo4d", *map(str, arguments), "-o", out],
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    timings = json.loads((out / "run.json").read_text())["timings"]
    print("   ", ", ".join(f"{name} {t['seconds']:.1f} s" for name, t in timings.items()))
    return seconds


def plain_copy(scan, folder, total):
    """Read the scan and write `total` bytes durably, from every core, computing nothing."""
    pieces, payload = 8 * thread_count(), os.urandom(1 << 24)
    share = scan.stat().st_size // pieces

    def copy(index):
        with scan.open("rb", buffering=0) as source, (folder / str(index)).open("wb") as target:
            source.seek(index * share)
            buffer = memoryview(bytearray(len(payload)))
            for part in batches(share, len(payload)):
                source.readinto(buffer[: part.stop - part.start])
            for part in batches(total // pieces, len(payload)):
                target.write(memoryview(payload)[: part.stop - part.start])
            os.fsync(target.fileno())

    folder.mkdir()
    start = time.perf_counter()
    list(POOL.map(copy, range(pieces)))
    seconds = time.perf_counter() - start
    shutil.rmtree(folder)
    return seconds


def disk(folder, columns=2048, rows=2048):
    scan, out, angles = folder / "scan.nxs", folder / "out", half_turn(columns)
    sinogram = ellipses.sinogram(ellipses.discs(columns, 0.85, 1 / columns), angles, columns)
    write_scan(scan, sinogram[None], angles, rows, columns)
    command("reconstruct", scan, "--rows", "0:1", out=folder / "compiling")
    unit, plain = fft2_time(columns) * rows / thread_count(), None
    for name, options in (
        ("defaults", []),
        ("flats and darks only", ["--no-remove-stripes", "--no-remove-zingers"]),
    ):
        seconds = command("reconstruct", scan, *options, out=out)
        written = sum(file.stat().st_size for file in out.rglob("c.*"))
        shutil.rmtree(out)
        plain = plain or plain_copy(scan, out, written)
        figure = f"{seconds:.1f} s = {seconds / plain:.2f} × plain I/O = {seconds / unit:.1f} fft2"
        report(f"reconstruct {rows} × {columns} × {columns}, {name}", figure)
    report(
        f"  only reading {scan.stat().st_size / 1e9:.1f} GB and writing {written / 1e9:.1f} GB",
        f"{plain:.1f} s",
    )


def series(folder, columns=2560, rows=512):
    pin, times, out = Pin(rows, 64, seed=7), np.linspace(0, 1, 21), folder / "out"
    turns, dense = np.arange(21 * 91) * np.pi / 91, half_turn(3601)
    sparse = np.concatenate(list(POOL.map(pin.sinograms, times, np.split(turns, 21))), axis=1)
    write_scan(folder / "series.nxs", sparse, turns, rows, columns)
    reference = np.concatenate(
        list(POOL.map(partial(pin.sinograms, 1), np.array_split(dense, 32))), axis=1
    )
    write_scan(folder / "reference.nxs", reference, dense, rows, columns)
    np.save(folder / "labels.npy", pin.labels(1)[bouncing(rows, 64)])
    side = f"{(columns - rows) // 2}:{(columns + rows) // 2}"
    inputs = [
        folder / "series.nxs",
        "--reference",
        folder / "reference.nxs",
        "--labels",
        folder / "labels.npy",
    ]
    seconds = command("run", *inputs, "--roi", f"0:{rows},{side},{side}", out=out)
    report(f"run, 21 × 91 angles × {columns} columns, {rows}³ box", f"{seconds:.0f} s")
    refined = open_array(out / "volumes.ome.zarr/labels/refined/s0")
    counts = sum(
        confusion(pin.labels(times[t]), refined[t, :64].read().result(), 4) for t in (5, 10, 15)
    )
    report("  IoU of air, metal, inclusion, pore", str(class_iou(counts).round(3)))


if __name__ == "__main__":
    with TemporaryDirectory(dir=sys.argv[2]) as scratch:
        {"disk": disk, "series": series}[sys.argv[1]](Path(scratch), *map(int, sys.argv[3:]))
