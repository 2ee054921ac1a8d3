"""Small, roughly written letters. Some are easily taken for each other."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from tomo4d.simulate.vision.saving import numbered, save_image

_LETTERS = "OQCGEFPRVY"


def _glyph(letter: str, side: int, random: np.random.Generator) -> np.ndarray:
    page, font = Image.new("L", (2 * side,) * 2), ImageFont.load_default(1.5 * side)
    weight = int(random.integers(side // 12 + 1))
    ImageDraw.Draw(page).text((side, side), letter, 255, font, "mm", stroke_width=weight)
    places = np.mgrid[:side, :side] - (side - 1) / 2
    slant = np.eye(2) + random.uniform(-0.2, 0.2, (2, 2))
    wobble = ndimage.gaussian_filter(random.normal(size=places.shape), (0, side / 7, side / 7))
    places = np.tensordot(slant, places, 1) + wobble * side / 30 / wobble.std()
    ink = ndimage.map_coordinates(np.asarray(page) / 255, 2 * places + side, order=1)
    return ink * random.uniform(0.6, 1) + random.normal(0, 0.1, ink.shape)


def write(out: Path, count: int, width: int, seed: int) -> None:
    for index, (name, random) in enumerate(numbered(count, seed)):
        letter = _LETTERS[index % len(_LETTERS)]
        save_image(out / "images" / letter / name, _glyph(letter, width, random))
