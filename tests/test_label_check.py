"""Labels that do not belong on their volume as they are."""

from itertools import permutations, product

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import tomo4d
from tests.scans import DATA, needs_data
from tomo4d.io.labels import open_labels
from tomo4d.jobs.simulation import pin_settings
from tomo4d.simulate import painting
from tomo4d.simulate.pin import Pin
from tomo4d.tasks.label_check import refuse_misfit

CORTEX = DATA / "tomo_labelled/xbrain_v2"
KINDS = ["whole", "slices", "scribbles"]
FLIPS = [np.flatnonzero(flips) for flips in product((0, 1), repeat=3)]


def refusal(folder, volume, labels, ignored=None):
    np.save(folder / "labels.npy", labels)
    try:
        refuse_misfit(
            open_labels(str(folder / "labels.npy"), volume.shape, ignored), volume.__getitem__
        )
    except tomo4d.InputError as error:
        return str(error)
    return ""


def mended(labels, message):
    """By the line of NumPy that the message gives."""
    return eval(message.partition("in NumPy, ")[2].partition(". If")[0], {"labels": labels})


def as_painted(labels, kind):
    if kind == "whole":
        return labels, None
    painted, random = np.zeros_like(labels), np.random.default_rng(0)
    for z in painting.painted_slices(labels):
        painted[z] = labels[z] if kind == "slices" else painting.scribbled(labels[z], random) + 1
    return painted, None if kind == "slices" else 0


@pytest.fixture(scope="module")
def cube():
    sample = Pin(48, 48, seed=2)
    volume = np.random.default_rng(0).normal(sample.volume(1) / sample.attenuation, 0.15)
    return volume.astype(np.float32), sample.labels(1)


@pytest.mark.parametrize("kind", KINDS)
def test_every_arrangement_of_a_nearly_symmetric_sample_is_named(tmp_path, cube, kind):
    volume, (labels, ignored) = cube[0], as_painted(cube[1], kind)
    assert not refusal(tmp_path, volume, labels, ignored)
    ways = list(product(permutations(range(3)), FLIPS))[1:]
    for axes, flips in ways[KINDS.index(kind) :: len(KINDS)]:
        wrong = np.flip(labels.transpose(axes), tuple(flips))
        assert np.array_equal(mended(wrong, refusal(tmp_path, volume, wrong, ignored)), labels)


@needs_data
@pytest.mark.parametrize(
    ("name", "kind"),
    [("cells", "whole"), ("cells_annotator2", "scribbles"), ("vessels_sparse", "slices")],
)
def test_the_real_cortex(tmp_path, name, kind):
    volume = tifffile.imread(CORTEX / "image.tif").astype(np.float32)
    labels, ignored = as_painted(tifffile.imread(CORTEX / f"{name}.tif"), kind)
    assert not refusal(tmp_path, volume, labels, ignored)
    assert "with z reversed" in refusal(tmp_path, volume, labels[::-1], ignored)
    assert "with x and y swapped" in refusal(tmp_path, volume, labels.swapaxes(1, 2), ignored)


def test_labels_that_are_a_little_off_or_symmetric_pass(tmp_path, cube):
    assert not refusal(tmp_path, cube[0], np.roll(cube[1], (1, -1, 1), (0, 1, 2)))
    ball = np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0) < 8
    assert not refusal(tmp_path, np.random.default_rng(0).normal(ball, 0.5), ball)


def test_a_dense_grain_hides_nothing(tmp_path, cube):
    volume = cube[0].copy()
    volume[:, 20:23, 20:23] = 300
    assert not refusal(tmp_path, volume, cube[1])
    assert "with z reversed" in refusal(tmp_path, volume, cube[1][::-1])


def test_classes_may_differ_by_texture_alone_but_not_by_nothing(tmp_path):
    random = np.random.default_rng(0)
    labels, others = ndimage.gaussian_filter(random.normal(size=(2, 8, 96, 96)), (0, 1, 4, 4)) > 0
    volume = random.normal(0, 1 + labels)
    assert not refusal(tmp_path, volume, labels)
    assert "y reversed" in refusal(tmp_path, volume, labels[:, ::-1])
    assert "no better than by chance" in refusal(tmp_path, volume, others)


def test_scribbles_are_not_taken_for_whole_slices(tmp_path, cube):
    assert "--unlabelled 0" in refusal(tmp_path, cube[0], as_painted(cube[1], "scribbles")[0])


def test_swapped_axes_that_change_the_shape_are_named(tmp_path, cube):
    assert "axes are swapped" in refusal(tmp_path, cube[0][:9], cube[1][:9].T)


def test_every_command_refuses_before_it_writes(pin, tmp_path):
    labels = tifffile.imread(pin / "three_slices.tif")
    np.save(flipped := tmp_path / "flipped.npy", labels[::-1])
    np.save(volume := tmp_path / "volume.npy", Pin(96, 12, seed=11).volume(1))
    out = tmp_path / "out"
    for command in (
        lambda: tomo4d.run(**pin_settings(pin, out) | {"labels": flipped}),
        lambda: tomo4d.train(volume, flipped, out),
        lambda: tomo4d.segment(volume, out, labels=flipped),
    ):
        with pytest.raises(tomo4d.InputError, match="with z reversed"):
            command()
        assert not out.exists()
