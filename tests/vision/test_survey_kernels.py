"""The arithmetic of edges, hierarchies and words, against closed forms and other libraries."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from tomo4d.kernels.vision import edges
from tomo4d.kernels.vision.hierarchy import grouped
from tomo4d.kernels.vision.words import overlap, words
from tomo4d.tasks.vision.egomotion import evenly

pytest.importorskip("cv2", reason="the `vision` extra is not installed")


def test_a_blurred_ring_is_thinned_to_its_circle():
    radius = np.hypot(*np.mgrid[-40:41, -40:41] - 0.3)
    kept = edges.thinned(np.exp(-((radius - 25) ** 2) / 18).astype(np.float32)) > 0.1
    assert abs(radius[kept] - 25).max() < 0.75
    assert (
        4 * 2**0.5 * 25 <= kept.sum() <= 8 * 25
    )  # the thinnest rings, with and without diagonal steps


@pytest.mark.parametrize("seed", range(3))
def test_counts_are_those_of_nearest_neighbours(seed):
    random = np.random.default_rng(seed)
    true = random.random((30, 40)) < 0.03
    levels = (random.integers(256, size=true.shape) * (random.random(true.shape) < 0.1)).astype(
        "u1"
    )
    truth = edges.Truth(true)
    for level in 0, 100, 200:
        ours, theirs = np.argwhere(levels > level), np.argwhere(true)
        right, recalled = (
            (KDTree(one).query(other)[0] <= 2).sum()
            for one, other in ((theirs, ours), (ours, theirs))
        )
        expected = [len(ours), right, len(theirs), recalled]
        assert truth.counts(levels > level).tolist() == expected
        assert truth.counts_by_level(levels)[level].tolist() == expected


def test_samples_fill_each_quartile_alike():
    labels = edges.softened(np.eye(50, dtype=np.float32))
    drawn = labels.ravel()[edges.balanced(labels, 400, np.random.default_rng(0))]
    assert np.histogram(drawn, 4, (0, 1))[0].tolist() == [100] * 4


def test_the_whole_map_is_what_single_points_give_and_misses_are_mined(encoder):
    import torch

    from tomo4d.models import training
    from tomo4d.models.vision.edges import EdgeNet, PointLesson
    from tomo4d.models.vision.encoder import Encoder

    random = np.random.default_rng(0)
    planes = random.random((3, 203, 181), np.float32)
    with training.seeded(0):
        network = EdgeNet(Encoder("test_resnet", {}, (0.5,) * 3, (0.3,) * 3, encoder, 8)).eval()
    network.encoder.requires_grad_(False)
    rows, columns = np.divmod(np.r_[0, 203 * 181 - 1, random.choice(203 * 181, 998)], 181)
    features, labels = network.at_points(planes, rows, columns), planes[0, rows, columns]
    lesson = PointLesson(network, features, labels, np.arange(500))
    training.train(lesson, 20, 0, "cpu")
    found = network.strengths(torch.from_numpy(features)).detach().numpy()
    assert found.std() > 0.02
    np.testing.assert_allclose(network.infer(planes)["map"][rows, columns], found, atol=1e-4)
    missed, cleared = np.split(lesson.mined(np.arange(500, 1000), random), 2)
    assert missed.tolist() == [n for n in range(500, 1000) if labels[n] > 0.5 >= found[n]] != []
    assert max(labels[cleared].max(), found[cleared].max()) <= 0.5


def test_the_contrastive_loss_pulls_pairs_and_pushes_only_within_the_margin():
    import torch

    from tomo4d.models.vision.egomotion import contrastive

    first, second = torch.tensor([[0.0], [5]]), torch.tensor([[1.0], [12]])
    assert contrastive(first, second, 10).item() == pytest.approx((1 + 49) / 2 + (0 + 36) / 2)


@pytest.mark.parametrize("seed", range(3))
def test_planted_groups_are_found_and_a_straying_class_joins_two(seed):
    random = np.random.default_rng(seed)
    planted = random.permutation([0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 2, 2])
    confused = 0.05 * (planted[:, None] == planted) + np.eye(12) + 0.002 * random.random((12, 12))
    stray = planted.argmin()
    confused[stray, planted == 2] += 0.025
    members = grouped(confused / confused.sum(axis=1, keepdims=True), 3)
    expected = planted == np.arange(3)[:, None]
    expected[2, stray] = True
    assert sorted(members.tolist()) == sorted(expected.tolist())


def test_few_labels_are_spread_over_the_classes():
    labels = np.repeat([-1, 0, 1, 2], [50, 100, 2, 30])
    assert np.bincount(labels[evenly(labels, 12, 0)]).tolist() == [5, 2, 5]


def test_words_keep_their_signs_and_lose_their_punctuation():
    assert words(' "It’s -3.5 °C, isn\'t it?" ') == ["it's", "-3.5", "°c", "isn't", "it"]
    assert overlap(["a", "red", "box"], ["a", "box"]) == pytest.approx(0.8)
