"""Images, videos, masks and depth maps, as people's cameras and programs save them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tomo4d.errors import InputError
from tomo4d.io.files import replacing

# The last are listed so that they are reported as unreadable, not passed over as strays.
IMAGES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".avif"}
IMAGES |= {".pgm", ".ppm", ".pnm", ".jp2", ".heic", ".heif", ".dng"}
VIDEOS = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"}
MAX_PIXELS, _LEAST_SIDE = 80_000_000, 8
_GREY_NUMBERS = ("I", "I;16", "I;16L", "I;16B", "F")


class Frame(NamedTuple):
    picture: Image.Image  # 8-bit RGB, the right way up
    number: int | None = None  # within a video or a stack of pages
    time_s: float | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.picture.height, self.picture.width


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            check_size(path, *image.size)
            yield image
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(f"{path} is not an image that can be read. Save it as PNG.") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def check_size(path: Path | str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS or min(width, height) < _LEAST_SIDE:
        raise InputError(
            f"{path} is {width} × {height}. Images may have from {_LEAST_SIDE} pixels a side to"
            f" {MAX_PIXELS // 10**6} million in all."
        )


def eight_bits(values: np.ndarray) -> np.ndarray:
    """Counts are scaled by the bit depth that they use, and other numbers by their range."""
    values, is_whole = np.nan_to_num(values, posinf=0, neginf=0), values.dtype.kind in "iu"
    low, high = float(values.min()), float(values.max())
    ranges = (255, 1023, 4095, 16383, 65535) if is_whole else (1,)
    if low >= 0 and high <= ranges[-1]:
        low, high = 0, next(top for top in ranges if high <= top)
    return np.round((values.astype(np.float32) - low) * (255 / (high - low or 1))).astype(np.uint8)


def _as_rgb(image: Image.Image, backing: str = "white") -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode in _GREY_NUMBERS:
        image = Image.fromarray(eight_bits(np.asarray(image)))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, backing), image.convert("RGBA"))
    return image.convert("RGB")


def read_frames(path: Path, chosen: slice = slice(None)) -> Iterator[Frame]:
    """An image's one frame, or the `chosen` ones of a video or a stack, one at a time."""
    if path.suffix.lower() in VIDEOS:
        yield from _video_frames(path, chosen)
        return
    with _opened(path) as image:
        if (pages := _pages(image)) == 1:
            yield Frame(_as_rgb(image))
            return
        for number in range(pages)[chosen]:
            image.seek(number)
            check_size(path, *image.size)
            yield Frame(_as_rgb(image), number)


def _pages(image: Image.Image) -> int:
    """A phone's JPEG may hold a preview as a second frame."""
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def count_frames(path: Path) -> int:
    """A video's is an estimate, from its header."""
    if path.suffix.lower() in VIDEOS:
        with _video(path) as (about, stream):
            return round(about["duration"] * about["fps"]) or sum(1 for _ in stream)
    with _opened(path) as image:
        return _pages(image)


@contextmanager
def _video(path: Path) -> Iterator[tuple[dict[str, Any], Iterator[bytes]]]:
    import imageio_ffmpeg

    only_files = ["-protocol_whitelist", "file"]
    try:
        with closing(imageio_ffmpeg.read_frames(str(path), input_params=only_files)) as stream:
            about = next(stream)
            check_size(path, *about["size"])
            yield about, stream
    except OSError, RuntimeError, IndexError:
        raise InputError(f"{path} is damaged, or is not a video that ffmpeg can read.") from None


def _video_frames(path: Path, chosen: slice) -> Iterator[Frame]:
    with _video(path) as (about, stream):
        for number, data in islice(enumerate(stream), chosen.start, chosen.stop, chosen.step):
            time_s = round(number / about["fps"], 4) if about["fps"] else None
            yield Frame(Image.frombytes("RGB", about["size"], data), number, time_s)


def read_image(path: Path) -> Frame:
    with _opened(path) as image:
        return Frame(_as_rgb(image))


def _check_shape(path: Path, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if values.shape != shape:
        sizes = [" × ".join(map(str, sides[::-1])) for sides in (values.shape, shape)]
        raise InputError(f"{path} is {sizes[0]}, but its image is {sizes[1]}. They must match.")
    return values


def read_levels(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """A number for each pixel: its grey, or else its colour. Black is 0."""
    with _opened(path) as image:
        if image.mode in _GREY_NUMBERS:
            return _check_shape(path, np.asarray(ImageOps.exif_transpose(image)), shape)
        colours = np.asarray(_as_rgb(image, "black"))
        if image.format == "JPEG":  # Its ringing would pass for more levels.
            return _check_shape(path, 255 * (colours.max(axis=2) > 63), shape)
    is_grey = (colours == colours[..., :1]).all()
    return _check_shape(path, colours[..., 0] if is_grey else colours @ [1 << 16, 1 << 8, 1], shape)


def read_mask(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """True wherever it is not black."""
    return read_levels(path, shape) > 0


def read_depth(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """In the file's own units, and NaN where the sensor gave none."""
    if path.suffix.lower() == ".npy":
        try:
            values = np.load(path, mmap_mode="r")
        except OSError, ValueError, EOFError:
            raise InputError(f"{path} is damaged, or is not an array of numbers.") from None
    else:
        with _opened(path) as image:
            if image.mode not in (*_GREY_NUMBERS, "L"):
                raise InputError(f"{path} is a colour picture, not a map of depths.")
            values = np.asarray(ImageOps.exif_transpose(image))
            # Pillow stretches a PGM's values from its own maximum to the full range.
            if image.format == "PPM" and (top := _pgm_maximum(path)):
                values = np.round(values * (top / (255 if image.mode == "L" else 65535)))
    depth = np.array(_check_shape(path, values, shape), np.float32)
    depth[~(depth > 0) | np.isinf(depth)] = np.nan
    return depth


def _pgm_maximum(path: Path) -> int | None:
    """None if it is the full range."""
    with Image.open(path) as image:
        codec, _, _, arguments = image.tile[0]
    return int(arguments[-1]) if codec.startswith("ppm") and isinstance(arguments, tuple) else None


def write_picture(path: Path, picture: Image.Image) -> Path:
    with replacing(path) as partial:
        picture.save(partial, compress_level=1, quality=90)
    return path
