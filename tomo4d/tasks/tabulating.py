"""The columns of the four tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tomo4d.io.store import Image
from tomo4d.io.tables import Columns
from tomo4d.kernels.objects.band import band
from tomo4d.kernels.objects.spacing import cube_side
from tomo4d.kernels.objects.tracking import Tracks, continued_line, lines, onsets

_AXES = "length", "width", "thickness"
ReadObjects = Callable[[int], dict[str, np.ndarray]]  # the arrays of a time point


@dataclass(frozen=True)
class Tabulator:
    labels: Image
    classes: list[dict[str, Any]]
    frames: np.ndarray
    times: np.ndarray  # NaN if unknown

    @property
    def sides_um(self) -> tuple[float, ...]:
        """A voxel's, or NaN if unknown."""
        return self.labels.scale[1:] if self.labels.units[1] else (np.nan,) * 3

    @property
    def voxel_um(self) -> float:
        """The unit of lengths and areas that are given in voxels."""
        return cube_side(self.sides_um)

    def _when(self, t: np.ndarray, prefix: str = "") -> Columns:
        return {f"{prefix}frame": self.frames[t], f"{prefix}time_s": self.times[t]}

    def _what(self, index: np.ndarray) -> Columns:
        values, names = ([item[field] for item in self.classes] for field in ("value", "name"))
        return {"class": np.array(values)[index], "name": np.array(names, object)[index]}

    def _mm(self, voxels: np.ndarray, power: int = 3) -> np.ndarray:
        return voxels * (self.voxel_um / 1000) ** power

    def _areas(self, areas: np.ndarray) -> Columns:
        return {"area_voxels": areas, "area_mm2": self._mm(areas, 2)}

    def of_classes(self, totals: dict[str, np.ndarray]) -> Columns:
        t, index = np.meshgrid(*map(np.arange, totals["voxels"].shape), indexing="ij")
        found = band(totals["inside"], totals["gained"], totals["area"], totals["doubt"])
        sample = found.estimate.sum(axis=1, keepdims=True)
        shares = (np.divide(v, np.where(sample > 0, sample, np.nan)).clip(0, 1) for v in found)
        columns = {
            **self._when(t),
            **self._what(index),
            "voxels": totals["voxels"],
            "volume_mm3": self._mm(totals["voxels"]),
            "voxels_unrefined": totals["unrefined"],
            **{f"{name}_voxels": v for name, v in found._asdict().items()},
            **{f"{name}_mm3": self._mm(v) for name, v in found._asdict().items()},
            **dict(zip(("fraction", "fraction_low", "fraction_high"), shares, strict=True)),
            **self._areas(totals["area"]),
            "objects": totals["objects"],
            "specks": totals["specks"],
        }
        return {name: values.ravel() for name, values in columns.items()}

    def of_objects(self, read: ReadObjects, tracks: Tracks) -> Iterator[Columns]:
        for t, numbers in enumerate(tracks.numbers):
            own = read(t)
            voxels, areas, centroids = own["voxels"], own["areas"], own["centroids"]
            diameters = np.cbrt(6 * voxels / np.pi)
            cut = own["cut"]
            lengths = {"diameter": diameters} | _named("{}", own["axes"], _AXES)
            places = self.labels.origin[1:] + centroids * self.sides_um
            yield {
                **self._when(np.full(len(voxels), t)),
                **self._what(own["classes"]),
                "object": 1 + np.arange(len(voxels)),
                "track": numbers,
                "voxels": voxels,
                "volume_mm3": self._mm(voxels),
                **self._areas(areas),
                **_named("{}", centroids),
                **_named("{}_um", places),
                **{f"{name}_voxels": length for name, length in lengths.items()},
                **{f"{name}_um": length * self.voxel_um for name, length in lengths.items()},
                **_named("axis_{}", own["directions"].round(4) + 0.0),  # no "-0"
                "sphericity": np.pi * diameters**2 / np.where(cut, np.nan, areas),
                **_named("{}_start", own["starts"]),
                **_named("{}_stop", own["stops"]),
                "touches_edge": cut.astype(int),
            }

    def of_tracks(self, read: ReadObjects, tracks: Tracks) -> tuple[Columns, Columns]:
        """The tracks, and their events."""
        arrays = (read(t) for t in range(len(self.frames)))
        kept = ((own["classes"], own["voxels"], own["centroids"], own["cut"]) for own in arrays)
        classes, voxels, centroids, cut = map(np.concatenate, zip(*kept, strict=True))
        t = np.repeat(np.arange(len(self.frames)), [len(own) for own in tracks.numbers])
        track, (split_from, merged_into) = np.concatenate(tracks.numbers) - 1, tracks.relatives()
        first = np.unique(track, return_index=True)[1]
        last = len(track) - 1 - np.unique(track[::-1], return_index=True)[1]
        peaks = np.zeros(len(first), np.int64)
        np.maximum.at(peaks, track, voxels)
        began = np.select([t[first] == 0, split_from > 0], ["start", "split"], "birth")
        ended = np.select(
            [t[last] == len(self.frames) - 1, merged_into > 0], ["end", "merge"], "death"
        )
        others = np.array([split_from, merged_into], object)
        others[others == 0] = None
        ticks = self.frames if np.isnan(self.times).any() else self.times
        onset = np.where(began == "birth", onsets(track, t, ticks, voxels), np.nan)
        whole: Columns = {
            "track": 1 + np.arange(len(first)),
            **self._what(classes[first]),
            **self._when(t[first], "first_"),
            **self._when(t[last], "last_"),
            "began": began,
            "split_from": others[0],
            "onset_frame": _at(onset, self.frames),
            "onset_time_s": _at(onset, self.times),
            "ended": ended,
            "merged_into": others[1],
            "first_voxels": voxels[first],
            "last_voxels": voxels[last],
            "peak_voxels": peaks,
            "peak_mm3": self._mm(peaks),
            "growth_voxels_per_frame": lines(track, self.frames[t], voxels)[0],
            "growth_mm3_per_s": self._mm(lines(track, self.times[t], voxels)[0]),
        }
        shown_at, kinds = np.append(t[first], t[last] + 1), np.append(began, ended)
        events = np.flatnonzero(~np.isin(kinds, ["start", "end"]))
        events = events[np.argsort(shown_at[events], kind="stable")]
        rows = np.append(first, last)[events]
        return whole, {
            **self._when(shown_at[events]),
            "event": kinds[events],
            **self._what(classes[rows]),
            "track": track[rows] + 1,
            "other_track": others.ravel()[events],
            "voxels": voxels[rows],
            **_named("{}", centroids[rows]),
            "touches_edge": cut[rows].astype(int),
        }


def _named(pattern: str, triples: np.ndarray, names: tuple[str, ...] = ("z", "y", "x")) -> Columns:
    return {pattern.format(name): column for name, column in zip(names, triples.T, strict=True)}


def _at(t: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """Between time points, or before the first."""
    return continued_line(t, np.arange(len(ticks)), ticks).round(6)
