"""A mottled rock core with dense grains, in which a wavy crack lengthens and opens."""

from collections.abc import Iterator

import numpy as np

from tomo4d.simulate.ellipses import Ellipse
from tomo4d.simulate.sample import Sample

_GRAIN_CONTRAST, _MOTTLE_CONTRAST = 0.45, 0.1
_LONGEST, _WIDEST = 0.3, 0.012  # the crack's half-axes at the end, in slice widths
_WAVE = 0.015


class Rock(Sample):
    class_names = ("air", "matrix", "grain", "crack")

    def __init__(self, columns: int, rows: int, seed: int) -> None:
        random = np.random.default_rng([seed, 2])
        super().__init__(columns, rows, random)
        self._tilt, self._phase = random.uniform(0, np.pi, 2)
        self._mottles = self._scatter(random, 2500, 0.015, 0.035)
        self._mottles[:, 5] = _MOTTLE_CONTRAST * random.uniform(-1, 1, len(self._mottles))
        grains = np.empty((0, 6))
        for grain in self._scatter(random, 600, 0.02, 0.05):
            gaps = np.linalg.norm(grains[:, :3] - grain[:3], axis=1) - grains[:, 3] - grain[3]
            if (gaps > 1).all():
                grains = np.vstack([grains, [*grain[:5], _GRAIN_CONTRAST]])
        self._grains = grains

    def _scatter(
        self, random: np.random.Generator, density: float, smallest: float, largest: float
    ) -> np.ndarray:
        """Rows of x, y, z, radius, tilt and contrast. Ellipses add up, so none lies in the crack."""
        margin = largest * self.columns
        count = round(density * (self.rows + 2 * margin) / self.columns)
        radius = random.uniform(smallest, largest, count) * self.columns
        distance = (self.body.b - radius - 1) * np.sqrt(random.uniform(size=count))
        along = distance * np.exp(2j * np.pi * random.uniform(size=count))
        clear = (abs(along.imag) > radius + (_WIDEST + _WAVE) * self.columns) | (
            abs(along.real) > radius + _LONGEST * self.columns
        )
        place = self._placed(along)
        z, tilt = random.uniform(-margin, self.rows + margin, count), random.uniform(0, 3, count)
        return np.stack([place.real, place.imag, z, radius, tilt, np.zeros(count)], axis=1)[clear]

    def _placed(self, along_crack: complex | np.ndarray) -> np.ndarray:
        return self.body.x + 1j * self.body.y + along_crack * np.exp(1j * self._tilt)

    def sections(self, height: float, time: float) -> Iterator[tuple[int, Ellipse]]:
        yield 1, self.body
        for label, bodies in (1, self._mottles), (2, self._grains):
            for x, y, z, radius, tilt, contrast in bodies[
                abs(bodies[:, 2] - height) < bodies[:, 3]
            ]:
                across = np.sqrt(radius**2 - (height - z) ** 2)
                yield label, Ellipse(x, y, across, 0.7 * across, contrast * self.attenuation, tilt)
        wave = np.sin(25 * height / self.columns + self._phase)
        length = _LONGEST * self.columns * (0.25 + 0.75 * time) * (0.9 + 0.1 * wave)
        width = _WIDEST * self.columns * (0.4 + 0.6 * time)
        place = self._placed(length + (1j * _WAVE * wave - _LONGEST) * self.columns)
        crack = Ellipse(float(place.real), float(place.imag), length, width, -self.attenuation)
        yield 3, crack._replace(tilt=self._tilt)
