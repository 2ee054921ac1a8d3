"""Volumes of whole numbers as runs of equal voxels along x, which are far fewer than the voxels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tomo4d.kernels.arrays import compiled


class Runs(NamedTuple):
    """Every voxel is in one run, and no run goes past the end of its row."""

    lengths: np.ndarray
    ids: np.ndarray
    rows: np.ndarray  # the index of each row's first run, and then the number of runs
    shape: tuple[int, ...]

    @classmethod
    def of(cls, volume: np.ndarray) -> Runs:
        flat, ends = volume.ravel(), np.empty(volume.size, bool)
        np.not_equal(flat[:-1], flat[1:], out=ends[:-1])
        ends[volume.shape[2] - 1 :: volume.shape[2]] = True
        last = np.flatnonzero(ends)
        return cls._ending_at(last, flat[last], volume.shape)

    @classmethod
    def unpacked(cls, packed: np.ndarray, height: int, width: int) -> Runs:
        last = np.cumsum(packed[0], dtype=np.int64) - 1
        return cls._ending_at(
            last, packed[1], (int(last[-1] + 1) // (height * width), height, width)
        )

    @classmethod
    def _ending_at(cls, last: np.ndarray, ids: np.ndarray, shape: tuple[int, ...]) -> Runs:
        rows = np.searchsorted(last, np.arange(shape[0] * shape[1] + 1) * shape[2])
        return cls(np.diff(last, prepend=-1).astype(np.int32), ids.astype(np.int32), rows, shape)

    @classmethod
    def stacked(cls, parts: Sequence[Runs]) -> Runs:
        if len(parts) == 1:
            return parts[0]
        lengths, ids, rows, shapes = zip(*parts, strict=True)
        counts = np.concatenate([[0], *map(np.diff, rows)])
        shape = sum(shape[0] for shape in shapes), *shapes[0][1:]
        return cls(np.concatenate(lengths), np.concatenate(ids), np.cumsum(counts), shape)

    def packed(self) -> np.ndarray:
        """Lengths and ids, with neighbours of one id joined."""
        ends = np.append(self.ids[:-1] != self.ids[1:], True)
        ends[self.rows[1:] - 1] = True
        lengths = np.diff(np.cumsum(self.lengths, dtype=np.int64)[ends], prepend=0)
        return np.stack([lengths, self.ids[ends]], dtype=np.int32)

    def planes(self, wanted: slice) -> Runs:
        (start, stop, _), height = wanted.indices(self.shape[0]), self.shape[1]
        rows = self.rows[start * height : stop * height + 1]
        own, shape = slice(rows[0], rows[-1]), (stop - start, *self.shape[1:])
        return Runs(self.lengths[own], self.ids[own], rows - rows[0], shape)

    def with_ids(self, ids: np.ndarray) -> Runs:
        return self._replace(ids=ids.astype(np.int32, copy=False))

    def renamed(self, table: np.ndarray) -> Runs:
        return self.with_ids(table.astype(np.int32, copy=False)[self.ids])

    def within(self, spans: np.ndarray, beyond: int) -> Runs:
        """With the id `beyond` outside each row's start and stop. One plane's `spans` serve for all."""
        if (spans == (0, self.shape[2])).all():
            return self
        lengths, ids = np.empty((2, len(self.ids) + 2 * len(self.rows)), np.int32)
        rows = np.empty_like(self.rows)
        _within(*self[:3], spans, beyond, lengths, ids, rows)
        return Runs(lengths[: rows[-1]], ids[: rows[-1]], rows, self.shape)

    def voxels(self, ids: int) -> np.ndarray:
        """How many voxels have each of so many ids."""
        return np.bincount(self.ids, self.lengths, ids).astype(np.int64)

    def volume(self, dtype: type = np.uint8) -> np.ndarray:
        return np.repeat(self.ids.astype(dtype), self.lengths).reshape(self.shape)


def across_slabs(read_slab: Callable[[int], Runs], depth: int, wanted: slice) -> Runs:
    """Any planes of a volume that comes in slabs of this depth."""
    return Runs.stacked(
        [
            read_slab(index).planes(
                slice(max(wanted.start - index * depth, 0), wanted.stop - index * depth)
            )
            for index in range(wanted.start // depth, -(-wanted.stop // depth))
        ]
    )


def overlaps(old: Runs, new: Runs, dy: int = 0, dx: int = 0) -> np.ndarray:
    """Rows of (old id, new id, voxels in common) once `old` has moved by dy and dx. Id 0 is left out."""
    found = np.empty((len(old.ids) + len(new.ids), 3), np.int64)
    latest = np.full(new.ids.max() + 1, -1)
    return summed(found[: _overlaps(*old[:3], *new, int(dy), int(dx), latest, found)])


def summed(pairs: np.ndarray) -> np.ndarray:
    """`overlaps` in which each pair of ids comes once."""
    _, first, pair = np.unique(pairs[:, 0] << 32 | pairs[:, 1], True, True)
    return np.column_stack([pairs[first, :2], np.bincount(pair, pairs[:, 2]).astype(np.int64)])


@compiled
def _within(
    old_lengths: np.ndarray, old_ids: np.ndarray, old_rows: np.ndarray, spans: np.ndarray,
    beyond: int, lengths: np.ndarray, ids: np.ndarray, rows: np.ndarray,
) -> None:  # fmt: skip
    count = 0
    for row in range(len(rows) - 1):
        rows[row], stop = count, 0
        first, last = spans[row % len(spans), 0], spans[row % len(spans), 1]
        for run in range(old_rows[row], old_rows[row + 1]):
            start, stop = stop, stop + old_lengths[run]
            ends = start, min(max(first, start), stop), min(max(last, start), stop), stop
            for part in range(3):
                length, own = ends[part + 1] - ends[part], old_ids[run] if part == 1 else beyond
                if length and count > rows[row] and ids[count - 1] == own:
                    lengths[count - 1] += length
                elif length:
                    lengths[count], ids[count] = length, own
                    count += 1
    rows[-1] = count


@compiled
def _overlaps(
    old_lengths: np.ndarray, old_ids: np.ndarray, old_rows: np.ndarray, lengths: np.ndarray,
    ids: np.ndarray, rows: np.ndarray, shape: tuple[int, ...], dy: int, dx: int,
    latest: np.ndarray, found: np.ndarray,
) -> int:  # fmt: skip
    count = 0
    for row in range(len(rows) - 1):
        if not 0 <= row % shape[1] - dy < shape[1]:
            continue
        i, j, old_start, start = old_rows[row - dy], rows[row], dx, 0
        while i < old_rows[row - dy + 1] and j < rows[row + 1]:
            old_stop, stop = old_start + old_lengths[i], start + lengths[j]
            common = min(old_stop, stop) - max(old_start, start)
            if common > 0 and old_ids[i] and ids[j]:
                at = latest[ids[j]]
                if at < 0 or found[at, 0] != old_ids[i]:
                    at = latest[ids[j]] = count
                    found[at, 0], found[at, 1], found[at, 2] = old_ids[i], ids[j], 0
                    count += 1
                found[at, 2] += common
            if old_stop <= stop:
                i, old_start = i + 1, old_stop
            else:
                j, start = j + 1, stop
    return count
