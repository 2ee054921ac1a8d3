"""Edges, motion, few-label and hierarchical classes, and descriptions: from a folder to a score."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy import ndimage

from tests.vision.test_files import facts, write_video
from tests.vision.test_tasks import DATA, says, train_nearly
from tomo4d import InputError, vision

cv2 = pytest.importorskip("cv2", reason="the `vision` extra is not installed")


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def tracer(rendered, encoder, tmp_path_factory):
    small = {"encoder": encoder, "points": 12_000, "steps": 200}
    return vision.train("edges", rendered("edges", 12, 96), tmp_path_factory.mktemp("m"), **small)


def test_edges_are_thin_full_size_and_near_the_truth(rendered, tracer, tmp_path):
    test = rendered("edges", 6, 97, seed=1)
    scores = json.loads(says("vision", "edges", "evaluate", test, "--model", tracer, "--json"))
    assert scores["edges"]["f_measure"] > 0.65
    assert scores["best Canny"]["f_measure"] > 0.5
    out = vision.predict("edges", test, tmp_path, model=tracer)
    found = np.asarray(Image.open(out / "0000.png")) > 0
    assert found.shape == (72, 97)
    assert found.sum() == facts(out / "0000.json")["edge_pixels"] > 100
    assert not ndimage.binary_erosion(found, np.ones((3, 3))).any()


def test_tiles_leave_no_seams(rendered, tracer, tmp_path, monkeypatch):
    data = rendered("edges", 2, 160, seed=2)
    whole = vision.predict("edges", data, tmp_path / "whole", model=tracer)
    monkeypatch.setattr("tomo4d.tasks.vision.edges._TILE", 64)
    tiled = vision.predict("edges", data, tmp_path / "tiled", model=tracer)
    one, other = (np.asarray(Image.open(out / "0000.png"), int) for out in (whole, tiled))
    assert np.count_nonzero(abs(one - other) > 1) < 0.002 * np.count_nonzero(one)


def test_boundaries_may_be_dark_lines_or_regions(rendered, tracer, tmp_path):
    data = shutil.copytree(rendered("edges", 6, 97, seed=1), tmp_path / "data")
    expected = vision.evaluate("edges", data, model=tracer)
    for path in data.glob("gt/*"):
        ImageOps.invert(Image.open(path)).convert("RGB").save(path)
    assert vision.evaluate("edges", data, model=tracer) == expected
    regions = shutil.copytree(rendered("salient", 4, 160), tmp_path / "regions")
    assert vision.evaluate("edges", regions, model=tracer)["edges"]["recall"] > 0.5
    (regions / "masks").rename(regions / "gt")
    with pytest.raises(InputError, match="filled regions, not lines"):
        vision.evaluate("edges", regions, model=tracer)


@pytest.fixture(scope="module")
def falling(tmp_path_factory):
    """Clips of a bright patch that moves 3 pixels down, and a dark one that moves 3 to the right."""
    folder = tmp_path_factory.mktemp("falling")
    for clip in range(24):
        random = np.random.default_rng(clip)
        ground, grain = ndimage.gaussian_filter(random.normal(0, 60, (2, 48, 64)), (0, 1, 1))
        (folder / str(clip)).mkdir()
        top, left = random.integers((0, 0), (24, 10))
        for frame in range(3):
            image = 128 + ground
            image[top + 3 * frame :, 2:][:18, :20] = 215 + grain[:18, :20]
            image[24 - top :, 28 + left + 3 * frame :][:18, :20] = 40 + grain[-18:, :20]
            picture = Image.fromarray(image.clip(0, 255).astype(np.uint8))
            picture.save(folder / str(clip) / f"frame{9 + frame}.png")
    return folder


def test_motion_is_told_from_a_still(falling, encoder, tmp_path):
    small = {"encoder": encoder, "size": 48, "steps": 80, "mirror": False, "hold_out": 0.25}
    model = vision.train("motion", falling, tmp_path / "model", **small)
    scores = vision.evaluate("motion", falling, model=model, out=tmp_path / "scores")
    assert facts(tmp_path / "scores/run.json")["used"] == 6
    errors = [each["end_point_error"] for each in scores.values()]
    assert errors[0] < 0.7 * min(errors[1:])
    Image.open(falling / "0/frame9.png").resize((128, 144)).save(tmp_path / "large.png")
    shutil.copy(falling / "0/frame9.png", tmp_path / "large.entropy.png")
    out = vision.predict("motion", tmp_path / "large*.png", tmp_path / "out", model=model)
    flow, grey = cv2.readOpticalFlow(str(out / "large.flo")), cv2.imread(tmp_path / "large.png", 0)
    assert np.median(flow[grey > 190], axis=0) == pytest.approx([0, 9], abs=1.5)
    assert np.median(flow[grey < 65], axis=0) == pytest.approx([6, 0], abs=1.5)
    assert len(facts(out / "large.json")["clusters"]) == 40
    assert 0 < facts(out / "large.json")["entropy_bits"] < np.log2(40)
    assert Image.open(out / "large.entropy.png").size == (128, 144)
    assert Image.open(out / "large.entropy-again.png").size == (64, 48)

    (tmp_path / "filmed").mkdir()
    frames = [Image.open(falling / f"0/frame{n}.png").convert("RGB") for n in (9, 10, 11)]
    write_video(tmp_path / "filmed/clip.avi", frames)
    assert vision.evaluate("motion", tmp_path / "filmed", model=model) == vision.evaluate(
        "motion", falling / "0", model=model
    )


def test_a_mirror_image_moves_the_other_way(falling, encoder, tmp_path):
    from safetensors.numpy import load_file

    model = vision.train("motion", falling, tmp_path, encoder=encoder, size=32, steps=1)
    across, down = load_file(model / "model.safetensors")["mean_field"]
    np.testing.assert_allclose(across, -across[:, ::-1], atol=0.02)
    np.testing.assert_allclose(down, down[:, ::-1], atol=0.02)
    assert min(across.max(), down.max()) > 1


def test_rendered_flow_is_what_optical_flow_finds(rendered):
    from tomo4d.kernels.vision.flow import optical_flow

    for clip in rendered("motion", 3, 128).glob("*/"):
        found = optical_flow(*(cv2.imread(clip / f"{n}.png", 0) for n in (0, 1)))
        true = cv2.readOpticalFlow(str(clip / "0.flo"))
        moving = np.linalg.norm(true, axis=-1) > 2
        assert np.median(np.linalg.norm(found - true, axis=-1)[moving]) < 0.5


@pytest.mark.skipif(not DATA.is_dir(), reason="the public sample data is absent")
def test_a_drive_teaches_that_the_view_spreads(encoder, tmp_path):
    drive = DATA / "motion/driving"
    model = vision.train("motion", drive, tmp_path / "model", encoder=encoder, size=48, steps=25)
    assert [path[-8:] for path in facts(model / "run.json")["skipped"]] == ["rity.png", "left.png"]
    out = vision.predict("motion", drive / "left.png", tmp_path / "out", model=model)
    across = cv2.readOpticalFlow(str(out / "left.flo"))[..., 0]
    assert across[:, :300].mean() < -5 < 5 < across[:, -300:].mean()


@pytest.mark.parametrize("pretraining", ["egomotion", "slow"])
def test_few_labels_and_many_images_give_a_classifier(rendered, tmp_path, pretraining):
    data = shutil.copytree(rendered("egomotion", 200, 20), tmp_path / "data")
    (data / "unlabelled").mkdir()
    for path in data.glob("images/*/01*"):
        path.rename(data / "unlabelled" / path.name)
    small = {"pretraining_steps": 5, "steps": 80, "label_count": 80, "pretraining": pretraining}
    model = vision.train("egomotion", data, tmp_path / "model", **small)
    assert "200 images and 80 labels" in " ".join(facts(model / "run.json")["notes"])
    scores = vision.evaluate("egomotion", rendered("egomotion", 100, 20, seed=1), model=model)
    assert scores["egomotion"]["accuracy"] > 0.5
    assert scores["commonest class"]["accuracy"] == 0.1
    again = vision.train(
        "egomotion", data, tmp_path / "again", pretrained=model, **small | {"pretraining_steps": 1}
    )
    assert (model / "model.safetensors").read_bytes() == (again / "model.safetensors").read_bytes()
    with pytest.raises(InputError, match="to the 100 labelled images"):
        vision.train("egomotion", data, tmp_path / "model", label_count=101)


def test_pretraining_learns_how_a_view_was_turned(rendered):
    import torch

    from tomo4d.models import training
    from tomo4d.models.vision.classifier import Classifier
    from tomo4d.models.vision.egomotion import EgomotionLesson
    from tomo4d.models.vision.encoder import Encoder

    paths = sorted(rendered("egomotion", 200, 20).glob("images/[EFPY]/*"))
    images = np.stack([np.asarray(Image.open(path)) for path in paths])[:, None].repeat(3, 1) / 255
    with training.seeded(0):
        lesson = EgomotionLesson(Classifier(Encoder("small", {}, (0,) * 3, (1,) * 3), 2), images)
    network = training.train(lesson, 120, 0, "cpu")
    *pairs, bins = map(torch.from_numpy, lesson.batch(np.random.default_rng(1000)))
    scores = network.top(torch.cat(lesson.codes(network, *pairs), 1)).unflatten(1, (-1, 3))
    assert (scores.argmax(1) - bins).abs()[:, 2].float().mean() < 1.5  # A guess is 2.5 bins off.


def test_specialists_are_made_for_classes_that_look_alike(rendered, tmp_path):
    data, small = rendered("hierarchical", 400, 20), {"steps": 60, "specialist_steps": 20}
    model = vision.train("hierarchical", data, tmp_path / "model", hold_out=0.25, **small)
    groups = facts(model / "hierarchy.json")["groups"]
    assert len(groups) == 3
    assert all(any(set(pair) <= set(group) for group in groups) for pair in ("OQ", "EF", "VY"))
    assert not any({"O", "Y"} <= set(group) for group in groups)
    scores = vision.evaluate("hierarchical", data, model=model)
    assert min(scores[name]["accuracy"] for name in ("hierarchical", "flat")) > 0.75
    out = vision.predict("hierarchical", data / "images/V", tmp_path / "out", model=model)
    found = facts(out / "0008.json")
    assert found["class"] in found["group"]
    assert sum(found["probabilities"].values()) == pytest.approx(1, abs=0.002)
    assert [row["class"] for row in table(out / "predictions.csv")].count("V") > 30


def test_a_training_in_two_lessons_resumes_to_the_same_model(rendered, tmp_path, monkeypatch):
    data, small = rendered("hierarchical", 100, 20, seed=1), {"steps": 4, "specialist_steps": 12}
    whole = vision.train("hierarchical", data, tmp_path / "whole", **small)

    train_nearly(monkeypatch, "hierarchical", data, tmp_path / "parts", **small)
    assert len(list(tmp_path.glob("parts/.tomo4d/checkpoints/*/*"))) == 2
    parts = vision.train("hierarchical", data, tmp_path / "parts", **small)
    assert (whole / "model.safetensors").read_bytes() == (parts / "model.safetensors").read_bytes()


def test_a_pretrained_encoder_can_be_the_shared_base(rendered, encoder, tmp_path):
    data, small = rendered("epu", 48, classes=3), {"steps": 70, "specialist_steps": 5, "size": 48}
    model = vision.train("hierarchical", data, tmp_path, encoder=encoder, hold_out=0.25, **small)
    assert vision.evaluate("hierarchical", data, model=model)["hierarchical"]["accuracy"] > 0.6


def write_sliding(folder, count, seed):
    """Clips of a red or a blue square that slides up or down, with sheets as a spreadsheet saves them."""
    random = np.random.default_rng(seed)
    captions, questions = ["Image;Caption"], ["Clips, May", "image,question,answer"]
    for number in range(count):
        colour, way = ["red", "blue"][number % 2], ["up", "down"][number // 2 % 2]
        (folder / f"clip{number}").mkdir(parents=True)
        left = int(random.integers(4, 18))
        for frame, top in enumerate([2, 10, 18][:: 1 if way == "down" else -1]):
            picture = Image.new("RGB", (32, 32), "grey")
            picture.paste(colour, (left, top, left + 10, top + 10))
            picture.save(folder / f"clip{number}/{frame}.png")
        captions.append(f"clip{number};A {colour} square, going {way}.")
        questions += [
            f"clip{number},Which way?,{way}",
            f"clip{number},What colour?,{colour.title()}",
        ]
    (folder / "captions.csv").write_text("\n".join(captions))
    (folder / "questions.csv").write_text("\n".join(questions))
    return folder


def test_clips_are_captioned_and_questions_answered(encoder, tmp_path):
    data, test = write_sliding(tmp_path / "data", 32, 0), write_sliding(tmp_path / "test", 8, 1)
    with pytest.raises(InputError, match="add --clips"):
        vision.train("describe", data, tmp_path / "model", encoder=encoder)
    small = {"encoder": encoder, "size": 32, "steps": 100, "clips": True}
    model = vision.train("describe", data, tmp_path / "model", **small)
    scores = vision.evaluate("describe", test, model=model, clips=True)
    assert scores["describe"]["exact"] == 1
    assert scores["question only"]["exact answers"] <= 0.5
    frames = [Image.open(test / f"clip3/{n}.png") for n in range(3)]
    write_video(tmp_path / "film.avi", frames)
    asked = "--question", "what COLOUR", "--question", "Which way, pray?"
    line = "predict", tmp_path / "film.avi", "--model", model, "-o", tmp_path / "out", *asked
    says("vision", "describe", *line)
    found = facts(tmp_path / "out/film.json")
    assert (found["caption"], found["answers"][0]["answer"]) == ("a blue square going down", "blue")
    assert found["warning"].endswith("words: pray.")


def test_unseen_scenes_are_about_pairs_that_training_never_mentions(rendered):
    from tomo4d.simulate.vision.tableaux import KEPT_BACK

    def mentioned(data):
        texts = [row["caption"].split(" and ") for row in table(data / "captions.csv")]
        return [{tuple(part.split()[1:3]) for part in parts} & set(KEPT_BACK) for parts in texts]

    assert not any(mentioned(rendered("describe", 60)))
    assert all(mentioned(clips := rendered("describe", 20, unseen=True, clips=True)))
    assert Image.open(clips / "images/0000.png").n_frames == 4
