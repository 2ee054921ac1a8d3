"""Flat shapes on a mottled ground. Places and sizes are shares of the image's side."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage


def _polygon(corners: int, reach: float) -> Callable[[np.ndarray], np.ndarray]:
    normals = np.exp(2j * np.pi * (np.arange(corners) + 0.5) / corners)[:, None, None]
    return lambda z: (z * normals).real.max(axis=0) - reach


def _bar(z: np.ndarray, length: float, width: float) -> np.ndarray:
    return np.maximum(np.abs(z.real) - length, np.abs(z.imag) - width)


# Each gives the distance outside it, at complex places within a radius of about 1.
SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "circle": lambda z: np.abs(z) - 0.9,
    "square": _polygon(4, 0.78),
    "triangle": _polygon(3, 0.56),
    "cross": lambda z: np.minimum(_bar(z, 1, 0.3), _bar(z, 0.3, 1)),
    "dart": lambda z: np.maximum(0.33 * (z.real - 1.4) + 0.94 * np.abs(z.imag), -1 - z.real),
}


class Sprite(NamedTuple):
    shape: str
    colour: np.ndarray
    place: complex  # x + iy, with y down
    radius: float
    turn: float = 0
    velocity: complex = 0  # each frame
    mottling: float = 0


def _mottled(z: np.ndarray, table: np.ndarray) -> np.ndarray:
    coarse, fine = (
        ndimage.map_coordinates(table, [cells * z.imag, cells * z.real], order=1, mode="grid-wrap")
        for cells in (7, 23)
    )
    return coarse + fine


def film(
    sprites: Sequence[Sprite],
    ground: np.ndarray,
    side: int,
    frames: int,
    random: np.random.Generator,
    drift: complex = 0,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each frame's colours, and its flow in pixels. The `drift` moves everything."""
    y, x = (np.mgrid[:side, :side] + 0.5) / side
    table, filmed = random.uniform(-1, 1, (32, 32)), []
    for frame in range(frames):
        z = x + 1j * y - frame * drift
        colours, flow = (
            ground + 0.07 * _mottled(z, table)[..., None],
            np.full(z.shape, drift, complex),
        )
        for sprite in sprites:
            own = (z - sprite.place - frame * sprite.velocity) * np.exp(-1j * sprite.turn)
            outside = SHAPES[sprite.shape](own / sprite.radius) * sprite.radius * side
            cover = (0.5 - outside).clip(0, 1)
            on = cover > 0
            paint = sprite.colour + sprite.mottling * _mottled(own[on], table)[:, None]
            colours[on] += cover[on, None] * (paint - colours[on])
            flow[cover > 0.5] = drift + sprite.velocity
        colours += random.normal(0, 0.01, colours.shape)
        filmed.append((colours, side * np.stack([flow.real, flow.imag], axis=-1)))
    return filmed
