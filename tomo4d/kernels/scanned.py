"""The scanned field: the circle that every projection sees, in the slices that had beam."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tomo4d.kernels.arrays import Array, namespace

_LARGEST_BYTE = 255
_ROUNDNESS = 1.0  # pixels by which a mask's edge may miss its circle
_SMALLEST_MASK = 0.9  # of the inscribed circle
_LEAST_EDGE = 16  # pixels


@dataclass(frozen=True)
class ScannedField:
    """In the pixel indices of a slice of `shape`. By default all of the slice was scanned."""

    shape: tuple[int, ...]
    center: tuple[float, ...] = (0.0, 0.0)
    radius: float = math.inf
    wide_sample: bool | None = None  # Whether the sample reaches beyond it, if that is known.
    slices: tuple[int, ...] | None = None  # the start and stop of those that had beam, unless all
    outline: tuple[tuple[int, ...], ...] | None = None  # `spans`, of a field that is no circle

    @property
    def spans(self) -> np.ndarray:
        """The start and stop of each row's scanned columns."""
        if self.outline:
            return np.array(self.outline)
        rows, columns = (np.arange(n) - at for n, at in zip(self.shape, self.center, strict=True))
        reach = np.sqrt(np.maximum(self.radius**2 - rows**2, 0))
        return np.searchsorted(columns, reach[:, None] * [-1, 1])

    @property
    def inner_spans(self) -> np.ndarray:
        """Likewise without the rim: the pixels beside the slice's edge, or beside unscanned ones."""
        starts, stops = np.pad(self.spans, [(1, 1), (0, 0)]).T
        starts = np.maximum.reduce([starts[:-2], starts[1:-1] + 1, starts[2:]])
        stops = np.minimum.reduce([stops[:-2], stops[1:-1] - 1, stops[2:]])
        return np.stack([starts, np.maximum(starts, stops)], axis=1)

    @property
    def pixels(self) -> int:
        return int(np.diff(self.spans).sum())

    @property
    def has_corners(self) -> bool:
        """Whether any of a slice lies outside the circle."""
        return self.pixels < math.prod(self.shape)

    @property
    def is_whole(self) -> bool:
        return not (self.has_corners or self.slices)

    @property
    def mask(self) -> np.ndarray:
        return _mask(self)

    @property
    def rim(self) -> np.ndarray:
        return self.mask & ~_within(self.inner_spans, self.shape[1])

    def scanned_slices(self, depth: int) -> range:
        return range(*self.slices or (depth,))

    def nearest_slices(self, z: np.ndarray) -> np.ndarray:
        return z.clip(self.slices[0], self.slices[1] - 1) if self.slices else z

    def spans_in(self, z: range) -> np.ndarray:
        """Of every row of these slices, or of one slice if they are all alike."""
        lit = self._lit(z)
        return self.spans if lit.all() else (self.spans * lit).reshape(-1, 2)

    def mask_in(self, z: range) -> np.ndarray:
        """Of these slices, or of one if they are all alike."""
        lit = self._lit(z)
        return self.mask[None] if lit.all() else self.mask & lit

    def _lit(self, z: range) -> np.ndarray:
        return (self.nearest_slices(np.array(z)) == z)[:, None, None]

    def cropped(self, box: Sequence[slice]) -> ScannedField:
        """As it lies in a box (z, y, x) of the volume."""
        z, *sides = box
        ends = tuple(np.clip(self.slices or (0, z.stop), z.start, z.stop).tolist())
        rows, columns = sides
        spans = self.spans[rows].clip(columns.start, columns.stop) - columns.start
        return replace(
            self,
            outline=self.outline and tuple(map(tuple, spans.tolist())),
            shape=tuple(side.stop - side.start for side in sides),
            center=tuple(at - side.start for at, side in zip(self.center, sides, strict=True)),
            slices=None if ends == (z.start, z.stop) else tuple(end - z.start for end in ends),
        )

    def fill_corners(self, slices: Array, value: float, first: int | None = None) -> None:
        """Given the index of the `first` slice, those without beam are filled whole."""
        if not self.is_whole:
            xp, z = (
                namespace(slices),
                range(0) if first is None else range(first, first + len(slices)),
            )
            xp.copyto(slices, slices.dtype.type(value), where=xp.asarray(~self.mask_in(z)))

    def continued(self, slices: Array) -> Array:
        """With each unscanned pixel like the nearest scanned one, so that the rim is no edge."""
        if not self.has_corners:
            return slices
        flat = slices.reshape(len(slices), -1)
        return flat.take(namespace(slices).asarray(_nearest_scanned(self)), axis=1)

    def for_labelling(self, slices: Array) -> Array:
        """Grey values as a network is shown them. Around a sample that fits, the corners are air."""
        return slices if self.wide_sample is False else self.continued(slices)


def _within(spans: np.ndarray, width: int) -> np.ndarray:
    columns = np.arange(width, dtype=np.int32)
    return (spans[:, :1] <= columns) & (columns < spans[:, 1:])


@lru_cache(maxsize=1)
def _mask(field: ScannedField) -> np.ndarray:
    mask = _within(field.spans, field.shape[1])
    mask.flags.writeable = False
    return mask


@lru_cache(maxsize=1)
def _nearest_scanned(field: ScannedField) -> np.ndarray:
    from scipy.ndimage import distance_transform_edt

    rows, columns = distance_transform_edt(~field.mask, return_distances=False, return_indices=True)
    return rows.astype(np.intp) * field.shape[1] + columns


def spare_label(values: Sequence[int]) -> int:
    """A value that is no class: 0 if that is free, and else the largest byte that is."""
    return next(value for value in (0, *range(_LARGEST_BYTE, 0, -1)) if value not in values)


def masked_field(slices: np.ndarray, labelled: bool) -> ScannedField | None:
    """The circle outside which another program has set these slices to NaN, or to one value.

    One value may also be the air around a cylinder. It is a mask only if the circle about fills
    the slices, and what it holds is not uniform.
    """
    shape, corners = slices.shape[1:], slices[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    if circle := _enclosing_circle(np.isfinite(slices).any(axis=0)):
        return ScannedField(shape, *circle)
    for blank in np.unique(corners[0, (corners == corners[0]).all(axis=0)]).tolist():
        if not (circle := _enclosing_circle((slices != blank).any(axis=0))):
            continue
        field = ScannedField(shape, *circle)
        inside, share = slices[:, field.mask], (field.radius + 1.5) / (min(shape) / 2)
        if labelled:
            values = np.unique(inside).tolist()
            masked = len(values) > 1 and (share >= 1 or blank == spare_label(values) != 0)
        else:
            masked = share >= _SMALLEST_MASK and np.mean(np.diff(inside) != 0) > 0.5
        if masked:
            return field
    return None


def finite_spans(slices: np.ndarray) -> np.ndarray:
    """(slice, row, 2): the start and stop of each row's finite values, or zeros if it has none."""
    finite = np.isfinite(slices)
    ends = [finite.argmax(axis=2), slices.shape[2] - finite[..., ::-1].argmax(axis=2)]
    return np.stack(ends, axis=2) * finite.any(axis=2, keepdims=True)


def _enclosing_circle(kept: np.ndarray) -> tuple[tuple[float, float], float] | None:
    """The centre and radius of a circle that holds all of `kept`, if that mostly reaches it."""
    edges = []
    for axis, view in enumerate((kept, kept.T)):
        lines = np.flatnonzero(view.any(axis=1))
        first, after = view[lines].argmax(axis=1), view[lines, ::-1].argmax(axis=1)
        for gap, at in (first, first - 0.5), (after, view.shape[1] - 0.5 - after):
            edges.append(np.roll(np.stack([lines, at], axis=1)[gap > 0], axis, axis=1))
    points = used = np.concatenate(edges)
    for allowed in 4 * _ROUNDNESS, 2 * _ROUNDNESS, _ROUNDNESS, _ROUNDNESS:
        if len(used) < max(_LEAST_EDGE, 0.7 * len(points)):
            return None
        terms = np.column_stack([2 * used, np.ones(len(used))])
        center = np.linalg.lstsq(terms, (used**2).sum(axis=1))[0][:2]
        distances = np.linalg.norm(points - center, axis=1)
        misses = distances - np.median(distances)
        used = points[abs(misses) < allowed]
    y, x = np.ogrid[: kept.shape[0], : kept.shape[1]]
    # Pores at the rim pull the fit aside, so the slice's middle is taken if it does as well.
    middle = (np.array(kept.shape) - 1) / 2
    centers = [middle] * (math.dist(middle, center) < _ROUNDNESS) + [center.round(1)]
    center = min(centers, key=lambda at: np.hypot(*(points - at).T).max())
    radii = np.hypot(y - center[0], x - center[1])
    radius = float(radii[kept].max()) + 1e-6
    on_circle = np.mean(abs(np.hypot(*(points - center).T) - radius) < 1.5 * _ROUNDNESS)
    # A straight edge fits a huge circle, whose centre no scan has.
    if on_circle < 0.7 or radius > 2 * max(kept.shape):
        return None
    if not kept[radii < radius - _ROUNDNESS].all():
        return tuple(center.tolist()), radius
    return tuple(center.tolist()), min(radius, float(radii[~kept].min()) - 1e-6)
