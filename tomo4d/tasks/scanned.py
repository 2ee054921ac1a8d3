"""The stages that find the scanned field, from a scan's geometry or from a given volume's mask."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.exports import exported_field
from tomo4d.io.files import digest
from tomo4d.io.scanned import field_entry, scanned_field
from tomo4d.io.volumes import Volume
from tomo4d.kernels.scanned import ScannedField, masked_field, spare_label
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.labelling import Labelled
from tomo4d.tasks.run import Run

if TYPE_CHECKING:
    from tomo4d.tasks.importing import VolumeRun

VERSION = 1
_LOOKED_AT = 5  # slices of a time point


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
    if found["field"]:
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
    slices = [volume.read(z) for volume in volumes for z in telling_rows(range(volume.shape[0]))]
    return Done({"field": field_entry(masked_field(np.concatenate(slices), labelled))}, [])
