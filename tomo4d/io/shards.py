"""One Zarr array of an image, shard by shard. Every chunk and index has a CRC-32C, which is checked.

TensorStore reads and writes all but uncompressed shards, for which it takes three to five times as long.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from tomo4d.errors import DamagedError
from tomo4d.io.files import read_json, remove, replacing
from tomo4d.kernels.arrays import Array, namespace

_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_ZSTD = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}
_CRC = {"name": "crc32c"}
_CRC_BYTES = 4
_ABSENT = 2**64 - 1  # in an index: the chunk holds only the fill value


def codecs(compressed: bool) -> list[dict[str, Any]]:
    return [_BYTES, _ZSTD, _CRC] if compressed else [_BYTES, _CRC]


def fill_value(dtype: np.dtype) -> str | int:
    """One that data hardly has. Zarr libraries delete a shard of it, which would look like a loss."""
    return "NaN" if dtype.kind == "f" else np.iinfo(dtype).max - 1


def shard_name(t: int, index: int) -> str:
    return f"c.{t}.{index}.0.0"


def is_shard(file: Path) -> bool:
    return file.match("c.*.*.0.0")


def damaged(file: Path) -> DamagedError:
    return DamagedError(
        f"{file} is {'damaged' if file.exists() else 'missing'}. Repeat the command that made these"
        " results, which repairs them, or restore the file from a copy."
    )


def tiled(slab: Array, chunk: np.ndarray, pieces: np.ndarray) -> Array:
    """The slab as (z, y, x) of the chunks, then (z, y, x) in each."""
    room = [(0, int(extra)) for extra in chunk * pieces - slab.shape]
    # With the fill value, as a library pads it, so that the same values give the same chunks.
    fill = np.nan if slab.dtype.kind == "f" else 0
    whole = namespace(slab).pad(slab, room, constant_values=fill) if np.any(room) else slab
    tiles = whole.reshape(np.stack([pieces, chunk], axis=1).ravel().tolist())
    return tiles.transpose(0, 2, 4, 1, 3, 5)


class WrittenShard(Path):
    """It knows the checksum of its values, so recording it does not read it back."""

    checksum: int


@dataclass(frozen=True)
class ShardedArray:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    attributes: dict[str, Any]
    fill: Any
    # None if another program has stored the array in chunks of its own choice.
    sharding: dict[str, Any] | None
    depth: int  # slices in a shard

    @classmethod
    def at(cls, path: Path) -> ShardedArray:
        said = read_json(path / "zarr.json")
        try:
            shape, grid = said["shape"], said["chunk_grid"]["configuration"]["chunk_shape"]
            keys = said["chunk_key_encoding"].get("configuration", {})
            first, *others = said["codecs"]
            in_slabs = grid[0] == 1 and grid[2] >= shape[2] and grid[3] >= shape[3]
            ours = first["name"] == "sharding_indexed" and not others and in_slabs
            dtype = np.dtype(said["data_type"]).newbyteorder("<")
            return cls(
                path,
                tuple(shape),
                dtype,
                said.get("attributes", {}),
                dtype.type(said["fill_value"]),
                first["configuration"] if ours and keys.get("separator") == "." else None,
                grid[1],
            )
        except LookupError, TypeError, ValueError, OverflowError, AttributeError:
            raise damaged(path / "zarr.json") from None

    @classmethod
    def was_laid_out_anew(cls, path: Path) -> bool:
        with suppress(DamagedError):
            return cls.at(path).sharding is None and any(path.glob("c/*"))
        return False

    @property
    def _is_plain(self) -> bool:
        """Uncompressed, with checksums or, from version 0.4, without."""
        return bool(
            self.sharding
            and self.sharding["codecs"] in ([_BYTES], [_BYTES, _CRC])
            and self.sharding["index_codecs"] == self.sharding["codecs"]
            and self.sharding.get("index_location", "end") == "end"
        )

    @property
    def _has_checksums(self) -> bool:
        return bool(self.sharding and _CRC in self.sharding["codecs"])

    @property
    def _tiling(self) -> tuple[np.ndarray, np.ndarray]:
        """A chunk's sides, and the chunks along each side of a shard."""
        assert self.sharding
        chunk = np.array(self.sharding["chunk_shape"][1:])
        return chunk, -(-np.array([self.depth, *self.shape[2:]]) // chunk)

    def read(self, t: int, box: Sequence[slice]) -> np.ndarray:
        """The stored numbers in rising slices of z, y and x."""
        t = range(self.shape[0])[t]
        z, y, x = (range(side)[part] for part, side in zip(box, self.shape[1:], strict=True))
        with _naming(self.path / "zarr.json"):
            is_plain = self._is_plain
            library = None if is_plain else open_array(self.path)
        if library is not None and not self.sharding:
            return self._read_any_layout(library, t, (z, y, x))
        values = np.empty((len(z), len(y), len(x)), self.dtype)
        for slab in _by_chunk(z, self.depth) if values.size else ():
            with _naming(shard := self.path / shard_name(t, slab.number)):
                status = shard.stat()  # A library takes a missing shard for an empty one.
                if library is None:
                    rows = range(self.depth)[slab.source]
                    self._read_plain(shard, status, (rows, y, x), values[slab.target])
                    continue
                part = library[t, *map(_as_slice, (z[slab.target], y, x))].read().result()
                if part.shape == values.shape:
                    return part
                values[slab.target] = part
        return values

    def _read_any_layout(self, library: Any, t: int, box: Sequence[range]) -> np.ndarray:
        """Such an array leaves out its empty chunks, so only the loss of all of them shows."""
        if library.storage_statistics(query_not_stored=True).result().not_stored:
            raise damaged(self.path / "zarr.json")
        with _naming(self.path):
            return library[t, *map(_as_slice, box)].read().result()

    def _read_plain(
        self, shard: Path, status: os.stat_result, box: Sequence[range], out: np.ndarray
    ) -> None:
        (chunk, pieces), tail = self._tiling, _CRC_BYTES * self._has_checksums
        content, length = np.asarray(np.memmap(shard, np.uint8, "r")), chunk.prod() * out.itemsize
        index = _verified(content[-16 * pieces.prod() - tail :], tail).view("<u8")
        places = index.reshape(*pieces, 2)
        checked = _checked_chunks(shard, status.st_ino, status.st_ctime_ns)
        for parts in product(*map(_by_chunk, box, chunk.tolist(), strict=True)):
            number, source, target = zip(*parts, strict=True)
            start, size = places[number].tolist()
            if start == size == _ABSENT:
                out[target] = self.fill
                continue
            if size != length + tail:
                raise ValueError
            if number not in checked:
                _verified(content[start : start + size], tail)
                checked.add(number)
            out[target] = content[start : start + length].view(self.dtype).reshape(chunk)[source]

    def write_shard(self, t: int, index: int, values: np.ndarray, read_soon: bool = True) -> Path:
        """Durably. `values` are a slab, or for an uncompressed array the `tiled` slab."""
        shard = WrittenShard(path := self.path / shard_name(t, index))
        if values.ndim > 3:
            shard.checksum = self._write_plain(path, values, read_soon)
            return shard
        remove(path)  # It may be damaged, or hold labels of another type.
        target = open_array(self.path)[t, index * self.depth : index * self.depth + len(values)]
        target.write(values, can_reference_source_data_indefinitely=True).result()
        shard.checksum = _crc(values.astype(self.dtype, copy=False))
        return shard

    def _write_plain(self, shard: Path, tiles: np.ndarray, read_soon: bool) -> int:
        """An uncompressed shard is its chunks, then each one's offset and length."""
        tail, sums = _CRC_BYTES * self._has_checksums, []
        with replacing(shard) as partial, partial.open("wb") as file:

            def put(numbers: np.ndarray) -> int:
                file.write(numbers.data)
                file.write((value := _crc(numbers)).to_bytes(_CRC_BYTES, "little")[:tail])
                return value

            for chunk in np.ndindex(tiles.shape[:3]):  # One at a time, its copy stays in the cache.
                sums.append(put(np.ascontiguousarray(tiles[chunk], self.dtype)))
            lengths = np.full(len(sums), file.tell() // len(sums))
            put(np.stack([lengths.cumsum() - lengths, lengths], axis=1).astype("<u8"))
            file.flush()
            os.fsync(file.fileno())
            # Reusing the cache's pages costs half as much as new ones, and the scan stays cached.
            if not read_soon and sys.platform == "linux":
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return _crc(np.array(sums, "<u4"))


def shard_checksum(shard: Path) -> int:
    """Of its values, as `write_shard` gives it, whichever program has laid them out since."""
    array, (t, index) = ShardedArray.at(shard.parent), shard_place(shard)
    if t >= array.shape[0]:
        raise damaged(array.path / "zarr.json")
    whole = slice(None)
    slab = array.read(t, (slice(index * array.depth, (index + 1) * array.depth), whole, whole))
    if not array._is_plain:
        return _crc(slab)
    tiles = tiled(slab, *array._tiling)
    return _crc(np.array([_crc(tiles[chunk]) for chunk in np.ndindex(tiles.shape[:3])], "<u4"))


def shard_place(shard: Path) -> tuple[int, int]:
    """Its time point and its slab."""
    _, t, index, *_ = shard.name.split(".")
    return int(t), int(index)


def _crc(numbers: np.ndarray) -> int:
    return google_crc32c.value(np.ascontiguousarray(numbers).reshape(-1).view(np.uint8))


def _verified(content: np.ndarray, tail: int) -> np.ndarray:
    """The bytes before the checksum, which takes `tail` bytes."""
    body, stated = np.split(content, [len(content) - tail])
    if tail and _crc(body) != int.from_bytes(stated, "little"):
        raise ValueError
    return body


@lru_cache(maxsize=512)
def _checked_chunks(shard: Path, *state: int) -> set[tuple[int, ...]]:
    """Slices along y or x take one row of a chunk at a time, and need not check it for each."""
    return set()


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError, ValueError, LookupError:
        # A rerun reads only files whose status has changed, and a failing disk changes none.
        with suppress(OSError):
            status = file.stat()
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        raise damaged(file) from None


class _InChunk(NamedTuple):
    number: int
    source: slice  # in the chunk
    target: slice  # among the wanted voxels


def _by_chunk(wanted: range, side: int) -> Iterator[_InChunk]:
    """The part of `wanted` in each chunk along one axis."""
    start = 0
    while start < len(wanted):
        number, first = divmod(wanted[start], side)
        own = range(first, side, wanted.step)[: len(wanted) - start]
        yield _InChunk(number, _as_slice(own), slice(start, start + len(own)))
        start += len(own)


def _as_slice(wanted: range) -> slice:
    return slice(wanted.start, wanted[-1] + 1, wanted.step) if wanted else slice(0, 0)


def open_array(path: Path) -> Any:
    """Empty shards are stored too, so that a missing one always means lost work."""
    import tensorstore

    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{path}/"}}
    return tensorstore.open(spec | {"store_data_equal_to_fill_value": True}, open=True).result()
