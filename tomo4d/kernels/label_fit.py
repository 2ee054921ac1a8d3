"""How well labels fit the grey values under them, as they are and flipped or transposed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
from scipy import ndimage

_SAMPLED = 6000  # voxels of each plane, shared among the classes
_RANKED = 1000
_SURROUNDINGS = 21  # pixels
_FEW = 20  # voxels. A smaller class counts for less.
_FLOOR = 0.02  # of the variance. Fits that are closer still count as equal.
_MOSTLY = 0.7


class Arrangement(NamedTuple):
    """The labels' axes that become z, y and x, and which of those are then reversed."""

    axes: tuple[int, ...] = (0, 1, 2)
    reversed: tuple[bool, ...] = (False, False, False)

    def __str__(self) -> str:
        moved = [name for name, axis in zip("zyx", self.axes, strict=True) if "zyx"[axis] != name]
        flipped = [name for name, flip in zip("zyx", self.reversed, strict=True) if flip]
        steps = []
        if len(moved) == 2:
            steps.append(f"{moved[1]} and {moved[0]} swapped")
        elif moved:
            steps.append(
                f"their axes taken as {', '.join('zyx'[a] for a in np.argsort(self.axes))}"
            )
        if flipped:
            steps.append(
                f"{'every axis' if all(self.reversed) else ' and '.join(flipped[::-1])} reversed"
            )
        return ", and then ".join(steps)

    @property
    def in_numpy(self) -> str:
        turned = f".transpose{self.axes}" * (self.axes != (0, 1, 2))
        flips = ", ".join("::-1" if flip else ":" for flip in self.reversed)
        return f"labels{turned}" + f"[{flips}]" * any(self.reversed)


def arrangements(given: Sequence[int], wanted: Sequence[int]) -> Iterator[Arrangement]:
    """Those of the 48 that turn one shape into the other, the simplest first."""
    for axes in permutations(range(3)):
        if [given[axis] for axis in axes] == list(wanted):
            for flips in sorted(product((False, True), repeat=3), key=sum):
                if not any(flip and side == 1 for flip, side in zip(flips, wanted, strict=True)):
                    yield Arrangement(axes, flips)


@dataclass(frozen=True)
class Voxels:
    """Some labelled voxels of one plane."""

    places: np.ndarray  # (axis, voxel)
    classes: np.ndarray
    weights: np.ndarray  # how many voxels each stands for

    @classmethod
    def of(cls, plane: np.ndarray, classes: int, axis: int, index: int) -> Voxels:
        random = np.random.default_rng(0)
        members = [np.flatnonzero(plane == own) for own in range(classes)]
        chosen = [
            random.choice(m, min(len(m), _SAMPLED // classes), replace=False) for m in members
        ]
        counts = np.array([len(own) for own in chosen])
        places = np.insert(np.unravel_index(np.concatenate(chosen), plane.shape), axis, index, 0)
        weights = np.array([len(own) for own in members]) / counts.clip(1)
        return cls(places, np.repeat(np.arange(classes), counts), np.repeat(weights, counts))

    def under(self, features: np.ndarray, how: Arrangement, shift: Sequence[int]) -> np.ndarray:
        """(feature, voxel), with the labels moved on by `shift` pixels, around the slice's edges."""
        at = [
            ((-1 - self.places[axis] if flip else self.places[axis]) + moved) % side
            for axis, flip, side, moved in zip(
                how.axes[1:], how.reversed[1:], features.shape[1:], shift, strict=True
            )
        ]
        return features[:, *at]


def _clipped(values: np.ndarray, tail: float) -> np.ndarray:
    """Along the last axis. One dense grain would otherwise be most of the variance."""
    some = values[..., np.random.default_rng(0).integers(values.shape[-1], size=_RANKED)]
    low, high = np.quantile(some, [tail, 1 - tail], axis=-1, keepdims=True).astype(np.float32)
    reach = np.where(high > low, high - low, np.inf)
    return values.astype(np.float32, copy=False).clip(low - reach, high + reach)


def features_of(grey: np.ndarray) -> np.ndarray:
    """A slice with less noise, its difference from its surroundings, and its roughness."""
    grey = _clipped(grey.ravel(), 0.02).reshape(grey.shape)
    smooth = ndimage.gaussian_filter(grey, 1)
    contrast = smooth - ndimage.uniform_filter(smooth, _SURROUNDINGS)
    return np.stack([smooth, contrast, ndimage.uniform_filter(abs(grey - smooth), 5)])


def _pooled(planes: Sequence[Voxels]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate([p.classes for p in planes]), np.concatenate([p.weights for p in planes])


def information(planes: Sequence[Voxels], features: np.ndarray) -> np.ndarray:
    """How much the classes tell of the features, in nats, if those were Gaussian and independent.

    `features` is (trial, feature, voxel), and each trial gets a number.
    Classes count alike whatever their size. Otherwise the outline of a nearly symmetric sample,
    which fits every way round, would outweigh the small things inside it.
    """
    classes, weights = _pooled(planes)
    sizes = np.bincount(classes, weights).clip(1)
    averaging = (np.eye(len(sizes))[classes] * (weights / sizes[classes])[:, None]).astype("f4")
    shares = np.bincount(classes, weights) / (sizes + _FEW)
    shares /= shares.sum()
    centred = _clipped(features, 0.1)
    centred -= centred.mean(axis=-1, keepdims=True)
    means, squares = centred @ averaging, np.square(centred) @ averaging
    total = squares @ shares - (means @ shares) ** 2
    explained = (means**2 @ shares - (means @ shares) ** 2) / np.where(total > 0, total, np.inf)
    return -np.log1p(-(1 - _FLOOR) * explained.clip(0, 1)).sum(axis=-1) / 2


def is_unpainted(planes: Sequence[Voxels], grey: np.ndarray, background: int) -> bool:
    """Whether the `background` class is what a painter left out of all the others.

    It is then most of each slice, and holds most of every grey level that was painted.
    """
    classes, weights = _pooled(planes)
    rest = classes == background
    painted = [classes == own for own in np.unique(classes[~rest])]
    if len(painted) < 2 or weights[rest].sum() < _MOSTLY * weights.sum():
        return False
    spans = np.array([np.quantile(grey[own], [0.16, 0.84]) for own in painted])
    inside = [(low <= grey) & (grey <= high) for low, high in spans]
    outnumbered = all(
        weights[alike & rest].sum() > 1.5 * weights[alike & own].sum()
        for alike, own in zip(inside, painted, strict=True)
    )
    covered = weights[np.any(inside, axis=0) & rest].sum() > 0.25 * weights[rest].sum()
    return bool(outnumbered and covered and spans[:, 0].max() > spans[:, 1].min())
