"""Iterating on a box of a slice, and the filters along the detector that it takes."""

import numpy as np
import pytest
from scipy import ndimage

from tomo4d.kernels.detector import blurred, windows
from tomo4d.kernels.methods import Method, Views
from tomo4d.kernels.part import Part
from tomo4d.kernels.projector import WHOLE, projector_for
from tomo4d.kernels.variation import Smoothing
from tomo4d.simulate.ellipses import Ellipse, discs, picture, sinogram

SIZE, CENTER = 161, 82.25
ANGLES = 0.4 + np.arange(24) * np.pi / 24
BOX = slice(40, 70), slice(86, 127)  # x from 6 to 46, y from 11 to 40
BODY = discs(SIZE, 0.9, 0.008)
INSIDE, OUTSIDE = Ellipse(27, 24, 6, 4, -0.008), Ellipse(-30, -25, 5, 5, -0.008)


def views(shapes, offset=0.0):
    noise = np.random.default_rng(0).normal(offset, 0.01, (4, len(ANGLES), SIZE))
    return Views((sinogram(shapes, ANGLES, SIZE, CENTER) + noise).astype("f4"), ANGLES, CENTER)


def part_around(box):
    return Part.around(box, SIZE, projector_for(np, ANGLES, SIZE, CENTER))


@pytest.mark.parametrize("seed", range(8))
def test_a_part_sees_the_projections_of_its_own_square(seed):
    random = np.random.default_rng(seed)
    corner, sides = random.integers(25, 95, 2), random.integers(1, 40, 2)
    part = part_around(tuple(slice(at, at + side) for at, side in zip(corner, sides, strict=True)))
    volume = np.zeros((1, SIZE, SIZE), np.float32)
    part.of(volume)[:, 10:-10, 10:-10] = random.random(part.of(volume)[:, 10:-10, 10:-10].shape)
    volume = ndimage.gaussian_filter(volume, (0, 2, 2))
    expected = part.projector.project(part.of(volume))
    assert abs(part.sinograms(part.whole.project(volume)) - expected).max() < 0.01 * expected.max()


def test_a_part_stays_in_the_slice_and_a_large_box_has_none():
    part = part_around((slice(0, 10), slice(150, 161)))
    assert (part.rows, part.columns) == (slice(0, 43), slice(118, 161))
    assert part_around((slice(0, 10), slice(40, 120))) is None


@pytest.mark.parametrize(
    ("shapes", "offset", "alone"),
    [([INSIDE], 0, True), ([INSIDE, OUTSIDE], 0, False), ([INSIDE], 0.008, False)],
)
def test_a_part_is_solved_alone_only_if_nothing_else_changed(shapes, offset, alone):
    assert part_around(BOX).explains(views(shapes, offset).sinograms, 0.01) is alone


@pytest.mark.parametrize("changes", [[INSIDE], [INSIDE, OUTSIDE]])
def test_a_box_is_as_accurate_as_the_whole_slice(changes):
    measured, guide = views(BODY + changes), np.stack([picture(BODY, SIZE)] * 4).astype("f4")
    untouched, smoothing = guide.copy(), Smoothing.measured(measured.sinograms, measured.angles, 1)
    box, whole = (
        Method("guided", SIZE, wanted, smoothing=smoothing)(measured, [guide])
        for wanted in (BOX, WHOLE)
    )
    errors = [
        np.std(found - picture(BODY + changes, SIZE)[BOX])
        for found in (box, whole[:, *BOX], guide[:, *BOX])
    ]
    assert errors[0] < 1.1 * errors[1] < 0.25 * errors[2]
    assert np.array_equal(guide, untouched)


def test_a_box_around_a_small_sample_needs_no_guide():
    shapes = [Ellipse(26, 25, 17, 12, 0.03), INSIDE]
    measured, expected = views(shapes), picture(shapes, SIZE)[BOX]
    found = Method(
        "tv", SIZE, BOX, smoothing=Smoothing.measured(measured.sinograms, measured.angles, 1)
    )(measured)
    assert np.std(found - expected) < 0.04 * 0.03
    assert found.mean() == pytest.approx(expected.mean(), rel=0.01)


def small_sample(size, x, y):
    return [shape._replace(x=shape.x + x, y=shape.y + y) for shape in discs(size, 1, 1.2 / size)]


def tv_error(shapes, size, box):
    """In a field of `size`, as a share of the sample's grey level."""
    noise = np.random.default_rng(0).normal(0, 0.01, (4, len(ANGLES), size))
    measured = Views((sinogram(shapes, ANGLES, size) + noise).astype("f4"), ANGLES, (size - 1) / 2)
    found = Method(
        "tv", size, WHOLE, smoothing=Smoothing.measured(measured.sinograms, measured.angles, 2)
    )(measured)
    return np.sqrt(np.square(found - picture(shapes, size))[:, *box].mean()) / shapes[0].value


FAINT_TUBE = [Ellipse(0, 0, 180, 180, 5e-4), Ellipse(0, 0, 172, 172, -5e-4)]


@pytest.mark.parametrize("around", [[], FAINT_TUBE])
def test_a_wide_field_costs_a_small_sample_nothing(around):
    wide = tv_error(small_sample(96, 50, -30) + around, 384, (slice(174, 270), slice(194, 290)))
    assert wide < 1.15 * tv_error(small_sample(96, 0, 0), 96, WHOLE)


def test_what_lies_faintly_around_a_small_sample_is_kept():
    shapes = [*small_sample(48, 20, 10), Ellipse(-45, -20, 12, 12, 0.002)]
    measured = views(shapes)
    found = Method(
        "tv", SIZE, WHOLE, smoothing=Smoothing.measured(measured.sinograms, measured.angles, 1)
    )(measured)
    assert found[:, 94:107, 29:42].mean() == pytest.approx(0.002, rel=0.15)


def test_a_sample_is_located_only_if_it_is_small_and_seen_from_all_sides():
    def located(shapes, count=24):
        whole = projector_for(np, ANGLES[:count], SIZE, CENTER)
        return Part.holding_sample(views(shapes).sinograms[:, :count], 0.01, whole)

    disc = [Ellipse(26, -15, 20, 20, 0.03)]
    part = located(disc)
    assert (part.rows.start + part.side / 2, part.columns.start + part.side / 2, part.side) == (
        pytest.approx((95.5, 106.5, 80), abs=1)
    )
    assert [located(BODY), located([]), located(disc, 12)] == [None] * 3


def test_blurring_is_scipys():
    values = np.random.default_rng(0).random((2, 3, 77), np.float32)
    total, weight = (
        ndimage.gaussian_filter1d(part, 2.5, mode="constant") for part in (values, 0 * values + 1)
    )
    assert blurred(values, 2.5) == pytest.approx(total / weight, abs=1e-4)


def test_windows_reach_past_the_detector():
    first, bell = np.array([-30.25, 0, 12.5]), lambda at: np.exp(-(((at - 20) / 4) ** 2))
    found = windows(np.tile(bell(np.arange(40)), (1, 3, 1)).astype("f4"), first, 64)[0]
    assert found == pytest.approx(bell(first[:, None] + np.arange(64)), abs=1e-5)
