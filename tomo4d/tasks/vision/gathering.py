"""Putting each image together with the files and rows that belong to it, before any work."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.vision.cameras import CAMERA_NAMES, camera_for, read_camera
from tomo4d.io.vision.finding import DEPTH, MASK, Neighbours, find_files, pair_by_name
from tomo4d.io.vision.images import IMAGES, Frame, read_depth
from tomo4d.io.vision.sheets import Sheet, read_sheet
from tomo4d.io.vision.sources import Source, as_clips
from tomo4d.kernels.vision.camera import Camera
from tomo4d.settings.camera import CameraFile

Columns = dict[str, np.ndarray]
_CAMERA_OPTIONS = {
    "depth_units": "depth_units_per_metre",
    "camera_height": "camera_height_m",
    "pitch": "pitch_deg",
    "roll": "roll_deg",
}


def _taken(columns: Columns, rows: Any) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


@dataclass(frozen=True)
class Item:
    """An image or a clip, and what goes with it."""

    source: Source
    label: str = ""
    mask: Path | None = None
    depths: tuple[Path, ...] = ()  # one for each frame
    camera: CameraFile | None = None
    rows: Columns = field(default_factory=dict)  # its part of a sheet

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def files(self) -> list[Path]:
        return [*self.source.files, *self.depths, *filter(None, [self.mask])]

    def lens(self, frame: Frame) -> Camera:
        assert self.camera
        return camera_for(self.camera, self.path, frame.shape)

    def depth(self, frame: Frame) -> np.ndarray:
        """In metres if the task asked for units."""
        if (frame.number or 0) >= len(self.depths):
            raise InputError(f"{self.path} has more frames than its {len(self.depths)} depth maps.")
        units = self.camera and self.camera.depth_units_per_metre
        return read_depth(self.depths[frame.number or 0], frame.shape) / (units or 1)

    def marks(self, frame: Frame, *names: str) -> tuple[np.ndarray, Columns]:
        """The (row, point, xy) in the named columns, and all of those rows."""
        wanted = np.isnan(self.rows["frame"]) | (self.rows["frame"] == (frame.number or 0))
        rows = _taken(self.rows, wanted)
        points = np.stack([rows[name] for name in names], axis=1)
        height, width = frame.shape
        if (outside := ((points < -1) | (points > (width, height))).any(axis=(1, 2))).any():
            raise InputError(
                f"The mark on line {rows['line'][outside][0]} lies outside {self.path}, which is"
                f" {width} × {height}."
            )
        return points, rows


def usual_size(items: Sequence[Item]) -> np.ndarray:
    """The median width and height of a few."""
    sizes = []
    for item in items[:: -(-len(items) // 15)]:
        with suppress(InputError):
            sizes.append(item.source.image().picture.size)
    return np.median(sizes or [(1, 1)], axis=0)


class Gathering:
    """An image that lacks something is set aside, with the reason. If all do, that is an error."""

    def __init__(self, settings: Any, items: list[Item]) -> None:
        self.settings, self.items = settings, items
        self.skipped: dict[str, str] = {}
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._read = {file for item in items for file in item.files}
        self._around = Neighbours()

    def attach(self, find: Callable[[Item], dict[str, Any]]) -> None:
        kept, reasons = [], {}
        for item in self.items:
            try:
                kept.append(replace(item, **find(item)))
            except InputError as error:
                reasons[str(item.path)] = str(error)
        if not kept:
            raise InputError(next(iter(reasons.values())))
        self.items, self.skipped = kept, self.skipped | reasons

    def clips(self) -> None:
        """Join numbered images."""
        self.items = [Item(source) for source in as_clips([item.source for item in self.items])]

    def refuse_inside(self, out: Path) -> None:
        given = [
            getattr(self.settings, name, None) for name in ("model", "depth_model", "pretrained")
        ]
        files = {*self._read, *(f for item in self.items for f in item.files)}
        files |= {Path(location).expanduser() for location in given if location}
        if inside := sorted(f for f in files if f.resolve().is_relative_to(out.resolve())):
            raise InputError(
                f"{inside[0]} is inside {out}, where it could be overwritten. Choose another -o."
            )

    def _beside(self, item: Item, option: str, names: Sequence[str]) -> Path:
        """The file that the option names, or else the nearest with one of the usual names."""
        given = getattr(self.settings, option, None)
        path = Path(given).expanduser() if given else self._around.nearest(item.path, names)
        if not path:
            remedy = f" Name one with --{option}." * hasattr(self.settings, option)
            raise InputError(f"There is no {' or '.join(names)} near {item.path}.{remedy}")
        self._read.add(path)
        return path

    def cameras(self, depth_units: bool = False) -> None:
        options = {
            key: value
            for option, key in _CAMERA_OPTIONS.items()
            if (value := getattr(self.settings, option, None)) is not None
        }

        @cache
        def read(path: Path) -> CameraFile:
            camera, unknown = read_camera(path)
            self.notes.append(f"The camera is that of {path}.")
            if unknown:
                self.warnings.append(f"These keys of {path} are ignored: {', '.join(unknown)}.")
            camera = camera.model_copy(update=options)
            if depth_units and not camera.depth_units_per_metre:
                raise InputError(
                    f"{path} does not give depth_units_per_metre. Add it, or --depth-units: 1000"
                    " for millimetres, or 1 for metres."
                )
            return camera

        self.attach(lambda item: {"camera": read(self._beside(item, "camera", CAMERA_NAMES))})

    def has_depths(self) -> bool:
        near = (self._around.companion(item.path, DEPTH) for item in self.items)
        return bool(self.settings.depth) or any(near)

    def depths(self) -> None:
        given = self._given_depths() if self.settings.depth else None

        def find(item: Item) -> dict[str, Any]:
            near = given is None and self._around.companion(item.path, DEPTH)
            if not (depths := (near,) if near else (given or {}).get(item.path)):
                raise InputError(
                    f"{item.path} has no depth map. Give it the image's name, in a folder depth/ or"
                    " in those that --depth names."
                )
            return {"depths": depths}

        self.attach(find)

    def _given_depths(self) -> dict[Path, tuple[Path, ...]]:
        maps = find_files([self.settings.depth], IMAGES | {".npy"})
        # If only some of them are inputs, the glob was too wide. If all are, INPUT was.
        maps = [file for file in maps if file not in self._read] or maps
        taken = set(maps)
        self.items = [item for item in self.items if item.path not in taken]
        if not (images := [item.path for item in self.items]):
            raise InputError(
                "--depth names the inputs themselves. Give the colour images as INPUT."
            )
        named = pair_by_name(images, maps)
        if len(images) == 1 and (self.items[0].source.is_long or len(maps) == 1):
            return {images[0]: tuple(maps)}
        if not named and len(images) == len(maps):
            self.warnings.append("No depth map has an image's name, so they are paired in order.")
            named = dict(zip(images, maps, strict=True))
        return {image: (file,) for image, file in named.items()}

    def masks(self, optional: Callable[[Item], bool] = lambda item: False) -> None:
        def find(item: Item) -> dict[str, Any]:
            if not (mask := self._around.companion(item.path, MASK)) and not optional(item):
                raise InputError(
                    f"{item.path} has no mask. Give it the image's name, in masks/ or gt/."
                )
            return {"mask": mask}

        self.attach(find)

    def has_sheet(self, *names: str) -> bool:
        return any(self._around.nearest(item.path, names) for item in self.items)

    def sheet(self, names: Sequence[str], read: Callable[[Sheet], Columns]) -> None:
        """Give each image its rows of the columns that `read` takes from the sheet."""
        rows_of = self.rows_in(names, read)
        self.attach(lambda item: {"rows": rows_of(item)})

    def rows_in(
        self,
        names: Sequence[str],
        read: Callable[[Sheet], Columns],
        option: str = "marks",
        optional: bool = False,
    ) -> Callable[[Item], Columns]:
        """What gives an image's rows. Of an `optional` sheet, it may have none."""
        images = [item.path for item in self.items]
        is_named = bool(getattr(self.settings, option, None))

        @cache
        def parted(path: Path) -> dict[Path, Columns] | InputError:
            try:
                sheet = read_sheet(path)
                columns = read(sheet) | {"line": np.array(sheet.lines)}
                own = [image for image in images if image.is_relative_to(path.parent)]
                rows, strangers = sheet.rows_of(images if is_named else own)
            except InputError as error:  # It is returned, so that the sheet is read only once.
                return error
            if strangers and hasattr(self.settings, "data") and not self.skipped:
                self.warnings.append(
                    f"{path} names {len(strangers)} images that are not there, such as"
                    f" '{strangers[0][:80]}'."
                )
            return {image: _taken(columns, at) for image, at in rows.items()}

        def rows_of(item: Item) -> Columns:
            if optional and not (is_named or self._around.nearest(item.path, names)):
                return {}
            if isinstance(rows := parted(path := self._beside(item, option, names)), InputError):
                raise rows.with_traceback(None)
            if item.path not in rows and not optional:
                raise InputError(f"{path} has no row for {item.path}.")
            return rows.get(item.path, {})

        return rows_of


def points(sheet: Sheet, x: str, y: str) -> np.ndarray:
    return np.stack([sheet.numbers(x), sheet.numbers(y)], axis=1)


def mark_columns(sheet: Sheet) -> Columns:
    """What every sheet of marks may say, besides its points."""
    return {"name": sheet.texts("name"), "frame": sheet.numbers("frame", optional=True)}
