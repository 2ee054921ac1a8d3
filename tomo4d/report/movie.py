"""The pictures of a movie: a slice and its labels side by side, with the time and a scale bar."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Picture
from PIL import ImageDraw, ImageFont

from tomo4d.io.store import Image
from tomo4d.report import pictures, wording
from tomo4d.report.colours import class_colour
from tomo4d.report.sampling import aspects, class_indices, sample, step_for

_SIDE, _NARROWEST, _STRIP, _MARGIN = 720, 480, 40, 12
_LONGEST_NAME = 24


@dataclass(frozen=True)
class Movie:
    manifest: dict[str, Any]
    grey: Image | None
    labels: Image | None
    window: tuple[float, float]
    places: Sequence[tuple[int, int]]  # (t, z) of each picture
    rows: slice
    columns: slice

    @property
    def _voxels(self) -> tuple[int, int]:
        return self.columns.stop - self.columns.start, self.rows.stop - self.rows.start

    @cached_property
    def _font(self) -> ImageFont.FreeTypeFont:
        """Pillow's own font has no µ or accents. Matplotlib's has, and need not be imported for it."""
        spec = find_spec("matplotlib")
        assert spec and spec.origin
        return ImageFont.truetype(
            Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 17
        )

    def pictures(self) -> Iterator[np.ndarray]:
        image = self.grey or self.labels
        assert image
        extent = self._voxels[0], self._voxels[1] * aspects(image)[1]
        zoom = _SIDE / max(extent)
        width, height = (2 * max(round(side * zoom / 2), 1) for side in extent)  # for H.264
        for t, z in self.places:
            panels = self._panels(t, z)
            size = max(len(panels) * width, _NARROWEST), height + 2 * _STRIP
            page = Picture.new("RGB", size)
            how = Picture.Resampling.NEAREST if zoom >= 2 else Picture.Resampling.BICUBIC
            for index, panel in enumerate(panels):
                page.paste(panel.resize((width, height), how), (index * width, _STRIP))
            self._annotate(ImageDraw.Draw(page), size, zoom, t, z)
            yield np.asarray(page)

    def _panels(self, t: int, z: int) -> list[Picture.Image]:
        box, panels = (slice(z, z + 1), self.rows, self.columns), []
        step = step_for(self._voxels, 2 * _SIDE)
        if self.grey:
            panels.append(pictures.grey(sample(self.grey, t, box, step)[0], self.window))
        if self.labels:
            labels = class_indices(self.manifest, self.labels, t, box, step)[0]
            under = panels[0] if panels else Picture.new("L", labels.shape[::-1], 128)
            panels.append(pictures.overlay(under, labels, range(len(self.manifest["classes"]))))
        return panels

    def _annotate(
        self, draw: ImageDraw.ImageDraw, size: tuple[int, int], zoom: float, t: int, z: int
    ) -> None:
        def write(x: float, y: float, text: str, colour: Any = "white") -> float:
            draw.text((x, y), text, colour, self._font, "lm")
            return x + draw.textlength(text, self._font) + _MARGIN

        row = wording.unbinned_row(self.manifest, z)
        write(_MARGIN, _STRIP / 2, f"{wording.moment(self.manifest, t)}, row {row}")
        voxels, caption = wording.scale_bar(self.manifest, self._voxels[0])
        x, y = _MARGIN + voxels * zoom, size[1] - _STRIP / 2
        draw.rectangle((_MARGIN, y - 2, x, y + 2), "white")
        x = max(write(x + _MARGIN, y, caption) + _MARGIN, size[0] / 2 if self.grey else 0)
        for index, item in enumerate(self.manifest["classes"] if self.labels else []):
            name = " ".join(item["name"].split())[:_LONGEST_NAME]
            x = write(write(x, y, "■", class_colour(index)) - _MARGIN / 2, y, name)
