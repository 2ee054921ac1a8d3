"""Volumes in NIfTI, whose axes are x, y, z, time and then channels."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.io.volume_files.axes import Axis, positive
from tomo4d.io.volume_files.volume import Array, Index


def open_array(path: Path, expected: tuple[int, ...] | None) -> Array:
    import nibabel

    image: Any = nibabel.load(path)
    shape, (length, time) = image.shape, image.header.get_xyzt_units()
    steps = [positive(abs(step)) for step in image.header["pixdim"][1:]]
    # ITK, and so ITK-SNAP and 3D Slicer, write 1 mm and 1 s for what was never calibrated.
    if length == "mm" and steps[:3] == [1, 1, 1]:
        length, time = "", "" if steps[3] == 1 else time
    # A file that was saved from NumPy without reversing its axes shows that by its shape.
    space = "zyx" if shape[:3] == expected != shape[2::-1] else "xyz"
    names = [*space, "channel" if time in ("hz", "ppm", "rads") else "t", *["channel"] * 3]
    axes = list(map(Axis, names, steps, [length] * 3 + [time] + [""] * 3, strict=True))
    dtype = np.asarray(image.dataobj[(slice(0, 1),) * image.ndim]).dtype
    return Array(path, shape, dtype, axes[: len(shape)], partial(_read, path), [path])


def _read(path: Path, index: Index) -> np.ndarray:
    import nibabel

    image: Any = nibabel.load(path)
    return image.dataobj[index]
