"""A corroding pin: aluminium with lighter inclusions, in which gas pores appear and grow."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tomo4d.simulate.ellipses import Ellipse
from tomo4d.simulate.sample import Sample

_INCLUSION_CONTRAST = 0.55


@dataclass(frozen=True)
class Inclusion:
    center: np.ndarray  # x, y, z in pixels
    axes: np.ndarray
    tilt: float
    pore_center: np.ndarray
    pore_radius: float  # at time 1; the pore always stays inside the inclusion
    birth: float


class Pin(Sample):
    class_names = ("air", "metal", "inclusion", "pore")

    def __init__(self, columns: int, rows: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        super().__init__(columns, rows, random)
        self.inclusions: list[Inclusion] = []
        self._near_row: list[list[Inclusion]] = [[] for _ in range(rows)]
        wanted = max(round(100 * rows / columns), 5)
        for _ in range(100 * wanted):
            self._try_to_add(random)
            if len(self.inclusions) == wanted:
                break

    def _try_to_add(self, random: np.random.Generator) -> None:
        axes = random.uniform(0.04, 0.07) * self.columns * random.uniform(0.8, 1.2, 3)
        distance = (self.body.b - axes.max() - 2) * np.sqrt(random.uniform())
        place = self.body.x + 1j * self.body.y + distance * np.exp(2j * np.pi * random.uniform())
        center = np.array([place.real, place.imag, random.uniform(0, self.rows - 1)])
        for other in self._near_row[round(center[2])]:
            if np.linalg.norm(center - other.center) < axes.max() + other.axes.max() + 1:
                return
        corrodes = len(self.inclusions) % 3 < 2
        radius = axes.min() * random.uniform(0.6, 0.9) * corrodes
        direction = random.normal(size=3)
        offset = direction / np.linalg.norm(direction) * (axes.min() - radius) * random.uniform()
        tilt, birth = random.uniform(0, np.pi), random.uniform(-0.2, 0.6)
        self.inclusions.append(Inclusion(center, axes, tilt, center + offset, radius, birth))
        reach = 0.17 * self.columns + 2  # two of the largest radii
        for near in self._near_row[max(int(center[2] - reach), 0) : int(center[2] + reach) + 1]:
            near.append(self.inclusions[-1])

    def sections(self, height: float, time: float) -> Iterator[tuple[int, Ellipse]]:
        yield 1, self.body
        light = _INCLUSION_CONTRAST * self.attenuation
        for item in self._near_row[min(max(round(height), 0), self.rows - 1)]:
            (x, y, z), (a, b, c) = item.center, item.axes
            if abs(height - z) < c:
                shrink = np.sqrt(1 - ((height - z) / c) ** 2)
                yield 2, Ellipse(x, y, a * shrink, b * shrink, light - self.attenuation, item.tilt)
            x, y, z = item.pore_center
            radius = item.pore_radius * np.sqrt(
                np.clip((time - item.birth) / (1 - item.birth), 0, 1)
            )
            if abs(height - z) < radius:
                across = np.sqrt(radius**2 - (height - z) ** 2)
                yield 3, Ellipse(x, y, across, across, -light)
