"""The slices of a tomo4d result, as pictures for the vision tasks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import digest
from tomo4d.io.result import grey_series, is_series, stored_images, with_times
from tomo4d.io.store import Image
from tomo4d.io.vision.finding import MAX_FILES
from tomo4d.io.vision.images import Frame, check_size
from tomo4d.io.vision.sources import Source
from tomo4d.io.workspace import Workspace
from tomo4d.report.pictures import grey
from tomo4d.report.sampling import series_window
from tomo4d.settings.base import span
from tomo4d.settings.vision import VisionSettings


@dataclass(frozen=True)
class _Series:
    root: Path
    name: str
    image: Image
    labels: Image | None
    window: tuple[float, float]  # One for all slices, so that a grey means the same in each.
    axis: str


@dataclass(frozen=True)
class Slice(Source):
    series: _Series
    t: int
    index: int
    frame: int
    time_s: float | None

    @property
    def files(self) -> list[Path]:
        return [self.series.root / "run.json"]

    def _plane(self, image: Image) -> np.ndarray:
        axis = "zyx".index(self.series.axis)
        box = [slice(self.index, self.index + 1) if n == axis else slice(None) for n in range(3)]
        try:
            return image.read_box(self.t, box).squeeze(axis)
        except FileNotFoundError:
            raise InputError(f"Part of {image.path} is missing. Repeat its command.") from None

    def image(self) -> Frame:
        return Frame(grey(self._plane(self.series.image), self.series.window).convert("RGB"))

    def labels(self) -> np.ndarray:
        assert self.series.labels
        return self._plane(self.series.labels)

    def identity(self) -> str:
        return digest(self.series.window, self.series.image.shape, self.path.name)

    @property
    def facts(self) -> dict[str, Any]:
        series = self.series
        where = {"volume": series.name, "axis": series.axis, "slice": self.index}
        return where | {"frame": self.frame, "time_s": self.time_s}


def slices_of(root: Path, settings: VisionSettings) -> list[Slice]:
    """Named so that one slice's time points are the numbered frames of a clip."""
    manifest = with_times(Workspace(root).finished_run())
    images = stored_images(root, manifest)
    images.pop("preview", None)
    if (name := settings.volume or grey_series(images) or "volumes") not in images:
        raise InputError(f"{root} has no {name}. It holds {', '.join(images)}.")
    image, axis = images[name], settings.axis
    sides = dict(zip("zyx", image.shape[1:], strict=True))
    indices = range(depth := sides.pop(axis))[span(settings.slices or ":", stepped=True)]
    check_size(f"A slice of {root} across {axis}", *reversed(sides.values()))
    frames = manifest["frames"] if is_series(name) else list(range(image.shape[0]))
    times = (is_series(name) and manifest["times"]) or [None] * len(frames)
    wanted = range(frames[-1] + 1)[span(settings.frames or ":", stepped=True)]
    chosen = [t for t, frame in enumerate(frames) if frame in wanted]
    if not 0 < (count := len(chosen) * len(indices)) <= MAX_FILES:
        raise InputError(
            f"{root} has {depth} slices in each of frames {frames[0]} to {frames[-1]}. --slices and"
            f" --frames must select from 1 to {MAX_FILES:,} of them, not {count:,}."
        )
    labels = images.get("refined", images.get("segmentation")) if is_series(name) else None
    series = _Series(root, name, image, labels, series_window(image), axis)
    return [
        Slice(root / f"{axis}{index:04}-t{frames[t]:04}", series, t, index, frames[t], times[t])
        for t in chosen
        for index in indices
    ]
