"""Work that must give the same answer on every device. A case takes the array module to use."""

from functools import partial

import numpy as np

import tomo4d
from tomo4d.kernels.projector import projector_for
from tomo4d.kernels.upsample import upsample
from tomo4d.simulate.pin import Pin

ANGLES = np.sort(np.random.default_rng(0).uniform(0.3, 0.3 + np.pi, 45))


def mismatch(actual, expected):
    assert actual.shape == expected.shape
    expected = expected.astype(float)
    return np.abs(actual - expected).max() / np.abs(expected).max()


def noise(xp, *shape):
    return xp.asarray(np.random.default_rng(shape).standard_normal(shape), xp.float32)


def fbp(slices, size, xp):
    return tomo4d.fbp(noise(xp, slices, len(ANGLES), size), ANGLES, size / 2 + 2.3)


def fbp_box(xp):
    box = slice(5, 40), slice(17, 60)
    return projector_for(xp, ANGLES, 64, 30.0).fbp(noise(xp, 3, len(ANGLES), 64), box)


def project(slices, size, xp):
    return tomo4d.project(noise(xp, slices, size, size), 2 * ANGLES, size / 2 - 1.2)


def cgls(xp):
    return tomo4d.cgls(xp.asarray(Pin(64, 3, seed=0).sinograms(1, ANGLES)), ANGLES, iterations=5)


def upsampling(kind, xp):
    return upsample(noise(xp, 2, len(ANGLES), 50), ANGLES, 22.7, 3, kind)[0]


def viterbi(frames, states, xp):
    random = np.random.default_rng(states)
    tables = [random.dirichlet(np.ones(n), states) for n in (states, states, 12)]
    return tomo4d.viterbi(
        xp.asarray(random.integers(0, 12, (frames, 301))), tables[0][0], *tables[1:]
    )


CASES = {
    "fbp, even size": (partial(fbp, 11, 96), 1e-4),
    "fbp, odd size": (partial(fbp, 1, 127), 1e-4),
    "fbp of a box": (fbp_box, 1e-4),
    "project, even size": (partial(project, 11, 96), 1e-4),
    "project, odd size": (partial(project, 1, 127), 1e-4),
    "cgls": (cgls, 1e-3),
    "linear upsampling": (partial(upsampling, "linear"), 1e-5),
    "cubic upsampling": (partial(upsampling, "cubic"), 1e-5),
    "viterbi, 4 states": (partial(viterbi, 40, 4), 0),
    "viterbi, 11 states": (partial(viterbi, 7, 11), 0),
}
