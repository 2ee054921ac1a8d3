"""Images, sheets and folders as people really save them."""

import json
import shutil
import unicodedata
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

from tomo4d import InputError, vision
from tomo4d.io.vision.finding import output_names
from tomo4d.io.vision.images import read_depth, read_image
from tomo4d.io.vision.sheets import read_sheet

GREY = np.add.outer(np.arange(24) * 4, np.arange(32) * 5).astype(np.uint8)


def facts(path):
    return json.loads(path.read_text())


def write_video(path, pictures):
    lossless = {"codec": "png", "pix_fmt_out": "rgb24"}
    writer = imageio_ffmpeg.write_frames(path, pictures[0].size, fps=10, **lossless)
    writer.send(None)
    for picture in pictures:
        writer.send(picture.tobytes())
    writer.close()


def turned(path):
    tags = Image.Exif()
    tags[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(path, exif=tags, quality=98)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("turned.JPG", turned),
        ("palette.png", Image.fromarray(GREY).convert("P").save),
        ("alpha.png", Image.fromarray(GREY).convert("RGBA").save),
        ("cmyk.jpg", Image.fromarray(GREY).convert("CMYK").save),
        ("16.png", Image.fromarray(GREY.astype(np.uint16) * 257).save),
        ("12.tif", Image.fromarray(GREY.astype(np.uint16) * 16).save),
        ("float.tiff", Image.fromarray(GREY / np.float32(255)).save),
    ],
)
def test_every_kind_of_image_gives_the_same_picture(tmp_path, name, save):
    save(tmp_path / name)
    assert np.abs(np.asarray(read_image(tmp_path / name).picture, int) - GREY[..., None]).max() <= 3


def test_depth_keeps_its_numbers(tmp_path):
    depth = GREY.astype(np.uint16) * 20
    Image.fromarray(depth).save(tmp_path / "a.png")
    np.save(tmp_path / "b.npy", depth)
    for top in 5000, 65535:
        (tmp_path / f"{top}.pgm").write_bytes(
            b"P5 32 24 %d\n" % top + depth.astype(">u2").tobytes()
        )
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_depth(path, (24, 32)), np.where(depth, depth, np.nan))
    with pytest.raises(InputError, match="32 × 24, but its image is 64 × 48"):
        read_depth(tmp_path / "a.png", (48, 64))


@pytest.mark.parametrize(
    "text",
    [
        "image,x,y\n007.png,1.5,2\nb.png,3,4\n",
        "\ufeffMy marks, May\r\n\r\nImage;X;Y;\r\n7;1,5;2;\r\n;;;\r\nB.PNG;3;4;\r\n",
        'y\tFile name\tx\n2\t"cats\\007.png"\t1.5\n# later\n4\tb\t3\n',
        'sep=,\n"image", "x", "y"\n007.png, "1,5", 2\nimage,x,y\nb.png, 3, 4',
    ],
)
def test_a_sheet_reads_alike_however_it_is_saved(tmp_path, text):
    (tmp_path / "marks.csv").write_text(text, newline="")
    sheet, images = read_sheet(tmp_path / "marks.csv"), [Path("/cats/007.png"), Path("/b.png")]
    assert [sheet.numbers(name).tolist() for name in "xy"] == [[1.5, 3], [2, 4]]
    assert sheet.rows_of(images) == ({images[0]: [0], images[1]: [1]}, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.png,1\n", "no line of headings"),
        ("image,y\na.png,1\n", "no column x"),
        ("image,x\n\na.png,ten\n", "line 3: x is 'ten'"),
        ('image,x\na.png,"1,234"\n', "thousands separator"),
        ("image,x\na.png,1,5\n", "more cells than headings"),
    ],
)
def test_an_unclear_sheet_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "marks.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_sheet(tmp_path / "marks.csv").numbers("x")


def test_no_two_inputs_share_an_output():
    paths = ["/a/1.png", "/b/1.png", "/a/x.png", "/a/X.jpg", "/a/run.png", "/a/y.png", "/a/a-1.png"]
    names = output_names(list(map(Path, paths)), {"run"})
    assert names == ["a-1-again", "b-1", "x-png", "X-jpg", "run-png", "y", "a-1"]


@pytest.mark.parametrize("seed", range(5))
def test_no_input_is_written_over_anothers_map(seed):
    random = np.random.default_rng(seed)
    parts = ["a", "A", "run", ".entropy", ".Clusters", "-png", "-again", "é", "e\u0301"]
    stems = ["a" + "".join(random.choice(parts, random.integers(3))) for _ in range(200)]
    paths = {
        Path("/", random.choice(["a", "b"]), s + random.choice([".png", ".jpg"])) for s in stems
    }
    names = output_names(sorted(paths), {"run"}, ["entropy", "clusters"])
    files = [name + end for name in names for end in (".png", ".entropy.png", ".clusters.png")]
    assert len({unicodedata.normalize("NFC", file).lower() for file in files}) == 3 * len(paths)


@pytest.fixture
def walk(rendered, tmp_path):
    return shutil.copytree(rendered("obstacles", 4), tmp_path / "walk")


def test_a_batch_goes_on_past_bad_files_and_leaves_its_inputs_alone(walk):
    (walk / "color/0001.png").write_bytes((walk / "color/0001.png").read_bytes()[:500])
    (walk / "depth/0002.png").unlink()
    (walk / "color/0003.png").rename(walk / "color/0003.PNG")
    for stray in "notes.txt", "._0000.png", "Thumbs.db":
        (walk / "color" / stray).write_text("stray")
    before = {path: path.read_bytes() for path in walk.rglob("*.*")}
    for _ in range(2):  # The results are not taken for inputs.
        out = vision.predict("obstacles", walk, walk / "out")
    assert {path.name for path in out.glob("*.png")} == {"0000.png", "0003.png"}
    record = facts(out / "run.json")
    assert [Path(path).stem for path in record["skipped"]] == ["0001", "0002"]
    assert record["timings"]["predict"]["reused"] == 1
    assert (
        Image.open(out / "0000.png").size == Image.open(out / "0000.overlay.jpg").size == (64, 48)
    )
    with pytest.raises(InputError, match="could be overwritten"):
        vision.predict("obstacles", walk / "color", walk / "color")
    with pytest.raises(InputError, match="results of `vision obstacles predict`"):
        vision.evaluate("obstacles", walk, out=out)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_depth_units_and_the_image_size_are_never_guessed(walk, tmp_path):
    expected = facts(vision.predict("obstacles", walk, tmp_path / "out") / "0000.json")
    camera = facts(walk / "intrinsics.json")
    del camera["depth_units_per_metre"]
    (walk / "intrinsics.json").write_text(json.dumps(camera))
    with pytest.raises(InputError, match="--depth-units"):
        vision.predict("obstacles", walk, tmp_path / "out")
    out = vision.predict("obstacles", walk, tmp_path / "out", depth_units=1000)
    assert facts(out / "0000.json") == expected
    (walk / "intrinsics.json").write_text(json.dumps(camera | {"cx": 320, "cy": 240}))
    with pytest.raises(InputError, match="64 × 48, but the camera file is for about 640 × 480"):
        vision.predict("obstacles", walk, tmp_path / "out", depth_units=1000)


def test_a_video_gives_what_its_frames_do(walk, tmp_path):
    write_video(tmp_path / "walk.AVI", [Image.open(p) for p in sorted(walk.glob("color/*"))])
    (tmp_path / "broken.mp4").write_text("no video")
    given = {"depth": walk / "depth/*.png", "camera": walk / "intrinsics.json"}
    out = vision.predict("obstacles", tmp_path / "walk.AVI", tmp_path / "v", frames="1::2", **given)
    stills, frames = (
        vision.predict("obstacles", walk, tmp_path / "s"),
        facts(out / "walk.json")["frames"],
    )
    assert [(each["frame"], each["time_s"]) for each in frames] == [(1, 0.1), (3, 0.3)]
    assert frames[1]["obstacles"] == facts(stills / "0003.json")["obstacles"]
    assert (out / "walk.frames/000003.png").read_bytes() == (stills / "0003.png").read_bytes()
    assert (out / "walk.png").read_bytes() == (stills / "0001.png").read_bytes()
    with pytest.raises(InputError, match="not a video"):
        vision.predict("obstacles", tmp_path / "broken.mp4", tmp_path / "v", **given)
