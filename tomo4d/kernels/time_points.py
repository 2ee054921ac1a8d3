"""Cutting a log of angles into time points."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

_JUMP = np.radians(45)  # A longer move is a return to the start, unless the steps are that long.
_WOBBLE = np.radians(5)  # A shorter retreat is jitter.


class Cut(NamedTuple):
    frames: list[range]
    pattern: str
    unused: int  # projections that belong to no time point


def windows(count: int, size: int, step: int) -> Cut:
    frames = [range(start, start + size) for start in range(0, count - size + 1, step)]
    pattern = f"windows of {size} projections, {step} apart"
    return Cut(frames, pattern, count - frames[-1].stop if frames else count)


def cut(angles: np.ndarray, turn: float = np.pi) -> Cut:
    """One time point for each `turn` of rotation, or for each sweep that is a scan in itself."""
    count = len(angles)
    moves = (np.diff(angles) + np.pi) % (2 * np.pi) - np.pi
    moving = abs(moves[abs(moves) > 1e-6])
    if not moving.size:
        return Cut([range(count)], "one scan", 0)
    step = float(np.median(moving))
    distinct = len(np.unique(np.round(angles % np.pi, 3) % np.round(np.pi, 3)))
    if step > np.radians(30) and distinct > 2.5 * np.pi / step:
        return Cut(
            [range(count)], "golden-ratio or scattered angles, with no natural time points", 0
        )

    position = np.concatenate([[0], np.cumsum(moves)])
    sweeps = _sweeps(position, step)
    found = [_turns(position, sweep, step, turn) for sweep in sweeps]
    frames = [frame for turns in found for frame in turns]
    if not frames:  # Limited angles: sweeps count if they are about as long as the longest.
        longest = max(np.ptp(position[s.start : s.stop]) for s in sweeps)
        frames = [s for s in sweeps if np.ptp(position[s.start : s.stop]) >= 0.9 * longest]
    directions = {np.sign(position[frame[-1]] - position[frame[0]]) for frame in frames}
    if len(frames) == 1:
        pattern = "one scan"
    elif len(directions) > 1:
        pattern = "back and forth"
    else:
        pattern = "continuous rotation" if max(map(len, found)) > 1 else "repeated scans"
    return Cut(frames, pattern, count - sum(map(len, frames)))


def _sweeps(position: np.ndarray, step: float) -> list[range]:
    """Stretches in which the stage turns one way."""
    jump, wobble = max(_JUMP, 2.5 * step), max(_WOBBLE, step / 2)
    values, starts = position.tolist(), [0]
    direction, furthest = 0, 0
    for index in range(1, len(values)):
        if abs(values[index] - values[index - 1]) > jump:
            starts.append(index)
            direction, furthest = 0, index
        elif not direction:
            travelled = values[index] - values[starts[-1]]
            if abs(travelled) > wobble:
                direction, furthest = (1 if travelled > 0 else -1), index
        elif (ahead := direction * (values[index] - values[furthest])) > step / 4:
            furthest = index
        elif ahead < -wobble:
            starts.append(furthest + 1)
            direction, furthest = -direction, index
    return [range(start, stop) for start, stop in pairwise([*starts, len(values)])]


def _turns(position: np.ndarray, sweep: range, step: float, turn: float) -> list[range]:
    travel = np.maximum.accumulate(abs(position[sweep.start : sweep.stop] - position[sweep.start]))
    slack = max(min(1.6 * step, np.radians(20)), np.radians(1))
    turns = int((travel[-1] + step + slack) / turn)
    if turns == 0:
        return []
    if turns == 1 or travel[-1] < 2 * np.pi + slack:
        return [sweep]
    marks = np.arange(turns + 1) * turn
    # Equal counts, as long as they keep up with the angles: jitter and interlacing then do not matter.
    bounds = np.arange(turns + 1) * round(turn * (len(sweep) - 1) / travel[-1])
    if (
        abs(np.append(travel, travel[-1] + step).take(bounds, mode="clip") - marks).max()
        > 1.01 * step
    ):
        bounds = np.searchsorted(travel, marks - step / 2)
    bounds = (sweep.start + np.minimum(bounds, len(sweep))).tolist()
    return [range(start, stop) for start, stop in pairwise(bounds) if stop - start > 1]
