"""OME-Zarr 0.5 images (t, z, y, x). A shard is one slab of one time point, so it has one writer.

Every level of an image has a group of its own, because xarray refuses arrays that share axis names
but not sizes. Labels' levels do not, because the ome-zarr-models validator cannot follow them there.
"""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import read_json, replacing, write_json
from tomo4d.kernels.arrays import Array, batches, namespace
from tomo4d.kernels.pyramid import halve

AXES = ("t", "z", "y", "x")
MOST_HALVINGS = 4  # Slabs are a multiple of 2⁴ deep, so each makes its own part of every level.
_SMALLEST_SIDE = 512
_CHUNK = (8, 256, 256)
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_ZSTD = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}


@dataclass(frozen=True)
class Image:
    path: Path
    shape: tuple[int, int, int, int]
    depth: int  # slices in a slab
    scale: tuple[float, ...]
    origin: tuple[float, ...]  # of the first voxel's centre
    units: tuple[str | None, str | None]  # of time and of space
    dtype: str = "float32"
    is_label: bool = False
    # With it, floats are stored as uint16: the value of 0, and of 65535.
    window: tuple[float, float] | None = None
    # Which of the pyramid's levels are stored. Each costs a file for every slab.
    levels: Literal["all", "ends", "coarsest"] = "all"

    @classmethod
    def at(cls, path: Path, depth: int) -> Image:
        """What `create` wrote there."""
        if not (own := attributes_of(path).get("tomo4d", {}).get("layout")):
            raise InputError(f"{path} is missing or out of date. Repeat the command that made it.")
        own = {name: tuple(v) if isinstance(v, list) else v for name, v in own.items()}
        return cls(path=path, depth=depth, **own)

    @property
    def slabs(self) -> list[slice]:
        return batches(self.shape[1], self.depth)

    @property
    def _factors(self) -> list[tuple[int, ...]]:
        """How much each level after the first shrinks z, y and x."""
        factors: list[tuple[int, ...]] = []
        sides = np.array(self.shape[1:])
        while not factors or (sides[1:].max() > _SMALLEST_SIDE and len(factors) < MOST_HALVINGS):
            factors.append(tuple(2 if side > 1 else 1 for side in sides))
            sides = -(-sides // factors[-1])
        return factors

    @property
    def _compressed(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    def labels(self, name: str, dtype: str, levels: Literal["all", "ends"] = "all") -> Image:
        path = self.path / "labels" / name
        return replace(self, path=path, dtype=dtype, is_label=True, window=None, levels=levels)

    def further(self, name: str, dtype: str) -> Image:
        """Another image on the same grid, inside this one's folder."""
        window = self.window if dtype == self.dtype else None
        return replace(self, path=self.path / name, dtype=dtype, window=window, levels="ends")

    @property
    def _levels(self) -> list[int]:
        last = len(self._factors)
        return {"all": list(range(last + 1)), "ends": [0, last], "coarsest": [last]}[self.levels]

    @property
    def _stored_type(self) -> np.dtype:
        return np.dtype("uint16" if self.window else self.dtype).newbyteorder("<")

    @property
    def _packing(self) -> dict[str, float]:
        return cf_packing(self.window, self._stored_type.name)

    def create(self, attributes: dict[str, Any], ome: dict[str, Any] | None = None) -> None:
        """Write the metadata. Shards that are already there are kept."""
        datasets, is_label = [], self.is_label
        for level, shrink in enumerate(self._shrinks):
            if level not in self._levels:
                shutil.rmtree(self.path / f"s{level}", ignore_errors=True)
                continue
            if not is_label:
                _write_group(self._array_path(level).parent, {})
            write_json(self._array_path(level) / "zarr.json", self._array_metadata(shrink))
            step = np.array([1, *shrink])
            # A mean sits in the middle of its voxels; a whole number is that of the first one.
            offset = 0 if self._compressed else (step - 1) / 2 * self.scale
            transforms = [
                {"type": "scale", "scale": step * np.array(self.scale, float)},
                {"type": "translation", "translation": np.array(self.origin, float) + offset},
            ]
            path = self._array_path(level).relative_to(self.path).as_posix()
            datasets.append({"path": path, "coordinateTransformations": transforms})
        kinds = zip(
            AXES, ["time"] + 3 * ["space"], [self.units[0]] + 3 * [self.units[1]], strict=True
        )
        axes = [
            {"name": n, "type": kind} | ({"unit": unit} if unit else {}) for n, kind, unit in kinds
        ]
        name = self.path.name.removesuffix(".ome.zarr")
        multiscale = {
            "name": name,
            "axes": axes,
            "datasets": datasets,
            "type": "nearest" if self._compressed else "mean",
        }
        ome = {"version": "0.5", "multiscales": [multiscale], **(ome or {})}
        layout = {name: v for name, v in vars(self).items() if name not in ("path", "depth")}
        _write_group(self.path, {"ome": ome, "tomo4d": attributes | {"layout": layout}})
        if is_label:
            names = sorted(entry.name for entry in self.path.parent.iterdir() if entry.is_dir())
            _write_group(self.path.parent, {"ome": {"version": "0.5", "labels": names[::-1]}})

    @property
    def _shrinks(self) -> np.ndarray:
        return np.cumprod([(1, 1, 1), *self._factors], axis=0)

    def _layout(self, shrink: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A level's sides, its chunk's sides, and the chunks along each side of a shard."""
        sides = -(-np.array(self.shape[1:]) // shrink)
        slab = np.array([min(-(-self.depth // shrink[0]), sides[0]), *sides[1:]])
        pieces = -(-slab // _CHUNK)
        return sides, -(-slab // pieces), pieces

    def _array_metadata(self, shrink: np.ndarray) -> dict[str, Any]:
        sides, chunk, pieces = self._layout(shrink)
        # Noisy floats shrink by a sixth at best, which is not worth halving the speed of writing.
        codecs = [_BYTES, _ZSTD] if self._compressed else [_BYTES]
        sharding = {
            "chunk_shape": [1, *chunk],
            "codecs": codecs,
            "index_codecs": [_BYTES],
        }
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [self.shape[0], *sides],
            "data_type": self._stored_type.name,
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": [1, *chunk * pieces]},
            },
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": 0,
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "dimension_names": AXES,
            "attributes": self._packing,
        }

    def _array_path(self, level: int) -> Path:
        return self.path / (f"s{level}" if self.is_label else f"s{level}/image")

    def pyramid(self, slab: Array) -> Iterator[Array]:
        """What `write_slab` takes, made on the slab's device: every level, cut into chunks if float."""
        xp = namespace(slab)
        for level, shrink in enumerate(self._shrinks):
            slab = halve(slab, self._factors[level - 1]) if level else slab
            if level not in self._levels:
                continue
            if self._compressed:
                yield xp.ascontiguousarray(slab)
                continue
            _, chunk, pieces = self._layout(shrink)
            room = [(0, int(extra)) for extra in chunk * pieces - slab.shape]
            whole = xp.pad(slab, room) if np.any(room) else slab
            if packing := self._packing:
                steps = (whole - packing["add_offset"]) / packing["scale_factor"]
                whole = xp.rint(steps).clip(0, np.iinfo(np.uint16).max).astype(xp.uint16)
            tiles = whole.reshape(np.stack([pieces, chunk], axis=1).ravel().tolist())
            yield tiles.transpose(0, 2, 4, 1, 3, 5)

    def _shard_path(self, level: int, t: int, index: int) -> Path:
        return self._array_path(level) / f"c.{t}.{index}.0.0"

    def write_slab(
        self, t: int, index: int, levels: Sequence[np.ndarray], read_soon: bool = True
    ) -> list[Path]:
        """Write the slab's `pyramid` durably, and return the shards."""
        shards = {level: self._shard_path(level, t, index) for level in self._levels}
        for level, values in zip(shards, levels, strict=True):
            if self._compressed:
                shards[level].unlink(missing_ok=True)  # It may hold labels of another type.
                array = open_array(self._array_path(level))
                start = index * array.chunk_layout.write_chunk.shape[1]
                target = array[t, start : start + len(values)]
                target.write(values, can_reference_source_data_indefinitely=True).result()
            else:
                _write_plain_shard(shards[level], values, read_soon)
        return list(shards.values())

    def write(self, t: int, index: int, slab: np.ndarray) -> list[Path]:
        """`write_slab` of a slab that is on the host."""
        return self.write_slab(t, index, list(self.pyramid(slab)))

    def outside_window(self, slab: Array) -> int:
        """How many of the slab's values would be stored clipped."""
        return int(((slab < self.window[0]) | (slab > self.window[1])).sum()) if self.window else 0

    def read(self, t: int, z: slice = slice(None), level: int = 0) -> np.ndarray:
        return self.read_box(t, (z, slice(None), slice(None)), level)

    def read_box(self, t: int, box: Sequence[slice], level: int = 0) -> np.ndarray:
        """Rising slices of z, y and x. Of floats, only the rows that are asked for leave the disk."""
        sides, chunk, pieces = self._layout(self._shrinks[level])
        z, y, x = (range(side)[part] for part, side in zip(box, sides, strict=True))
        if self._compressed:
            inside = (slice(axis.start, axis.stop, axis.step) for axis in (z, y, x))
            return open_array(self._array_path(level))[t, *inside].read().result()
        planes = np.empty((len(z), len(y), len(x)), np.float32)
        parts = list(product(_by_chunk(y, int(chunk[1])), _by_chunk(x, int(chunk[2]))))
        for plane, at in zip(planes, z, strict=True):
            index, row = divmod(at, chunk[0] * pieces[0])
            shard = np.memmap(
                self._shard_path(level, t, index), self._stored_type, "r", shape=(*pieces, *chunk)
            )
            tiles = np.asarray(shard)[row // chunk[0], :, :, row % chunk[0]]
            for down, across in parts:
                tile = tiles[down.number, across.number]
                plane[down.target, across.target] = tile[down.source, across.source]
        if packing := self._packing:
            planes *= packing["scale_factor"]
            planes += packing["add_offset"]
        return planes

    @property
    def shrinks(self) -> dict[int, np.ndarray]:
        """By how much each stored level shrinks z, y and x, from the finest."""
        return {level: self._shrinks[level] for level in self._levels}

    def read_rows(self, t: int, rows: np.ndarray) -> np.ndarray:
        """Rising `rows`. Those beyond the volume's ends repeat them."""
        rows = rows.clip(0, self.shape[1] - 1)
        read = self.read(t, slice(rows[0], rows[-1] + 1))
        return (
            read if np.array_equal(rows - rows[0], np.arange(len(read))) else read[rows - rows[0]]
        )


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
        yield _InChunk(number, slice(first, own[-1] + 1, own.step), slice(start, start + len(own)))
        start += len(own)


def cf_packing(window: tuple[float, float] | None, dtype: str) -> dict[str, float]:
    """How whole numbers span a window: a value is add_offset + scale_factor × what is stored.

    These are the names of the CF conventions, so xarray unpacks the values by itself.
    """
    if not window or np.dtype(dtype).kind == "f":
        return {}
    low, high = window
    return {"add_offset": low, "scale_factor": (high - low) / np.iinfo(dtype).max}


def time_step(ticks: Sequence[float] | np.ndarray) -> float:
    """OME-Zarr has room for only one."""
    return float(np.median(np.diff(ticks))) if len(ticks) > 1 else 1.0


def _write_plain_shard(path: Path, tiles: np.ndarray, read_soon: bool) -> None:
    """An uncompressed shard is its chunks, then each one's offset and length.

    Zarr libraries copy the slab several times on the way, which costs more than reconstructing it.
    """
    length = tiles[0, 0, 0].nbytes
    offsets = np.arange(0, tiles.nbytes, length)
    with replacing(path) as partial, partial.open("wb") as file:
        for chunk in np.ndindex(tiles.shape[:3]):  # One at a time, its copy stays in the cache.
            file.write(np.ascontiguousarray(tiles[chunk], tiles.dtype.newbyteorder("<")).data)
        file.write(np.stack([offsets, np.full_like(offsets, length)], axis=1).astype("<u8").data)
        file.flush()
        os.fsync(file.fileno())
        # Reusing the cache's pages costs half as much as filling new ones, and the scan stays cached.
        if not read_soon and sys.platform == "linux":
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _write_group(path: Path, attributes: dict[str, Any]) -> None:
    write_json(
        path / "zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    )


def open_array(path: Path) -> Any:
    """Empty shards are stored too, so that a missing one always means lost work."""
    import tensorstore  # It takes most of a second, and `reconstruct` does without it.

    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{path}/"}}
    return tensorstore.open(spec | {"store_data_equal_to_fill_value": True}, open=True).result()


def attributes_of(path: Path) -> dict[str, Any]:
    return (
        (read_json(path / "zarr.json") or {}).get("attributes") or read_json(path / ".zattrs") or {}
    )
