import csv
import json
import shutil

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
import zarr

import tomo4d
from tests.conftest import STEPS
from tests.scans import manifest, said, stored
from tomo4d.io.labels import open_labels
from tomo4d.jobs.simulation import pin_settings
from tomo4d.models.examples import rows_around
from tomo4d.tasks.thinning import thinnings
from tomo4d.tasks.train import choose_slices

REFINED = "volumes.ome.zarr/labels/refined"


def scores(pin, out):
    return tomo4d.evaluate(out, pin / "true_labels.tif", baseline=pin / "labels.tif").values()


def test_labels_beat_copying_where_the_sample_changed(pin, labelled):
    copied, alone, refined = scores(pin, labelled)
    assert refined["mean_iou"] > max(copied["mean_iou"], 0.85)
    assert min(refined["iou"].values()) > 0.6
    assert refined["changed_right"] > 0.85 > copied["changed_right"]
    assert refined["wrong_voxels"] < 1.02 * alone["wrong_voxels"]


def test_confidence_is_low_where_labels_are_wrong(pin, labelled):
    result = tomo4d.open(labelled)
    wrong = result.segmentation.values != tifffile.imread(pin / "true_labels.tif")
    confidence = result.confidence.values
    assert confidence[wrong].mean() < 85 < 97 < confidence[~wrong].mean()
    assert wrong[confidence == 100].mean() < 1e-3


def test_changed_at_is_the_first_time_point_that_differs(labelled):
    result = tomo4d.open(labelled)
    differs = result.refined.values != result.refined.values[0]
    assert differs.any()
    assert np.array_equal(result.changed_at, differs.argmax(axis=0))


def test_scribbles_are_enough(pin, tmp_path):
    given = pin_settings(pin, tmp_path / "out") | {"labels": pin / "scribbles.tif"}
    out = tomo4d.run(**given, unlabelled=0, steps=STEPS)
    truth, found = tifffile.imread(pin / "true_labels.tif") + 1, stored(out, REFINED)
    assert np.mean(found == truth) > 0.98
    assert np.mean(found[truth == 4] == 4) > 0.6


def test_the_thesis_pipeline_runs_whole(pin, tmp_path):
    thesis = {
        "interpolation": "udnn-narrow",
        "udnn_steps": 3,
        "network": "stacked-denseuseg-narrow",
    }
    given = (
        pin_settings(pin, tmp_path / "out") | thesis | {"frames": "4:", "steps": 2, "pretrain": 2}
    )
    out = tomo4d.run(**given, refine="hmm-tc")
    record = manifest(out)
    assert (record["settings"]["method"], record["upsample"]) == ("fbp", 2)
    assert record["hmm"]["transition"][2] == [0.001, 0.001, 0.8982, 0.0998]
    assert json.loads((out / "model/model.json").read_text())["trained_on"]["pretrain"] == 2
    tomo4d.run(**given, refine="none")
    assert manifest(out)["timings"]["segment"]["reused"] == 2
    assert tomo4d.open(out).refined.equals(tomo4d.open(out).segmentation)


def test_the_table_counts_the_stored_labels(labelled):
    with (labelled / "tables" / "classes.csv").open() as file:
        rows = list(csv.DictReader(file))
    scanned = np.hypot(*np.indices((96, 96)) - 47.5) < 48
    for column, name in ("voxels", "refined"), ("voxels_unrefined", "segmentation"):
        labels = stored(labelled, f"volumes.ome.zarr/labels/{name}")[..., scanned]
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
    dense = shutil.copy(pin / "reference.nxs", tmp_path / "r.nxs")
    with h5py.File(dense, "a") as file:
        for axis in "" if pixel_size_known else "xy":
            del file[f"entry/instrument/detector/{axis}_pixel_size"]
    out = tomo4d.run(scan, tmp_path / "out", reference=dense, model=labelled / "model")
    assert np.mean(stored(out, REFINED) == stored(labelled, REFINED)) > 0.9995


def test_a_model_of_guided_volumes_works_without_a_reference(pin, labelled, tmp_path):
    out = tomo4d.run(pin / "series.nxs", tmp_path / "out", model=labelled)
    assert manifest(out)["settings"]["method"] == "tv"
    assert np.mean(stored(out, REFINED) == tifffile.imread(pin / "true_labels.tif")) > 0.98


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bin": 2}, "pixel size"),
        ({"pixel_size": 20}, "pixel size"),
        ({"method": "cgls"}, "method = guided"),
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


def test_thinning_takes_every_nth_angle():
    subsets = thinnings(np.arange(384) * np.pi / 384, np.pi + np.arange(24) * np.pi / 24, 16, np.pi)
    assert [subset.tolist() for subset in subsets] == [
        list(range(first, 384, 16)) for first in range(16)
    ]


def test_a_limited_choice_of_slices_still_holds_every_class():
    counts = np.tile([1000, 500, 0], (2000, 1))
    counts[1234, 2] = 3
    chosen = choose_slices(counts, 60, 3)
    assert 1234 in chosen
    assert len(rows_around(chosen, 3, 2000)) <= 60


def test_a_rerun_keeps_the_names_and_points_out_an_unused_model(pin, labelled, labelled_copy):
    settings = pin_settings(pin, labelled_copy) | {"class_names": [], "steps": STEPS}
    assert manifest(tomo4d.run(**settings))["classes"] == manifest(labelled)["classes"]
    given = settings | {"labels": None, "model": labelled / "model"}
    del given["steps"]
    assert "from an earlier run" not in said(tomo4d.run(**given))
    (labelled_copy / "model/model.safetensors").write_bytes(b"another network")
    assert "from an earlier run" in said(tomo4d.run(**given))
