import csv
import json
import shutil

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
import torch
import zarr

import tomo4d
from tests.conftest import STEPS
from tests.scans import manifest, stored
from tomo4d.io.labels import open_labels
from tomo4d.io.model_weights import CheckpointFile
from tomo4d.jobs.simulation import pin_settings, score
from tomo4d.models import segmenter, training
from tomo4d.models.compact_net import CompactNet
from tomo4d.models.segmentation_lesson import (
    Examples,
    SegmentationLesson,
    train_segmenter,
    windows_around,
)
from tomo4d.simulate.pin import Pin
from tomo4d.tasks.train import choose_slices, thinnings

REFINED = "volumes.ome.zarr/labels/refined"


def test_labels_beat_copying_and_refinement_removes_errors(pin, labelled):
    copied, alone, refined = score(pin, labelled).values()
    assert np.mean(refined["iou"]) > max(np.mean(copied["iou"]), 0.85)
    assert min(refined["iou"]) > 0.6
    assert refined["wrong"] < alone["wrong"]


def test_the_table_counts_the_stored_labels(labelled):
    with (labelled / "tables" / "classes.csv").open() as file:
        rows = list(csv.DictReader(file))
    for column, name in ("voxels", "refined"), ("voxels_unrefined", "segmentation"):
        labels = stored(labelled, f"volumes.ome.zarr/labels/{name}")
        assert [int(row[column]) for row in rows] == [
            (frame == value).sum() for frame in labels for value in range(4)
        ]
    assert [float(row["time_s"]) for row in rows[::4]] == [0, 6, 12, 18, 24, 30]


def test_run_continues_where_reconstruct_stopped_and_keeps_the_users_values(pin, tmp_path):
    out = tomo4d.reconstruct(
        pin / "series.nxs", tmp_path / "out", reference=pin / "reference.nxs", frames="0:3"
    )
    painted = np.array([3, 700, 701, 9000])[tifffile.imread(pin / "labels.tif")]
    painted[::2], painted[:, :5] = 0, 0
    np.save(tmp_path / "labels.npy", painted)
    tomo4d.run(out=out, labels=tmp_path / "labels.npy", unlabelled=0, steps=STEPS)
    assert manifest(out)["timings"]["reconstruct"] == {"seconds": 0, "blocks": 3, "reused": 3}
    expected = np.array([3, 700, 701, 9000])[tifffile.imread(pin / "true_labels.tif")[:3]]
    assert np.mean(stored(out, REFINED) == expected) > 0.97
    assert set(np.unique(stored(out, REFINED, level=1))) <= {3, 700, 701, 9000}


def test_labels_of_another_type_replace_the_old_ones(pin, labelled, labelled_copy, tmp_path):
    np.save(tmp_path / "wide.npy", tifffile.imread(pin / "labels.tif") * np.int32(1000) - 1)
    tomo4d.run(out=labelled_copy, labels=tmp_path / "wide.npy", steps=STEPS)
    assert np.array_equal(
        stored(labelled_copy, REFINED), stored(labelled, REFINED) * np.int32(1000) - 1
    )


def test_class_names_stay_text_and_need_no_new_training(pin, labelled_copy):
    names = ["=1+1", "<script>alert(1)</script>", "$x^{$", "é"]
    tomo4d.run(**pin_settings(pin, labelled_copy) | {"class_names": names}, steps=STEPS)
    assert manifest(labelled_copy)["timings"]["train"]["reused"] == 1
    assert "<script>" not in (labelled_copy / "report.html").read_text()
    assert ",'=1+1," in (labelled_copy / "tables" / "classes.csv").read_text()
    assert [
        c["name"]
        for c in json.loads((labelled_copy / "model" / "model.json").read_text())["classes"]
    ] == names


def test_classes_without_labels_rise_with_attenuation(pin, tmp_path):
    out = tomo4d.run(
        pin / "series.nxs",
        tmp_path / "out",
        reference=pin / "reference.nxs",
        classes=3,
        steps=STEPS,
    )
    assert (
        np.mean(
            stored(out, REFINED) == np.array([0, 2, 1, 0])[tifffile.imread(pin / "true_labels.tif")]
        )
        > 0.96
    )


def test_labels_of_a_time_point_need_no_reference(pin, tmp_path):
    out = tomo4d.run(
        pin / "series.nxs", tmp_path / "out", labels=pin / "labels.tif", labels_frame=5, steps=STEPS
    )
    assert np.mean(stored(out, REFINED) == tifffile.imread(pin / "true_labels.tif")) > 0.96


@pytest.mark.parametrize("pixel_size_known", [True, False])
def test_a_saved_model_gives_the_same_labels(pin, labelled, tmp_path, pixel_size_known):
    scan = shutil.copy(pin / "series.nxs", tmp_path / "s.nxs")
    with h5py.File(scan, "a") as file:
        for axis in "" if pixel_size_known else "xy":
            del file[f"entry/instrument/detector/{axis}_pixel_size"]
    out = tomo4d.run(scan, tmp_path / "out", model=labelled / "model")
    assert np.mean(stored(out, REFINED) == stored(labelled, REFINED)) > 0.9995


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bin": 2}, "pixel size"),
        ({"pixel_size": 20}, "pixel size"),
        ({"method": "cgls"}, "method = fbp"),
        ({"projections_per_frame": 12}, "24 projections"),
    ],
)
def test_a_model_is_refused_on_other_volumes(pin, labelled, tmp_path, settings, message):
    with pytest.raises(tomo4d.InputError, match=message):
        tomo4d.run(pin / "series.nxs", tmp_path / "out", model=labelled, **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("factor", [0.55, 1.3])
def test_a_model_is_refused_on_another_grey_scale(pin, labelled, tmp_path, factor):
    scan = shutil.copy(pin / "series.nxs", tmp_path / "s.nxs")
    with h5py.File(scan, "a") as file:
        data = file["entry/data/data"]
        beam = data[10:30].mean(axis=0) - 100
        data[30:] = 100 + beam * ((data[30:] - 100) / beam) ** factor
    with pytest.raises(tomo4d.InputError, match="grey scale"):
        tomo4d.run(scan, tmp_path / "out", model=labelled)
    assert not (tmp_path / "out" / "volumes.ome.zarr").exists()


def write_hdf5(path, labels):
    with h5py.File(path, "w") as file:
        file["painted/volume"] = labels


LABEL_WRITERS = {
    "l.tif": tifffile.imwrite,
    "float.tif": lambda path, labels: tifffile.imwrite(
        path, labels.astype("f4"), compression="zlib"
    ),
    "l.h5": write_hdf5,
    "l.npy": np.save,
    "napari.npy": lambda path, labels: np.save(path, labels[None]),
    "l.zarr": lambda path, labels: zarr.create_array(path, data=labels),
    "v2.zarr": lambda path, labels: zarr.create_array(path, data=labels, zarr_format=2),
    "l.nii.gz": lambda path, labels: nibabel.Nifti1Image(labels.T, np.eye(4)).to_filename(path),
}


@pytest.mark.parametrize("name", LABEL_WRITERS)
def test_label_formats(tmp_path, name):
    indices = np.random.default_rng(0).integers(0, 3, (6, 9, 9))
    indices[2] = 0
    LABEL_WRITERS[name](tmp_path / name, np.array([0, 3, 7], np.int16)[indices])
    labels = open_labels(str(tmp_path / name), (6, 9, 9), None)
    assert labels.values == [0, 3, 7]
    assert labels.counts.sum(axis=1).tolist() == [81, 81, 0, 81, 81, 81]
    assert np.array_equal(labels.read(np.array([1, 4]), 255), indices[[1, 4]])


def pin_examples():
    pin, angles = Pin(96, 8, seed=4), np.arange(192) * np.pi / 192
    dense = pin.sinograms(0.4, angles)
    volumes = np.stack([tomo4d.fbp(dense[:, first::8], angles[first::8]) for first in range(8)])
    return Examples(volumes, windows_around(np.arange(8), 8), pin.labels(0.4), 4)


@pytest.mark.parametrize("seed", range(3))
def test_no_seed_loses_the_rare_class(seed):
    examples = pin_examples()
    assert np.mean(examples.labels == 3) < 0.003
    assert train_segmenter(examples, 100, seed, "cpu").iou[3] > 0.5


def test_training_resumes_from_its_checkpoint(monkeypatch, tmp_path):
    def interrupt(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "_CHECKPOINT_SECONDS", 0)
    lesson, checkpoint, seen = (
        SegmentationLesson(pin_examples()),
        CheckpointFile(tmp_path / "c.pt"),
        [],
    )
    with pytest.raises(KeyboardInterrupt):
        training.train(lesson, 14, 0, "cpu", checkpoint, interrupt)
    resumed, whole = (
        training.train(lesson, 14, 0, "cpu", checkpoint, seen.append),
        training.train(lesson, 14, 0, "cpu"),
    )
    assert seen[0] > 0.5
    assert all(map(torch.equal, resumed.state_dict().values(), whole.state_dict().values()))


def test_tiles_and_slabs_leave_no_seams(monkeypatch):
    torch.manual_seed(0)
    network, volume = (
        CompactNet(4),
        np.random.default_rng(0).normal(0, 30, (10, 203, 170)).astype(np.float32),
    )
    for _ in range(30):  # Fit the batch statistics, so that distant pixels matter to the result.
        network(torch.from_numpy(volume[None, :7, :96, :96]))
    whole = segmenter.Segmenter(network, 0, 1, "cpu").label(volume)
    monkeypatch.setitem(segmenter._TILE, "cpu", 56)
    tiled = segmenter.Segmenter(network, 0, 1, "cpu")
    assert len(whole.unique()) == 4
    assert (torch.cat([tiled.label(volume[:7]), tiled.label(volume[1:])]) != whole).sum() <= 2


def test_thinning_takes_every_nth_angle():
    subsets = thinnings(np.arange(384) * np.pi / 384, np.pi + np.arange(24) * np.pi / 24, 16, np.pi)
    assert [subset.tolist() for subset in subsets] == [
        list(range(first, 384, 16)) for first in range(16)
    ]


def test_a_limited_choice_of_slices_still_holds_every_class():
    counts = np.tile([1000, 500, 0], (2000, 1))
    counts[1234, 2] = 3
    chosen = choose_slices(counts, 60)
    assert 1234 in chosen
    assert len(np.unique(windows_around(chosen, 2000))) <= 60
