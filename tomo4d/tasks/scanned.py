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
    """Slices are centred on the axis, so the detector's nearer side bounds what every view sees.

    Over a full turn about an offset axis the further side does. Where the sample stays in view,
    the rays that miss the detector are known to cross only air, and the whole circle holds.
    """
    grid, series = run.plan.grid, run.plan.series
    found, columns = list(run.volumes.alignments.values()), series.scans[0].projections.shape[1]
    sides = np.array([(own.center + 0.5, columns - 0.5 - own.center) for own in found]) / grid.bin
    wide: bool | None = any(own.wide_sample for own in found)
    radius = float(sides.min()) if wide else grid.size / 2
    if series.offset_axis is not None:  # Its nearer side is always covered, which tells nothing.
        radius, wide = float(sides.max(axis=1).min()), None
    center = tuple((grid.size - 1) / 2 - side.start for side in grid.box[1:])
    # To half a pixel, so that a centre that is a little off the middle costs nothing.
    field = ScannedField(grid.shape[1:], center, min(round(2 * radius), grid.size) / 2, wide)
    if not field.pixels and isinstance(run, Labelled):
        raise InputError(
            f"--roi {run.settings.roi} lies outside the scanned circle, which reaches"
            f" {field.radius * grid.bin:g} pixels from the middle of the slices. Choose a box in it."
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
