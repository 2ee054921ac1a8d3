"""What every simulated sample gives: projections, true volumes and true labels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tomo4d.simulate import ellipses
from tomo4d.simulate.ellipses import Ellipse

DIAMETER_MM = 0.5
FILL = 0.8
_THICKEST_PATH = 1.2  # line integral through the sample's middle


class State(NamedTuple):
    time: float  # from 0, the first time point, to 1, the last
    shift: tuple[float, float, float] = (0, 0, 0)  # z, y, x in voxels, along the array's indices


class Sample(ABC):
    class_names: tuple[str, ...]

    def __init__(self, columns: int, rows: int, random: np.random.Generator) -> None:
        self.columns, self.rows = columns, rows
        self.pixel_size_mm = DIAMETER_MM / (FILL * columns)
        self.attenuation = _THICKEST_PATH / (FILL * columns)  # per pixel
        radius, (x, y) = FILL * columns / 2, random.uniform(-0.03, 0.03, 2) * columns
        self.body = Ellipse(x, y, radius, 0.96 * radius, self.attenuation, random.uniform(0, np.pi))

    @abstractmethod
    def sections(self, height: float, time: float) -> Iterator[tuple[int, Ellipse]]:
        """Each body's class and its cross-section, outermost first."""

    def _rows(self, state: State | float) -> Iterator[list[tuple[int, Ellipse]]]:
        time, (z, y, x) = state if isinstance(state, State) else State(state)
        for row in range(self.rows):
            yield [(c, e._replace(x=e.x + x, y=e.y - y)) for c, e in self.sections(row - z, time)]

    def sinograms(
        self, state: State | float, angles: np.ndarray, center: float | None = None
    ) -> np.ndarray:
        rows = ([shape for _, shape in row] for row in self._rows(state))
        return np.stack([ellipses.sinogram(row, angles, self.columns, center) for row in rows])

    def volume(self, state: State | float) -> np.ndarray:
        """True attenuation per pixel."""
        rows = ([shape for _, shape in row] for row in self._rows(state))
        return np.stack([ellipses.picture(row, self.columns) for row in rows])

    def labels(self, state: State | float) -> np.ndarray:
        """The class at each voxel's centre, as an index into `class_names`."""
        labels = np.zeros((self.rows, self.columns, self.columns), np.uint8)
        for plane, row in zip(labels, self._rows(state), strict=True):
            for label, shape in row:
                box, covered = ellipses.inside(shape, self.columns)
                plane[box][covered > 0] = label
        return labels
