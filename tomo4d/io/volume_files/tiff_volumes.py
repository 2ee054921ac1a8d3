"""Volumes in TIFF: plain stacks, ImageJ's hyperstacks, and OME-TIFF in one file or several."""

import json
import math
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from tomo4d.errors import InputError
from tomo4d.io.scans.scan import Images
from tomo4d.io.tiff import opened, stack_of, tiff_stack
from tomo4d.io.volume_files import ome_xml
from tomo4d.io.volume_files.axes import MOST_CHANNELS, Axis, positive
from tomo4d.io.volume_files.volume import Array, Index

_TAG_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_PRINTING_DPI = np.array([72, 96, 100, 120, 144, 150, 200, 300, 600])
_MOST_ELONGATED = 20
_NAMES = {"S": "channel", "E": "wavelength"}


def open_array(path: Path, name: str, expected: tuple[int, ...] | None) -> Array:
    """`name` is the number of one of several images."""
    with opened(path, is_ome=False) as file:
        xml = _ome_xml(path, file.pages.first.description)
        if not xml:
            return _array(path, file, name, expected)
    with opened(path, omexml=xml) as file:
        return _array(path, file, name, expected)


def _ome_xml(path: Path, description: str) -> str:
    """A file of a set may only name the one that describes them all."""
    if not description.rstrip().endswith("OME>"):
        return ""
    pointer = ElementTree.fromstring(description).find("{*}BinaryOnly")
    if pointer is None:
        return description
    master = path.with_name(Path(pointer.attrib["MetadataFile"]).name)
    if not master.is_file():
        raise InputError(f"{path} has its axes described in {master.name}, which is missing.")
    if master.suffix.lower() == ".ome":
        return master.read_text(encoding="utf-8")
    with opened(master, is_ome=False) as file:
        return file.pages.first.description


def _array(
    path: Path, file: tifffile.TiffFile, name: str, expected: tuple[int, ...] | None
) -> Array:
    number = int(name) if name.isdecimal() else 0
    if number >= len(file.series):
        raise InputError(f"{path} has no image {number}. It has {len(file.series)}, from 0.")
    series = file.series[number]
    codes, shape = series.axes, series.shape
    if len(file.series) > 1 and not name.isdecimal():
        shape, codes = _joined(path, file, expected), "QYX"
        images = Images.of([tiff_stack(path)])
    elif series.kind == "ome" or len(file.series) > 1:
        images = _pages(path, series)
    else:
        images = Images.of([stack_of(path, file)])
    if series.kind == "ome":
        calibration = _resolution(file, {}) | ome_xml.calibration(file.ome_metadata or "", number)
    else:
        said = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
        calibration = _resolution(file, said) | _interval(said)
        if series.kind == "imagej" and len(images) > 1 and "spacing" not in said:
            calibration |= _omitted_spacing(calibration, said)
    axes = _axes(codes, shape, series.kind, expected)
    files = list(dict.fromkeys(file for source in images.sources for file in source.files))
    read = partial(_read, images, shape)
    return Array(path, shape, images.dtype, axes, read, files, name, calibration)


def _joined(
    path: Path, file: tifffile.TiffFile, expected: tuple[int, ...] | None
) -> tuple[int, ...]:
    """Images that were appended to one file are one stack, unless each could be a whole volume."""
    shapes = {series.shape for series in file.series}
    first = file.series[0].shape
    shape = (len(file.pages), *first[-2:])
    alike = len(shapes) == 1 and math.prod(first[:-2]) > 1
    if (alike and shape != expected) or {own[-2:] for own in shapes} != {first[-2:]}:
        raise InputError(
            f"{path} holds {len(file.series)} images, the first of shape {first}, and does not say"
            f" how they belong together. Name those that are time points, as '{path}::0'."
        )
    return shape


def _pages(path: Path, series: tifffile.TiffPageSeries) -> Images:
    """OME-XML may put an image's planes in any order, and in any files."""
    pages = [page for page in series if page is not None]
    if len(pages) < len(series):
        xml = series.parent.ome_metadata if series.parent else ""
        absent = [
            n for n in re.findall(r'FileName="(.+?)"', xml or "") if not (path.parent / n).exists()
        ]
        raise InputError(
            f"{path} lacks {len(series) - len(pages)} of its {len(series)} planes."
            + "".join(f" {name} is missing." for name in absent[:1])
        )
    files = [path.with_name(page.parent.filename) for page in pages]
    stacks = {file: tiff_stack(file) for file in dict.fromkeys(files)}
    each = series.keyframe.samplesperpixel  # tifffile stores a stack of three as one page.
    return Images(
        tuple(
            (stacks[file], each * page.index + sample)
            for file, page in zip(files, pages, strict=True)
            for sample in range(each)
        )
    )


def _axes(
    codes: str, shape: tuple[int, ...], kind: str, expected: tuple[int, ...] | None
) -> list[Axis]:
    """A stack of the `expected` shape is one volume, whatever ImageJ called its axis."""
    # Unless told otherwise, tifffile saves slices as channels, and three or four as colours.
    if (shape == expected and codes[1:] == "YX") or (codes == "CYX" and shape[0] > MOST_CHANNELS):
        codes = "ZYX"
    elif kind == "shaped":
        codes = codes.replace("SYX", "QYX")
    return [Axis(_NAMES.get(code, code)) for code in codes]


def _read(images: Images, shape: tuple[int, ...], index: Index) -> np.ndarray:
    plane = len(shape) - 2
    while shape[plane:][:2] != images.shape:  # Axes of length 1 may follow the plane's.
        plane -= 1
    pages = np.arange(len(images)).reshape(shape[:plane])[index[:plane]]
    rows, columns = np.arange(shape[plane])[index[plane]], index[plane + 1]
    if columns == slice(None):
        values = images.select(pages.ravel()).read(rows)
    else:
        each = (images.select(page).read(rows) for page in pages.reshape(-1, 1))
        values = np.concatenate([image[..., columns].copy() for image in each])
    return values.reshape(*pages.shape, *values.shape[1:], *shape[plane + 2 :])


def _unit(said: dict[str, Any], role: str) -> str:
    """ImageJ writes µ as a Java escape."""
    unit = str(said.get(f"{role}unit") or said.get("unit", ""))
    return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), unit)


def _resolution(file: tifffile.TiffFile, said: dict[str, Any]) -> dict[str, Axis]:
    """The resolution tags, in the unit of ImageJ's description or else in their own."""
    tags, found = file.pages.first.tags, {}
    own_unit = _TAG_UNITS.get(tags.valueof("ResolutionUnit", 2), "")
    for role in "yx":
        pixels, length = tags.valueof(f"{role.upper()}Resolution", (0, 0))
        axis = Axis(role, positive(pixels and length / pixels), _unit(said, role))
        if not axis.unit or (axis.unit, own_unit) == ("um", "cm"):  # As ImageJ reads them.
            axis = replace(axis, step=None if axis.step == 1 else axis.step, unit=own_unit)
        if axis.step and not _is_for_printing(axis):
            found[role] = axis
    if np.isscalar(spacing := said.get("spacing")):
        found["z"] = Axis("z", positive(abs(float(str(spacing)))), _unit(said, "z"))
    return found


def _is_for_printing(axis: Axis) -> bool:
    if not (axis.step and axis.micrometres and axis.unit in ("inch", "cm")):
        return False
    return bool(abs(_PRINTING_DPI * axis.step * axis.micrometres / 25_400 - 1).min() < 1e-3)


def _omitted_spacing(found: dict[str, Axis], said: dict[str, Any]) -> dict[str, Axis]:
    """ImageJ leaves out a spacing of 1, but that is also what a stack has that was never given one."""
    x, z = found.get("x", Axis()), Axis("z", 1, _unit(said, "z"))
    if not (x.step and x.micrometres and z.micrometres) or said.get("slices", 1) == 1:
        return {}
    if 1 / _MOST_ELONGATED <= z.micrometres / (x.step * x.micrometres) <= _MOST_ELONGATED:
        return {"z": z}
    doubt = (
        f"has pixels of {x.step:.4g} {x.unit}, but ImageJ's default of 1 {z.unit} between slices"
    )
    return {"z": replace(z, doubt=doubt)}


def _interval(said: dict[str, Any]) -> dict[str, Axis]:
    """ImageJ's frame interval, and each time where `export` wrote the file."""
    interval = Axis("t", positive(said.get("finterval")), str(said.get("tunit", "sec")))
    with suppress(ValueError, KeyError, TypeError):  # Info is free text, unless we wrote it.
        times = tuple(map(float, json.loads(said["Info"])["times_s"]))
        if len(times) == said.get("frames", 1):
            return {"t": Axis("t", unit="s", positions=times)}
    return {"t": interval}
