"""One time point of another program's array, whatever its format and the order of its axes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.errors import as_input_error
from tomo4d.io.files import digest, fingerprint, modified
from tomo4d.io.volume_files.axes import Axis, roles

Index = tuple[slice, ...]
Spacing = tuple[Axis, ...]  # z, y, x


@dataclass(frozen=True)
class Volume:
    """One time point, (z, y, x). It holds no open file, so it can be sent to a worker."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    files: Sequence[Path]
    part: str  # which array of the files, and which of its time points
    slices: Callable[[slice], np.ndarray]
    spacings: Mapping[Spacing, Path] = field(default_factory=dict)  # each with a file that says so
    time: Axis = field(default_factory=Axis)  # with this time point's position alone
    # Where in the file's array grey values are missing. In labels, absent chunks are usual.
    find_hole: Callable[[], Index | None] | None = None

    def read(self, z: slice) -> np.ndarray:
        with as_input_error(f"{self.path} cannot be read"):
            values = self.slices(slice(*z.indices(self.shape[0])[:2]))
        return np.ascontiguousarray(values, self.dtype).reshape(-1, *self.shape[1:])

    @property
    def key(self) -> str:
        return digest(fingerprint(self.files), modified(self.files), self.part)


@dataclass(frozen=True)
class Array:
    """An array as its file stores it."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    axes: Sequence[Axis]
    read: Callable[[Index], Any]
    files: Sequence[Path]
    name: str = ""
    calibration: Mapping[str, Axis] = field(default_factory=dict)  # by role, where `axes` have none
    find_hole: Callable[[], Index | None] | None = None

    def time_points(self) -> list[Volume]:
        found = roles(self.path, self.shape, self.axes)
        sides, axes = dict(zip(found, self.shape, strict=True)), dict(self.calibration)
        for role, axis in zip(found, self.axes, strict=True):
            if (axis.step or axis.positions) and (axis.has_unit or role not in axes):
                axes[role] = axis
        shape, time = tuple(sides.get(role, 1) for role in "zyx"), axes.get("t", Axis())
        dtype = np.dtype(np.uint8 if self.dtype.kind == "b" else self.dtype).newbyteorder("=")
        spacings = {tuple(axes.get(role, Axis()) for role in "zyx"): self.path}
        return [
            Volume(
                self.path, shape, dtype, self.files, f"{self.name} {found} {t}",
                partial(_slices, self.read, found, t), spacings,
                replace(time, positions=time.positions[t : t + 1]), self.find_hole,
            )
            for t in range(sides.get("t", 1))
        ]  # fmt: skip


def _slices(read: Callable[[Index], Any], found: list[str], t: int, z: slice) -> np.ndarray:
    wanted = {"t": slice(t, t + 1), "z": z}
    values = np.asarray(read(tuple(wanted.get(role, slice(None)) for role in found)))
    return values.transpose(np.argsort(["tzyx".index(role) for role in found]))
