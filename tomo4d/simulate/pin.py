"""A corroding pin: aluminium with lighter inclusions, in which gas pores appear and grow."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tomo4d.simulate import ellipses
from tomo4d.simulate.ellipses import Ellipse

CLASS_NAMES = ("air", "metal", "inclusion", "pore")
PIN_DIAMETER_MM = 0.5
_FILL = 0.8
_THICKEST_PATH = 1.2  # line integral through the pin's middle
_INCLUSION_CONTRAST = 0.55


@dataclass(frozen=True)
class Inclusion:
    center: np.ndarray  # x, y, z in pixels
    axes: np.ndarray
    tilt: float
    pore_center: np.ndarray
    pore_radius: float  # at time 1; the pore always stays inside the inclusion
    birth: float


class Pin:
    """Time runs from 0, the first time point, to 1, the last."""

    def __init__(self, columns: int, rows: int, seed: int) -> None:
        self.columns, self.rows = columns, rows
        self.pixel_size_mm = PIN_DIAMETER_MM / (_FILL * columns)
        self.attenuation = _THICKEST_PATH / (_FILL * columns)  # per pixel
        random, radius = np.random.default_rng(seed), _FILL * columns / 2
        x, y = random.uniform(-0.03, 0.03, 2) * columns
        self.body = Ellipse(x, y, radius, 0.96 * radius, self.attenuation, random.uniform(0, np.pi))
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

    def _sections(self, row: int, time: float) -> Iterator[tuple[int, Ellipse]]:
        """Each body's class and its cross-section, outermost first."""
        yield 1, self.body
        light = _INCLUSION_CONTRAST * self.attenuation
        for item in self._near_row[row]:
            (x, y, z), (a, b, c) = item.center, item.axes
            if abs(row - z) < c:
                shrink = np.sqrt(1 - ((row - z) / c) ** 2)
                yield 2, Ellipse(x, y, a * shrink, b * shrink, light - self.attenuation, item.tilt)
            x, y, z = item.pore_center
            radius = item.pore_radius * np.sqrt(
                np.clip((time - item.birth) / (1 - item.birth), 0, 1)
            )
            if abs(row - z) < radius:
                across = np.sqrt(radius**2 - (row - z) ** 2)
                yield 3, Ellipse(x, y, across, across, -light)

    def _ellipses(self, time: float) -> list[list[Ellipse]]:
        return [[shape for _, shape in self._sections(row, time)] for row in range(self.rows)]

    def sinograms(self, time: float, angles: np.ndarray, center: float | None = None) -> np.ndarray:
        rows = self._ellipses(time)
        return np.stack([ellipses.sinogram(row, angles, self.columns, center) for row in rows])

    def volume(self, time: float) -> np.ndarray:
        """True attenuation per pixel."""
        return np.stack([ellipses.picture(row, self.columns) for row in self._ellipses(time)])

    def labels(self, time: float) -> np.ndarray:
        """The class at each voxel's centre, as an index into CLASS_NAMES."""
        labels = np.zeros((self.rows, self.columns, self.columns), np.uint8)
        for row, plane in enumerate(labels):
            for label, shape in self._sections(row, time):
                box, covered = ellipses.inside(shape, self.columns)
                plane[box][covered > 0] = label
        return labels
