"""TIFF files as stacks of grey images."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from tomo4d.errors import InputError, UnfinishedError, as_input_error
from tomo4d.io.scans.scan import check_stack

SUFFIXES = (".tif", ".tiff")
_TAGS_BYTES, _PADDING_BYTES = 4096, 16


def is_tiff(path: Path) -> bool:
    """Hidden files are not: macOS leaves a `._name.tif` beside every file that it copies."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and path.is_file()


@contextmanager
def opened(path: Path, **options: Any) -> Iterator[tifffile.TiffFile]:
    with (
        as_input_error(f"{path} is cut off or damaged"),
        tifffile.TiffFile(path, **options) as file,
    ):
        yield file


@dataclass(frozen=True)
class TiffStack:
    files: tuple[Path, ...]
    shape: tuple[int, int, int]
    dtype: np.dtype
    packed: tuple[int, int]
    offset: int | None  # where the pixels start, if they lie uncompressed in one piece

    def read(self, images: slice, rows: slice, out: np.ndarray) -> None:
        if self.offset is not None:
            out[...] = np.memmap(self.files[0], self.dtype, "r", self.offset, self.shape)[
                images, rows
            ]
            return
        with opened(self.files[0], is_ome=False) as file:
            if len(file.pages) < self.shape[0]:  # tifffile stores a stack of three as one page.
                out[...] = file.asarray().reshape(self.shape)[images, rows]
                return
            for image, index in zip(out, range(images.start, images.stop), strict=True):
                image[...] = file.pages[index].asarray().reshape(self.shape[1:])[rows]


def tiff_stack(path: Path) -> TiffStack:
    """The file's own images, although its OME-XML may describe a whole set of files."""
    with opened(path, is_ome=False) as file:
        return stack_of(path, file)


def stack_of(path: Path, file: tifffile.TiffFile) -> TiffStack:
    series, last = file.series[0], file.pages[-1]
    *_, height, width, colours = series.keyframe.shaped
    if colours > 1:
        raise InputError(f"{path} is a colour image. Only grey images can be used.")
    whole = len(file.series) == 1
    shape = (series.size // (height * width) if whole else len(file.pages), height, width)
    dtype = np.dtype(np.uint8 if series.dtype == bool else series.dtype).newbyteorder(
        file.byteorder
    )
    check_stack(path, shape, dtype)
    offset = series.dataoffset if whole and series.dtype != bool else None
    ends = np.add(last.dataoffsets, last.databytecounts)
    end = max(ends.max(), 0 if offset is None else offset + series.nbytes)
    if end > path.stat().st_size or _lacks_pages(file, shape[0], end):
        raise UnfinishedError(
            f"{path} is cut off: it is still being written, or its copy did not finish."
        )
    return TiffStack((path,), shape, dtype, (1, height if offset is None else 1), offset)


def _lacks_pages(file: tifffile.TiffFile, found: int, end: int) -> bool:
    """Of a file that is cut off, tifffile gives the images that are left, and only logs it."""
    size = file.filehandle.size
    if found == 1 and size < 1.1 * end + _TAGS_BYTES:  # A slice may keep its stack's header.
        return False
    # Micro-Manager counts the images of a whole set of files.
    if not file.is_micromanager and found < (file.imagej_metadata or {}).get("images", 0):
        return True
    file.filehandle.seek(file.pages.next_page_offset or size)
    link = file.filehandle.read(file.tiff.offsetsize).ljust(file.tiff.offsetsize, b"\0")
    # Some cameras point at where a further page would have begun.
    return struct.unpack(file.tiff.offsetformat, link)[0] > size + _PADDING_BYTES
