from itertools import product

import numpy as np
import pytest

import tomo4d
from tomo4d.kernels import refine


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
    """The matrices of Bellos et al. 2021, from their released code."""
    transition = [
        [0.998, 0.001, 0.001, 0],
        [0.001, 0.996, 0.001, 0.002],
        [0.001, 0.001, 0.8982, 0.0998],
        [0, 0.001, 0.001, 0.998],
    ]
    confusion = np.array(
        [
            [27171102, 148081, 115, 10],
            [265330, 239762505, 4118584, 32301],
            [35, 1747347, 5080111, 227],
            [4, 18310, 633, 52233],
        ]
    )
    path = tomo4d.viterbi(
        np.array(list(map(int, seen))),
        np.full(4, 0.25),
        transition,
        confusion / confusion.sum(1, keepdims=True),
    )
    assert "".join(map(str, path)) == (expected or seen)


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
    seen = np.hstack([growing, flickering])
    path = tomo4d.viterbi(seen, *refine.fit(seen, 3))
    assert np.array_equal(path[:, :2000], growing)
    assert path[:, 2000:].mean() < flickering.mean() / 3
