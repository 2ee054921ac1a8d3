"""`mesh`, as other programs read what it writes."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import tomo4d
from tests.objects import ball
from tests.scans import manifest
from tests.test_meshing import closed, read_mesh
from tomo4d.cli.program import cli
from tomo4d.io.store import Image, attributes_of
from tomo4d.io.workspace import Workspace
from tomo4d.tasks import mesh as stage

SHAPE, RADIUS, VOXEL = (100, 48, 56), 18, 2.5
CENTRE = np.array([62.3, 22.6, 30.1])  # Slabs are 64 deep.
NAMES = ["air", '=../<a & "b">', "bead"]


def refined(folder, labels, **settings):
    np.save(folder / "labels.npy", labels)
    return tomo4d.refine(folder / "labels.npy", folder / "out", refine="none", **settings)


def rows(out, value):
    return [row for row in manifest(out)["meshed"]["meshes"] if row["class"] == value]


def written(out):
    return {p.relative_to(out).as_posix() for p in (out / "meshes").rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def spheres(tmp_path_factory):
    """Class 3 is a sphere across two slabs. Class 7, half a sphere on the border, comes later."""
    labels = np.stack([3 * ball(SHAPE, CENTRE, RADIUS)] * 2).astype(np.uint8)
    labels[1][ball(SHAPE, (-0.5, 20, 25), 12)] = 7
    return refined(tmp_path_factory.mktemp("spheres"), labels, pixel_size=VOXEL, class_names=NAMES)


@pytest.fixture
def out(spheres, tmp_path):
    return shutil.copytree(spheres, tmp_path / "out")


def test_a_sphere_across_slabs_and_one_on_the_border(spheres):
    assert CENTRE[0] - RADIUS < manifest(spheres)["grid"]["slab_depth"] < CENTRE[0] + RADIUS
    whole, half = (closed(read_mesh(spheres / rows(spheres, v)[1]["ply"])) for v in (3, 7))
    assert whole.euler_number == half.euler_number == 2
    assert whole.volume == pytest.approx(4 / 3 * np.pi * (VOXEL * RADIUS) ** 3, rel=0.01)
    assert whole.area == pytest.approx(4 * np.pi * (VOXEL * RADIUS) ** 2, rel=0.02)
    assert whole.center_mass == pytest.approx(VOXEL * CENTRE[::-1], abs=0.05 * VOXEL)
    assert half.volume == pytest.approx(2 / 3 * np.pi * (VOXEL * 12) ** 3, rel=0.02)
    assert half.area == pytest.approx(3 * np.pi * (VOXEL * 12) ** 2, rel=0.02)
    assert half.bounds[0, 2] == -VOXEL / 2
    total = sum(rows(spheres, value)[1]["volume"] for value in (0, 3, 7))
    assert total == pytest.approx(np.prod(SHAPE) * VOXEL**3)


def test_by_default_an_eighth_of_the_triangles_gives_the_same_shape(out):
    reduced = rows(out, 3)[0]
    full = rows(tomo4d.mesh(out, reduce=1), 3)[0]
    assert reduced["triangles"] == pytest.approx(full["triangles"] / 8, abs=2)
    assert reduced["volume"] == pytest.approx(full["volume"], rel=1e-6)
    assert reduced["area"] == pytest.approx(full["area"], rel=0.002)


def test_reducing_leaves_many_small_pores_round(tmp_path):
    pores = np.tile(ball((10, 10, 10), (4.3, 4.6, 4.4), 3.2), (3, 3, 3)).astype(np.uint8)
    out = refined(tmp_path, pores)
    (reduced,) = rows(out, 1)
    (full,) = rows(tomo4d.mesh(out, reduce=1), 1)
    assert (reduced["triangles"], reduced["left_out"]) == (27 * 200, 0)
    assert reduced["area"] == pytest.approx(full["area"], rel=0.005)


def test_vtk_opens_every_format_and_the_time_series(out):
    tomo4d.mesh(out, formats="STL,obj,glTF,vtp", only="3,bead", triangles=2000, reduce=1)
    row = rows(out, 3)[0]
    assert row["ply"] == "meshes/class3-a-b/class3-a-b_0000.ply"
    for ending in ".ply", ".stl", ".obj", ".glb", ".vtp":
        read = pytest.importorskip("pyvista").read((out / row["ply"]).with_suffix(ending))
        if ending == ".glb":  # in metres, with Y up where z points down
            read = read.combine().extract_surface(algorithm=None)
            read.points = 1e6 * read.points[:, [0, 2, 1]] * [1, 1, -1]
        assert read.n_cells == row["triangles"] == 2000 and read.clean().n_open_edges == 0
        assert (read.volume, read.area) == pytest.approx((row["volume"], row["area"]), rel=1e-5)
        assert read.center == pytest.approx(VOXEL * CENTRE[::-1], abs=VOXEL / 2)
        if ending in (".ply", ".vtp"):
            outward = read.points - VOXEL * CENTRE[::-1]
            assert (read["Normals"] * outward).sum(axis=1).min() > 0.9 * VOXEL * RADIUS
    series, cells = pytest.importorskip("pyvista").PVDReader(out / "meshes/class7-bead.pvd"), []
    for time in series.time_values:
        series.set_active_time_value(time)
        cells.append(series.read()[0].n_cells)
    assert cells == [0, 2000] and rows(out, 7)[0]["ply"] is None


def test_meshes_lie_on_the_images_at_their_real_times(tmp_path):
    """Whatever the voxels' sides, the origin and the pyramid's level."""
    blob = ball((20, 30, 40), (8.4, 12.2, 27.7), 7)
    out = refined(tmp_path, np.stack([7 * blob + 3 * ~blob * (t > 0) for t in range(3)]))
    Workspace(out).write_manifest(manifest(out) | {"times": [0, 60, 125.5]})
    path = out / "volumes.ome.zarr/labels/refined"
    image = Image.at(path, manifest(out)["grid"]["slab_depth"])
    image = replace(image, scale=(60, 5, 2, 3), origin=(0, 100, -40, 7))
    image.create({"classes": attributes_of(path)["tomo4d"]["classes"]})
    for level, dataset in enumerate(attributes_of(path)["ome"]["multiscales"][0]["datasets"]):
        scale, origin = (np.array(s[s["type"]][1:]) for s in dataset["coordinateTransformations"])
        voxels = origin + scale * np.argwhere(image.read(2, level=level) == 7)
        tomo4d.mesh(out, only=[7], bin=2**level)
        shape = closed(read_mesh(out / rows(out, 7)[2]["ply"]))
        assert shape.center_mass[::-1] == pytest.approx(voxels.mean(axis=0), abs=0.2)
        assert shape.volume == pytest.approx(len(voxels) * scale.prod(), rel=1e-4)
    assert level == 1
    assert pytest.importorskip("pyvista").PVDReader(out / "meshes/class7.pvd").time_values == [
        0,
        60,
        125.5,
    ]


def test_a_rerun_keeps_the_options_and_only_what_they_ask_for(tmp_path):
    labels = ball((12, 12, 12), (6, 6, 6), 4).astype(np.uint8)
    out = refined(tmp_path, labels)
    own = out / "meshes/class0/class0_0000.stl"
    own.write_text("mine")
    with pytest.raises(tomo4d.InputError, match="is not replaced"):
        tomo4d.mesh(out, formats="stl")
    tomo4d.mesh(out, formats="stl", only="1")
    tomo4d.refine(tmp_path / "labels.npy", out, refine="none")
    ours = {"meshes/class1/class1_0000.ply", "meshes/class1/class1_0000.stl"}
    assert written(out) == ours | {"meshes/class0/class0_0000.stl"} and own.read_text() == "mine"
    assert set(manifest(out)["meshed"]["files"]) == ours
    assert manifest(out)["timings"]["mesh"]["reused"] == 1

    (out / "meshes/class1/class1_0000.ply").unlink()
    own.unlink()
    refined(tmp_path, labels, class_names="air,bead")
    assert written(out) == {name.replace("class1", "class1-bead") for name in ours}
    tomo4d.mesh(out, formats="stl", only="bead")
    refined(tmp_path, labels, class_names="air,ball")
    assert written(out) == {name.replace("class1", "class1-ball") for name in ours}


def test_a_series_has_the_times_that_measure_was_given(tmp_path):
    out = refined(tmp_path, np.stack([ball((12, 12, 12), (6, 6, 6), 4)] * 3).astype(np.uint8))
    tomo4d.mesh(tomo4d.measure(out, frame_seconds=2.5))
    assert pytest.importorskip("pyvista").get_reader(out / "meshes/class1.pvd").time_values == [
        0,
        2.5,
        5,
    ]


def test_noise_stays_within_the_budget(tmp_path, monkeypatch):
    labels = (np.random.default_rng(0).random((32, 32, 32)) < 0.5).astype(np.uint8)
    out = refined(tmp_path, labels)
    tomo4d.mesh(out, triangles=3000)
    for row in manifest(out)["meshed"]["meshes"]:
        assert row["bin"] > 1 and len(closed(read_mesh(out / row["ply"])).faces) <= 3000
        assert row["volume"] == pytest.approx(labels.size / 2, rel=0.15)
    assert any("voxels up to" in note for note in manifest(out)["notes"])
    with pytest.raises(tomo4d.InputError, match="Raise --triangles or --bin"):
        tomo4d.mesh(out, triangles=3000, bin=1)
    monkeypatch.setattr(stage, "MOST_TRIANGLES", 10_000)
    with pytest.raises(tomo4d.InputError, match="over 10,000 triangles"):
        tomo4d.mesh(out, bin=1)


def test_a_kept_bin_never_stops_a_later_run(tmp_path):
    series, out = tmp_path / "step-*.npy", tmp_path / "out"
    np.save(tmp_path / "step-0.npy", ball((16, 16, 16), (8, 8, 8), 5))
    tomo4d.mesh(tomo4d.refine(series, out, refine="none"), bin=1, triangles=500)
    np.save(tmp_path / "step-1.npy", np.random.default_rng(0).random((16, 16, 16)) < 0.5)
    _, noisy = rows(tomo4d.refine(series, out, refine="none"), 1)
    assert noisy["bin"] > 1 and noisy["triangles"] <= 500


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--only", "pore"], "no class 'pore'"), (["--formats", "dxf"], "--formats cannot be 'dxf'")],
)
def test_bad_options_leave_the_meshes_alone(spheres, options, message):
    before = written(spheres)
    result = CliRunner().invoke(cli, ["mesh", str(spheres), *options])
    assert message in str(result.exception) and written(spheres) == before
