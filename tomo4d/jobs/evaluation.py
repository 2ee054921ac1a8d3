"""`evaluate`: labels or volumes against the truth, a few slices at a time."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from tomo4d.errors import InputError
from tomo4d.io.labels import count_labels
from tomo4d.io.result import label_images
from tomo4d.io.scanned import labelled_field
from tomo4d.io.store import attributes_of
from tomo4d.io.volumes import Volume, open_volumes
from tomo4d.io.workspace import Workspace
from tomo4d.jobs.stages import Location
from tomo4d.jobs.volume_manifest import source_run, timing_of
from tomo4d.kernels.arrays import batches
from tomo4d.kernels.metrics import class_iou, confusion, wrong_voxels
from tomo4d.kernels.scanned import ScannedField
from tomo4d.settings.volumes import EvaluateSettings
from tomo4d.tasks.choices import frame_index
from tomo4d.tasks.orientation import Given, refuse_flipped

log = logging.getLogger("tomo4d")
Scores = dict[str, dict[str, Any]]
_READ_VOXELS = 1 << 22
_BASELINE = "copying the baseline"
_LABELS = {"each time point on its own": "labels/segmentation", "refined in time": "labels/refined"}
_VOLUMES = {"volumes": ".", "denoised": "denoised"}


def evaluate(result: Location | Sequence[Location], truth: Location, **settings: Any) -> Scores:
    """The scores of an OUT folder, or of labels or volumes, by name."""
    return evaluate_job(EvaluateSettings.checked({"volumes": result, "truth": truth, **settings}))


def evaluate_job(settings: EvaluateSettings) -> Scores:
    truth = open_volumes([settings.truth])
    candidates, names = _candidates(settings.volumes, truth[0].dtype.kind == "f")
    candidates = {
        name: _matched(found, truth, settings.frame) for name, found in candidates.items()
    }
    if settings.check_truth:
        given = Given("truth", truth[-1], partial(_known, settings.unlabelled))
        refuse_flipped(given, [*candidates.values()][-1][-1].read, "the result")
    if settings.baseline:
        copied = _matched(open_volumes([settings.baseline]), truth[:1], None) * len(truth)
        candidates = {_BASELINE: copied, **candidates}
    if truth[0].dtype.kind == "f":
        return {
            name: _errors(found, truth, candidates.get(_BASELINE))
            for name, found in candidates.items()
        }
    field = labelled_field(source_run([*candidates.values()][-1]))
    tallies = {
        name: _tally(found, truth, candidates.get(_BASELINE), settings.unlabelled, field)
        for name, found in candidates.items()
    }
    tallies, names = _in_true_values(tallies, names, settings.match)
    return {name: _overlaps(tally, names) for name, tally in tallies.items()}


def _known(unlabelled: int | None, true: np.ndarray) -> np.ndarray:
    return np.where(true.any(axis=(1, 2), keepdims=True) & (true != unlabelled), true, np.nan)


def _candidates(locations: list[str], grey: bool) -> tuple[dict[str, list[Volume]], dict[str, str]]:
    out = Path(locations[0]).expanduser()
    if len(locations) > 1 or not (out / "run.json").is_file():
        return {"given": open_volumes(locations)}, {}
    manifest, images = Workspace(out).finished_run(), out / "volumes.ome.zarr"
    if not (grey or "classes" in manifest):
        raise InputError(f"{out} has no labels. To score its volumes, give a truth of floats.")
    stored = {
        *manifest.get("further_images", []),
        *(f"labels/{n}" for n in label_images(manifest)),
    }
    stored |= {"."} if (images / "s0").exists() else set()
    parts = {name: part for name, part in (_VOLUMES if grey else _LABELS).items() if part in stored}
    if not parts:
        raise InputError(f"{out} has no volumes to score: they were not kept.")
    names = attributes_of(images / "labels/segmentation").get("tomo4d", {}).get("classes", {})
    return {name: open_volumes([str(images / part)]) for name, part in parts.items()}, names


def _matched(found: list[Volume], truth: list[Volume], frame: int | None) -> list[Volume]:
    frames = [] if frame is None else timing_of(found).frames
    chosen = found if frame is None else [found[frame_index(frames, frame, "--frame")]]
    if len(chosen) != len(truth) or found[0].shape != truth[0].shape:
        raise InputError(
            f"{found[0].path} has shape {(len(found), *found[0].shape)}, but the truth has"
            f" {(len(truth), *truth[0].shape)} (t, z, y, x)."
            + " --frame picks one time point."
            * (len(truth) == 1 < len(chosen))
        )
    return chosen


def _read(volume: Volume, z: slice) -> np.ndarray:
    return np.nan_to_num(volume.read(z), posinf=0, neginf=0)


def _slabs(
    found: list[Volume], truth: list[Volume], baseline: list[Volume] | None
) -> Iterator[tuple[range, np.ndarray, np.ndarray, np.ndarray]]:
    """The slices, their found and true values, and where the truth is not the baseline."""
    depth, height, width = truth[0].shape
    for t, volume in enumerate(truth):
        for z in batches(depth, max(_READ_VOXELS // (height * width), 1)):
            true = _read(volume, z)
            changed = true != _read(baseline[t], z) if baseline else np.zeros(true.shape, bool)
            yield range(depth)[z], _read(found[t], z), true, changed


def _errors(
    found: list[Volume], truth: list[Volume], baseline: list[Volume] | None
) -> dict[str, Any]:
    peak, squares, counts = 0.0, np.zeros(2), np.zeros(2)
    for _, values, true, changed in _slabs(found, truth, baseline):
        error = np.square(values - true, dtype=float)
        peak = max(peak, float(true.max()))
        squares += error.sum(), error[changed].sum()
        counts += error.size, changed.sum()
    whole, part = np.sqrt(squares / counts.clip(1)).tolist()
    psnr = float(20 * np.log10(peak / whole)) if whole and peak else None
    return {"psnr_db": psnr, "rms": whole, "rms_changed": part if counts[1] else None}


class _Tally(NamedTuple):
    """Voxels by (true value, given value): all, and those where the truth is not the baseline."""

    pairs: Counter[tuple[int, int]]
    changed: Counter[tuple[int, int]]
    slices: int

    def renumbered(self, new: dict[int, int]) -> _Tally:
        pairs, changed = (
            Counter({(true, new.get(given, given)): n for (true, given), n in counts.items()})
            for counts in (self.pairs, self.changed)
        )
        return _Tally(pairs, changed, self.slices)

    @property
    def wrong(self) -> int:
        return sum(n for (true, given), n in self.pairs.items() if true != given)


def _tally(
    found: list[Volume],
    truth: list[Volume],
    baseline: list[Volume] | None,
    ignored: int | None,
    field: ScannedField | None,
) -> _Tally:
    pairs, moved, slices = Counter[tuple[int, int]](), Counter[tuple[int, int]](), 0
    for z, labels, true, changed in _slabs(found, truth, baseline):
        painted = true.any(axis=(1, 2), keepdims=True)
        known = painted & (true != ignored) & (field.mask_in(z) if field else True)
        labels, true, changed = labels[known], true[known], changed[known]
        if not true.size:
            continue
        values = sorted({*count_labels(labels, found[0].path), *count_labels(true, truth[0].path)})
        true, labels = np.searchsorted(values, true), np.searchsorted(values, labels)
        for total, where in (pairs, slice(None)), (moved, changed):
            counts = confusion(true[where], labels[where], len(values))
            total.update(
                {(values[i], values[j]): int(n) for (i, j), n in np.ndenumerate(counts) if n}
            )
        slices += int(painted.sum())
    if not pairs:
        raise InputError(f"{truth[0].path} has no labelled voxels.")
    return _Tally(pairs, moved, slices)


def _true_values(tallies: list[_Tally]) -> dict[int, int]:
    """The true value that each given one stands for. One with no partner gets an unused value."""
    pairs = sum((tally.pairs for tally in tallies), Counter())
    true, given = (sorted(set(side)) for side in zip(*pairs, strict=True))
    true += range(true[-1] + 1, true[-1] + 1 + len(given) - len(true))
    rows, columns = linear_sum_assignment([[pairs[t, g] for t in true] for g in given], True)
    return {given[row]: true[column] for row, column in zip(rows, columns, strict=True)}


def _in_true_values(
    tallies: dict[str, _Tally], names: dict[str, str], match: bool
) -> tuple[dict[str, _Tally], dict[str, str]]:
    own = {name: tally for name, tally in tallies.items() if name != _BASELINE}
    new = _true_values(list(own.values()))
    matched = {name: tally.renumbered(new) for name, tally in own.items()}
    pairing = ", ".join(f"{given} as {true}" for given, true in new.items())
    if match:
        log.info("The labels are scored with %s.", pairing)
        return tallies | matched, {str(new[g]): names[str(g)] for g in new if str(g) in names}
    if all(2 * matched[name].wrong < tally.wrong for name, tally in own.items()):
        log.warning("The labels fit the truth far better with %s. Add --match for that.", pairing)
    return tallies, names


def _overlaps(tally: _Tally, names: dict[str, str]) -> dict[str, Any]:
    pairs, moved = tally.pairs, tally.changed.total()
    right = sum(n for (true, given), n in tally.changed.items() if true == given)
    values = sorted({value for pair in pairs for value in pair})
    counts = np.array([[pairs[true, given] for given in values] for true in values])
    iou = dict(
        zip(
            (names.get(str(v), f"class {v}") for v in values),
            class_iou(counts).tolist(),
            strict=True,
        )
    )
    return {
        "mean_iou": float(class_iou(counts).mean()),
        "iou": iou,
        "dice": {name: 2 * value / (1 + value) for name, value in iou.items()},
        "wrong_voxels": wrong_voxels(counts),
        "changed_right": right / moved if moved else None,
        "slices": tally.slices,
    }


def as_table(scores: Scores) -> str:
    rows = {name: _cells(row) for name, row in scores.items()}
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    columns.sort(key=lambda column: not column.endswith("IoU"))  # A later row may add a class.
    lines = [
        ["", *columns],
        *([name, *(row.get(c, "") for c in columns)] for name, row in rows.items()),
    ]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        name.ljust(first) + "".join(c.rjust(w + 2) for c, w in zip(cells, widths, strict=True))
        for name, *cells in lines
    )


def _cells(row: dict[str, Any]) -> dict[str, str]:
    if "rms" in row:
        cells = {"PSNR, dB": (row["psnr_db"], ".2f"), "RMS error": (row["rms"], ".4g")}
        cells["where changed"] = row["rms_changed"], ".4g"
    else:
        cells = {"mean IoU": (row["mean_iou"], ".3f")}
        cells |= {f"{name} IoU": (value, ".3f") for name, value in row["iou"].items()}
        cells["wrong voxels"] = row["wrong_voxels"], ","
        cells["changed right"] = row["changed_right"], ".1%"
    return {name: format(value, form) for name, (value, form) in cells.items() if value is not None}
