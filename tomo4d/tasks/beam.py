"""What the surveyed rows of every projection say of the beam: its level, and where it failed."""

from itertools import groupby
from typing import Any

import numpy as np

from tomo4d.kernels.corrections import air
from tomo4d.kernels.corrections.chain import Corrections, Recorded
from tomo4d.kernels.corrections.saturation import find_ceiling
from tomo4d.tasks.blocks import Done
from tomo4d.tasks.exposure import Exposure
from tomo4d.tasks.survey import bands

VERSION = 2
BYTES_PER_COLUMN = 300  # of each projection
_CLIPPED_STRIP = 0.6  # of its pixels; with fewer, the ceiling only trims the noise
_COARSE_COLUMNS = 32


def watch(exposure: Exposure, overhangs: bool) -> Done:
    """`overhangs` says that the sample reaches past a side of the detector."""
    rows = bands(exposure.lit.rows)
    recorded = exposure.read(np.concatenate(rows))
    if exposure.calibration and exposure.calibration.ceiling < np.inf:
        # The calibration saw few projections, and others may be brighter.
        ceiling = find_ceiling(recorded.values, noisy=False)
        recorded = recorded._replace(ceiling=min(ceiling, recorded.ceiling))
    stack, faults = Corrections(zingers=False).mend(recorded, np)
    ends = np.cumsum([len(band) for band in rows])[:-1]

    def by_band(values: np.ndarray) -> np.ndarray:
        return np.stack([band.mean(axis=0, dtype=np.float32) for band in np.split(values, ends)])

    profiles = by_band(stack) if exposure.calibration is None else -np.log(by_band(stack))
    usable = np.ones((2 * len(rows), stack.shape[1]), bool)
    if (clipped := faults.get("saturated")) is not None:
        marks = np.zeros(stack.shape, bool)
        marks.flat[clipped] = True
        usable = air.side_strips(by_band(marks))[0] < _CLIPPED_STRIP
    found = air.find_air(profiles, usable, overhangs)
    levels = None
    if found and (found.varies or not usable.all()):
        levels = found.levels
    elif not found and np.ptp(exposure.doses):
        levels = air.monitor_noise(profiles, exposure.doses)
    result: dict[str, Any] = {"levels": None if levels is None else levels.round(4).tolist()}
    result |= _failures(faults, stack.shape, ends) | {"turning": _turning(profiles)}
    if clipped is not None:
        result["saturated"] = _saturation(recorded, marks, profiles, usable, found)
        result["ceiling"] = recorded.ceiling
    return Done(result, [])


def _failures(faults: dict[str, np.ndarray], shape: tuple[int, ...], ends: np.ndarray) -> dict:
    """How many projections had no beam, in all and in a row, and each band's share without counts."""
    rows, count, columns = shape
    lines = faults.get("blank", np.zeros(0, int)) // columns
    blank = np.bincount(lines % count, minlength=count) > rows / 2
    dead = faults["dead"][~blank[faults["dead"] // columns % count]] // (count * columns)
    shares = np.bincount(dead, minlength=rows) / (count * columns)
    return {
        "blank": int(blank.sum()),
        "blank_in_a_row": max((len(list(run)) for off, run in groupby(blank) if off), default=0),
        "starved": [float(band.mean()) for band in np.split(shares, ends)],
    }


def _turning(profiles: np.ndarray) -> list[float]:
    """How much views an eighth of the time point apart differ: at least, and usually."""
    parts = np.array_split(profiles, min(_COARSE_COLUMNS, profiles.shape[2]), axis=2)
    coarse, apart = np.stack([part.mean(axis=2) for part in parts]), -(-profiles.shape[1] // 8)
    changes = (coarse[..., apart:] - coarse[..., :-apart]).std(axis=(0, 1))
    return np.quantile(changes, [0.05, 0.5]).tolist()


def _saturation(
    recorded: Recorded, marks: np.ndarray, profiles: np.ndarray, usable: np.ndarray,
    found: air.Air | None,
) -> dict[str, float]:  # fmt: skip
    """Shares: of the pixels; of the views whose air is lost; and of the sample that may be hidden."""
    levels = found.levels if found else np.zeros(marks.shape[1])
    ceilings = recorded.transmission(np.broadcast_to(np.float32(recorded.ceiling), marks.shape))
    deepest = -np.log(ceilings, out=np.zeros_like(ceilings), where=marks)
    hidden = (marks * np.maximum(deepest - levels[:, None], 0)).mean()
    # Where the flats themselves put air above the ceiling, they still give its level.
    foreseen = deepest.sum(axis=(0, 2)) > 0.01 * marks.sum(axis=(0, 2))
    lost = ~usable.all(axis=0) & ~foreseen & (~found.seen if found else True)
    mass = max(profiles.mean() - levels.mean(), 1e-3)
    return {
        "pixels": float(marks.mean()),
        "air": float(lost.mean()),
        "sample": float(hidden / mass),
    }
