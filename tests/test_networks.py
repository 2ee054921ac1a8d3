from functools import partial

import numpy as np
import pytest
import torch

import tomo4d
from tomo4d.io.model_weights import CheckpointFile
from tomo4d.kernels.upsample import upsample
from tomo4d.models import segmenter, training, udnn
from tomo4d.models.compact_lesson import CompactLesson
from tomo4d.models.compact_net import CompactNet
from tomo4d.models.dense_lesson import DenseLesson
from tomo4d.models.dense_useg import FULL, NARROW, DenseUSeg, Widths
from tomo4d.models.examples import Examples
from tomo4d.models.segmentation import Course, train_segmenter
from tomo4d.models.segmenter import Segmenter
from tomo4d.simulate.pin import Pin
from tomo4d.simulate.synthetic import synthetic_sample


def pin_examples():
    pin, angles = Pin(96, 8, seed=4), np.arange(192) * np.pi / 192
    dense = pin.sinograms(0.4, angles)
    volumes = np.stack([tomo4d.fbp(dense[:, first::8], angles[first::8]) for first in range(8)])
    return Examples(volumes, pin.volume(0.4), pin.labels(0.4), np.arange(8), 4)


def predicted(model, volume, slab):
    return model.predict(volume[model.reach(slab, len(volume))], slab)


def parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("growth", "stacked", "count"),
    [
        (64, False, 79_673_624),
        (64, True, 159_319_504),
        (16, False, 7_946_408),
        (16, True, 15_865_072),
    ],
)
def test_denseuseg_has_the_published_parameters(growth, stacked, count):
    with torch.device("meta"):
        network = DenseUSeg(4, FULL._replace(growth=growth), stacked)
        logits, denoised = network(torch.empty(1, 64, 64, 64))
    assert parameters(network) == count
    assert logits.shape == (1, 4, 64, 64, 64)
    assert (denoised is not None) == stacked


def test_udnn_has_the_published_parameters():
    assert parameters(udnn.Udnn(2, udnn.WIDTHS["udnn"])) == 773_249


@pytest.mark.parametrize("factor", [2, 4])
def test_udnn_puts_each_new_projection_in_its_place(factor):
    angles = np.arange(16) * np.pi / 16
    linear = upsample(Pin(64, 2, 0).sinograms(1, angles), angles, 31.5, factor)[0]
    filled = linear.copy()
    filled[:, : 15 * factor].reshape(2, 15, factor, -1)[:, :, 1:] = 0
    torch.manual_seed(0)
    udnn.refill(udnn.Udnn(factor, (4, 4)), filled, factor)
    assert np.array_equal(filled[:, ::factor], linear[:, ::factor])
    assert np.abs(filled - linear).mean() < 0.1 * linear.mean()


def test_udnn_learns_to_beat_linear_interpolation():
    pin, random = Pin(64, 8, 0), np.random.default_rng(0)
    dense, sparse = np.arange(96) * np.pi / 96, np.arange(24) * np.pi / 24

    def noisy(time, angles):
        exact = pin.sinograms(time, angles)
        return exact + random.normal(0, 0.04, exact.shape).astype(np.float32)

    network = training.train(udnn.UdnnLesson(noisy(1, dense), 4, 2, (6, 4)), 200, 0, "cpu")
    linear, angles = upsample(noisy(0.3, sparse), sparse, 31.5, 2)
    learned, exact = linear.copy(), pin.sinograms(0.3, angles)
    udnn.refill(network, learned, 2)
    assert np.std((learned - exact)[:, 1::2]) < 0.95 * np.std((linear - exact)[:, 1::2])


@pytest.mark.parametrize("seed", range(3))
def test_no_seed_loses_the_rare_class_and_streaks_are_removed(seed):
    examples = pin_examples()
    assert np.mean(examples.labels == 3) < 0.003
    trained = train_segmenter(examples, Course(steps=100, seed=seed), "cpu")
    assert trained.iou[3] > 0.5
    model, streaky = Segmenter.of(trained.network, *examples.grey_scale, "cpu"), examples.volumes[0]
    denoised = predicted(model, streaky, slice(0, 8)).denoised.numpy()
    assert np.std(denoised - examples.clean) < 0.8 * np.std(streaky - examples.clean)


def test_pre_training_alone_teaches_the_real_classes():
    real = pin_examples()
    clean, labels = synthetic_sample(real.clean, real.labels, 4, seed=0)
    synthetic = Examples(clean[None], clean, labels, np.arange(len(clean)), 4)
    exact = Examples(real.clean[None], real.clean, real.labels, real.rows, 4)
    assert (
        train_segmenter(exact, Course(steps=1, pretrain=100), "cpu", synthetic).iou[:3].min() > 0.6
    )


@pytest.mark.parametrize("dense", [False, True])
def test_training_resumes_from_its_checkpoint(monkeypatch, tmp_path, dense):
    def interrupt(fraction):
        if fraction >= 0.4:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "_CHECKPOINT_SECONDS", 0)
    examples, checkpoint, seen = pin_examples(), CheckpointFile(tmp_path / "c"), []
    small = partial(DenseLesson, Widths(4, 4, 2, 16), True) if dense else CompactLesson
    lesson, steps = small(examples, examples.grey_scale), 22
    with pytest.raises(KeyboardInterrupt):
        training.train(lesson, steps, 0, "cpu", checkpoint, interrupt)
    resumed = training.train(lesson, steps, 0, "cpu", checkpoint, seen.append)
    whole = training.train(lesson, steps, 0, "cpu")
    assert seen[0] >= 0.4
    assert all(
        map(torch.equal, resumed.state_dict().values(), whole.state_dict().values(), strict=False)
    )


def assert_same(parts, whole):
    labels, confidence, denoised = (torch.cat(kind) for kind in zip(*parts, strict=True))
    assert len(whole.labels.unique()) > 1
    assert (labels != whole.labels).sum() <= 2
    assert (confidence.int() - whole.confidence).abs().max() <= 1
    assert torch.allclose(denoised, whole.denoised, atol=1e-3, rtol=1e-4)


def test_tiles_and_slabs_leave_no_seams(monkeypatch):
    torch.manual_seed(0)
    network = CompactNet(4)
    torch.nn.init.normal_(network.head.weight, std=0.2)
    volume = np.random.default_rng(0).normal(0, 30, (4, 203, 170)).astype(np.float32)
    for _ in range(30):  # Fit the batch statistics, so that distant pixels matter to the result.
        network(torch.from_numpy(volume[None, [0, 1, 2, 3, 2, 1, 0], :96, :96]))
    model = Segmenter.of(network, 0, 1, "cpu")
    whole = predicted(model, volume, slice(0, 4))
    monkeypatch.setitem(segmenter._TILE, "cpu", 56)
    assert_same([predicted(model, volume, part) for part in (slice(0, 1), slice(1, 4))], whole)


def test_windows_leave_no_seams_between_slabs():
    torch.manual_seed(0)
    model = Segmenter.of(DenseUSeg(3, NARROW, stacked=True), 0, 1, "cpu")
    volume = np.random.default_rng(0).normal(0, 1, (40, 20, 37)).astype(np.float32)
    parts = [
        predicted(model, volume, part) for part in (slice(0, 16), slice(16, 35), slice(35, 40))
    ]
    assert_same(parts, predicted(model, volume, slice(0, 40)))
