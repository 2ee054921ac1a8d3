"""Rendered scenes as the files of a DATA folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tomo4d.io.files import write_json
from tomo4d.io.vision.images import write_picture
from tomo4d.kernels.vision.camera import Camera


def numbered(count: int, seed: int) -> Iterator[tuple[str, np.random.Generator]]:
    """Each scene's file name, and its own random numbers."""
    return ((f"{n:04}.png", np.random.default_rng([seed, n])) for n in range(count))


def as_picture(values: np.ndarray) -> Image.Image:
    """Colours or greys from 0 to 1, or a mask."""
    return Image.fromarray((255 * values.clip(0, 1) + 0.5).astype(np.uint8))


def save_image(path: Path, values: np.ndarray) -> None:
    write_picture(path, as_picture(values))


def save_depth(path: Path, units: np.ndarray) -> None:
    write_picture(path, Image.fromarray(units.clip(0, 65535).round().astype(np.uint16)))


def save_camera(out: Path, camera: Camera, **more: Any) -> None:
    lens = {name: round(getattr(camera, name), 4) for name in ("fx", "fy", "cx", "cy")}
    write_json(out / "intrinsics.json", lens | more)
