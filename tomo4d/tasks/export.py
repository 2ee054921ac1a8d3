"""The stage that writes the series as TIFF, HDF5 and a movie."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.filesize import decimal

from tomo4d.errors import InputError
from tomo4d.io import exports
from tomo4d.io.exports import Part
from tomo4d.io.files import digest, nearest_existing
from tomo4d.io.result import GREY, grey_series, is_series, label_images, stored_images, with_times
from tomo4d.io.scanned import field_entry, scanned_field
from tomo4d.io.store import Image
from tomo4d.io.xdmf import write_xdmf
from tomo4d.report.colours import class_colour
from tomo4d.report.movie import Movie
from tomo4d.report.sampling import series_window, spread
from tomo4d.settings.base import box, span
from tomo4d.settings.presenting import ExportSettings
from tomo4d.tasks.blocks import Block, Done
from tomo4d.tasks.run import Work

VERSION = 2
log = logging.getLogger("tomo4d")
_MOST_SLICES_FLOWN = 300
_LABEL_SHARE = 1 / 8  # of their size, once compressed; a generous guess
Export = Work[ExportSettings]
Window = tuple[float, float]


class _File(NamedTuple):
    name: str
    write: Callable[[Path], int | None]  # It returns the number of values that it clipped.
    nbytes: int
    made_from: Any


def export(work: Export) -> None:
    work = replace(work, manifest=with_times(work.manifest))
    settings, images = work.settings, stored_images(work.out, work.manifest)
    ts, sides = _time_points(work), _box(work)
    grey = grey_series(images)
    shown = settings.window or (series_window(images[grey]) if grey else (0.0, 1.0))
    parts = [_part(work, name, images[name], ts, sides, shown) for name in _names(work, images)]
    files = [_movie(work, images, ts, sides, shown)] if "movie" in settings.format else []
    if settings.dtype == "uint16" and not settings.window and settings.format != ["movie"]:
        parts = _spanning_every_value(work, parts)
    if "tiff" in settings.format:
        files += [file for part in parts for file in _tiffs(part, settings.per_frame)]
    if "hdf5" in settings.format:
        size = sum(part.nbytes * (1 if part.window else _LABEL_SHARE) for part in parts)
        files.append(_File("series.h5", partial(exports.write_hdf5, parts=parts), int(size), parts))
        if series := [part for part in parts if is_series(part.name)]:
            described = partial(write_xdmf, parts=series, hdf5="series.h5")
            files.append(_File("series.xdmf", described, 0, series))
    _write(work, files, _memory(parts[0]))


def _memory(part: Part) -> int:
    return 4 * (2 * part.image.depth + 6) * part.shape[2] * part.shape[3]


def _names(work: Export, images: dict[str, Image]) -> list[str]:
    whole = {name: image for name, image in images.items() if name != "preview"}
    if missing := [name for name in work.settings.images if name not in whole]:
        raise InputError(f"{work.out} has no image '{missing[0]}'. It has {', '.join(whole)}.")
    usual = [name for name in (grey_series(whole), *label_images(work.manifest)[-1:]) if name]
    return list(dict.fromkeys(work.settings.images)) or usual


def _time_points(work: Export) -> list[int]:
    """--frames goes by the time points' own numbers."""
    frames = work.manifest["frames"]
    wanted = range(frames[-1] + 1)[span(work.settings.frames or ":", stepped=True)]
    if not (ts := [t for t, number in enumerate(frames) if number in wanted]):
        raise InputError(
            f"--frames {work.settings.frames} selects none of the time points, {frames[0]} to"
            f" {frames[-1]}."
        )
    return ts


def _box(work: Export) -> tuple[slice, slice, slice]:
    """--roi is in unbinned pixels of the whole volume, as it is for `reconstruct`."""
    factor, stored, sides = work.manifest["grid"]["bin"], work.manifest["grid"]["box"], []
    for side, (first, end) in zip(box(work.settings.roi or ":,:,:"), stored, strict=True):
        start = max((side.start or 0) // factor, first)
        stop = min(-(-(side.stop or end * factor) // factor), end)
        if start >= stop:
            held = ",".join(f"{a * factor}:{b * factor}" for a, b in stored)
            raise InputError(f"--roi {work.settings.roi} lies outside the stored box, {held}.")
        sides.append(slice(start - first, stop - first))
    return sides[0], sides[1], sides[2]


def _part(
    work: Export, name: str, image: Image, ts: list[int], sides: tuple[slice, slice, slice],
    window: Window,
) -> Part:  # fmt: skip
    manifest, grey = work.manifest, name in GREY
    if is_series(name):
        frames = [manifest["frames"][t] for t in ts]
        times = manifest["times"] and [manifest["times"][t] for t in ts]
    else:
        ts, frames, times = list(range(image.shape[0])), list(range(image.shape[0])), None
    classes = manifest["classes"] if name in label_images(manifest) else []
    colours = {item["value"]: class_colour(index) for index, item in enumerate(classes)}
    dtype = work.settings.dtype if grey else image.dtype
    shown, field = window if grey else None, field_entry(scanned_field(manifest).cropped(sides))
    return Part(name, image, ts, frames, times, sides, dtype, shown, colours, field)


def _content_key(work: Export) -> str:
    names = ["inputs", "volumes_key", "label_keys", "classes", "reference_center", "times"]
    names += ["grid", "field"]
    names += ["measured"] * ("tracks" in work.settings.images)
    return digest(VERSION, [work.manifest.get(name) for name in names])


def _spanning_every_value(work: Export, parts: list[Part]) -> list[Part]:
    key = _content_key(work)
    blocks = [
        Block(f"{part.name}-{t}", digest(key, part.box), partial(_extremes, part, t))
        for part in parts
        for t in (part.ts if part.window else [])
    ]
    if not (found := [r["ends"] for r in work.runner.run("extremes", blocks, _memory(parts[0]))]):
        return parts
    low, high = float(np.min(found)), float(np.max(found))
    window = low, high if high > low else low + 1
    return [replace(part, window=part.window and window) for part in parts]


def _extremes(part: Part, t: int) -> Done:
    ends = [(slab.min(), slab.max()) for slab in part.slabs(t)]
    return Done({"ends": [float(np.min(ends)), float(np.max(ends))]}, [])


def _tiffs(part: Part, per_frame: bool) -> list[_File]:
    if part.dtype not in ("uint8", "uint16", "float32"):  # ImageJ has no other types.
        part = replace(part, dtype="float32")
    named = {f"{part.name}.tif": part}
    if (per_frame or part.nbytes > exports.TIFF_BYTES) and part.image.shape[0] > 1:
        named = {
            f"{part.name}_{number:04}.tif": replace(
                part, ts=[t], frames=[number], times=part.times and [part.times[at]]
            )
            for at, (t, number) in enumerate(zip(part.ts, part.frames, strict=True))
        }
    return [_File(n, partial(exports.write_tiff, part=p), p.nbytes, p) for n, p in named.items()]


def _movie(
    work: Export, images: dict[str, Image], ts: list[int], sides: tuple[slice, slice, slice],
    window: Window,
) -> _File:  # fmt: skip
    """One slice through time, or every slice of a lone time point."""
    settings, grid, rows = work.settings, work.manifest["grid"], range(sides[0].stop)[sides[0]]
    z = rows[len(rows) // 2]
    if (
        settings.row is not None
        and (z := settings.row // grid["bin"] - grid["box"][0][0]) not in rows
    ):
        first, stop = ((grid["box"][0][0] + at) * grid["bin"] for at in (rows.start, rows.stop))
        raise InputError(f"--row {settings.row} is not among the rows {first}:{stop}.")
    places = [(t, z) for t in ts]
    if len(ts) == 1 and settings.row is None:
        places = [(ts[0], rows[at]) for at in spread(len(rows), _MOST_SLICES_FLOWN)]
    chosen = {name: images[name] for name in settings.images}
    grey = grey_series(chosen) or grey_series(images)
    labelled = label_images(work.manifest)
    labels = [name for name in labelled if name in chosen] or labelled
    movie = Movie(
        work.manifest,
        images[grey] if grey else None,
        images[labels[-1]] if labels else None,
        window,
        places,
        *sides[1:],
    )
    made_from = grey, labels, window, places, sides, settings.fps
    return _File("movie.mp4", partial(_write_movie, movie, settings.fps), 0, made_from)


def _write_movie(movie: Movie, fps: float, path: Path) -> None:
    exports.write_movie(path, movie.pictures(), fps)


def _write(work: Export, files: list[_File], memory: int) -> None:
    """What an earlier export finished is left alone, and nothing else is replaced unasked."""
    settings, folder, key = work.settings, work.settings.folder, _content_key(work)
    if not (place := nearest_existing(folder)).is_dir():
        raise InputError(f"{place} is a file. Give --to a folder.")
    blocks = [
        Block(
            f"{digest(folder)[:8]}-{file.name}",
            digest(key, file.made_from),
            partial(_write_file, file.write, folder / file.name),
        )
        for file in files
    ]
    for block in blocks if settings.overwrite else []:
        work.runner.workspace.forget("export", block.name)
    pending = {block.name for block in work.runner.pending("export", blocks)}
    todo = [file for file, block in zip(files, blocks, strict=True) if block.name in pending]
    if not settings.overwrite and (taken := [f.name for f in todo if (folder / f.name).exists()]):
        raise InputError(
            f"{folder / taken[0]} exists, and is not what would be written now. Choose another"
            " folder with --to, or add --overwrite."
        )
    if (size := sum(file.nbytes for file in todo)) > (free := shutil.disk_usage(place).free):
        raise InputError(
            f"This needs about {decimal(size)} in {folder}, where {decimal(free)} is free. Write"
            " less with --format, --dtype, --frames or --roi, or elsewhere with --to."
        )
    results = work.runner.run("export", blocks, memory)
    for file, result in zip(files, results, strict=True):
        if result["clipped"]:
            log.warning(
                "%s: %s values lie outside the window, and are stored at its ends. Widen --window"
                " to keep them.",
                file.name,
                f"{result['clipped']:,}",
            )


def _write_file(write: Callable[[Path], int | None], path: Path) -> Done:
    return Done({"clipped": write(path) or 0}, [path])
