"""Where the sample is, so that the air around it does not count as porosity."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import digest
from tomo4d.io.scanned import scanned_field
from tomo4d.io.store import Image
from tomo4d.io.volumes import Volume, open_volumes
from tomo4d.kernels.objects import sample
from tomo4d.kernels.objects.runs import Runs
from tomo4d.kernels.scanned import ScannedField
from tomo4d.settings.measure import MeasureOptions
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.choices import class_index
from tomo4d.tasks.run import Work
from tomo4d.tasks.scanned import telling_rows

VERSION = 2


@dataclass(frozen=True)
class Coded:
    """One time point's labels as codes: a class's index, plus the number of classes if outside.

    What was not scanned has twice the number of classes.
    """

    labels: Image
    field: ScannedField
    t: int
    values: tuple[int, ...]
    air: int | None = None
    hull: bool = False
    mask: Volume | None = None

    @property
    def key(self) -> str:
        mask = self.mask and self.mask.key
        return digest(VERSION, self.field, self.values, self.air, self.hull, mask)

    def read(self, planes: slice) -> Runs:
        spans = self.field.spans_in(range(self.labels.shape[1])[planes])
        return self._in_or_out(planes).within(spans, 2 * len(self.values))

    def _in_or_out(self, planes: slice) -> Runs:
        runs, count = Runs.of(self.labels.read(self.t, planes)), len(self.values)
        classes = runs.with_ids(np.searchsorted(self.values, runs.ids))
        if self.air is not None:  # Air that reaches the field's rim then reaches the slice's.
            classes = classes.within(self.field.spans, self.air)
        if self.mask:
            outside = np.nan_to_num(self.mask.read(planes)) == 0
        elif self.air is None:
            return classes
        elif self.hull:
            outside = ~sample.hulls(classes, self.air)
        else:
            return classes.with_ids(classes.ids + count * sample.surrounding(classes, self.air))
        return Runs.of(classes.volume() + outside * np.uint8(count))


def coded_series(work: Work, options: MeasureOptions) -> list[Coded]:
    labels, values = work.labels(), tuple(item["value"] for item in work.manifest["classes"])
    coded = partial(Coded, labels, scanned_field(work.manifest))
    if options.mask:
        masks = _open_masks(options.mask, labels.shape)
        return [coded(t, values, mask=mask) for t, mask in enumerate(masks)]
    air = None if options.sample == "all" else _outside_class(work, options, values)
    return [coded(t, values, air, options.sample == "hull") for t in range(labels.shape[0])]


def _open_masks(location: str, shape: tuple[int, ...]) -> list[Volume]:
    """One for each time point."""
    masks = open_volumes([location], shape[1:])
    if masks[0].shape != shape[1:] or len(masks) not in (1, shape[0]):
        raise InputError(
            f"--mask has shape {(len(masks), *masks[0].shape)}, but the labels have {shape}"
            " (t, z, y, x). Give one volume on their grid, or one for each time point."
        )
    return masks * (shape[0] // len(masks))


def grey_values(work: Work) -> Image | None:
    """There are none after `refine`, or with `--keep labels`."""
    volumes = work.stored("volumes.ome.zarr")
    if volumes.dtype == "float32" and volumes.levels != "coarsest":
        return volumes
    denoised = "denoised" in work.manifest.get("further_images", [])
    return work.stored("volumes.ome.zarr/denoised") if denoised else None


def _outside_class(work: Work, options: MeasureOptions, values: tuple[int, ...]) -> int | None:
    """The index of the class around the sample, if there is one."""
    if options.outside:
        return class_index(work.manifest["classes"], options.outside, "--outside")
    if (air := _found_air(work, values)) is None and options.sample == "hull":
        raise InputError(
            "No class surrounds the sample. For --sample hull, name one with --outside."
        )
    return air


def _found_air(work: Work, values: tuple[int, ...]) -> int | None:
    record = work.manifest
    if record["job"] == "refine" and "source_outside" in record:  # That run had grey values.
        return values.index(air) if (air := record["source_outside"]) in values else None
    # Of the first time point on its own, which no later one changes.
    coded = Coded(work.labels("segmentation"), scanned_field(record), 0, values)
    grey = grey_values(work)
    key = digest(coded.key, record["label_keys"]["segmentation"][0], grey and grey.path.name)
    (found,) = work.runner.run("outside", [Block("air", key, partial(_find_air, coded, grey))])
    return found["air"]


def _find_air(coded: Coded, grey: Image | None) -> Done:
    planes = telling_rows(coded.field.scanned_slices(coded.labels.shape[1]))
    classes = np.concatenate([coded.read(z).volume() for z in planes])
    values = np.concatenate([grey.read(0, z) for z in planes]) if grey else None
    return Done({"air": sample.find_air(classes, values, coded.field)}, [])
