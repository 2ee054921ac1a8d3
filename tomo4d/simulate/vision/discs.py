"""Discs whose class is only their colour, or only their texture. All else varies at random."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from tomo4d.kernels.vision.opponents import from_lab
from tomo4d.simulate.vision.saving import numbered, save_image

# Two classes of colour differ only along green-red.
_HUES = {"red": 0, "green": 180, "yellow": 90, "blue": 270}
_GRAINS = {"fine": 0.5, "coarse": 2.0, "medium": 1.0, "smooth": 4.0}


def _disc(side: int, hue: float, grain: float, random: np.random.Generator) -> np.ndarray:
    x, y, radius = side * random.uniform((0.35, 0.35, 0.22), (0.65, 0.65, 0.33))
    inside = (radius - np.hypot(*(np.mgrid[:side, :side] - np.array([[[y]], [[x]]])))).clip(0, 1)
    texture = ndimage.gaussian_filter(random.normal(size=(side, side)), grain * side / 96)
    light = random.uniform(45, 65) + random.uniform(5, 8) * texture / texture.std()
    chroma = random.uniform(15, 25) * np.exp(1j * np.radians(hue + random.uniform(-25, 25)))
    disc = np.stack(np.broadcast_arrays(light, chroma.real, chroma.imag))
    ground = random.uniform((35, -4, -4), (80, 4, 4))[:, None, None]
    return np.moveaxis(from_lab(ground + inside * (disc - ground)), 0, -1)


def write(out: Path, count: int, width: int, seed: int, cue: str, classes: int) -> None:
    names = list(_HUES if cue == "colour" else _GRAINS)[:classes]
    for index, (name, random) in enumerate(numbered(count, seed)):
        label = names[index % classes]
        hue = _HUES.get(label, random.uniform(0, 360))
        grain = _GRAINS.get(label, float(random.choice(list(_GRAINS.values()))))
        save_image(out / "images" / label / name, _disc(width, hue, grain, random))
