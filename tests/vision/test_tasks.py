"""Each task from its folder to its score, on small rendered scenes and a tiny random encoder."""

import csv
import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from tests.vision.test_files import facts
from tomo4d import InputError, vision
from tomo4d.cli.program import cli
from tomo4d.io.vision.encoders import find_encoder
from tomo4d.tasks.blocks import Permit

DATA = Path(__file__).parents[3] / "shared" / "data"


def says(*arguments):
    done = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def train_nearly(monkeypatch, *arguments, **settings):
    """It is stopped late, with a checkpoint at every step."""

    def stop_late(permit, fraction):
        if fraction > 0.85:
            raise ZeroDivisionError

    with monkeypatch.context() as patch:
        patch.setattr("tomo4d.models.training._CHECKPOINT_SECONDS", 0)
        patch.setattr(Permit, "report", stop_late)
        with pytest.raises(ZeroDivisionError):
            vision.train(*arguments, **settings)


def test_the_other_commands_import_nothing_of_vision():
    code = (
        "import sys, tomo4d.cli; print([m for m in sys.modules if 'vision' in m or m == 'torch'])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "['tomo4d.cli.vision']"


def test_obstacles_are_found_without_training(rendered):
    data = rendered("obstacles", 40, 160, seed=7)
    scores = json.loads(says("vision", "obstacles", "evaluate", data, "--json"))
    assert scores["obstacles"]["accuracy"] >= 0.92
    assert scores["obstacles"]["distance_error_m"] < 0.08
    assert max(scores[name]["accuracy"] for name in ("always alarm", "depth threshold")) < 0.85


@pytest.mark.skipif(not DATA.is_dir(), reason="the public sample data is absent")
def test_real_rooms_have_a_floor_and_furniture(tmp_path):
    out = vision.predict("obstacles", DATA / "rgbd", tmp_path)
    for name, direction in ("room-color-1", "right"), ("desk_pair-1", "ahead"):
        found = facts(out / f"{name}.json")
        assert 1.2 < found["camera_height_m"] < 1.8
        assert (found["ground"], found["alarm"]) == ("seen", True)
        assert found["obstacles"][0]["direction"] == direction
    assert not np.asarray(Image.open(out / "room-color-2.png"))[400:460, 300:400].any()


def test_measure_is_fitted_to_a_camera_whose_pose_is_misstated(rendered, tmp_path):
    data, wrong = rendered("measure", 16, 400), {"pitch": 9.5, "camera_height": 1.7}
    assert vision.evaluate("measure", data)["grid"]["size_error_percent"] < 1
    model = vision.train("measure", data, tmp_path / "model", hold_out=0.25, **wrong)
    scores = vision.evaluate("measure", data, model=model, out=tmp_path / "scores", **wrong)
    assert (
        scores["fitted grid"]["size_error_percent"] < 1.5 < 4 < scores["grid"]["size_error_percent"]
    )
    assert facts(tmp_path / "scores/run.json")["used"] == 4
    with pytest.raises(InputError, match="not a gaze model: it was trained for measure"):
        vision.predict("gaze", data, tmp_path / "gaze", model=model)


def test_measure_takes_a_box_and_asks_for_the_pose(tmp_path):
    Image.new("RGB", (640, 480)).save(tmp_path / "door.jpg")
    (tmp_path / "camera.yaml").write_text(
        "fx: 500\nfy: 500\ncx: 320\ncy: 240\ncamera_height_m: 1.5"
    )
    (tmp_path / "marks.csv").write_text(
        "Image;Name;xmin;ymin;xmax;ymax\ndoor;=door;275;190;365;390"
    )
    given = tmp_path / "door.jpg", tmp_path / "out"
    says("vision", "measure", "predict", given[0], "-o", given[1], "--pitch", "0")
    (door,) = facts(tmp_path / "out/door.json")["objects"]
    assert [door[f"{n}_m"] for n in ("width", "height", "distance")] == pytest.approx(
        [0.9, 2, 5], rel=0.005
    )
    assert door["name"] == "=door"
    for settings, cause in ({}, "Give --pitch"), ({"pitch": -30}, "line 2 is above the horizon"):
        with pytest.raises(InputError, match=cause):
            vision.predict("measure", *given, **settings)


def test_gaze_is_learned_from_raw_samples_along_with_classes(rendered, encoder, tmp_path):
    data, test = rendered("gaze", 40), rendered("gaze", 12, seed=1)
    model = vision.train("obstacles", data, tmp_path / "model", encoder=encoder, size=64, steps=60)
    scores = vision.evaluate("gaze", test, model=model)
    assert scores["gaze"]["auc_judd"] > scores["centre prior"]["auc_judd"] + 0.02
    with (model / "fixations.csv").open() as file:
        assert len(list(csv.DictReader(file))) == pytest.approx(40 * 3 * 5, rel=0.1)
    Image.open(next(test.rglob("*.png"))).resize((90, 200)).save(tmp_path / "tall.jpg")
    out = vision.predict("gaze", tmp_path / "tall.jpg", tmp_path / "out", model=model)
    saliency, found = np.asarray(Image.open(out / "tall.png")), facts(out / "tall.json")
    assert saliency.shape == (200, 90)
    assert saliency[found["peaks"][0]["y"], found["peaks"][0]["x"]] > 240
    assert sum(found["probabilities"][name] for name in ("ball", "box")) == pytest.approx(
        1, abs=0.01
    )
    walk = rendered("obstacles", 4)
    assert vision.evaluate("obstacles", walk, model=model) == vision.evaluate("obstacles", walk)


def test_salient_objects_are_found_with_a_sensor(rendered, encoder, tmp_path):
    small = {"encoder": encoder, "size": 48, "steps": 80, "depth_from": "sensor"}
    model = vision.train("salient", rendered("salient", 40), tmp_path, **small)
    scores = vision.evaluate("salient", rendered("salient", 12, seed=1), model=model)
    assert scores["salient"]["f_measure"] > 0.45
    assert scores["centre prior"]["f_measure"] < 0.2


def test_predicted_depth_is_lent_to_images_that_have_none(rendered, encoder, tmp_path):
    from safetensors.numpy import load_file

    data, small = rendered("salient", 12, seed=1), {"encoder": encoder, "size": 32, "steps": 3}
    flat = shutil.copytree(data, tmp_path / "flat", ignore=shutil.ignore_patterns("depth"))
    lender = vision.train("salient", data, tmp_path / "lender", **small)
    model = vision.train("salient", flat, tmp_path / "model", depth_model=lender, seed=1, **small)
    lent, own = (load_file(folder / "model.safetensors") for folder in (lender, model))
    same = {name.split(".")[0] for name in own if "conv" not in name} - {
        name.split(".")[0] for name in own if not np.array_equal(own[name], lent[name])
    }
    assert same - {"refinement"} == {"encoder", "depth"}
    out = vision.predict("salient", flat, tmp_path / "out", model=model)
    assert facts(out / "0000.json")["depth_from"] == "predicted"


def test_colour_alone_imitates_its_teacher(rendered, encoder, tmp_path):
    data = shutil.copytree(rendered("obstacles", 40, 160, seed=7), tmp_path / "data")
    (data / "labels.csv").unlink()
    model = vision.train(
        "obstacles-rgb",
        data,
        tmp_path / "model",
        encoder=encoder,
        size=48,
        steps=50,
        fine_tune=False,
    )
    scores = vision.evaluate("obstacles-rgb", data, model=model, out=tmp_path / "scores")
    assert scores["obstacles-rgb"]["accuracy"] > scores["always alarm"]["accuracy"] + 0.1
    assert "flatter" in facts(tmp_path / "scores/run.json")["warnings"][0]
    shutil.rmtree(data / "depth")
    out = vision.predict("obstacles-rgb", data / "color/000*", tmp_path / "out", model=model)
    assert {facts(path)["alarm"] for path in out.glob("0*.json")} == {True, False}


def test_endoscopy_beats_constant_depth_and_takes_a_reference(rendered, encoder, tmp_path):
    small, test = {"encoder": encoder, "size": 48, "steps": 80}, rendered("endoscopy", 20, seed=1)
    model = vision.train("endoscopy", rendered("endoscopy", 60), tmp_path / "model", **small)
    scores = vision.evaluate("endoscopy", test, model=model)
    assert scores["endoscopy"]["error_mm"] < 0.85 * scores["best constant depth"]["error_mm"]
    (tmp_path / "m.csv").write_text(
        "image,x1,y1,x2,y2,reference_mm\n0,5,5,15,5,7\n0,15,5,5,5,\n1,5,5,9,9,"
    )
    out = vision.predict("endoscopy", test, tmp_path / "out", model=model, marks=tmp_path / "m.csv")
    scaled, plain = facts(out / "0000.json"), facts(out / "0001.json")
    assert [mark["size_mm"] for mark in scaled["marks"]] == [7, 7]
    assert ("reference" in scaled["scale_from"], "trained on" in plain["scale_from"]) == (
        True,
        True,
    )
    depth = np.asarray(Image.open(out / "0001.png")) / plain["depth_units_per_metre"]
    true = np.asarray(Image.open(test / "depth/0001.png")) / 100_000
    assert np.median(depth / true) == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize(
    ("cue", "classes", "right"),
    [("colour", 3, ["green-red", "blue-yellow"]), ("texture", 2, ["coarse-fine"])],
)
def test_epu_names_what_the_classes_differ_in(rendered, encoder, tmp_path, cue, classes, right):
    data = rendered("epu", 48, cue=cue, classes=classes)
    small = {"encoder": encoder, "size": 64, "steps": 40, "hold_out": 0.25, "upright": True}
    model = vision.train("epu", data, tmp_path / "model", **small)
    scores = vision.evaluate("epu", data, model=model)["epu"]
    assert scores["balanced_accuracy"] > 0.85
    assert sum(scores[f"decided by {name}"] for name in right) > 0.85
    out = vision.predict("epu", data / "images/*/0000.png", tmp_path / "out", model=model)
    assert facts(out / "0000.json")["decided_by"] in right


def test_a_stopped_training_resumes_to_the_same_model(rendered, encoder, tmp_path, monkeypatch):
    data = shutil.copytree(rendered("epu", 12), tmp_path / "data")
    (data / "images/red/broken.png").write_text("no image")
    shutil.copytree(data / "images/red", data / "images/rare", ignore=lambda _, names: names[2:])
    small = {"encoder": encoder, "size": 32, "steps": 12, "plain": True}
    whole = vision.train("epu", data, tmp_path / "whole", **small)
    assert [each["name"] for each in facts(whole / "model.json")["classes"]] == ["green", "red"]
    assert len(facts(whole / "run.json")["skipped"]) == 3
    tuned = vision.train("epu", data, tmp_path / "tuned", fine_tune=True, **small)

    train_nearly(monkeypatch, "epu", data, tmp_path / "parts", **small)
    assert list((tmp_path / "parts/.tomo4d/checkpoints").iterdir())
    parts = vision.train("epu", data, tmp_path / "parts", **small)
    weights = [(folder / "model.safetensors").read_bytes() for folder in (whole, parts, tuned)]
    assert weights[0] == weights[1] != weights[2]


def test_a_download_is_announced_and_happens_once(encoder, monkeypatch, caplog):
    import huggingface_hub

    cached = {}

    def download(repository, file):
        assert "Downloading the encoder timm/tiny" in caplog.text
        assert file not in cached
        return cached.setdefault(file, str(encoder / file))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda _, file: cached.get(file))
    with caplog.at_level(logging.INFO, "tomo4d"):
        assert find_encoder("tiny")[0] == find_encoder("timm/tiny")[0] == encoder


def test_a_missing_extra_is_named_before_any_work(rendered, tmp_path, monkeypatch):
    monkeypatch.setattr("tomo4d.cluster.executor.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[vision\]"'):
        vision.train("epu", rendered("epu", 12), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_submitted_job_starts_from_its_settings(rendered, tmp_path):
    line = "submit", "vision", "obstacles", "predict", rendered("obstacles", 4), "-o", tmp_path
    assert " start vision-obstacles-predict " in says(*line, "--dry-run")
    settings = json.dumps({"inputs": [str(line[4])], "out": str(tmp_path)})
    assert says("start", "vision-obstacles-predict", settings).startswith("Done with 4 inputs.")
    assert json.loads(says("status", tmp_path, "--json"))["state"] == "complete"
