"""One to three coloured shapes, with a caption and questions.

Some pairs of a colour and a shape are kept back. With `unseen`, every scene has one of those, and every
question that names an object is about it.
"""

from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from tomo4d.io.files import replacing
from tomo4d.io.tables import write_table
from tomo4d.simulate.vision.saving import as_picture, numbered
from tomo4d.simulate.vision.sprites import Sprite, film

_COLOURS = {
    "red": (0.85, 0.15, 0.15),
    "green": (0.15, 0.7, 0.2),
    "blue": (0.15, 0.3, 0.9),
    "yellow": (0.9, 0.85, 0.15),
    "purple": (0.65, 0.2, 0.75),
    "white": (0.95, 0.95, 0.95),
}
_SHAPES = "circle", "square", "triangle", "cross"
KEPT_BACK = list(zip(_COLOURS, _SHAPES, strict=False))
_USUAL = [pair for pair in product(_COLOURS, _SHAPES) if pair not in KEPT_BACK]
_WAYS = {"left": -1, "right": 1, "up": -1j, "down": 1j}
_COUNTS = "one", "two", "three"
_FRAMES, _SPEED = 4, 0.025
Pair = tuple[str, str]


def _cast(random: np.random.Generator, unseen: bool) -> list[Pair]:
    """No two share a colour or a shape, so either one names an object."""
    cast = [KEPT_BACK[random.integers(len(KEPT_BACK))]] * unseen
    count = random.integers(1, 4)
    while len(cast) < count:
        free = [pair for pair in _USUAL if not any(set(pair) & set(other) for other in cast)]
        cast.append(free[random.integers(len(free))])
    return cast


def _questions(pair: Pair, place: complex, way: str, random: np.random.Generator) -> dict[str, str]:
    colour, shape = pair
    others = [own for own, form in _USUAL if form == shape and own != colour]
    asked = colour if random.random() < 0.5 else str(random.choice(others))
    questions = {
        f"What colour is the {shape}?": colour,
        f"What shape is the {colour} one?": shape,
        f"Is the {shape} {asked}?": "yes" if asked == colour else "no",
        f"Where is the {colour} {shape}?": "at the top" if place.imag < 0.5 else "at the bottom",
    }
    return questions | ({f"Which way does the {shape} move?": way} if way else {})


def write(out: Path, count: int, width: int, seed: int, unseen: bool, clips: bool) -> None:
    captions, questions = [], []
    for name, random in numbered(count, seed):
        cast = _cast(random, unseen)
        across = random.permutation([0.19, 0.5, 0.81])[: len(cast)]
        places = [complex(x, random.choice([0.28, 0.72])) for x in across]
        places = [place + complex(*random.uniform((-0.04, -0.1), (0.04, 0.1))) for place in places]
        ways = [str(random.choice(list(_WAYS))) * clips for _ in cast]
        sprites = [
            Sprite(
                shape,
                _COLOURS[colour] + random.uniform(-0.08, 0.08, 3),
                place - (_FRAMES - 1) / 2 * velocity,
                random.uniform(0.1, 0.135),
                random.uniform(0, 2 * np.pi),
                velocity,
            )
            for (colour, shape), place, way in zip(cast, places, ways, strict=True)
            for velocity in [_SPEED * _WAYS.get(way, 0)]
        ]
        ground = np.full(3, random.uniform(0.15, 0.5))
        filmed = film(sprites, ground, width, _FRAMES if clips else 1, random)
        _save(out / "images" / name, [as_picture(colours) for colours, _ in filmed])
        said = [f"a {' '.join(cast[n])}" + f" moving {ways[n]}" * clips for n in np.argsort(across)]
        captions.append({"image": name, "caption": " and ".join(said)})
        asked = {"How many shapes are there?": _COUNTS[len(cast) - 1]}
        for n in range(1 if unseen else len(cast)):
            asked |= _questions(cast[n], places[n], ways[n], random)
        questions += [{"image": name, "question": q, "answer": a} for q, a in asked.items()]
    write_table(out / "captions.csv", captions)
    write_table(out / "questions.csv", questions)


def _save(path: Path, frames: list[Image.Image]) -> None:
    """A clip is an animated PNG."""
    with replacing(path) as partial:
        frames[0].save(partial, append_images=frames[1:], duration=200, compress_level=1)
