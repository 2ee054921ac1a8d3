"""Clips whose motion can be told from a still, in part.

Darts fly the way they point, circles fall, and crosses stay. Squares slide left or right, and nothing
shows which. Speeds vary by a quarter, and the camera drifts a little.
"""

from pathlib import Path

import numpy as np

from tomo4d.io.vision.flow import write_flow
from tomo4d.simulate.vision.saving import numbered, save_image
from tomo4d.simulate.vision.sprites import Sprite, film

_FRAMES, _SPEED, _DRIFT = 3, 0.03, 0.0005


def _sprite(random: np.random.Generator) -> Sprite:
    turn, speed = random.uniform(0, 2 * np.pi), _SPEED * random.uniform(0.75, 1.25)
    ways = {"dart": np.exp(1j * turn), "circle": 1j, "square": random.choice([-1, 1]), "cross": 0}
    shape = str(random.choice(list(ways), p=[0.45, 0.3, 0.1, 0.15]))
    place, colour = complex(*random.uniform(0.12, 0.88, 2)), random.uniform(0.1, 0.9, 3)
    return Sprite(shape, colour, place, random.uniform(0.11, 0.18), turn, speed * ways[shape], 0.12)


def write(out: Path, count: int, width: int, seed: int) -> None:
    for name, random in numbered(count, seed):
        sprites = [_sprite(random) for _ in range(random.integers(2, 6))]
        ground, drift = random.uniform(0.25, 0.75, 3), complex(*random.normal(0, _DRIFT, 2))
        for number, (colours, flow) in enumerate(
            film(sprites, ground, width, _FRAMES, random, drift)
        ):
            save_image(path := out / Path(name).stem / f"{number}.png", colours)
            if number + 1 < _FRAMES:
                write_flow(path.with_suffix(".flo"), flow)
