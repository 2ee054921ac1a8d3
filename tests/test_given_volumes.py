"""`train`, `segment`, `refine` and `evaluate`, on volumes that tomo4d did not reconstruct."""

import csv
import json
import shutil

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from click.testing import CliRunner
from safetensors.numpy import load_file, save_file
from scipy import ndimage

import tomo4d
from tests.conftest import STEPS
from tests.scans import manifest, said
from tomo4d.cli.program import cli
from tomo4d.io.tables import read_table
from tomo4d.io.volumes import open_volumes
from tomo4d.jobs.evaluation import as_table
from tomo4d.simulate.pin import Pin
from tomo4d.simulate.sample import State

PIN, TIMES = Pin(64, 24, seed=2), np.linspace(0, 1, 8)
TRUE = np.stack([PIN.labels(time) for time in TIMES])


def saved(path, array):
    np.save(path, array)
    return path


def flickering(labels, share=0.2):
    """Some voxels at boundaries take a neighbour's label."""
    random = np.random.default_rng(0)
    return np.where(random.random(labels.shape) < share, np.roll(labels, 1, -1), labels)


def refined(folder, labels, **settings):
    return tomo4d.open(tomo4d.refine(saved(folder / "l.npy", labels), folder / "out", **settings))


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Noisy 16-bit TIFFs, three painted slices of the last one, and a model trained on them."""
    folder, random = tmp_path_factory.mktemp("elsewhere"), np.random.default_rng(0)
    for t in range(3):
        grey = 10_000 + 20_000 * PIN.volume(t / 2) / PIN.attenuation
        tifffile.imwrite(folder / f"t{t}.tif", random.normal(grey, 2000).astype(np.uint16))
    painted = np.zeros_like(TRUE[-1])
    richest = np.argsort((TRUE[-1] == 3).sum(axis=(1, 2)))[-5::2]
    painted[richest] = TRUE[-1, richest]
    tifffile.imwrite(folder / "labels.tif", painted)
    tomo4d.train(folder / "t2.tif", folder / "labels.tif", folder / "model", steps=STEPS)
    return folder


def test_train_then_segment(elsewhere, tmp_path):
    out = tomo4d.segment(
        elsewhere / "t*.tif", tmp_path / "out", model=elsewhere / "model", pixel_size=2
    )
    result, true = tomo4d.open(out), np.stack([PIN.labels(t / 2) for t in range(3)])
    assert np.mean(result.refined.values == true) > 0.98
    assert np.array_equal(result.volumes[1], tifffile.imread(elsewhere / "t1.tif"))
    assert result.x[1] == 2
    exact = 10_000 + 20_000 * PIN.volume(0) / PIN.attenuation
    assert np.std(result.denoised[0].values - exact) < np.std(result.volumes[0].values - exact)


def test_segment_trains_by_itself_and_a_folder_leaves_out_the_labels(elsewhere, tmp_path):
    with pytest.raises(tomo4d.InputError, match=r"3 time points.*--labels-frame"):
        tomo4d.segment(elsewhere, tmp_path / "out", labels=elsewhere / "labels.tif")
    out = tomo4d.segment(
        elsewhere, tmp_path / "out", labels=elsewhere / "labels.tif", labels_frame=2, steps=STEPS
    )
    weights = (folder / "model/model.safetensors" for folder in (out, elsewhere))
    assert len({path.read_bytes() for path in weights}) == 1


def test_a_model_is_refused_on_another_unit(elsewhere, tmp_path):
    volume = saved(tmp_path / "v.npy", tifffile.imread(elsewhere / "t0.tif") / 256)
    with pytest.raises(tomo4d.InputError, match="grey scale"):
        tomo4d.segment(volume, tmp_path / "out", model=elsewhere / "model")


def test_no_job_writes_over_its_input_or_another_jobs_results(elsewhere, labelled_copy):
    before = manifest(labelled_copy)
    with pytest.raises(tomo4d.InputError, match="would be rewritten"):
        tomo4d.refine(labelled_copy, labelled_copy)
    with pytest.raises(tomo4d.InputError, match="results of `run`"):
        tomo4d.train(elsewhere / "t2.tif", elsewhere / "labels.tif", labelled_copy)
    assert manifest(labelled_copy) == before


def test_refining_a_run_again_gives_its_labels(labelled, tmp_path):
    again = tomo4d.open(tomo4d.refine(labelled, tmp_path / "out"))
    assert np.array_equal(again.refined, tomo4d.open(labelled).refined)
    counted = "frame", "time_s", "class", "name", "voxels", "volume_mm3", "area_mm2", "objects"
    tables = [read_table(o / "tables/classes.csv", counted) for o in (labelled, tmp_path / "out")]
    assert tables[0] == tables[1]
    assert again.t.equals(tomo4d.open(labelled).t)


def test_refining_an_out_drops_no_other_input(tmp_path):
    out = tomo4d.refine(saved(tmp_path / "l.npy", TRUE[:1]), tmp_path / "out")
    with pytest.raises(tomo4d.InputError, match="only VOLUME"):
        tomo4d.refine([out, tmp_path / "l.npy"], tmp_path / "both")
    sure = saved(tmp_path / "c.npy", np.full(TRUE.shape[1:], 0.8))
    again = tomo4d.open(tomo4d.refine(out, tmp_path / "again", confidence=sure))
    assert (again.confidence == 80).all()


def write_hdf5(path, series):
    with h5py.File(path, "w") as file:
        file["entry/volumes"] = series


def write_slices(path, series):
    for t, volume in enumerate(series):
        (path / f"step{5 * t}").mkdir(parents=True)
        for z, plane in enumerate(volume):
            tifffile.imwrite(path / f"step{5 * t}" / f"z{3 * z}.tiff", plane)


SERIES_WRITERS = {
    "s.tif": lambda path, series: tifffile.imwrite(
        path, series, imagej=True, metadata={"axes": "TZYX"}
    ),
    "s.h5": write_hdf5,
    "s.npy": np.save,
    "channel.npy": lambda path, series: np.save(path, series[..., None]),
    "s.zarr": lambda path, series: zarr.create_array(path, data=series[:, None]),
    "s.nii.gz": lambda path, series: nibabel.Nifti1Image(series.T, np.eye(4)).to_filename(path),
    "folders": write_slices,
}


@pytest.mark.parametrize("name", SERIES_WRITERS)
def test_series_formats(tmp_path, name):
    series = np.random.default_rng(0).integers(0, 999, (3, 5, 6, 7), np.uint16)
    SERIES_WRITERS[name](tmp_path / name, series)
    volumes = open_volumes([str(tmp_path / name)])
    assert np.array_equal([volume.read(slice(1, 9)) for volume in volumes], series[:, 1:])
    assert len({volume.key for volume in volumes}) == 3


def test_flicker_goes_and_a_pore_of_two_time_points_stays(tmp_path):
    true = TRUE.copy()
    z, y, x = np.argwhere(ndimage.binary_erosion(true[0] == 1, iterations=5))[0]
    pore = np.linalg.norm(np.indices(true.shape[1:]).T - (z, y, x), axis=-1).T < 3.5
    true[3:5, pore] = 3
    seen = flickering(true)
    found = refined(tmp_path, seen).refined.values
    assert (found != true).sum() < 0.5 * (seen != true).sum()
    assert (found[2:6, pore] == 3).mean(axis=1) == pytest.approx([0, 1, 1, 0], abs=0.25)


@pytest.mark.parametrize("step", [(0, 1, 0), (1, -1, 2), (0.3, 0, -0.3), (0, 1.3, -2.7)])
def test_drift_is_followed_and_the_labels_stay_where_they_are(tmp_path, monkeypatch, step):
    monkeypatch.setattr("tomo4d.tasks.plan._SLAB_VOXELS", 1)
    moves = np.outer(np.arange(8) - 3, step)
    sample = Pin(96, 24, seed=2)
    true = np.stack([sample.labels(State(t, move)) for t, move in zip(TIMES, moves, strict=True)])
    seen = flickering(true)
    found = refined(tmp_path, seen).refined.values
    assert manifest(tmp_path / "out")["drift"] == np.outer(np.arange(8), np.round(step)).tolist()
    assert (found != true).sum() < (seen != true).sum()
    with (tmp_path / "out/tables/classes.csv").open() as file:
        counted = [int(row["voxels"]) for row in csv.DictReader(file)]
    assert counted == [(frame == value).sum() for frame in found for value in range(4)]


def test_a_sample_that_is_new_at_every_time_point_is_left_alone(tmp_path):
    noise = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(6, 20, 60, 60)), (0, 3, 3, 3)
    )
    assert np.array_equal(refined(tmp_path, noise > 0).refined, noise > 0)
    assert "changes too much" in said(tmp_path / "out")
    assert "refinement follows" not in said(tmp_path / "out")


def test_one_time_point_and_given_confidences(tmp_path):
    sure = saved(tmp_path / "c.npy", np.full(TRUE.shape[1:], 0.8))
    result = refined(tmp_path, TRUE[:1] * np.int16(-7), confidence=sure)
    assert np.array_equal(result.refined, TRUE[:1] * np.int16(-7))
    assert (result.confidence == 80).all()
    assert not result.changed_at.any()


def test_evaluate_counts_overlaps_on_labelled_slices_only(tmp_path):
    truth = np.uint8([[[0, 0, 5, 5, 9]], [[0, 0, 0, 0, 0]]])
    found = np.uint8([[[0, 5, 5, 5, 0]], [[5, 5, 5, 5, 5]]])
    files = [saved(tmp_path / f"{n}.npy", a) for n, a in enumerate((found, truth, truth * 0))]
    arguments = [files[0], "--truth", files[1], "--baseline", files[2], "--unlabelled", 9, "--json"]
    scores = json.loads(CliRunner().invoke(cli, ["evaluate", *map(str, arguments)]).output)
    assert scores["given"]["iou"] == pytest.approx({"class 0": 1 / 2, "class 5": 2 / 3})
    assert scores["given"]["dice"]["class 5"] == pytest.approx(4 / 5)
    assert [row["changed_right"] for row in scores.values()] == [0, 1]


def test_evaluate_notices_other_label_values_and_pairs_them_on_request(tmp_path, caplog):
    truth = saved(tmp_path / "truth.npy", np.uint8([[[0, 0, 0, 1, 1, 1, 1, 2]]]))
    found = saved(tmp_path / "found.npy", np.uint8([[[3, 3, 3, 2, 2, 2, 0, 1]]]))
    before = saved(tmp_path / "before.npy", np.uint8([[[0, 0, 0, 0, 0, 0, 0, 2]]]))
    assert tomo4d.evaluate(truth, truth)["given"]["mean_iou"] == 1
    assert not caplog.text
    scores = tomo4d.evaluate(found, truth, baseline=before)
    assert scores["given"]["mean_iou"] == 0
    assert "0 as 3, 1 as 2, 2 as 1, 3 as 0. Add --match" in caplog.text
    assert "class 2 IoU  class 3 IoU  wrong voxels" in as_table(scores)
    copied, given = tomo4d.evaluate(found, truth, baseline=before, match=True).values()
    assert given["iou"] == {"class 0": 1, "class 1": 3 / 4, "class 2": 1, "class 3": 0}
    assert (given["changed_right"], copied["wrong_voxels"]) == (3 / 4, 4)


def test_matched_classes_keep_their_names(pin, labelled, tmp_path):
    truth = tifffile.imread(pin / "true_labels.tif")
    plain = tomo4d.evaluate(labelled, saved(tmp_path / "a.npy", truth))
    turned = tomo4d.evaluate(labelled, saved(tmp_path / "b.npy", 9 - truth), match=True)
    assert turned["refined in time"]["iou"] == plain["refined in time"]["iou"]


def test_evaluate_gives_the_psnr_of_floats(tmp_path):
    truth = np.full((2, 3, 4), 10.0)
    scores = tomo4d.evaluate(
        saved(tmp_path / "a.npy", truth + 0.1), saved(tmp_path / "b.npy", truth)
    )
    assert scores["given"]["psnr_db"] == pytest.approx(40)


def test_labels_without_mistakes_are_not_touched(tmp_path):
    assert np.array_equal(refined(tmp_path, TRUE).refined, TRUE)


def test_a_model_of_format_1_still_labels(elsewhere, tmp_path):
    """It had no denoiser, and no record of its mistakes."""
    model = shutil.copytree(elsewhere / "model", tmp_path / "model")
    card, weights = json.loads((model / "model.json").read_text()), model / "model.safetensors"
    del (
        card["architecture"]["denoises"],
        card["trained_on"]["symbol_counts"],
        card["trained_on"]["pretrain"],
    )
    (model / "model.json").write_text(json.dumps(card | {"format_version": 1}))
    tensors = load_file(weights)
    save_file(
        {n: t[:16].copy() if n.startswith("head") else t.copy() for n, t in tensors.items()},
        weights,
    )
    old, new = (
        tomo4d.open(tomo4d.segment(elsewhere / "t0.tif", tmp_path / f"out{n}", model=folder))
        for n, folder in enumerate((model, elsewhere / "model"))
    )
    assert (old.refined == new.refined).mean() > 0.9999
    assert "denoised" not in old


def test_a_tiff_time_axis_is_time_and_channels_are_refused(tmp_path):
    tifffile.imwrite(
        tmp_path / "t.tif", np.ones((4, 9, 9), "u1"), imagej=True, metadata={"axes": "TYX"}
    )
    assert [volume.shape for volume in open_volumes([str(tmp_path / "t.tif")])] == [(1, 9, 9)] * 4
    with pytest.raises(tomo4d.InputError, match="one channel"):
        open_volumes([str(saved(tmp_path / "p.npy", np.ones((5, 9, 9, 3))))])
