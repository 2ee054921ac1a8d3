from itertools import product

import numpy as np
import pytest

import tomo4d
from tomo4d.kernels import refine, thesis_hmm

# Bellos et al. 2021, from their released code: [true class, 3 · label + bin of confidence].
PUBLISHED_COUNTS = np.array([
    [615, 58203, 27112284, 650, 45731, 101700, 17, 55, 43, 2, 7, 1],
    [1055, 64192, 200083, 5503, 1001348, 238755654, 4407, 910667, 3203510, 134, 5614, 26553],
    [5, 23, 7, 998, 207744, 1538605, 1016, 269887, 4809208, 8, 74, 145],
    [2, 1, 1, 63, 2552, 15695, 26, 235, 372, 42, 2354, 49837],
])  # fmt: skip


def tables(random, states, symbols):
    return [
        random.dirichlet(np.ones(n), size)
        for n, size in ((states, None), (states, states), (symbols, states))
    ]


def log_likelihood(path, seen, start, transition, emission):
    with np.errstate(divide="ignore"):
        steps = np.log(transition[path[:-1], path[1:]]).sum(axis=0)
        return np.log(start[path[0]]) + steps + np.log(emission[path, seen]).sum(axis=0)


@pytest.mark.parametrize("seed", range(10))
def test_no_other_path_is_likelier(seed):
    random = np.random.default_rng(seed)
    frames, states = random.integers(1, 6, 2)
    model, seen = tables(random, states, 4), random.integers(0, 4, (frames, 70))
    every = np.array(list(product(range(states), repeat=frames))).T
    best = log_likelihood(every[:, :, None], seen[:, None], *model).max(axis=0)
    assert log_likelihood(tomo4d.viterbi(seen, *model), seen, *model) == pytest.approx(
        best, abs=1e-4
    )


@pytest.mark.parametrize(("frames", "states"), [(21, 4), (2000, 3), (40, 19)])
def test_paths_are_as_likely_as_hmmlearn_s(frames, states):
    hmm = pytest.importorskip("hmmlearn.hmm").CategoricalHMM(states)
    random = np.random.default_rng(0)
    model = hmm.startprob_, hmm.transmat_, hmm.emissionprob_ = tables(random, states, 12)
    seen = random.integers(0, 12, (frames, 5, 4))
    theirs = [hmm.decode(chain[:, None])[0] for chain in seen.reshape(frames, -1).T]
    assert log_likelihood(tomo4d.viterbi(seen, *model), seen, *model).ravel() == pytest.approx(
        theirs, abs=1e-3
    )


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ("2212233133", "2222233333"),
        ("1" * 8 + "222" + "1" * 8, "1" * 19),
        ("1" * 8 + "2222" + "1" * 8, None),
        ("1" * 8 + "3" + "1" * 8, "1" * 17),
        ("1" * 8 + "33" + "1" * 8, None),
    ],
)
def test_the_published_hmm_t(seen, expected):
    labels = np.uint8(list(map(int, seen)))
    symbols = thesis_hmm.symbols(labels, np.full_like(labels, 90), 4)
    path = tomo4d.viterbi(symbols, *thesis_hmm.tables(PUBLISHED_COUNTS, with_confidence=False))
    assert "".join(map(str, path)) == (expected or seen)


def test_hmm_tc_has_the_published_bins_and_heeds_them():
    assert thesis_hmm.bins(4)[[25, 26, 50, 51, 75, 76, 100]].tolist() == [0, 0, 0, 1, 1, 2, 2]
    model, labels = thesis_hmm.tables(PUBLISHED_COUNTS, True), np.uint8([1] * 8 + [0] * 2 + [1] * 8)
    sure, unsure = (
        tomo4d.viterbi(thesis_hmm.symbols(labels, np.where(labels, 99, percent), 4), *model)
        for percent in (99, 60)
    )
    assert np.array_equal(sure, labels)
    assert (unsure == 1).all()


def test_probabilities_of_exactly_0_and_1():
    never_back = [[0.5, 0.5], [0, 1]]
    assert tomo4d.viterbi([0, 0, 1, 1], [1, 0], never_back, np.eye(2)).tolist() == [0, 0, 1, 1]
    assert tomo4d.viterbi([0, 1, 1, 0, 1, 1], [1, 0], never_back, np.eye(2)).tolist() == [
        0,
        1,
        1,
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("seen", [[0, 2], [-1, 0], [0.5, 1]])
def test_symbols_outside_the_table_are_refused(seen):
    with pytest.raises(tomo4d.InputError, match="Observations"):
        tomo4d.viterbi(seen, [1, 0], np.eye(2), np.eye(2))


def test_expected_counts_match_one_round_of_hmmlearn():
    hmm = pytest.importorskip("hmmlearn.hmm").CategoricalHMM(3, n_iter=1, init_params="")
    random = np.random.default_rng(1)
    model = hmm.startprob_, hmm.transmat_, hmm.emissionprob_ = tables(random, 3, 3)
    chains = random.integers(0, 3, (9, 50))
    counts = refine.expected_counts(chains, refine.Hmm(*model))
    hmm.fit(chains.T.reshape(-1, 1), [9] * 50)
    for ours, theirs in zip(
        counts, (hmm.startprob_, hmm.transmat_, hmm.emissionprob_), strict=True
    ):
        assert ours / ours.sum(axis=-1, keepdims=True) == pytest.approx(theirs)


def test_the_fitted_model_removes_flicker_and_keeps_a_late_change():
    random = np.random.default_rng(0)
    growing = 1 + (np.arange(12)[:, None] >= random.integers(1, 12, 2000))
    flickering = (random.random((12, 4000)) < 0.15).astype(int)
    labels = np.hstack([growing, flickering]).astype(np.uint8)
    seen = refine.symbols(labels, np.full_like(labels, 80))
    path = tomo4d.viterbi(seen, *refine.fit(seen, 3))
    assert np.array_equal(path[:, :2000], growing)
    assert path[:, 2000:].mean() < flickering.mean() / 3
