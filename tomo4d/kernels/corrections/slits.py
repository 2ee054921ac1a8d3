"""The part of the detector that the beam reaches. Slits shade the rest."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

_FEWEST_COLUMNS = 8
# Shares of the beam just inside a slit, under which a steep fall is the slit's shadow.
_BLACK, _DEEP, _LIGHT = 0.04, 0.2, 0.75
_NO_BEAM = 0.02  # of the brightest row or column of a flat
_WIDEST_SHADE = 0.35  # of the detector; more could be the sample of an offset scan


class Lit(NamedTuple):
    rows: range
    columns: range

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Lit:
        return cls(range(shape[0]), range(shape[1]))

    def crop(self, images: np.ndarray) -> np.ndarray:
        return images[..., self.rows.start : self.rows.stop, self.columns.start : self.columns.stop]

    def narrowed(self, inner: Lit) -> Lit:
        """`inner` is a part of what `crop` gives."""
        return Lit(*(own[part.start : part.stop] for own, part in zip(self, inner, strict=True)))


def lit_in_flat(response: np.ndarray) -> Lit:
    """From a flat less its dark. Dim rows are kept, since the flat corrects them."""
    by_row, by_column = (_smoothed(np.nan_to_num(response).mean(axis=axis)) for axis in (1, 0))
    top, bottom = (int(np.argmax(side > _NO_BEAM * side.max())) for side in (by_row, by_row[::-1]))
    left, right = (
        max(_past_shadow(side, _DEEP), int(np.argmax(side > _NO_BEAM * side.max())))
        for side in (by_column, by_column[::-1])
    )
    return _inside(response.shape, top, bottom, left, right)


def lit_in_projections(views: np.ndarray, kind: str) -> Lit:
    """From (view, row, column) at several angles: a slit is dark in all, and does not move.

    `kind` is "counts" where no flat was divided out, else "transmission" or "attenuation".
    """
    if kind == "attenuation":
        views = np.nan_to_num(views, nan=np.inf, posinf=np.inf, neginf=np.inf)
        finite = views[np.isfinite(views)]
        if not finite.size or np.ptp(np.quantile(finite, [0.05, 0.95])) > 20:  # in other units
            return Lit.whole(views.shape[1:])
        views = np.exp(np.minimum(-views, 3))
    views = np.nan_to_num(views, posinf=0, neginf=0)
    if kind != "counts":  # A shadow divided by a shadow is only noise.
        steps = np.diff(_some(views, 1), axis=2)
        rough = np.median(abs(steps), axis=(0, 1))
        for axis in 0, 1:  # A wall or a fringe is steep too, but alike in other views or rows.
            if steps.shape[axis] > 1:
                rough = np.minimum(rough, np.median(abs(np.diff(steps, axis=axis)), axis=(0, 1)))
        rough = np.append(rough, rough[-1])
        views = views * (rough < max(0.15, 5 * np.median(rough)))
    by_row, by_column = (_brightest(views, axis) for axis in (2, 1))
    top, bottom = (_past_still_shadow(side, _BLACK) for side in (by_row, by_row[:, ::-1]))
    shows_air = kind == "counts" or bool(abs(np.quantile(_some(views, 1), 0.95) - 1) < 0.05)
    left, right = (
        _past_still_shadow(side, _DEEP if kind == "counts" else _BLACK)
        or shows_air * _past_faint_shadow(side)
        for side in (by_column, by_column[:, ::-1])
    )
    return _inside(views.shape[1:], top, bottom, left, right)


def without_slits(views: np.ndarray) -> np.ndarray:
    """Of (view, row, column) whose kind is yet to be told from their edges."""
    if not 0.9 < np.median(views[..., [0, -1]], axis=(0, 1)).max() < 1.1:  # Or that is air.
        views = lit_in_projections(views, "attenuation").crop(views)
    inner = lit_in_projections(views, "counts").crop(views)
    width, high = max(inner.shape[2] // 40, 1), np.quantile(inner, 0.9)
    # In line integrals the air is dark too, but what follows it is not level, nor the brightest.
    airy = []
    for side in inner, inner[..., ::-1]:
        first, second = (np.median(side[..., at : at + width]) for at in (0, width))
        level = abs(first - second) < 0.015 * first and first > 0.9 * high
        airy.append(level and (first > 20 or 0.9 < first < 1.1))
    counted = not (views % 1).any()  # Whole numbers are hardly line integrals.
    return inner if all(airy) or (counted and any(airy)) else views


def _inside(shape: tuple[int, ...], top: int, bottom: int, left: int, right: int) -> Lit:
    rows, columns = range(top, shape[0] - bottom), range(left, shape[1] - right)
    return Lit(
        rows or range(shape[0]), columns if len(columns) >= _FEWEST_COLUMNS else range(shape[1])
    )


def _some(views: np.ndarray, axis: int) -> np.ndarray:
    return views.take(np.arange(0, views.shape[axis], max(views.shape[axis] // 32, 1)), axis)


def _smoothed(profiles: np.ndarray) -> np.ndarray:
    return ndimage.median_filter(profiles, (1,) * (profiles.ndim - 1) + (3,), mode="nearest")


def _brightest(views: np.ndarray, axis: int) -> np.ndarray:
    """(view, place): the beam where the sample hides least of it, over each view's strongest."""
    parts = np.array_split(views, min(views.shape[axis], 16 if axis == 2 else 4), axis)
    profiles = np.max([_smoothed(part.mean(axis=axis)) for part in parts], axis=0)
    peaks = profiles.max(axis=1, keepdims=True)
    with_beam = peaks[:, 0] >= 0.1 * peaks.max()
    return profiles[with_beam] / np.maximum(peaks[with_beam], 1e-30)


def _past_still_shadow(profiles: np.ndarray, depth: float) -> int:
    if not len(profiles) or not (start := _past_shadow(profiles.max(axis=0), depth)):
        return 0
    still = np.median(np.ptp(profiles[:, :start], axis=0)) < 0.1
    return start if still and start <= _WIDEST_SHADE * profiles.shape[1] else 0


def _past_faint_shadow(profiles: np.ndarray) -> int:
    """It counts only if air follows it, and a sample follows the air."""
    if not (start := _past_still_shadow(profiles, _LIGHT)):
        return 0
    bright, inner = profiles.max(axis=0), profiles[:, start:-start]
    rises = bright[:start].min() > 0.9 * bright[0] - 0.02  # The wall of a tube darkens at first.
    return start if rises and bright[start] > 0.8 and inner.min() < 0.9 * bright[start] else 0


def _past_shadow(profile: np.ndarray, depth: float) -> int:
    """The first place after a shadow and its penumbra, or 0 if the profile starts with none."""
    last, reach = len(profile) - 1, max(len(profile) // 12, 6)
    highest = np.maximum.accumulate(profile)
    ahead = highest[np.minimum(np.arange(last + 1) + reach, last)]
    steep = (highest < depth * ahead) & (ahead > 0.1 * highest[-1])
    if not steep.any():
        return 0
    first = int(steep.argmax())
    shade, beam = highest[first], highest[min(first + 2 * reach, last)]
    foot, start = (int(np.argmax(highest > shade + rise * (beam - shade))) for rise in (0.1, 0.5))
    width = max(start - foot, 1)
    stop = min(start + 2 * width + 1, last)
    while start < stop and profile[min(start + width, last)] > 1.01 * profile[start]:
        start += 1
    return start
