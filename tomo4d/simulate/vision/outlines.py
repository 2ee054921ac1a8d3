"""The outlines of boxes and balls. Their mottling and their shadows are no boundaries."""

from pathlib import Path

from tomo4d.kernels.vision.edges import outlines
from tomo4d.simulate.vision.saving import numbered, save_image
from tomo4d.simulate.vision.still_lifes import still_life


def write(out: Path, count: int, width: int, seed: int) -> None:
    for name, random in numbered(count, seed):
        scene, _ = still_life(width, random)
        save_image(out / "images" / name, scene.colours)
        save_image(out / "gt" / name, outlines(scene.owner))
