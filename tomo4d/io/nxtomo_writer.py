"""Writing a scan as NXtomo."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

import h5py
import numpy as np

from tomo4d.io.files import replacing


def write_nxtomo(
    path: Path, title: str, images: Iterable[np.ndarray], keys: np.ndarray, degrees: np.ndarray,
    start: datetime, seconds: np.ndarray, pixel_size_mm: float,
) -> None:  # fmt: skip
    """`images` yields consecutive (image, row, column) stacks; the logs have one value per image."""
    with replacing(path) as partial, h5py.File(partial, "w") as file:

        def group(name: str, kind: str) -> h5py.Group:
            made = file.create_group(name)
            made.attrs["NX_class"] = kind
            return made

        entry = group("entry", "NXentry")
        entry.update(definition="NXtomo", title=title, start_time=start.isoformat())
        entry["end_time"] = (start + timedelta(seconds=float(seconds[-1]))).isoformat()
        group("entry/instrument", "NXinstrument")
        detector, sample = (
            group("entry/instrument/detector", "NXdetector"),
            group("entry/sample", "NXsample"),
        )
        sample["name"], detector["image_key"] = title, keys
        sample.create_dataset("rotation_angle", data=degrees).attrs["units"] = "degree"
        detector.create_dataset("start_time", data=seconds).attrs.update(
            units="s", start=start.isoformat()
        )
        for name in "x_pixel_size", "y_pixel_size":
            detector.create_dataset(name, data=pixel_size_mm).attrs["units"] = "mm"
        at = 0
        for stack in images:
            shape = stack.shape[1:]
            data = detector.require_dataset(
                "data", (len(keys), *shape), stack.dtype, chunks=(1, *shape)
            )
            data[at : at + len(stack)] = stack
            at += len(stack)
        plot = group("entry/data", "NXdata")
        plot.attrs["signal"] = "data"
        plot.update(
            data=detector["data"],
            image_key=detector["image_key"],
            rotation_angle=sample["rotation_angle"],
        )
