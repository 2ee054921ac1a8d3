"""OME-Zarr 0.5 images (t, z, y, x). A shard is one slab of one time point, so it has one writer.

Every level of an image has a group of its own, because xarray refuses arrays that share axis names
but not sizes. Labels' levels do not, because the ome-zarr-models validator cannot follow them there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tomo4d.io.files import read_json, remove, sealed, unsealed, write_json
from tomo4d.io.shards import ShardedArray, codecs, damaged, fill_value, shard_name, tiled
from tomo4d.kernels.arrays import Array, batches, namespace
from tomo4d.kernels.pyramid import halve

AXES = ("t", "z", "y", "x")
MOST_HALVINGS = 4  # Slabs are a multiple of 2⁴ deep, so each makes its own part of every level.
_SMALLEST_SIDE = 512
_CHUNK = (8, 256, 256)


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
    # OME-Zarr wants labels to list as many levels as their image, and a preview has only one.
    lists_finest_only: bool = False

    @classmethod
    def at(cls, path: Path, depth: int) -> Image:
        """What `create` wrote there."""
        said = unsealed(attributes_of(path).get("tomo4d")) or {}
        if "layout" not in said:
            raise damaged(path / "zarr.json")
        own: dict[str, Any] = {
            name: tuple(v) if isinstance(v, list) else v for name, v in said["layout"].items()
        }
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

    def labels(self, name: str, dtype: str) -> Image:
        return replace(
            self,
            path=self.path / "labels" / name,
            dtype=dtype,
            is_label=True,
            window=None,
            levels="all",
            lists_finest_only=self.levels == "coarsest",
        )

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
                remove(self.path / f"s{level}")
                continue
            if ShardedArray.was_laid_out_anew(self._array_path(level)):
                remove(self._array_path(level))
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
            "datasets": datasets[:1] if self.lists_finest_only else datasets,
            "type": "nearest" if self._compressed else "mean",
        }
        ome = {"version": "0.5", "multiscales": [multiscale], **(ome or {})}
        layout = {name: v for name, v in vars(self).items() if name not in ("path", "depth")}
        _write_group(self.path, {"ome": ome, "tomo4d": sealed(attributes | {"layout": layout})})

    def list_labels(self, names: Sequence[str]) -> None:
        """Viewers open these with the image. Any others in the folder belong to earlier volumes."""
        if names:
            _write_group(self.path / "labels", {"ome": {"version": "0.5", "labels": names}})
        else:
            remove(self.path / "labels" / "zarr.json")

    def set_display_window(self, black: float, white: float) -> None:
        """Viewers show the stored numbers, so the window is packed as the values are."""
        ends = np.array([black, white], float)
        if packing := self._packing:
            ends = (ends - packing["add_offset"]) / packing["scale_factor"]
        # The range of a viewer's slider. Of floats, the extremes would take a pass over the series.
        limits = ends + np.diff(ends) * [-1, 1]
        if self._stored_type.kind != "f":
            limits = np.array([0, np.iinfo(self._stored_type).max])
            ends = ends.clip(*limits)
        window = dict(zip(("start", "end", "min", "max"), [*ends, *limits], strict=True))
        channel = {"active": True, "color": "FFFFFF", "window": window}
        attributes = attributes_of(self.path)
        attributes["ome"]["omero"] = {"channels": [channel], "rdefs": {"model": "greyscale"}}
        _write_group(self.path, attributes)

    @property
    def _shrinks(self) -> np.ndarray:
        return np.cumprod([(1, 1, 1), *self._factors], axis=0)

    def _layout(self, shrink: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A level's sides, its chunk's sides, and the chunks along each side of a shard."""
        sides = -(-np.array(self.shape[1:]) // shrink)
        slab = np.array([min(-(-self.depth // shrink[0]), sides[0]), *sides[1:]])
        pieces = -(-slab // _CHUNK)
        return sides, -(-slab // pieces), pieces

    @property
    def chunk_depth(self) -> int:
        """How many slices are read together."""
        return int(self._layout(self._shrinks[0])[1][0])

    def _array_metadata(self, shrink: np.ndarray) -> dict[str, Any]:
        sides, chunk, pieces = self._layout(shrink)
        # Noisy floats shrink by a sixth at best, which is not worth halving the speed of writing.
        sharding = {
            "chunk_shape": [1, *chunk],
            "codecs": codecs(self._compressed),
            "index_codecs": codecs(compressed=False),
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
            "fill_value": 0 if self.window else fill_value(self._stored_type),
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
            values = slab
            if packing := self._packing:
                steps = (slab - packing["add_offset"]) / packing["scale_factor"]
                values = xp.rint(steps).clip(0, np.iinfo(np.uint16).max).astype(xp.uint16)
            yield tiled(values, chunk, pieces)

    def shard_path(self, level: int, t: int, index: int) -> Path:
        return self._array_path(level) / shard_name(t, index)

    def array(self, level: int) -> ShardedArray:
        """A level as it is on disk, which must be as this image describes it."""
        array = ShardedArray.at(self._array_path(level))
        sides = self._layout(self._shrinks[level])[0].tolist()
        packing = {name: array.attributes.get(name) for name in self._packing}
        wanted = (self.shape[0], *sides), self._stored_type, self._packing
        if (array.shape, array.dtype, packing) != wanted:
            raise damaged(array.path / "zarr.json")
        return array

    def write_slab(
        self, t: int, index: int, levels: Sequence[np.ndarray], read_soon: bool = True
    ) -> list[Path]:
        """Write the slab's `pyramid` durably, and return the shards."""
        return [
            self.array(level).write_shard(t, index, values, read_soon)
            for level, values in zip(self._levels, levels, strict=True)
        ]

    def write(self, t: int, index: int, slab: np.ndarray) -> list[Path]:
        """`write_slab` of a slab that is on the host."""
        return self.write_slab(t, index, list(self.pyramid(slab)))

    def renew_coarser_levels(self, t: int, index: int, slab: np.ndarray) -> None:
        """From a slab of the finest level, which another program has edited."""
        for level, values in zip(self._levels, self.pyramid(slab), strict=True):
            if level and (array := self.array(level)).sharding:
                array.write_shard(t, index, values)

    def overshoot(self, slab: Array) -> float:
        """By what factor the window, which is around zero, must grow to hold the slab."""
        if not self.window:
            return 0.0
        return max(float(slab.min()) / self.window[0], float(slab.max()) / self.window[1])

    def read(self, t: int, z: slice = slice(None), level: int = 0) -> np.ndarray:
        return self.read_box(t, (z, slice(None), slice(None)), level)

    def read_box(self, t: int, box: Sequence[slice], level: int = 0) -> np.ndarray:
        """Rising slices of z, y and x. Only the chunks that hold them leave the disk."""
        array = self.array(level)
        if not (packing := self._packing):
            return array.read(t, box).astype(self.dtype, copy=False)
        planes = array.read(t, box).astype(np.float32)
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


def _write_group(path: Path, attributes: dict[str, Any]) -> None:
    write_json(
        path / "zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    )


def attributes_of(path: Path) -> dict[str, Any]:
    return (
        (read_json(path / "zarr.json") or {}).get("attributes") or read_json(path / ".zattrs") or {}
    )
