"""The labels that `view` paints: a Zarr array that is on disk after every stroke."""

import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.store import attributes_of

UNPAINTED = 0
_MARK = "tomo4d_painting"
_TILE = 1024


def _said(location: str | Path | None) -> dict[str, Any]:
    return attributes_of(Path(location).expanduser()).get(_MARK, {}) if location else {}


def is_painting(location: str | Path) -> bool:
    return bool(_said(location))


def painted_on(location: str | Path | None) -> dict[str, int]:
    """The setting that says which time point a painting belongs to; none for any other labels."""
    frame = _said(location).get("frame")
    return {} if frame is None else {"labels_frame": frame}


class Painting:
    """The array as napari uses it, except that it will not fill the memory for a fill in 3D."""

    most_read = 1 << 28

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self.ndim, self.size = array.ndim, array.size

    def __getitem__(self, key: Any) -> np.ndarray:
        if np.broadcast_to(0, self.shape)[key].size > self.most_read:
            raise InputError("This volume is too large to fill or show in 3D. Paint it in 2D.")
        return self._array[key]

    def __setitem__(self, key: Any, values: Any) -> None:
        self._array[key] = values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def open_painting(path: Path, shape: tuple[int, ...], frame: int | None) -> Painting:
    """On time point `frame`, or else on the reference. Blank tiles take no space."""
    import zarr
    from zarr.codecs import ZstdCodec

    if not path.exists():
        zarr.create_array(
            path,
            shape=shape,
            dtype="uint8",
            chunks=(1, *(min(side, _TILE) for side in shape[1:])),
            fill_value=UNPAINTED,
            compressors=ZstdCodec(checksum=True),
            dimension_names=("z", "y", "x"),
            attributes={_MARK: {"frame": frame}},
        )
    remedy = "Move it, or name another with --painting."
    if not is_painting(path):
        raise InputError(f"{path} exists, and was not painted in `tomo4d view`. {remedy}")
    array = zarr.open_array(path, mode="r+")
    if (array.shape, _said(path)["frame"]) != (shape, frame):
        raise InputError(f"{path} was painted on another volume or time point. {remedy}")
    _keep_a_copy(path)
    return Painting(array)


def _keep_a_copy(path: Path) -> None:
    """Undo ends with the window, and one fill can wipe a slice. So each state found is kept."""
    if not any(file.is_file() for file in path.glob("c/*/*/*")):
        return
    # Folders count too, since erasing a whole tile removes its file.
    seconds, rest = divmod(max(entry.stat().st_mtime_ns for entry in path.rglob("*")), 10**9)
    stamp = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(seconds))}.{rest // 10**6:03}"
    copy = path.with_name(f"{path.stem}-earlier") / f"{stamp}.zarr"
    if not copy.exists():
        partial = copy.with_name(f".{copy.name}")
        shutil.rmtree(partial, ignore_errors=True)
        shutil.copytree(path, partial).rename(copy)
