"""The stage that writes the tables: classes against time, objects, tracks and events."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import digest, read_arrays, remove
from tomo4d.io.scanned import field_entry, scanned_field
from tomo4d.io.tables import SPREADSHEET_ROWS, TABLES, Columns, write_columns
from tomo4d.kernels.objects.spacing import spacing_of
from tomo4d.kernels.objects.tracking import Tracks
from tomo4d.settings.measure import MeasureOptions, MeasureSettings
from tomo4d.tasks import objects, sample
from tomo4d.tasks.blocks import Block
from tomo4d.tasks.choices import class_index
from tomo4d.tasks.orientation import Given, refuse_flipped
from tomo4d.tasks.run import Work
from tomo4d.tasks.tabulating import Tabulator

VERSION = 2
_FEWEST_LISTED = 1000


class _Plan(NamedTuple):
    """Options that have been checked against OUT."""

    options: MeasureOptions
    series: list[sample.Coded]
    finding: objects.Finding
    warnings: tuple[str, ...] = ()


def measure(work: Work) -> None:
    # A series that still grows has no time to spare, and refinement would change its objects.
    listing = work.labels().path.name == "refined"
    plan = _plan(work)
    keys, totals = _count(work, plan, listing)
    tabulator, tracks = _tabulator(work, plan.options), Tracks()
    tables: dict[str, Iterable[Columns]] = {"classes": [tabulator.of_classes(totals)]}
    if listing:
        read = _describe(work, keys, plan.finding)
        for own in map(read, range(len(keys))):
            tracks.add(own["voxels"], own["overlaps"])
        whole, events = tabulator.of_tracks(read, tracks)
        listed = tabulator.of_objects(read, tracks)
        tables |= {"objects": listed, "tracks": [whole], "events": [events]}
    _store_tracks(work, keys, tracks.numbers if plan.options.save_tracks else [])
    for name in TABLES:
        path = work.out / "tables" / f"{name}.csv"
        if name in tables:
            write_columns(path, tables[name], (item["name"] for item in work.manifest["classes"]))
        else:
            remove(path)
    _record(work, plan, _warnings(totals) if listing else [])


def _plan(work: Work) -> _Plan:
    """From the command's options, or else those of the last `measure` that still fit."""
    if isinstance(work.settings, MeasureSettings):
        plan = _planned(work, work.settings.model_dump(include=set(MeasureOptions.model_fields)))
        if (mask := plan.series[0].mask) and work.settings.check_mask:
            given = Given("mask", mask, lambda v: np.nan_to_num(v) != 0, is_arbitrary=True)
            refuse_flipped(given, partial(work.labels().read, 0), "the labels")
        return plan
    earlier = work.earlier.get("measured", {}).get("options", {})
    with suppress(InputError):
        return _planned(work, earlier)
    kept, warnings = dict[str, Any](), []
    for name, value in sorted(
        earlier.items()
    ):  # So `outside` comes before `sample`, which needs it.
        try:
            _planned(work, kept | {name: value})
            kept[name] = value
        except InputError as error:
            option = MeasureOptions.option(name)
            warnings.append(f"The last `measure`'s {option} no longer fits, so is dropped: {error}")
    return _planned(work, kept)._replace(warnings=tuple(warnings))


def _planned(work: Work, given: dict[str, Any]) -> _Plan:
    options, labels, classes = (
        MeasureOptions.checked(given),
        work.labels(),
        work.manifest["classes"],
    )
    if options.frame_seconds and work.manifest["times"]:
        raise InputError(f"{work.out} has the scan's own times, so leave out --frame-seconds.")
    if (labels.depth + 3) * (labels.shape[2] + 2) * (labels.shape[3] + 2) >= 2**31:  # int32 indices
        raise InputError("Slices of over 10,000² voxels cannot be measured. Use --bin or --roi.")
    split = {class_index(classes, name, "--split") for name in options.split}
    fitting = max(SPREADSHEET_ROWS // (labels.shape[0] * len(classes)), _FEWEST_LISTED)
    finding = objects.Finding(
        tuple(index in split for index in range(len(classes))),
        options.split_depth,
        options.connectivity,
        options.min_voxels,
        options.most_objects or fitting,
        spacing_of(labels.scale[1:]),
    )
    series = sample.coded_series(work, options)
    # Remembered by value, since a later run may name the classes otherwise.
    by_value: dict[str, Any] = {"split": [str(classes[index]["value"]) for index in sorted(split)]}
    if options.outside and series[0].air is not None:
        by_value["outside"] = str(classes[series[0].air]["value"])
    return _Plan(options.model_copy(update=by_value), series, finding)


def _tabulator(work: Work, options: MeasureOptions) -> Tabulator:
    record, frames = work.manifest, np.array(work.manifest["frames"])
    times = np.array(record["times"] or frames * (options.frame_seconds or np.nan), float)
    return Tabulator(work.labels(), record["classes"], frames, times)


def _map_path(work: Work, t: int) -> Path:
    return work.runner.workspace.private / "objects" / f"{t}.zip"


def _count(work: Work, plan: _Plan, listing: bool) -> tuple[list[str], dict[str, np.ndarray]]:
    """Each time point's key, and the totals with time as their first axis."""
    labels, grey = work.labels(), sample.grey_values(work)
    unrefined = work.labels("segmentation") if listing else None
    beside = objects.Beside(unrefined, grey, work.stored("volumes.ome.zarr/confidence"))
    finding = plan.finding if listing else replace(plan.finding, most=0)
    how, blocks = (VERSION, asdict(finding), grey and grey.path.name), []
    for coded, own in zip(plan.series, work.manifest["label_keys"][labels.path.name], strict=True):
        path = _map_path(work, coded.t) if listing else None
        count = partial(objects.count, coded, beside, finding, path, work.runner.permit)
        blocks.append(Block(f"{labels.path.name}-{coded.t}", digest(how, own, coded.key), count))
    results = work.runner.run("measure", blocks, finding.memory(labels))
    totals = {name: np.array([result[name] for result in results]) for name in results[0]}
    return [block.key for block in blocks], totals


def _describe(
    work: Work, keys: list[str], finding: objects.Finding
) -> Callable[[int], dict[str, np.ndarray]]:
    labels, drift, blocks = work.labels(), np.array(work.manifest["drift"]), []
    paths = [_map_path(work, t).with_suffix(".npz") for t in range(len(keys))]
    shapes = partial(objects.describe, labels, scanned_field(work.manifest), finding.spacing)
    for t, step in enumerate(np.diff(drift, axis=0, prepend=drift[:1]).tolist()):
        maps = _map_path(work, t), _map_path(work, t - 1) if t else None
        describe = partial(shapes, *maps, step, paths[t], work.runner.permit)
        blocks.append(Block(str(t), digest(keys[max(t - 1, 0) : t + 1], step), describe))
    work.runner.run("objects", blocks, finding.memory(labels))
    return lambda t: read_arrays(paths[t])


def _store_tracks(work: Work, keys: list[str], numbers: list[np.ndarray]) -> None:
    """With no `numbers`, an earlier image goes: it would not match the tables."""
    image, record = work.stored("volumes.ome.zarr").further("tracks", "uint32"), work.manifest
    others = [name for name in record.get("further_images", []) if name != "tracks"]
    if "tracks" in record.get("further_images", []):
        record["further_images"] = others
        work.runner.workspace.write_manifest(record)  # An interruption must leave OUT readable.
    if not numbers:
        remove(image.path)
        return
    image.create({"value_unit": "track"})
    paint = partial(objects.paint_tracks, image, permit=work.runner.permit)
    blocks = [
        Block(str(t), digest(key, own), partial(paint, t, _map_path(work, t), own))
        for t, (key, own) in enumerate(zip(keys, numbers, strict=True))
    ]
    work.runner.run("tracks", blocks, 12 * image.depth * image.shape[2] * image.shape[3])
    record["further_images"] = [*others, "tracks"]


def _warnings(totals: dict[str, np.ndarray]) -> list[str]:
    warnings, found, unlisted = [], totals["objects"].sum(), totals["unlisted"].sum()
    if not totals["inside"].any():
        warnings.append("Nothing lies inside the sample. Check --mask or --outside.")
    if unlisted:
        warnings.append(
            f"The {unlisted:,} smallest of {found:,} objects are counted, but not listed or tracked."
            " Raise --min-voxels or --most-objects of `tomo4d measure`."
        )
    if found - unlisted > SPREADSHEET_ROWS:
        warnings.append(
            f"objects.csv has {found - unlisted:,} rows, more than a spreadsheet opens."
        )
    return warnings


def _record(work: Work, plan: _Plan, warnings: list[str]) -> None:
    """What the last `measure` said gives way to what this one says."""
    record, options, air = work.manifest, plan.options, plan.series[0].air
    outside, notes = {} if air is None else record["classes"][air], []
    record["field"] = field_entry(plan.series[0].field)  # Version 0.4.0 recorded none.
    if outside:
        notes.append(f"Fractions and objects leave out the '{outside['name']}' around the sample.")
    elif not options.mask and options.sample != "all":
        whole = "scanned field" if record["field"] else "whole volume"
        notes.append(
            f"No class surrounds a sample, so fractions are of the {whole}. `tomo4d measure`"
            " takes --outside CLASS or --mask VOLUME."
        )
    said = {"notes": notes, "warnings": [*plan.warnings, *warnings]}
    for kind, say in ("notes", work.note), ("warnings", work.warn):
        stale = record.get("measured", {}).get(kind, [])
        record[kind] = [text for text in record[kind] if text not in stale]
        for text in said[kind]:
            say(text)
    record["measured"] = {"options": options.model_dump(), "outside": outside.get("value"), **said}
