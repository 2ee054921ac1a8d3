"""Sizes, tracks and events of each class's objects. The tables are streamed: they may have millions."""

import heapq
from array import array
from collections import Counter, defaultdict
from itertools import accumulate, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.io.tables import table_rows
from tomo4d.kernels.objects.spacing import cube_side
from tomo4d.report.charts import Chart, line, over_time, rounded
from tomo4d.report.colours import hex_colour
from tomo4d.report.curves import Rows
from tomo4d.report.sampling import spread
from tomo4d.report.wording import voxel_sides_um

_MOST_CLASSES, _MOST_TRACKS, _MOST_POINTS = 8, 6, 300
_EDGES = 2 ** (np.arange(240) / 16)  # of diameters, in voxels
_BINS = 8, 32  # the least and the most
_EVENTS = {"birth": "births", "split": "splits", "merge": "merges", "death": "deaths"}
_BEGAN = {"birth": "born at time point", "split": "split off at time point"}


class _Census:
    """What is kept of one class's objects."""

    def __init__(self) -> None:
        self.histograms: dict[int, list[np.ndarray]] = {}  # by frame: whole ones, and cut ones
        self.quartiles: dict[int, np.ndarray] = {}
        self.largest: list[tuple[int, int, str, int]] = []  # a heap
        self.voxels: dict[int, dict[int, int]] = {}  # of the largest, by track and frame
        self.events: Counter[tuple[str, int]] = Counter()


def objects(
    tables: Path, manifest: dict[str, Any], rows: Rows, shown: list[int]
) -> list[dict[str, Any]]:
    """A group of charts for each class that has objects, the most numerous first."""
    if not all((tables / f"{name}.csv").exists() for name in ("objects", "tracks", "events")):
        return []
    peaks = {value: max(row.get("objects") or 0 for row in own) for value, own in rows.items()}
    values = [v for v in sorted(peaks, key=lambda v: -peaks[v])[:_MOST_CLASSES] if peaks[v]]
    frames, found = manifest["frames"], {value: _Census() for value in values}
    ts = spread(len(frames), _MOST_POINTS)
    _read_tracks(tables, found)
    _read_objects(tables, found, {frames[t] for t in (*ts, *shown)})
    for row in table_rows(tables / "events.csv", ("class", "event", "frame")):
        if row["class"] in found:
            found[row["class"]].events[row["event"], row["frame"]] += 1
    classes = {item["value"]: (i, item["name"]) for i, item in enumerate(manifest["classes"])}
    return [
        {"label": classes[v][1], "charts": _charts(found[v], *classes[v], manifest, ts, shown)}
        for v in values
        if found[v].histograms
    ]


def _read_tracks(tables: Path, found: dict[int, _Census]) -> None:
    columns = "peak_voxels", "track", "began", "first_frame"
    for row in table_rows(tables / "tracks.csv", ("class", *columns)):
        if census := found.get(row["class"]):
            keep = heapq.heappush if len(census.largest) < _MOST_TRACKS else heapq.heappushpop
            keep(census.largest, itemgetter(*columns)(row))
    for census in found.values():
        census.voxels = {track: {} for _, track, *_ in census.largest}


def _read_objects(tables: Path, found: dict[int, _Census], wanted: set[int]) -> None:
    """The table is in the order of time, so only one time point's diameters are held."""
    columns = "frame", "class", "track", "voxels", "diameter_voxels", "touches_edge"
    for frame, own in groupby(table_rows(tables / "objects.csv", columns), itemgetter("frame")):
        diameters: dict[int, tuple[array, array]] = defaultdict(lambda: (array("f"), array("f")))
        for row in own if frame in wanted else ():
            if census := found.get(row["class"]):
                diameters[row["class"]][row["touches_edge"]].append(row["diameter_voxels"])
                if row["track"] in census.voxels:
                    census.voxels[row["track"]][frame] = row["voxels"]
        for value, (whole, cut) in diameters.items():
            found[value].histograms[frame] = [np.histogram(d, _EDGES)[0] for d in (whole, cut)]
            if whole:
                found[value].quartiles[frame] = np.quantile(whole, [0.5, 0.25, 0.75])


def _histogram(census: _Census, frames: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Edges, and counts as (frame, whole or cut, bin), with as many bins as the objects can fill."""
    none = np.zeros((2, len(_EDGES) - 1), int)
    counts = np.array([census.histograms.get(frame, none) for frame in frames])
    used = np.flatnonzero(np.sum(list(census.histograms.values()), axis=(0, 1)))
    wanted = np.clip(2 * np.sqrt(counts.sum(axis=(1, 2)).max()), *_BINS)
    joined = int(np.ceil((used[-1] - used[0] + 1) / wanted))
    ends = np.arange(used[0] - joined, used[-1] + 2 * joined + 1, joined).clip(0, len(_EDGES) - 1)
    ends = np.unique(ends)
    return _EDGES[ends], np.add.reduceat(counts[..., : ends[-1]], ends[:-1], axis=2)


def _charts(
    census: _Census, index: int, name: str, manifest: dict[str, Any], ts: list[int],
    shown: list[int],
) -> list[Chart]:  # fmt: skip
    frames, sides, colour = manifest["frames"], voxel_sides_um(manifest), hex_colour(index)
    size = cube_side(sides) if sides else None
    side, unit = (size, "µm") if size else (1, "voxels")
    edges, counts = _histogram(census, [frames[t] for t in shown])
    charts: list[Chart] = [
        {
            "title": f"{name}: sizes",
            "axis": "Objects",
            "unit": "",
            "across": f"Diameter of the sphere of equal volume ({unit})",
            "edges": rounded(side * edges),
            "counts": counts.tolist(),
            "stacks": [
                {"name": "whole", "colour": colour},
                {"name": "cut by the edge of the view", "colour": "#c4c4c4"},
            ],
        }
    ]
    if len(frames) == 1:
        return charts
    if census.quartiles:
        gap = np.full(3, np.nan)
        middle, *band = side * np.transpose([census.quartiles.get(frames[t], gap) for t in ts])
        median = [line("median and quartiles of whole objects", colour, middle, band)]
        charts.append(over_time(f"{name}: diameters", "Diameter", unit, ts, median, legend=True))
    each, cubed = ((size / 1000) ** 3, "mm³") if size else (1, "voxels")
    tracks = [
        line(
            f"track {track}" + (f", {_BEGAN[began]} {frame}" if began in _BEGAN else ""),
            hex_colour(rank + 1),
            [each * census.voxels[track].get(frames[t], np.nan) for t in ts],
        )
        for rank, (_, track, began, frame) in enumerate(sorted(census.largest, reverse=True))
    ]
    charts.append(over_time(f"{name}: the largest", "Volume", cubed, ts, tracks, legend=True))
    if census.events:
        totals = {e: list(accumulate(census.events[e, f] for f in frames)) for e in _EVENTS}
        so_far = [
            line(_EVENTS[event], hex_colour(rank + 1), [total[t] for t in ts])
            for rank, (event, total) in enumerate(totals.items())
        ]
        charts.append(over_time(f"{name}: events", "Events so far", "", ts, so_far))
    return charts
