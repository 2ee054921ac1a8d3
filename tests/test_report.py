"""report.html in a real browser that has no network, and its size for runs of any size."""

import base64
import io
import json
import re
import shutil
import subprocess
import sys
import zlib
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy import ndimage

import tomo4d
from tests.browsing import chromium, figure, saved, settled
from tests.scans import DATA, manifest, needs_data, stored, write_nxtomo
from tomo4d.io.store import Image
from tomo4d.io.tables import read_table
from tomo4d.report import page as report_page
from tomo4d.report.colours import class_colour
from tomo4d.report.sampling import sample

LABELS, SVG = "volumes.ome.zarr/labels", "{http://www.w3.org/2000/svg}"
WITHOUT_WEBGL = """
    const real = HTMLCanvasElement.prototype.getContext;
    HTMLCanvasElement.prototype.getContext = function (kind) {
        return kind === "2d" ? real.call(this, kind) : null;
    };
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def opened(browser, tmp_path):
    """It opens a lone copy of an OUT's report, and fails on any error or request."""
    context, faults = browser.new_context(offline=True), []

    def open_report(out, width=1280, webgl=False):
        alone, page = shutil.copy(out / "report.html", tmp_path / "sent.html"), context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        if not webgl:  # It is slow without a GPU, and the page must do without it too.
            page.add_init_script(WITHOUT_WEBGL)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        own = "data:", "blob:", alone.as_uri()
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(alone.as_uri())
        return settled(page)

    yield open_report
    context.close()
    assert not faults


def pixels(found):
    url = found.locator("canvas").evaluate("canvas => canvas.toDataURL()")
    return np.array(PIL.Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))))[..., :3]


def data(html):
    return json.loads(re.search(r'id="data">(.*?)</script>', html, re.DOTALL)[1])


def sections(page):
    return page.locator("h2").all_inner_texts()


def test_the_slider_and_the_overlay_show_what_is_stored(opened, labelled):
    page, palette = opened(labelled), np.array([class_colour(index) for index in range(4)])
    low, high = data((labelled / "report.html").read_text())["window"]
    volumes, offsets = stored(labelled), np.arange(96) - 47.5
    scanned = np.broadcast_to(np.hypot(offsets, offsets[:, None]) < 48, volumes.shape[1:])
    before, after = (stored(labelled, f"{LABELS}/{name}") for name in ("segmentation", "refined"))
    page.get_by_label("Label opacity").fill("100")
    menu = page.locator("#slices select")
    busiest = (after != after[0]).any(axis=0).sum(axis=(1, 2)).argmax()
    cuts = {f"Row {busiest}, which changes most": np.s_[busiest]}
    for t, (name, cut) in enumerate(
        (cuts | {"Upright, through the middle": np.s_[:, 48]}).items(), 2
    ):
        menu.select_option(label=name)
        page.get_by_label("Time point", exact=True).fill(str(t))
        assert page.locator("#time output").inner_text() == f"Time point {t}, {6 * t} s"
        grey = 255 * ((volumes[t][cut] - low) / (high - low)).clip(0, 1)
        under = pixels(figure(page, "slices", "Volume"))
        assert abs(under[..., 0] - grey).max() <= 1
        for title, labels in ("Before", before), ("After", after):
            expected = np.where(scanned[cut][..., None], palette[labels[t][cut]], under)
            assert np.array_equal(pixels(figure(page, "slices", title)), expected)

    menu.select_option(index=0)
    t = int((before != after)[:, busiest].sum(axis=(1, 2)).argmax())
    page.get_by_label("Time point", exact=True).fill(str(t))
    page.get_by_label("Mark what refinement changed").check()
    page.locator("#slices").get_by_label("metal").uncheck()
    shown, changed = pixels(figure(page, "slices", "After")), (before != after)[t, busiest]
    assert changed.any()
    assert np.array_equal((shown == (255, 230, 0)).all(axis=2), changed)
    bare = (after[t, busiest] == 1) & ~changed
    assert np.array_equal(shown[bare], pixels(figure(page, "slices", "Volume"))[bare])

    page.get_by_role("button", name="Play").click()
    page.locator("#time output", has_text=f"Time point {(t + 1) % 6}").wait_for()
    page.get_by_role("button", name="Pause").click()


def test_saved_figures_stand_alone_and_are_true_to_the_table(opened, labelled):
    page = opened(labelled)
    rows = [row for row in read_table(labelled / "tables/classes.csv") if row["name"] == "pore"]
    page.get_by_label("Quantity").select_option(label="Share of the sample")
    chart = figure(page, "curves", "pore")
    drawing = ElementTree.parse(saved(page, chart, "SVG"))
    texts = list(drawing.iter(f"{SVG}text"))
    assert {"pore", "Time (s)", "Share of the sample (%)"} <= {node.text for node in texts}
    # Read the points off the picture by its own ticks, as a reader of the paper would.
    ticks = [
        (float(node.get("y")) - 4, float(node.text))
        for node in texts
        if node.get("text-anchor") == "end" and node.text
    ]
    heights = [float(dot.get("cy")) for dot in drawing.iter(f"{SVG}circle")]
    read = np.polyval(np.polyfit(*np.transpose(ticks), 1), heights)
    assert read == pytest.approx([100 * row["fraction"] for row in rows], abs=0.002)
    assert drawing.find(f"{SVG}path[@class='band']") is not None
    chart.locator("svg").click(position={"x": 60, "y": 100})
    assert page.locator("#time output").inner_text() == "Time point 0, 0 s"

    page.get_by_label("Label opacity").fill("100")
    picture = np.array(PIL.Image.open(saved(page, figure(page, "slices", "After"), "PNG")))
    metal = (pixels(figure(page, "slices", "After")) == class_colour(1)).all(axis=2).mean()
    found = np.sum((picture[..., :3] == class_colour(1)).all(axis=2)) / (2100 * 380 / 392) ** 2
    assert (picture.shape[1], found) == (2100, pytest.approx(metal, rel=0.02))

    page.get_by_label("Objects of").select_option(label="pore")
    page.get_by_label("Time point", exact=True).fill("5")
    said = figure(page, "objects", "pore: sizes").locator("svg").text_content()
    assert sum(map(int, re.search(r"(\d+) whole(\d+) cut", said).groups())) == rows[5]["objects"]


def test_the_3d_view_has_true_size_and_handedness(opened, tmp_path):
    z, y, x = np.ogrid[:40, :40, :40]
    balls = [(z - 12) ** 2 + (y - 12) ** 2 + (x - 26) ** 2 < radius**2 for radius in (5, 9)]
    np.save(tmp_path / "l.npy", np.array(balls, "u1"))
    out = tomo4d.refine(tmp_path / "l.npy", tmp_path / "out", refine="none", pixel_size=2)
    page = opened(out, 600, webgl=True)
    view = figure(page, "solid", "3D")
    view.locator(".stage").focus()

    def ball():
        """Its radius by the scale bar, in µm, and its way from the middle as (down, right)."""
        settled(page).evaluate("new Promise(r => requestAnimationFrame(() => setTimeout(r)))")
        found = pixels(figure(page, "solid", "3D"))[..., 0] < 200
        bar, drawing = view.locator("rect[height='3']"), view.locator("svg")
        assert "20 µm" in drawing.text_content()
        zoom = found.shape[1] / float(drawing.get_attribute("viewBox").split()[2])
        per_um = zoom * float(bar.get_attribute("width")) / 20
        place = np.argwhere(found).mean(axis=0) - np.array(found.shape) / 2 if found.any() else 0
        return np.sqrt(found.sum() / np.pi) / per_um, place / per_um

    small, large = 2 * np.cbrt(np.sum(balls, axis=(1, 2, 3)) * 3 / (4 * np.pi))
    assert ball()[0] == pytest.approx(large, rel=0.03)
    for key in ["ArrowLeft"] * 5 + ["ArrowUp"] * 6:  # to look along y, with x to the right
        page.keyboard.press(key)
    assert ball()[1] == pytest.approx([-15, 13], abs=0.5)
    box = view.locator("svg").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 100, box["y"] + 300)  # to look from above, at the slices as stored
    page.mouse.up()
    page.get_by_label("Time point", exact=True).fill("0")
    radius, place = ball()
    assert (radius, *place) == pytest.approx((small, -15, 13), abs=0.5)
    assert ElementTree.parse(saved(page, view, "SVG")).find(f"{SVG}image") is not None
    page.get_by_label("Cut open").fill("50")
    assert ball()[0] == 0
    page.get_by_label("Cut open").fill("0")
    page.locator("#solid").get_by_label("class 1").select_option("hidden")
    assert ball()[0] == 0


def test_text_stays_text_and_folders_stay_private(opened, labelled_copy, pin, tmp_path):
    """It leaves screenshots in its temporary folder."""
    names = [
        "</script><script>alert(1)//",
        "<img src=http://a.invalid/ onerror=alert(2)>",
        "a&\x01",
        "é" * 300,
    ]
    record = manifest(labelled_copy)
    for item, name in zip(record["classes"], names, strict=True):
        item["name"] = name
    record["warnings"] = [f"{pin / 'series.nxs'} is <b>odd</b>"]
    record |= {"misfit": [0.01, 0.011, None, 0.05, 0.01, 0.01], "noise": [0.008] * 6}
    (labelled_copy / "run.json").write_text(json.dumps(record))
    tomo4d.report(labelled_copy, title="<!--{{ 7 * 7 }}", window="0,3")
    html = (labelled_copy / "report.html").read_text()
    assert not any(part in html for part in (str(pin.parent), f"{pin.name}/"))
    assert data(html)["window"] == [0, 3]
    page = opened(labelled_copy)
    assert "needs WebGL 2" in page.locator("#solid").inner_text()
    for width in 1280, 360:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        page.screenshot(path=tmp_path / f"{width}.png")
    assert page.locator("h1").inner_text() == "<!--{{ 7 * 7 }}"
    assert page.locator("header .warning").inner_text() == "series.nxs is <b>odd</b>"
    assert page.locator("img, b").count() == 0
    assert "within 1 to 5%" in page.locator("#quality .warning").inner_text()
    drawing = ElementTree.parse(saved(page, figure(page, "slices", "After"), "SVG"))
    assert {names[0], "a& "} <= {node.text for node in drawing.iter(f"{SVG}text")}
    assert "doi:10.1038/s41598-021-02466-x" in page.locator("#methods").inner_text()


def test_a_plain_scan_gets_a_plain_page_without_heavy_imports(opened, tmp_path):
    scan, out = write_nxtomo(tmp_path / "s.nxs"), tmp_path / "out"
    page = opened(tomo4d.reconstruct(scan, out, rows="0:2", dtype="uint16", center=63.5))
    assert sections(page) == ["Slices", "Quality checks", "Methods", "Settings"]
    assert page.locator("#time").is_hidden()
    shown = pixels(figure(page, "slices", "Volume"))[..., 0]
    assert np.corrcoef(shown.ravel(), stored(out)[0, 1].ravel())[0, 1] > 0.999
    assert "20 px" in figure(page, "slices", "Volume").text_content()
    assert "filtered backprojection" in page.locator("#methods").inner_text()
    heavy = "matplotlib", "tensorstore", "xarray", "pandas", "torch", "trimesh", "zarr"
    script = f"import sys, tomo4d; tomo4d.report({str(out)!r}); assert not set({heavy}) & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("levels", ["all", "ends", "coarsest"])
def test_every_image_gives_the_same_voxels_whatever_levels_it_has(tmp_path, levels):
    shape = 1, 19, 1030, 70
    image = Image(
        tmp_path / "i", shape, 16, (1,) * 4, (0,) * 4, (None,) * 2, "uint8", levels=levels
    )
    image.create({})
    volume = np.random.default_rng(0).integers(255, size=shape[1:], dtype="u1")
    for index, slab in enumerate(image.slabs):
        image.write_slab(0, index, list(image.pyramid(volume[slab])))
    if levels == "coarsest":
        volume = volume[np.ix_(*(np.arange(side) // 4 * 4 for side in shape[1:]))]
    for step in 1, 2, 4, 8:
        found = sample(image, 0, np.s_[8:, :, 16:61], step)
        assert np.array_equal(found, volume[8::step, ::step, 16:61:step])


def test_noise_that_cannot_be_compressed_stays_under_20_mb(labelled_copy, monkeypatch):
    """A full-size run of 2,000 time points and 64 classes, whose every voxel is random."""
    record, count, random = manifest(labelled_copy), 2000, np.random.default_rng(0)
    record["grid"]["shape"] = [count, 2160, 3072, 3072]
    record["classes"] = [{"value": value, "name": f"class {value}"} for value in range(64)]
    for name in "center", "center_error", "center_sure", "reference_match", "drift", "projections":
        record[name] = record[name][:1] * count
    record |= {name: record[name][:1] * count for name in ("misfit", "noise")}
    record |= {"frames": list(range(count)), "times": None, "notes": ["x" * 5000] * 5000}
    record["field"] |= {"shape": [3072, 3072], "center": [1535.5, 1535.5], "radius": 1536}
    shutil.rmtree(labelled_copy / "tables")
    real, read = Image.at, []

    def enlarged(path, depth):
        image = real(path, depth)
        return Image(
            **vars(image) | {"shape": (count if image.shape[0] > 1 else 1, 2160, 3072, 3072)}
        )

    def noise(image, t, box, level=0):
        sides = -(-np.array(image.shape[1:]) // image.shrinks[level])
        shape = [len(range(side)[part]) for side, part in zip(sides, box, strict=True)]
        read.append(np.prod(shape))
        return random.integers(64, size=shape, dtype="u1").astype(image.dtype)

    monkeypatch.setattr(Image, "at", enlarged)
    monkeypatch.setattr(Image, "read_box", noise)
    html = report_page.render_report(labelled_copy, record)
    assert len(html.encode()) < 17e6  # The rest is for the charts.
    assert max(read) < 5e6
    assert {0, count - 1} <= set(data(html)["slices"]["shown"])


@needs_data
def test_the_real_foam_goes_from_tiffs_to_bubbles_meshes_and_a_report(opened, tmp_path):
    files = [tmp_path / f"Raw_00{number}.tiff" for number in (1, 2)]
    for file in files:
        tifffile.imwrite(
            file, tifffile.imread(DATA / "tomo_4d/liquid_foam" / file.name)[:40, :48, :48]
        )
    out = tomo4d.segment(files, tmp_path / "out", classes=2, class_names="bubble,liquid", steps=40)
    page = opened(tomo4d.measure(out, split="bubble", sample="all"))
    assert sections(page)[:4] == ["Slices", "Curves", "Objects", "3D view"]
    # Bubbles have dark cores that do not touch, however the films between them are labelled.
    threshold = pytest.importorskip("skimage.filters").threshold_otsu
    grey = tifffile.imread(files[-1])
    cores = ndimage.label(ndimage.distance_transform_edt(grey < threshold(grey)) > 3.5)[1]
    said = figure(page, "objects", "bubble: sizes").locator("svg").text_content()
    assert 0.7 < sum(map(int, re.search(r"(\d+) whole(\d+) cut", said).groups())) / cores < 2
    solid = data((out / "report.html").read_text())["solid"]
    shown = np.frombuffer(zlib.decompress(base64.b64decode(solid["volumes"][-1])), "u1")
    assert np.mean(shown == (grey > threshold(grey)).ravel()) > 0.93
    assert len(list(out.glob("meshes/*/*.ply"))) == 4
