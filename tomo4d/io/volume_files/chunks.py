"""Telling a chunk that was lost or never written from one that holds only the fill value."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tomo4d.io.volume_files.volume import Index


def first_hole(
    array: Any, chunks: Sequence[int], fill: float, is_stored: Callable[[tuple[int, ...]], bool],
    stores_blanks: bool,
) -> Index | None:  # fmt: skip
    """A chunk that is not stored, although data run up to it.

    Where blank chunks are left out, one may be part of a mask or a margin. Data then lie neither on
    its opposite faces, nor on two faces that only by chance would both be the margin's edge.
    """
    grid = [-(-side // chunk) for side, chunk in zip(array.shape, chunks, strict=True)]
    stored = {place for place in np.ndindex(*grid) if is_stored(place)}
    for place in (place for place in np.ndindex(*grid) if place not in stored):
        box = tuple(
            slice(at * chunk, min((at + 1) * chunk, side))
            for at, chunk, side in zip(place, chunks, array.shape, strict=True)
        )
        faces = _stored_faces(place, box, stored)
        axes = [axis for axis, face in faces if _holds_data(array[face], fill)]
        opposite, thick = len(set(axes)) < len(axes), any(chunks[axis] > 1 for axis in axes)
        if axes and (stores_blanks or opposite or (thick and len(axes) > 1)):
            return box
    return None


def _stored_faces(
    place: tuple[int, ...], box: Index, stored: set[tuple[int, ...]]
) -> Iterable[tuple[int, Index]]:
    for axis, side in enumerate(box):
        for step, at in (-1, side.start - 1), (1, side.stop):
            if (*place[:axis], place[axis] + step, *place[axis + 1 :]) in stored:
                yield axis, (*box[:axis], slice(at, at + 1), *box[axis + 1 :])


def _holds_data(face: np.ndarray, fill: float) -> bool:
    return bool(np.mean(np.isfinite(face) & (face != fill)) > 0.5)
