"""Optical flow in Middlebury's .flo files: (row, column, xy), in pixels a frame."""

import struct
from pathlib import Path

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import replacing

_HEADER, _TAG = struct.Struct("<4sii"), b"PIEH"
_UNKNOWN = 1e9


def write_flow(path: Path, flow: np.ndarray) -> Path:
    with replacing(path) as partial:
        partial.write_bytes(_HEADER.pack(_TAG, *flow.shape[1::-1]) + flow.astype("<f4").tobytes())
    return path


def read_flow(path: Path, shape: tuple[int, int]) -> np.ndarray:
    """NaN where it is unknown."""
    header = _HEADER.pack(_TAG, *shape[::-1])
    size = len(header) + 8 * shape[0] * shape[1]
    if path.stat().st_size != size or not (content := path.read_bytes()).startswith(header):
        raise InputError(f"{path} is not the flow of an image of {shape[1]} × {shape[0]}.")
    flow = np.frombuffer(content, "<f4", offset=len(header)).reshape(*shape, 2)
    return np.where(np.abs(flow) < _UNKNOWN, flow, np.nan)
