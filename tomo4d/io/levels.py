"""A stored image's levels as arrays that read only what is indexed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tomo4d.io.store import Image


@dataclass(frozen=True)
class Level:
    """(t, z, y, x), or with `only` that one volume. It takes whole numbers and slices."""

    image: Image
    level: int
    only: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        sides = (-(-np.array(self.image.shape[1:]) // self.image.shrinks[self.level])).tolist()
        return (self.image.shape[0], *sides) if self.only is None else tuple(sides)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.image.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (self.ndim - len(key))
        picked = [range(side)[part] for side, part in zip(self.shape, key, strict=True)]
        spans = [range(p, p + 1) if isinstance(p, int) else p for p in picked]
        box = [slice(span.start, span.stop, span.step) for span in spans[-3:]]
        times = spans[0] if self.only is None else [self.only]
        values = np.array([self.image.read_box(t, box, self.level) for t in times], self.dtype)
        return values.reshape([len(p) for p in picked if isinstance(p, range)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
