"""The vision tasks on the slices of a result, and on other sources than single files."""

import gzip
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tomo4d
from tests.vision.test_files import facts
from tests.vision.test_survey_tasks import table
from tests.vision.test_tasks import says
from tomo4d import InputError, vision
from tomo4d.io.vision.sources import File, as_clips
from tomo4d.settings.vision import ModelEvaluate
from tomo4d.tasks.vision.inputs import gather


def items(data, **settings):
    return gather(ModelEvaluate(data=data, model="", **settings), False).items


@pytest.mark.parametrize("axis", "zyx")
def test_slices_are_the_stored_ones_in_one_window(labelled, axis):
    found = items(labelled, axis=axis, slices="3:9:5", frames="1::3", volume="denoised")
    names = [f"{axis}{index:04}-t{frame:04}" for frame in (1, 4) for index in (3, 8)]
    assert [item.path.name for item in found] == names
    stored = tomo4d.open(labelled).isel({"t": [1, 4], axis: [3, 8]}).transpose("t", axis, ...)
    greys = np.stack([np.asarray(item.source.image().picture)[..., 0] for item in found]).ravel()
    inside = (greys > 0) & (greys < 255)
    values = stored.denoised.values.ravel()[inside]
    assert inside.mean() > 0.9
    distinct = np.unique(values, return_index=True)[1]  # The unscanned zeros would rule the fit.
    line = np.polyfit(values[distinct], greys[inside][distinct], 1)
    assert abs(np.polyval(line, values) - greys[inside]).max() < 0.8
    np.testing.assert_array_equal(found[-1].source.labels(), stored.refined[-1, -1])


def test_edges_learn_from_a_results_own_labels(labelled, encoder, tmp_path):
    small = {"encoder": encoder, "points": 5_000, "steps": 60, "slices": ":4", "frames": "::2"}
    model = vision.train("edges", labelled, tmp_path / "model", **small)
    scores = vision.evaluate("edges", labelled, model=model, slices="9:11", frames="1::2")
    assert scores["edges"]["f_measure"] > 0.9
    line = "predict", labelled, "--model", model, "-o", tmp_path / "out", "--slices", "6:7"
    assert says("vision", "edges", *line).startswith("Done with 6 inputs.")
    assert Image.open(tmp_path / "out/z0006-t0005.png").size == (96, 96)
    rows = table(tmp_path / "out/predictions.csv")
    assert [(row["slice"], row["frame"]) for row in rows] == [("6", str(t)) for t in range(6)]


def test_slices_are_classified_from_a_sheet(labelled, tmp_path):
    data = shutil.copytree(labelled, tmp_path / "data/pin").parent
    rows = [
        f"z{z:04}-t{t:04},{name}" for z in range(12) for t, name in ((0, "whole"), (5, "eaten"))
    ]
    (data / "classes.csv").write_text(
        "\n".join(["image,class", *rows[:-3], *map(str.upper, rows[-3:])])
    )
    small = {"pretraining_steps": 1, "steps": 60, "hold_out": 0.25, "size": 48, "jolt": False}
    model = vision.train("egomotion", data, tmp_path / "model", **small)
    assert facts(model / "run.json")["used"] == 54
    assert [each["name"] for each in facts(model / "model.json")["classes"]] == ["eaten", "whole"]
    scores = vision.evaluate("egomotion", data, model=model, out=tmp_path / "scores")
    assert facts(tmp_path / "scores/run.json")["used"] == 6
    assert scores["egomotion"]["accuracy"] > scores["commonest class"]["accuracy"]


def test_a_slice_through_time_is_a_clip(labelled, encoder, tmp_path):
    small = {"encoder": encoder, "size": 32, "steps": 2, "slices": "2:5"}
    model = vision.train("motion", labelled, tmp_path / "model", **small)
    vision.evaluate("motion", labelled, model=model, slices="3:7", out=tmp_path / "scores")
    rows = [row for row in table(tmp_path / "scores/scores.csv") if row["method"] == "motion"]
    assert [(Path(row["image"]).name, row["frame"]) for row in rows] == [
        (f"z000{z}-t0000", str(t)) for z in (5, 6) for t in range(5)
    ]


def test_a_wrong_choice_of_slices_is_explained(labelled, rendered):
    with pytest.raises(InputError, match="12 slices in each of frames 0 to 5"):
        items(labelled, slices="40:")
    with pytest.raises(InputError, match="Name the result itself"):
        items(labelled / "volumes.ome.zarr")
    with pytest.raises(InputError, match="none was given"):
        items(rendered("epu", 12), axis="x")


def test_numbered_images_become_clips():
    names = ["a/9.png", "a/10.png", "a/11.png", "a/left.png", "c/1.5.png", "c/1.75.png", "d/1.png"]
    names += [
        f"b/cam{n}_{frame}.jpg" for n, frame in ((1, 2), (1, 4), (1, 6), (1, 20), (1, 22), (2, 2))
    ]
    clips = as_clips([File(Path(name)) for name in sorted(names)])
    assert {str(clip.path): [file.stem for file in clip.files] for clip in clips} == {
        "a": ["9", "10", "11"],
        "a/left.png": ["left"],
        "b/cam1_2.jpg": ["cam1_2", "cam1_4", "cam1_6"],
        "b/cam1_20.jpg": ["cam1_20", "cam1_22"],
        "b/cam2_2.jpg": ["cam2_2"],
        "c": ["1.5", "1.75"],
        "d/1.png": ["1"],
    }


def test_idx_files_give_their_images_and_keep_the_test_set_back(tmp_path):
    (data := tmp_path / "data").mkdir()
    images = np.random.default_rng(0).integers(256, size=(30, 16, 20), dtype=np.uint8)
    for name, part in {"train": range(24), "t10k": range(24, 30)}.items():
        content = struct.pack(">4I", 0x803, len(part), 16, 20) + images[part].tobytes()
        (data / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
        labels = struct.pack(">2I", 0x801, len(part)) + bytes(n % 3 for n in part)
        (data / f"{name}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    last = items(data)[5]
    assert (last.path.name, last.label) == ("t10k-00005", "2")
    np.testing.assert_array_equal(np.asarray(last.source.image().picture)[..., 1], images[29])
    model = vision.train("hierarchical", data, tmp_path / "model", steps=1, specialist_steps=1)
    vision.evaluate("hierarchical", data, model=model, out=tmp_path / "scores")
    assert [facts(tmp_path / name / "run.json")["used"] for name in ("model", "scores")] == [24, 6]
    (data / "t10k-images-idx3-ubyte").write_bytes(content)
    assert [item.label for item in items(data)[:7]] == list("0120120")
    (data / "t10k-images-idx3-ubyte").write_bytes(content[:16] + images[:6].tobytes())
    with pytest.raises(InputError, match="would both be called t10k-00000"):
        items(data)
    (data / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(content[:-1]))
    with pytest.raises(InputError, match="damaged, or is not an IDX file"):
        items(data)
