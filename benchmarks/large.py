"""What the benchmarks of whole commands share: large scans, the command, and plain I/O."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import seconds_of
from tomo4d.io.nxtomo_writer import write_nxtomo
from tomo4d.io.workspace import Workspace
from tomo4d.kernels.arrays import batches, thread_count

COMMAND = Path(sys.executable).with_name("tomo4d")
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


def python(*arguments):
    """The seconds that a new process takes."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def command(*arguments):
    return python("-m", "tomo4d", *arguments)


def measured(*arguments):
    """Seconds, and the peak memory of the command and its children together, in GB."""
    start, peak, silent = time.perf_counter(), 0, subprocess.DEVNULL
    process = psutil.Popen([COMMAND, *map(str, arguments)], stdout=silent, stderr=silent)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = process, *process.children(recursive=True)
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"tomo4d {arguments} failed")
    return time.perf_counter() - start, peak / 1e9


def stage_seconds(out):
    timings = Workspace(out).manifest()["timings"]
    return {name: timing["seconds"] for name, timing in timings.items()}


def print_stages(out):
    print(
        "   ", ", ".join(f"{name} {seconds:.1f} s" for name, seconds in stage_seconds(out).items())
    )


def size_of(path):
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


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
    seconds = seconds_of(lambda: list(POOL.map(copy, range(pieces))))
    shutil.rmtree(folder)
    return seconds
