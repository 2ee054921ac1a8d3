"""Slices as pictures."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from tomo4d.report.colours import class_colour

_CAPTION_HEIGHT = 24


def grey_window(*planes: np.ndarray) -> tuple[float, float]:
    values = np.concatenate([plane.ravel()[:: max(plane.size >> 17, 1)] for plane in planes])
    low, high = np.quantile(values, [0.005, 0.998])
    return float(low), float(high if high > low else low + 1)


def grey(plane: np.ndarray, window: tuple[float, float]) -> Image.Image:
    return Image.fromarray(
        (255 * ((plane - window[0]) / (window[1] - window[0])).clip(0, 1)).astype(np.uint8)
    )


def overlay(picture: Image.Image, labels: np.ndarray, values: Sequence[int]) -> Image.Image:
    """What has none of the `values` stays as it is."""
    under = picture.convert("RGB")
    colours = np.array(under)
    for index, value in enumerate(values):
        colours[labels == value] = class_colour(index)
    return Image.blend(under, Image.fromarray(colours), 0.6)


def data_url(picture: Image.Image, lossy: bool = False) -> str:
    stream, kind = io.BytesIO(), "jpeg" if lossy else "png"
    picture.save(stream, kind, compress_level=1, quality=85)
    return f"data:image/{kind};base64," + base64.b64encode(stream.getvalue()).decode()


def sheet(captioned: dict[str, Image.Image], across: int, side: int = 480) -> Image.Image:
    """Pictures in a grid, each scaled to `side` pixels wide under its caption."""
    first = next(iter(captioned.values()))
    height = int(np.clip(side * first.height / first.width, side / 4, side))
    pitch = side + 4, height + _CAPTION_HEIGHT
    page = Image.new(
        "RGB",
        (pitch[0] * min(across, len(captioned)), pitch[1] * -(-len(captioned) // across)),
        "white",
    )
    for index, (caption, picture) in enumerate(captioned.items()):
        x, y = index % across * pitch[0], index // across * pitch[1]
        how = Image.Resampling.NEAREST if picture.width < side else Image.Resampling.LANCZOS
        page.paste(picture.resize((side, height), how), (x, y + _CAPTION_HEIGHT))
        ImageDraw.Draw(page).text((x + 2, y + 4), caption, "black", font_size=15)
    return page
