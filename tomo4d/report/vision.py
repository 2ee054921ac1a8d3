"""Maps, overlays and charts for the vision tasks."""

import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from tomo4d.report.colours import class_colour

Points = Sequence[np.ndarray] | np.ndarray
_FOR, _AGAINST = class_colour(4), class_colour(7)
_LINE = (0, 255, 255)


def as_map(values: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """Values from 0 to 1, as a grey picture of this width and height."""
    grey = Image.fromarray((255 * values.clip(0, 1) + 0.5).astype(np.uint8))
    return grey.resize(size, Image.Resampling.BILINEAR)


def glowing(picture: Image.Image, grey: Image.Image) -> Image.Image:
    """A map laid over its image, from clear through red to yellow."""
    heat = ImageOps.colorize(grey, (90, 0, 160), (255, 230, 0), (235, 30, 30), midpoint=150)
    return Image.composite(heat, picture, grey.point(lambda level: min(2 * level, 150)))


def traced(picture: Image.Image, lines: np.ndarray) -> Image.Image:
    return Image.composite(Image.new("RGB", picture.size, _LINE), picture, Image.fromarray(lines))


def flow_colours(flow: np.ndarray) -> Image.Image:
    """The hue is the direction: red is to the right. It is white at rest, and full at a speed of 1."""
    hue = np.arctan2(flow[..., 1], flow[..., 0]) / (2 * np.pi) % 1
    size, speed = (flow.shape[1], flow.shape[0]), np.linalg.norm(flow, axis=-1)
    bands = [as_map(hue, size), as_map(speed, size), Image.new("L", size, 255)]
    return Image.merge("HSV", bands).convert("RGB")


def arrows(picture: Image.Image, flow: np.ndarray) -> Image.Image:
    """Strokes from a grid of dots. A speed of 1 reaches the next dot."""
    picture, pitch = picture.copy(), max(max(picture.size) // 28, 8)
    pen, width = ImageDraw.Draw(picture), max(pitch // 14, 1)
    for y in range(pitch // 2, picture.height, pitch):
        for x in range(pitch // 2, picture.width, pitch):
            if np.hypot(*flow[y, x]) > 0.1:
                pen.line([x, y, *((x, y) + pitch * flow[y, x])], _LINE, width)
                pen.circle((x, y), width, "black")
    return picture


def subtitled(picture: Image.Image, lines: Sequence[str], side: int = 320) -> Image.Image:
    """At a fixed size, over the first few lines."""
    picture = ImageOps.contain(picture, (side, side))
    rows = [row for line in lines[:12] for row in textwrap.wrap(line, side // 8)]
    page = Image.new("RGB", (side, picture.height + 18 * len(rows) + 8), "white")
    page.paste(picture, ((side - picture.width) // 2, 0))
    for index, row in enumerate(rows):
        ImageDraw.Draw(page).text((4, picture.height + 4 + 18 * index), row, "black", font_size=14)
    return page


def by_depth(picture: Image.Image, depth: np.ndarray) -> Image.Image:
    """Yellow where it is near, and blue where it is far."""
    far = np.log(depth / depth.min())
    grey = as_map(far / max(far.max(), 1e-6), picture.size)
    return Image.blend(picture, ImageOps.colorize(grey, "yellow", "navy", "teal"), 0.25)


def annotated(
    picture: Image.Image, lines: Sequence[tuple[Points, str]], caption: str = ""
) -> Image.Image:
    """Lines through points, each with its words, and a caption along the top."""
    picture = picture.copy()
    pen, usual = ImageDraw.Draw(picture), max(max(picture.size) // 40, 10)

    def write(words: str, x: float, y: float) -> None:
        width = pen.textlength(words := " ".join(words.split())[:200], font_size=usual)
        shrink = min((picture.width - 4) / max(width, 1), 1)
        size, width = max(shrink * usual, 1), shrink * width
        x, y = max(min(x, picture.width - width - 2), 2), max(y, 0)
        pen.rectangle((x - 2, y, x + width + 2, y + 1.25 * size), "black")
        pen.text((x, y), words, "white", font_size=size)

    for points, _ in lines:
        pen.line([(x, y) for x, y in points], _LINE, max(usual // 8, 1))
    for points, words in lines:
        left, top = np.min(points, axis=0)
        write(words, left, max(top - 1.5 * usual, 1.5 * usual * bool(caption)))
    if caption:
        write(caption, 0, 0)
    return picture


def bars(values: dict[str, float], size: tuple[int, int]) -> Image.Image:
    """Bars to either side of 0. The picture's width is from −1 to 1, or wider if a bar needs it."""
    chart = Image.new("RGB", size, "white")
    pen, middle, pitch = ImageDraw.Draw(chart), size[0] / 2, size[1] / len(values)
    scale = (middle - 4) / max(1, *map(abs, values.values()))
    for row, (name, value) in enumerate(values.items()):
        left, right = sorted([middle, middle + scale * value])
        colour = _FOR if value > 0 else _AGAINST
        pen.rectangle((left, (row + 0.45) * pitch, right, (row + 0.9) * pitch), colour)
        pen.line((middle, (row + 0.4) * pitch, middle, (row + 0.95) * pitch), "black")
        words, at = f"{name} {value:+.2f}", (middle, (row + 0.4) * pitch)
        pen.text(at, words, "black", anchor="md", font_size=min(15, 0.35 * pitch))
    return chart
