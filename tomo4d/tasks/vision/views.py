"""Images and maps at a network's size, and the varied views of them that it is trained on."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

_MULTIPLE, _MOST_OBLONG = 16, 4


def network_shape(size: int, aspect: float) -> tuple[int, int]:
    """About size² pixels, in the image's proportions."""
    stretch = np.clip(aspect, 1 / _MOST_OBLONG, _MOST_OBLONG) ** 0.5
    height, width = (
        max(round(size * s / _MULTIPLE), 2) * _MULTIPLE for s in (1 / stretch, stretch)
    )
    return height, width


def planes(picture: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """(channel, row, column), from 0 to 1."""
    small = picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR, reducing_gap=2)
    return np.moveaxis(np.asarray(small, np.float32), -1, 0) / 255


def resized(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """NaN stays where most of a new pixel is NaN."""
    if (gaps := np.isnan(values)).any():
        known = resized(~gaps, shape)
        return resized(np.where(gaps, 0, values), shape) / np.where(known > 0.5, known, np.nan)
    picture = Image.fromarray(values.astype(np.float32))
    return np.array(picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


class Variation(NamedTuple):
    """The views of each image: itself, its mirror image, and then those that a task allows."""

    most: int = 2
    least: int = 2
    turns: bool = False  # Up and down mean nothing.
    zooms: tuple[float, float] | None = None
    in_all: int = 1000  # Many images get fewer views each.

    def count(self, images: int) -> int:
        return int(np.clip(self.in_all // images, self.least, self.most))

    def view(self, arrays: list[np.ndarray], number: int, seed: list[int]) -> list[np.ndarray]:
        """Every array that has (channel, row, column) is varied alike."""
        random = np.random.default_rng([*seed, number])
        zoom = np.exp(random.uniform(*np.log(self.zooms or (1, 1))))
        shift = random.uniform(-0.15, 0.15, 2)

        def varied(array: np.ndarray) -> np.ndarray:
            array = array[..., ::-1] if number & 1 else array
            if self.turns:
                array = array[:, ::-1] if number & 2 else array
                is_square = array.shape[1] == array.shape[2]
                array = array.swapaxes(1, 2) if number & 4 and is_square else array
            if not self.zooms or number < 2:
                return array
            offset = np.array(array.shape[1:]) * (0.5 - 0.5 / zoom + shift)
            warp = {"matrix": [1 / zoom] * 2, "offset": offset, "order": 1, "mode": "mirror"}
            return np.stack([ndimage.affine_transform(plane, **warp) for plane in array])

        return [varied(array) if array.ndim == 3 else array for array in arrays]
