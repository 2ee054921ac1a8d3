"""Work that must give the same answer on every device. A case takes the array module to use."""

from functools import partial

import numpy as np
import torch

import tomo4d
from tomo4d.kernels import shifts
from tomo4d.kernels.corrections.chain import Corrections, Recorded
from tomo4d.kernels.corrections.flat_field import flat_mixture
from tomo4d.kernels.corrections.paganin import paganin
from tomo4d.kernels.methods import Method, Views
from tomo4d.kernels.projector import projector_for
from tomo4d.kernels.pyramid import halve
from tomo4d.kernels.upsample import upsample
from tomo4d.kernels.variation import Smoothing
from tomo4d.models import udnn
from tomo4d.models.compact_net import CompactNet
from tomo4d.models.dense_useg import NARROW, DenseUSeg
from tomo4d.models.segmenter import Segmenter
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


def recorded():
    """Counts with a drifting beam, stripes, zingers, a dead pixel and a dropped frame."""
    random, angles = np.random.default_rng(0), np.linspace(0, np.pi, 120)
    light = np.exp(-Pin(300, 6, seed=0).sinograms(1, angles)).swapaxes(0, 1)
    counts = random.poisson(10_000 * light * random.normal(1, 0.01, 300) + 100).astype(np.uint16)
    counts[5, 2, 40] = counts[70, 3, 150] = 60_000
    counts[:, 1, 99], counts[:, 4, 200], counts[33] = 0, 5000, 100
    flats = np.full((6, 2, 300), 10_100, np.float32) * np.float32([[1], [0.99]])
    flats[2, :, 60] = 100
    mixture = flat_mixture(np.arange(120), np.array([0, 120]))
    return Recorded(counts, slice(1, 5), np.full((6, 300), 100, np.float32), flats, mixture)


def corrections(settings, xp):
    stack, repaired = settings.clean(recorded(), xp)
    assert repaired == {"blank": 4, "dead": 2 * 119, "zingers": 2}, repaired
    return settings.sinograms(stack, np.arange(4 // settings.bin), 149.5 / settings.bin)


def saturated(xp):
    """With a dose and an air level for each projection."""
    given, doses = recorded(), np.linspace(0.9, 1, 120)[:, None]
    given = given._replace(values=given.values.clip(0, 9700), mixture=given.mixture * doses)
    settings = Corrections(stripes=False, air_level=np.log(doses[:, 0]))
    stack, repaired = settings.clean(given._replace(ceiling=9700), xp)
    assert repaired["saturated"] > 1000, repaired
    return settings.sinograms(stack, np.arange(4), 149.5)


def phase_retrieval(xp):
    return paganin(2 + noise(xp, 20, 3, 50) / 10, 3.0)


def wide_and_offset(name, xp):
    method = Method(name, 80, (slice(3, 70), slice(None)), 3, offset_axis=True, wide_sample=True)
    return method(Views(1 + noise(xp, 2, len(ANGLES), 50) / 10, 2 * ANGLES, 11.3))


def smoothing(guides, xp):
    pin = Pin(40, 3, seed=0)
    sinograms = xp.asarray(pin.sinograms(0.3, ANGLES)) + noise(xp, 3, len(ANGLES), 40) / 100
    method = Method(
        "tv", 40, (slice(None),) * 2, 7, smoothing=Smoothing.measured(sinograms, ANGLES, 1)
    )
    return method(Views(sinograms, ANGLES, 19.5), [xp.asarray(pin.volume(t)) for t in guides])


def smoothing_in_a_box(time, xp):
    """At the guide's own time nothing changed outside the box, so the box is solved alone."""
    pin, box = Pin(96, 2, seed=0), (slice(40, 52), slice(30, 44))
    guide = xp.asarray(pin.volume(1))
    sinograms = tomo4d.project(xp.asarray(pin.volume(time)), ANGLES)
    sinograms += noise(xp, 2, len(ANGLES), 96) / 300
    method = Method("guided", 96, box, 13, smoothing=Smoothing.measured(sinograms, ANGLES, 1))
    return method(Views(sinograms, ANGLES, 47.5), [guide])


def moving(xp):
    volume = shifts.disturbed(noise(xp, 5, 30, 30), np.random.default_rng(0))
    return shifts.moved(shifts.moved(volume, 0.3, 0), -2.6, 2)


def on(xp):
    return "cpu" if xp is np else "cuda"


def segmenting(kind, xp):
    """Half precision on a GPU, against single precision."""
    torch.manual_seed(0)
    network = CompactNet(3) if kind == "compact" else DenseUSeg(3, NARROW, stacked=True)
    segmenter, slab = Segmenter.of(network, 0.1, 2, on(xp)), slice(0, 4)
    rows = noise(xp, len(segmenter.reach(slab, 4)), 20, 12)
    found = segmenter.predict(rows, slab)
    return xp.stack([xp.from_dlpack(found.confidence) / 100, xp.from_dlpack(found.denoised)])


def learned_upsampling(xp):
    torch.manual_seed(0)
    network, dense = udnn.Udnn(2, udnn.WIDTHS["udnn-narrow"]), noise(xp, 2, 27, 20)
    torch.nn.init.normal_(network.last.weight, std=0.01)
    udnn.refill(network.to(on(xp)), dense, 2)
    return dense


CASES = {
    "guided in a box": (partial(smoothing_in_a_box, 1), 1e-2),
    "guided in a box, with changes around it": (partial(smoothing_in_a_box, 0), 1e-2),
    "moving a guide": (moving, 1e-5),
    "the compact network": (partial(segmenting, "compact"), 1e-2),
    "Stacked-DenseUSeg": (partial(segmenting, "dense"), 1e-2),
    "UDNN": (learned_upsampling, 2e-3),
    "tv": (partial(smoothing, []), 1e-3),
    "guided by two references": (partial(smoothing, [0, 1]), 1e-2),
    "sirt, offset axis": (partial(wide_and_offset, "sirt"), 1e-3),
    "corrections": (partial(corrections, Corrections()), 1e-4),
    "corrections, binned and tilted": (partial(corrections, Corrections(bin=2, tilt=0.3)), 1e-4),
    "corrections, saturated": (saturated, 1e-4),
    "phase retrieval": (phase_retrieval, 1e-5),
    "fbp, offset axis": (partial(wide_and_offset, "fbp"), 1e-4),
    "cgls, offset axis": (partial(wide_and_offset, "cgls"), 1e-3),
    "pyramid": (lambda xp: halve(noise(xp, 5, 9, 12), (2, 2, 2)), 1e-6),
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
