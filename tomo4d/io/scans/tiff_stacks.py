"""TIFF files whose pages are not simply one projection after another."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.scans.axes import COLUMN, IMAGE, ROW, TIME, axis_roles
from tomo4d.io.scans.scan import Images, check_stack
from tomo4d.io.tiff import opened


@dataclass(frozen=True)
class Sinograms:
    """Images that each hold one detector row, seen as projections."""

    rows: Images
    files: tuple[Path, ...]
    shape: tuple[int, int, int]
    dtype: np.dtype
    packed: tuple[int, int]
    first_page: int = 0

    def read(self, images: slice, rows: slice, out: np.ndarray) -> None:
        chosen = self.rows.select(range(rows.start, rows.stop))
        out[...] = chosen.read(np.arange(images.start, images.stop)).swapaxes(0, 1)


def from_sinograms(name: Path, pages: Images) -> Images:
    shape = pages.shape[0], len(pages), pages.shape[1]
    check_stack(name, shape, pages.dtype)
    files = tuple(source.files[0] for source in pages.sources)
    return Images.of([Sinograms(pages, files, shape, pages.dtype, (1, 1), pages.items[0][1])])


def time_points_of(path: Path, pages: Images, sinograms: bool) -> list[Images]:
    """The projections of each time point in one file, by the names of its axes."""
    with opened(path) as file:
        axes, shape = file.series[0].axes, file.series[0].shape
    if len(shape) < 3 or np.prod(shape[:-2]) != len(pages):
        return [from_sinograms(path, pages) if sinograms or len(pages) == 1 else pages]
    # Any three axes that end in YX are a plain stack: ImageJ calls its pages what it likes.
    names = [name if name in "tcxy" else "" for name in axes.lower()]
    roles = axis_roles(path, shape, [*names[:-3], "y", "theta", "x"] if sinograms else names)
    if set(roles[-2:]) not in ({ROW, COLUMN}, {IMAGE, COLUMN}) or roles[-2:] == (COLUMN, IMAGE):
        raise InputError(f"{path} has the axes {axes}. Save it with one projection on each page.")
    numbers = np.arange(len(pages)).reshape(shape[:-2])
    along = next(axis for axis, role in enumerate(roles[:-2]) if role != TIME)
    found = map(pages.select, np.moveaxis(numbers, along, -1).reshape(-1, shape[along]))
    if IMAGE in roles[-2:]:
        return [from_sinograms(path, images) for images in found]
    return [images.transposed() if roles[-1] == ROW else images for images in found]
