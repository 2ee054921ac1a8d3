"""The stages that find the scanned field, from a scan's geometry or from a given volume's mask."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.exports import exported_field
from tomo4d.io.files import digest
from tomo4d.io.scanned import field_entry, scanned_field
from tomo4d.io.volumes import Volume
from tomo4d.kernels.arrays import batches
from tomo4d.kernels.scanned import ScannedField, finite_spans, masked_field, spare_label
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.labelling import Labelled
from tomo4d.tasks.run import Run

if TYPE_CHECKING:
    from tomo4d.tasks.importing import VolumeRun

VERSION = 2
_LOOKED_AT = 5  # slices of a time point
_STRAY = 0.01  # the share of a field that may be NaN, and is read as 0
_LEAST_COMMON = 0.7  # of a volume's finite values must lie in the field
_READ_VOXELS = 1 << 23
_FILL_REMEDY = (
    "Crop the volumes, or replace NaN by the air's grey level and give `tomo4d measure` a --mask."
)


def telling_rows(slices: range) -> list[slice]:
    """A few from across these slices."""
    picks = np.unique(((np.arange(_LOOKED_AT) + 0.5) * len(slices) / _LOOKED_AT).astype(int))
    return [slice(slices[pick], slices[pick] + 1) for pick in picks.tolist()]


def field_of_scans(run: Run) -> None:
    """Slices are centred on the axis, so the beam's nearer side bounds what every view sees.

    Over a full turn about an offset axis the further side does. So it does if the sample stays in
    view, since the rays that miss the detector are then known to cross only air.
    """
    grid, series, part = run.plan.grid, run.plan.series, run.volumes
    lit = [part.sources[series.frames[number].scan].lit for number in part.alignments]
    sides = [
        (found.center + 0.5 - own.columns.start, own.columns.stop - 0.5 - found.center)
        for found, own in zip(part.alignments.values(), lit, strict=True)
    ]
    # An offset axis's nearer side is always covered, which tells nothing.
    wide = (
        any(a.wide_sample for a in part.alignments.values()) if series.offset_axis is None else None
    )
    # To half a pixel, so that a centre that is a little off the middle costs nothing.
    width = round(2 * min(map(min if wide else max, sides)) / grid.bin)
    first, stop = max(own.rows.start for own in lit), min(own.rows.stop for own in lit)
    field = ScannedField(
        (grid.size,) * 2,
        ((grid.size - 1) / 2,) * 2,
        min(width, grid.size) / 2,
        wide,
        (-(-first // grid.bin), stop // grid.bin),
    ).cropped([slice(side.start, side.stop) for side in grid.box])
    if isinstance(run, Labelled) and not (field.pixels and field.scanned_slices(grid.shape[0])):
        raise InputError(
            f"Nothing in this box was scanned. The scan covers rows {first}:{stop}, and"
            f" {field.radius * grid.bin:g} pixels around the middle of the slices. Choose --rows"
            " and --roi within that."
        )
    run.manifest["field"] = field_entry(field)


def field_of_volumes(run: VolumeRun) -> None:
    """An OUT brings its own, and so does what was exported from one."""
    ends, labelled = [run.given[0], run.given[-1]], run.manifest["job"] == "refine"
    if run.manifest.get("field"):
        return
    exported = exported_field(ends[0].path)
    if isinstance(exported, dict) and exported.get("shape") == list(ends[0].shape[1:]):
        run.manifest["field"] = exported
        return
    key = digest(VERSION, [volume.key for volume in ends], labelled)
    (found,) = run.runner.run("field", [Block("mask", key, partial(_find_mask, ends, labelled))])
    run.manifest["field"] = found["field"]
    if found["has_margins"]:
        run.manifest["field"] = field_entry(_within_margins(run))
        if run.manifest["field"]:
            run.note(
                "The volumes have margins of NaN. Only what lies within them in every slice and"
                " time point is taken as scanned, and is counted."
            )
    elif found["field"]:
        run.note(
            f"The slices are masked outside a circle of radius {found['field']['radius']:.1f}"
            " pixels, so what lies there is taken as not scanned, and is not counted."
        )


def corner_label_of_given(run: VolumeRun) -> int:
    """Given labels keep a class that fills their corners. Any other value there gives way."""
    field, first = scanned_field(run.manifest), run.given[0]
    classes = run.labelling.values.tolist()
    run.manifest["corner_label"] = None
    if field.is_whole:
        return classes[0]
    corners = first.read(slice(z := first.shape[0] // 2, z + 1))[0, ~field.mask]
    kept = [value for value in classes if 2 * np.sum(corners == value) > corners.size]
    run.manifest["corner_label"] = kept[0] if kept and not field.slices else spare_label(classes)
    return run.manifest["corner_label"]


def _find_mask(volumes: list[Volume], labelled: bool) -> Done:
    depth = volumes[0].shape[0]
    slices = np.concatenate([v.read(z) for v in volumes for z in telling_rows(range(depth))])
    field, has_margins = masked_field(slices, labelled), False
    if slices.dtype.kind == "f" and not labelled:
        faces = [volume.read(slice(z, z + 1))[0] for volume in volumes for z in (0, depth - 1)]
        inside = (field or ScannedField(slices.shape[1:])).mask
        has_margins = any(np.mean(~np.isfinite(s[inside])) > _STRAY for s in (*slices, *faces))
    return Done({"field": field_entry(field), "has_margins": has_margins}, [])


def _within_margins(run: VolumeRun) -> ScannedField:
    """What all time points hold, after they were padded, registered or masked with NaN."""
    depth, *shape = run.given[0].shape
    blocks = [
        Block(f"margins-{t}", digest(VERSION, volume.key), partial(_margins, volume))
        for t, volume in enumerate(run.given)
    ]
    found = [result for result in run.runner.run("field", blocks) if result["finite"]]
    if not found:
        raise InputError(f"{run.given[0].path} holds only NaN.")
    lit = tuple(_common(np.array([result["slices"] for result in found])).tolist())
    spans = _common(np.array([result["spans"] for result in found]))
    field = ScannedField(
        tuple(shape),
        slices=None if lit == (0, depth) else lit,
        outline=tuple(map(tuple, spans.tolist())),
    )
    if field.pixels * (lit[1] - lit[0]) < _LEAST_COMMON * max(r["finite"] for r in found):
        raise InputError(
            f"The NaN in {run.given[0].path} differ too much between slices or time points to mark"
            f" one scanned field, and would be counted as material. {_FILL_REMEDY}"
        )
    return field


def _common(spans: np.ndarray) -> np.ndarray:
    """What the starts and stops along the first axis share."""
    starts, stops = spans[..., 0].max(axis=0), spans[..., 1].min(axis=0)
    return np.stack([starts, np.maximum(starts, stops)], axis=-1)


def _margins(volume: Volume) -> Done:
    depth, height, width = volume.shape
    common, lit, finite = np.tile([0, width], (height, 1)), list[int](), 0
    for z in batches(depth, max(_READ_VOXELS // (height * width), 1)):
        spans = finite_spans(volume.read(z))
        filled = np.flatnonzero(spans.any(axis=(1, 2)))
        common = _common(np.concatenate([common[None], spans[filled]]))
        lit += (z.start + filled).tolist()
        finite += int(np.diff(spans).sum())
    slices = [lit[0], lit[-1] + 1] if lit else None
    return Done({"spans": common.tolist(), "slices": slices, "finite": finite}, [])


def refuse_gaps(volume: Volume, field: ScannedField, values: np.ndarray, z: range) -> None:
    """A few NaN inside the field are read as 0. More would be labelled as pores."""
    shares = (~np.isfinite(values) & field.mask_in(z)).sum(axis=(1, 2)) / field.pixels
    if shares.max() > _STRAY:
        raise InputError(
            f"In {volume.path}, {shares.max():.0%} of slice {z[shares.argmax()]} is NaN or infinite"
            f" inside the scanned field, and would be counted as material. {_FILL_REMEDY}"
        )
