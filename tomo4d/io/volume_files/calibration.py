"""The one voxel size of a series of given volumes, and the time of each."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.volume_files.axes import Axis
from tomo4d.io.volume_files.numbering import places_in_time
from tomo4d.io.volume_files.volume import Spacing, Volume

_SAME = 1e-3
_EVEN = 0.1  # of a step. Positions are often rounded.
_YEAR = 3e7  # seconds. Later times count from 1970.
_GIVE = "Give the size with --pixel-size, in micrometres, as one number or as Z,Y,X."


class Voxel(NamedTuple):
    sizes_um: list[float] | None  # z, y, x
    note: str = ""


class Timing(NamedTuple):
    frames: list[int]
    times_s: list[float] | None
    warnings: list[str]


def as_text(sizes: Sequence[float]) -> str:
    return " × ".join(f"{size:.6g}" for size in sizes)


def voxel(volumes: Sequence[Volume]) -> Voxel:
    """Files that say nothing do not contradict those that do."""
    said = {spacing: path for volume in volumes for spacing, path in volume.spacings.items()}
    found = [(_voxel(path, spacing, volumes[0].shape), path) for spacing, path in said.items()]
    known = [(own.sizes_um, own, path) for own, path in found if own.sizes_um]
    for sizes, _, path in known:
        if not np.allclose(sizes, known[0][0], rtol=_SAME, atol=0):
            raise InputError(
                f"{path} has voxels of {as_text(sizes)} µm (z, y, x), but {known[0][2]} has"
                f" {as_text(known[0][0])}. {_GIVE}"
            )
    return known[0][1] if known else found[0][0]


def _step(path: Path, role: str, axis: Axis) -> float | None:
    if axis.doubt:
        raise InputError(f"{path} {axis.doubt}. {_GIVE}")
    if len(axis.positions) < 2 or not np.ptp(axis.positions):
        return axis.step
    steps = np.diff(axis.positions)
    if not abs(steps - np.median(steps)).max() <= _EVEN * abs(np.median(steps)):
        at = int(abs(steps - np.median(steps)).argmax())
        raise InputError(
            f"{path} is not evenly spaced in {role}: it goes from {axis.positions[at]:g} to"
            f" {axis.positions[at + 1]:g}, where the usual step is {np.median(steps):g}. Restore"
            " what is missing, or resample it."
        )
    return abs(float(steps.mean()))


def _voxel(path: Path, spacing: Spacing, shape: tuple[int, ...]) -> Voxel:
    sizes, bare = {}, {}
    for role, axis, side in zip("zyx", spacing, shape, strict=True):
        step = _step(path, role, axis)
        if step and axis.micrometres:
            sizes[role] = float(f"{step * axis.micrometres:.6g}")
        elif step and axis.has_unit:
            raise InputError(f"{path} has the unknown unit '{axis.unit}' for {role}. {_GIVE}")
        elif step and side > 1:
            bare[role] = step
    if not sizes:
        steps = list(bare.values())
        if steps and np.ptp(steps) > _SAME * max(steps):
            raise InputError(
                f"{path} has unequal voxels of {as_text(steps)} ({', '.join(bare)}), with no unit."
                f" {_GIVE}"
            )
        note = f"The voxel's side is given with no unit, so results are in voxels. {_GIVE}"
        return Voxel(None, note if set(steps) - {1} else "")
    if len(sizes) == 3 or (shape[0] == 1 and {"y", "x"} <= set(sizes)):
        return Voxel([sizes.get(role, sizes["x"]) for role in "zyx"])
    width, absent = sizes.get("x", 0), " and ".join(role for role in "zyx" if role not in sizes)
    if not all(abs(size - width) < _SAME * width for size in sizes.values()) or set(
        bare.values()
    ) - {1}:
        raise InputError(f"{path} gives the voxel's size, but not along {absent}. {_GIVE}")
    note = f"The files give no voxel size along {absent}, so it is taken to be that along x."
    return Voxel([width] * 3, note)


def timing(volumes: Sequence[Volume]) -> Timing:
    """Time points keep their places when numbered files are missing between them."""
    frames, warnings = list(range(len(volumes))), []
    counts = Counter(volume.path for volume in volumes)
    places, missing = places_in_time(list(counts))
    if missing:
        each, *others = set(counts.values())
        if others:
            raise InputError(
                f"Files are missing from the series: {missing}. The others hold different numbers"
                " of time points, so the gap's length is unknown. Restore or renumber them."
            )
        frames = [place * each + t for place in places for t in range(each)]
        warnings.append(
            f"Time points are missing: {missing}. The others keep their places, so the last is time"
            f" point {frames[-1]}."
        )
    axes = [volume.time for volume in volumes]
    stamps = [a.positions[0] * a.seconds for a in axes if a.positions and a.seconds]
    steps = [a.step * a.seconds for a in axes if a.step and a.seconds]
    if len(stamps) == len(axes):
        late = [t for t, (before, now) in enumerate(pairwise(stamps), 1) if not before < now]
        if not late:
            return Timing(frames, _rounded(stamps, stamps[0] * (stamps[0] > _YEAR)), warnings)
        # Each file may count from its own start, and a clock may never have run.
        if len(set(stamps)) > 1 and any(stamps[t] != stamps[0] for t in late):
            raise InputError(
                f"Time point {late[0]}, in {volumes[late[0]].path}, is at {stamps[late[0]]:g} s, but"
                f" the one before it is at {stamps[late[0] - 1]:g} s. Give them in the order of time."
            )
    if steps and np.ptp(steps) <= _SAME * steps[0] and len(counts) + len(steps) > 2:
        return Timing(frames, _rounded([frame * steps[0] for frame in frames]), warnings)
    if len(axes) > 1 and any(a.has_unit and (a.step or any(a.positions)) for a in axes):
        warnings.append(
            "The files' times do not make one series, or have an unknown unit, so time is counted"
            " in time points."
        )
    return Timing(frames, None, warnings)


def _rounded(times: list[float], start: float = 0) -> list[float]:
    return [float(f"{time - start:.9g}") for time in times]
