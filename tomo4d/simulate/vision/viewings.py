"""Raw gaze of viewers who look at a still life, mostly at its nearest solid. That gives the class."""

from pathlib import Path

import numpy as np

from tomo4d.io.tables import write_table
from tomo4d.simulate.vision.saving import numbered, save_image
from tomo4d.simulate.vision.still_lifes import still_life

_VIEWERS, _FIXATIONS = 3, 5
_INTERVAL_MS = 1000 / 60


def _gaze(owner: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(sample, xy): stays of 150 to 350 ms with the tracker's jitter, and a sample in each saccade."""
    stays: list[np.ndarray] = []
    for _ in range(_FIXATIONS):
        drawn = random.choice([owner == 0, owner >= 0, owner == owner], p=[0.6, 0.25, 0.15])
        places = np.argwhere(drawn)
        at = places[random.choice(len(places)), ::-1]
        stays += [(at + stays[-1][-1:]) / 2] if stays else []
        stays.append(at + random.normal(0, owner.shape[1] / 600, (random.integers(9, 22), 2)))
    return np.concatenate(stays)


def write(out: Path, count: int, width: int, seed: int) -> None:
    rows = []
    for name, random in numbered(count, seed):
        scene, solids = still_life(width, random)
        save_image(out / "images" / type(solids[0]).__name__.lower() / name, scene.colours)
        rows += [
            {
                "image": name,
                "subject": viewer,
                "time_ms": round(n * _INTERVAL_MS, 1),
                "x": x,
                "y": y,
            }
            for viewer in range(1, _VIEWERS + 1)
            for n, (x, y) in enumerate(_gaze(scene.owner, random).round(2))
        ]
    write_table(out / "gaze.csv", rows)
