"""Objects, their shapes and the watershed, against SciPy, scikit-image and closed forms."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage import measure, morphology, segmentation

from tests.objects import ball, find
from tomo4d.kernels.objects import pieces, sample
from tomo4d.kernels.objects.runs import Runs, overlaps
from tomo4d.kernels.objects.tracking import Tracks, onsets


def blobs(seed, classes=3, largest=24):
    """From noise to smooth blobs, in any shape down to one voxel."""
    random = np.random.default_rng(seed)
    field = random.normal(size=random.integers(1, largest, 3))
    field = ndimage.gaussian_filter(field, random.choice([0, 0.7, 2]))
    cuts = np.quantile(field, np.sort(random.uniform(size=classes - 1)))
    return np.digitize(field, cuts).astype(np.uint8), int(random.integers(1, 9))


def same_partition(one, other):
    pairs = np.unique(np.stack([one.ravel(), other.ravel()]), axis=1).shape[1]
    return pairs == len(np.unique(one)) == len(np.unique(other))


@pytest.mark.parametrize("connectivity", ["6", "26"])
def test_objects_are_scikit_images_whatever_the_slabs(tmp_path, connectivity):
    for seed in range(30):
        volume, depth = blobs(seed)
        found = find(tmp_path, volume, depth, connectivity=connectivity)
        expected = measure.label(volume + 1, connectivity=1 if connectivity == "6" else 3)
        assert same_partition(found.numbers, expected)
        assert np.array_equal(found.map.classes[found.numbers], volume)
        whole = find(tmp_path, volume, 99, connectivity=connectivity)
        for name in "voxels", "areas", "centroids", "axes", "starts", "stops":
            assert found.shapes[name] == pytest.approx(whole.shapes[name])


def test_moments_and_boxes_are_scikit_images(tmp_path):
    found = find(tmp_path, blobs(4)[0], 3, min_voxels=4)
    regions = measure.regionprops(found.numbers)
    assert len(regions) > 3
    for index, region in enumerate(regions):
        own = {name: found.shapes[name][index] for name in found.shapes if name != "overlaps"}
        assert (own["voxels"], *own["starts"], *own["stops"]) == (region.area, *region.bbox)
        assert own["centroids"] == pytest.approx(region.centroid)
        assert own["axes"][0] ** 2 == pytest.approx(region.axis_major_length**2 + 20 / 12)


def test_areas_count_the_crossings_of_lines_in_13_directions(tmp_path):
    shares = {1: 0.0915558, 2: 0.0739613, 3: 0.0703913}
    for seed in range(10):
        volume, depth = blobs(seed)
        padded, expected = np.pad(volume + 1, 1), np.zeros(4)
        for step in np.array(list(np.ndindex(3, 3, 3))) - 1:
            other, square = np.roll(padded, step, (0, 1, 2)), step @ step
            crossed = padded[(padded != other) & (other > 0)]
            expected += (
                np.bincount(crossed, minlength=4)
                * 2
                * shares.get(square, 0)
                / max(square, 1) ** 0.5
            )
        areas = find(tmp_path, volume, depth).totals["area"]
        assert areas == pytest.approx(expected[1 : 1 + len(areas)])


def test_a_tilted_ellipsoid_has_its_axes_and_area(tmp_path):
    turn, halves = Rotation.from_euler("zyx", [0.4, 0.9, 0.2]).as_matrix(), np.array([20, 10, 10])
    along = (np.moveaxis(np.indices((48, 48, 48)), 0, -1) - 23.3) @ turn
    shapes = find(tmp_path, np.uint8(((along / halves) ** 2).sum(-1) < 1), 7).shapes
    eccentricity = np.sqrt(3) / 2
    area = 2 * np.pi * 100 * (1 + 2 * np.arcsin(eccentricity) / eccentricity)
    assert shapes["axes"][1] == pytest.approx(2 * halves, rel=0.01)
    assert abs(shapes["directions"][1] @ turn[:, 0]) > 0.999
    assert shapes["areas"][1] == pytest.approx(area, rel=0.01)


def test_specks_and_the_smallest_objects_are_counted_but_not_kept(tmp_path):
    volume = np.uint8(np.random.default_rng(0).random((30, 30, 30)) < 0.2)
    sizes = np.sort(np.bincount(ndimage.label(volume)[0].ravel())[1:])
    found = find(tmp_path, volume, 4, min_voxels=3, most=25)
    counts = [found.totals[name][1] for name in ("specks", "objects", "unlisted")]
    assert counts == [(sizes < 3).sum(), (sizes >= 3).sum(), (sizes >= 3).sum() - 25]
    assert sorted(found.shapes["voxels"][found.shapes["classes"] == 1]) == list(sizes[-25:])


def test_depths_are_scipys_distance_transform():
    for seed in range(15):
        volume = np.pad(blobs(seed)[0], [(0, 1), (0, 0), (0, 0)], constant_values=1)
        expected = sum(ndimage.distance_transform_edt(volume == c) for c in (0, 2))
        wanted = slice(len(volume) // 3, len(volume))
        found = pieces.depths(volume, wanted, np.array([True, False, True]))
        assert np.allclose(found, expected[wanted])


@pytest.mark.parametrize("depth", [3, 16, 99])
def test_the_watershed_splits_touching_balls_as_scikit_images_does(tmp_path, depth):
    shape = 60, 48, 40
    balls = [((12, 14, 18), 9), ((28, 20, 20), 11), ((45, 28, 19), 10), ((27, 37, 21), 8)]
    volume = np.any([ball(shape, *each) for each in balls], axis=0)
    assert ndimage.label(volume)[1] == 1
    distance = ndimage.distance_transform_edt(volume)
    markers = measure.label(morphology.h_maxima(distance, 1.5))
    expected = segmentation.watershed(-distance, markers, mask=volume)
    numbers = find(tmp_path, np.uint8(volume), depth, split=[1]).numbers
    assert len(np.unique(numbers[volume])) == expected.max() == 4
    agreeing = sum(np.bincount(numbers[expected == n]).max() for n in range(1, 5))
    assert agreeing > 0.99 * volume.sum()


def test_splitting_never_joins_and_its_count_does_not_depend_on_the_slabs(tmp_path):
    for seed in range(20):
        volume, depth = blobs(seed, largest=32)
        expected = measure.label(volume + 1, connectivity=1)
        never = find(tmp_path, volume, depth, split=[0, 2], split_depth=63)
        assert same_partition(never.numbers, expected)
        counts = [
            find(tmp_path, volume, each, split=[0, 2], split_depth=0.3).totals["objects"]
            for each in (depth, 99)
        ]
        assert counts[0] == counts[1] and sum(counts[0]) >= expected.max()


def test_overlaps_follow_a_shift():
    random = np.random.default_rng(0)
    for seed in range(20):
        old, (dy, dx) = blobs(seed, 5)[0], random.integers(-6, 7, 2)
        new = random.permutation(old)
        moved = ndimage.shift(old, (0, dy, dx), order=0)
        both = (moved > 0) & (new > 0)
        pairs, counts = np.unique(np.stack([moved[both], new[both]], 1), axis=0, return_counts=True)
        found = overlaps(Runs.of(old), Runs.of(new), dy, dx)
        assert np.array_equal(found, np.column_stack([pairs, counts]))


def test_the_sample_is_each_slice_with_its_holes_filled_or_its_hull():
    for seed in range(20):
        volume = blobs(seed, 2)[0]
        runs = Runs.of(volume)
        inside = runs.with_ids(~sample.surrounding(runs, 0)).volume(bool)
        assert np.array_equal(inside, [ndimage.binary_fill_holes(plane) for plane in volume])
        for plane, hull in zip(volume, sample.hulls(runs, 0), strict=True):
            regions = ndimage.label(plane)[0]
            solid = (np.bincount(regions.ravel())[regions] >= 16) & (plane > 0)
            if solid.any(axis=0).sum() > 1 and solid.any(axis=1).sum() > 1:
                assert np.array_equal(hull, morphology.convex_hull_image(solid, False))


@pytest.mark.parametrize("voxels_read", [10**6, 1])
def test_grey_values_put_back_what_misplaced_labels_lose(tmp_path, monkeypatch, voxels_read):
    monkeypatch.setattr("tomo4d.tasks.objects._SAMPLED_VOXELS", voxels_read)
    shape, radius = (32, 32, 32), 10
    distance = np.linalg.norm(
        np.moveaxis(np.indices(shape), 0, -1) - np.divide(shape, 2.05), axis=-1
    )
    grey = (radius + 0.5 - distance).clip(0, 1) + np.random.default_rng(0).normal(0, 0.03, shape)
    totals = find(tmp_path, np.uint8(distance < radius - 0.3), 16, grey=grey).totals
    true = 4 / 3 * np.pi * radius**3
    assert totals["voxels"][1] < 0.92 * true
    assert totals["voxels"][1] + totals["gained"][1] == pytest.approx(true, rel=0.025)
    noise = np.random.default_rng(0).normal(size=shape)
    assert find(tmp_path, np.uint8(distance < radius), 16, grey=noise).totals["gained"] == [0, 0]


def test_the_largest_part_keeps_its_track():
    tracks = Tracks()
    tracks.add(np.array([10, 100, 30]), np.empty((0, 3), int))
    tracks.add(np.array([120, 9]), np.array([[0, 0, 10], [1, 0, 100], [2, 0, 2]]))
    tracks.add(np.array([40, 70]), np.array([[0, 0, 40], [0, 1, 70]]))
    assert [list(own) for own in tracks.numbers] == [[1, 2, 3], [2, 4], [5, 2]]
    assert tracks.relatives().tolist() == [[0, 0, 0, 0, 2], [2, 0, 0, 0, 0]]


def test_an_onset_is_where_steady_growth_began_and_a_sudden_object_has_none():
    ages = np.arange(5)
    series = [(30 * (ages + 1.6)) ** 1.5, np.full(5, 500), 900 + ages, [20]]
    tracks = np.repeat(range(4), [5, 5, 5, 1])
    found = onsets(tracks, np.append(np.tile(ages, 3), 0), ages, np.concatenate(series))
    assert found == pytest.approx([-1.6, np.nan, np.nan, np.nan], nan_ok=True)
