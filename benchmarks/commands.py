"""Whole commands: `python -m benchmarks.commands`."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import tomo4d
from benchmarks.timing import best_time, report

COMMAND = Path(sys.executable).with_name("tomo4d")


def measured(*arguments):
    """Seconds, and the peak memory of the command and its children together, in GB."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(
                peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)])
            )
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"tomo4d {arguments} failed")
    return time.perf_counter() - start, peak / 1e9


def start_up(folder):
    seconds = best_time(
        lambda: subprocess.run([COMMAND, "--help"], capture_output=True, check=True)
    )
    report("tomo4d --help", f"{seconds:.2f} s", "under 0.5 s", seconds < 0.5)
    seconds, memory = measured("demo", "-o", folder / "demo")
    report(
        "tomo4d demo",
        f"{seconds:.0f} s, {memory:.1f} GB",
        "under 180 s and 4 GB",
        seconds < 180 and memory < 4,
    )
    series = folder / "demo/simulated/series.nxs"
    tomo4d.reconstruct(series, folder / "importing")
    start = time.perf_counter()
    tomo4d.reconstruct(series, folder / "function")
    times = [time.perf_counter() - start]
    times += [
        measured("reconstruct", series, "-o", folder / flag[2:], flag)[0]
        for flag in ("--no-prefect", "--prefect")
    ]
    report(
        "reconstruct the demo's series: function, command, flow",
        "{:.1f} s, {:.1f} s, {:.1f} s".format(*times),
    )
    times = [
        measured("inspect", series)[0],
        measured("preview", series, "-o", folder / "preview")[0],
    ]
    report("inspect, preview", "{:.1f} s, {:.1f} s".format(*times))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        start_up(Path(scratch))
