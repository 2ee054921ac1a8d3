"""`run` on 21 time points of 91 angles and a 3601-angle reference, storing a central box.

`series:COLUMNS,ROWS` sets another size. The real one needs 40 GB of disk.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.large import POOL, bouncing, command, print_stages, write_scan
from benchmarks.timing import half_turn, report
from tomo4d.io.shards import open_array
from tomo4d.kernels.metrics import class_iou, confusion
from tomo4d.simulate.pin import Pin

_REAL = 2560, 512


def main(*size):
    with TemporaryDirectory() as folder:
        series(Path(folder), *map(int, size or _REAL))


def series(folder, columns, rows):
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
    seconds = command("run", *inputs, "--roi", f"0:{rows},{side},{side}", "-o", out)
    target = ("300 s on an H100", seconds <= 300) if (columns, rows) == _REAL else ()
    report(f"run, 21 × 91 angles × {columns} columns, {rows}³ box", f"{seconds:.0f} s", *target)
    print_stages(out)
    refined = open_array(out / "volumes.ome.zarr/labels/refined/s0")
    counts = sum(
        confusion(pin.labels(times[t]), refined[t, :64].read().result(), 4) for t in (5, 10, 15)
    )
    report("  IoU of air, metal, inclusion, pore", str(class_iou(counts).round(3)))
