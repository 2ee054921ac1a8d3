"""`surface`, on shapes whose distances are known in closed form."""

import pickle
from unittest import mock

import numpy as np
import pytest
import torch
import trimesh
from pypcd4 import Encoding, PointCloud

import tomo4d
from tests.objects import ball
from tests.scans import manifest
from tests.test_mesh import refined
from tests.test_meshing import closed, read_mesh
from tomo4d.io.shapes import read_shape
from tomo4d.jobs.surface import needs
from tomo4d.kernels.meshing import clouds
from tomo4d.kernels.meshing.level_set import level_set
from tomo4d.models.surface import Architecture, DistanceNet
from tomo4d.settings.surface import SurfaceSettings
from tomo4d.tasks.surface_points import open_source, oriented_points

RING, TUBE, MIDDLE = 0.7, 0.25, np.array([500.0, -20.0, 3.0])
QUICK = {"steps": 200, "width": 32, "layers": 3, "resolution": 32}


def to_torus(places):
    return np.hypot(np.hypot(*places[:, :2].T) - RING, places[:, 2]) - TUBE


def torus(count):
    u, v = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, count))
    normals = np.stack([np.cos(u) * np.cos(v), np.sin(u) * np.cos(v), np.sin(v)], axis=1)
    return clouds.Cloud(RING * np.stack([np.cos(u), np.sin(u), 0 * u], 1) + TUBE * normals, normals)


def cloud_of(path, **given):
    settings = SurfaceSettings.checked({"shape": path, "out": "", **given})
    return oriented_points(open_source(settings), settings).cloud


@pytest.fixture
def xyz(tmp_path):
    np.savetxt(tmp_path / "torus.xyz", 10 * torus(400).points + MIDDLE)
    return tmp_path / "torus.xyz"


def test_bare_points_become_a_torus_at_any_resolution(xyz, tmp_path):
    out = tomo4d.surface(xyz, tmp_path / "out", **QUICK, formats="stl")
    coarse = closed(read_mesh(out / "surface.ply"))
    assert coarse.euler_number == 0
    assert abs(to_torus((coarse.vertices - MIDDLE) / 10)).mean() < 0.01
    assert coarse.volume == pytest.approx(2000 * np.pi**2 * RING * TUBE**2, rel=0.05)
    assert pytest.importorskip("pyvista").read(out / "surface.stl").n_cells == len(coarse.faces)

    tomo4d.surface(xyz, out, **QUICK | {"resolution": 64})
    assert len(read_mesh(out / "surface.ply").faces) == pytest.approx(
        4 * len(coarse.faces), rel=0.1
    )
    assert manifest(out)["timings"]["fit"]["reused"] == 1 and not (out / "surface.stl").exists()

    tomo4d.surface(xyz, out, **QUICK, trim=0.8, triangles=3000)
    kept = read_mesh(out / "surface.ply").vertices
    assert np.linalg.norm(kept[:, None] - np.loadtxt(xyz), axis=2).min(axis=1).max() < 0.8
    assert 0.2 * coarse.area < manifest(out)["surface"]["area"] < 0.8 * coarse.area
    tomo4d.surface(renamed := xyz.rename(tmp_path / "other.xyz"), out, **QUICK)
    assert manifest(out)["timings"]["fit"]["reused"] == 1
    np.savetxt(renamed, torus(100).points)
    with pytest.raises(tomo4d.InputError, match="another shape"):
        tomo4d.surface(renamed, out)


def test_a_point_file_is_read_once_and_workers_are_sent_its_whole_path(xyz, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch("tomo4d.tasks.surface_points.read_shape", wraps=read_shape) as reading:
        out = tomo4d.surface(xyz.name, "out", **QUICK)
    assert reading.call_args_list == [mock.call(xyz)]
    settings = SurfaceSettings.checked(manifest(out)["settings"])
    sent = pickle.dumps(open_source(settings))
    assert len(sent) < np.loadtxt(xyz).nbytes / 4
    assert len(oriented_points(pickle.loads(sent), settings).cloud.points) == 400

    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    np.savetxt(xyz.name, torus(100).points)
    with pytest.raises(tomo4d.InputError, match="another shape"):
        tomo4d.surface(xyz.name, out, **QUICK)


def test_one_labelled_object_goes_to_one_file(tmp_path):
    labels = 2 * (ball((24, 24, 44), (11, 12, 11), 10) | ball((24, 24, 44), (9, 13, 33), 7))
    out = refined(tmp_path, labels.astype(np.uint8), pixel_size=2, class_names="air,bead")
    path = tomo4d.surface(out, tmp_path / "bead.obj", label="bead", at="60,20,20", **QUICK)
    bead = trimesh.load_mesh(path)
    assert bead.is_watertight and bead.center_mass == pytest.approx([66, 26, 18], abs=0.3)
    assert bead.volume == pytest.approx(8 * np.count_nonzero(labels[..., 23:]), rel=0.02)
    assert {entry.name for entry in tmp_path.iterdir()} == {"labels.npy", "out", "bead.obj"}
    for given, middle in ({}, [11, 12, 11]), ({"box": "1:,2:,23:"}, [33, 13, 9]):
        points = cloud_of(tmp_path / "labels.npy", label=2, **given).points
        assert points.mean(axis=0) == pytest.approx(middle, abs=0.1)
    for target, given, message in [
        (path, {"label": 2}, "exists already"),
        (out, {"label": 2}, "results of `refine`"),
        (tmp_path / "new", {}, "with --label"),
        (tmp_path / "new", {"label": "pore"}, "no class 'pore'"),
        (tmp_path / "new", {"label": 2, "frame": 3}, "from 0 to 0"),
        (tmp_path / "new", {"label": 5}, "no class '5'"),
        (tmp_path / "new", {"label": 2, "box": ":,:,:1"}, "has the label 2"),
    ]:
        with pytest.raises(tomo4d.InputError, match=message):
            tomo4d.surface(out, target, **given)


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ("waveshaping", lambda x: np.tanh(np.sin(x))),
        ("siren", np.sin),
        ("relu", lambda x: x.clip(0)),
    ],
)
def test_activations_are_the_thesiss(activation, function):
    network, places = DistanceNet(Architecture(activation, 7.0, 8, 1)), torus(5).points
    w = {name: value.numpy() for name, value in network.state_dict().items()}
    hidden = function(7 * (places @ w["hidden.0.weight"].T + w["hidden.0.bias"]))
    expected = hidden @ w["output.weight"][0] + w["output.bias"]
    assert network.distances(places) == pytest.approx(expected, abs=1e-5)
    network(torch.ones(1, 3)).backward()
    assert (network.frequencies.grad is not None) == (activation == "waveshaping")


def test_a_level_set_needs_only_the_cells_near_it():
    asked = []
    mesh = level_set(lambda p: asked.append(len(p)) or to_torus(p), np.array([1, 1, 0.3]), 0.008)
    assert abs(to_torus(mesh.vertices)).max() < 2e-4 and sum(asked) < 0.3 * 251 * 251 * 76
    assert mesh.volume == pytest.approx(2 * np.pi**2 * RING * TUBE**2, rel=1e-3)


@pytest.mark.parametrize("count", [300, 3000])
def test_normals_and_sides_are_found(count, monkeypatch):
    monkeypatch.setattr(clouds, "SUMMED", 1000)
    cloud = torus(count)
    cosines = (clouds.estimate_normals(cloud.points) * cloud.normals).sum(axis=1)
    assert cosines.min() > 0 and cosines.mean() > 0.97
    places = np.random.default_rng(1).uniform(-1, 1, (3000, 3))
    least, true = clouds.least_distances(cloud, places), to_torus(places)
    assert (least * true >= 0).all() and (least != 0).mean() > 0.7
    assert np.quantile(abs(least) - abs(true), 0.99) < 0.05


def test_every_format_gives_the_same_points(tmp_path):
    points, normals = (array.astype(np.float32) for array in torus(200))
    fields = ("x", "y", "z", "normal_x", "normal_y", "normal_z")
    table = np.vstack([np.hstack([points, -normals]), np.full(6, np.nan)])
    for encoding in Encoding.ASCII, Encoding.BINARY_COMPRESSED:
        cloud = PointCloud.from_points(table, fields, [np.float32] * 6)
        cloud.save(tmp_path / f"{encoding.name}.pcd", encoding)
    text = (tmp_path / "ASCII.pcd").read_text()
    (tmp_path / "spaced.pcd").write_text(text.replace("\n", " \n"))
    dots = pytest.importorskip("pyvista").PolyData(points)
    dots.point_data.active_normals = normals
    dots.save(tmp_path / "cloud.ply")
    np.savetxt(tmp_path / "cloud.obj", points, "v %.8f %.8f %.8f")
    order = np.argsort(points[:, 0])
    for path in tmp_path.iterdir():
        cloud = cloud_of(path)
        assert cloud.points == pytest.approx(points[order], abs=1e-6)
        agreement = (cloud.normals * normals[order]).sum(axis=1).mean()
        assert agreement > (0.9 if path.suffix == ".obj" else 0.9999)


@pytest.mark.parametrize("ending", ["stl", "obj", "ply", "glb", "off"])
def test_a_mesh_gives_its_vertices_or_if_too_coarse_its_faces(ending, tmp_path):
    sphere, path = trimesh.creation.icosphere(2), tmp_path / f"shape.{ending}"
    sphere.faces[::3] = sphere.faces[::3, ::-1]
    sphere.export(path)
    cloud = cloud_of(path)
    assert len(cloud.points) == 162 and cloud.normals == pytest.approx(cloud.points, abs=0.03)
    trimesh.creation.box().export(path)
    assert np.sum(np.multiply(*cloud_of(path)), axis=1) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("heading", "line", "has_normals"),
    [
        ("", "{x} {y}   {z}\n", False),
        ("30\r\n", "{x}\t{y}\t{z}\t255\t0\t0\r\n", False),
        ("\ufeffScan 3 of 12\n\n//X,Y,Z,Nx,Ny,Nz\n", "{x},{y},{z},{a},{b},{c},\n,,,\n", True),
        ("Name;Z (mm);Y (mm);X (mm)\n", "p;{Z};{Y};{X}\n", False),
        (",0,1,2\n", "{n},{x},{y},{z}\n", False),
        ("# 1 2 3\n# x y z\n", "{X} {Y} {Z}\n", False),
        ("", '"{X}","{Y}","{Z}"\n', False),
        ("", "{n}, {x}, {y}, {z}, 9, 9, 9, {a}, {b}, {c} # fine\n", True),
    ],
)
def test_text_as_people_save_it(heading, line, has_normals, tmp_path):
    points, normals = torus(30)
    for n, row in enumerate(np.hstack([points, normals])):
        commas = {
            axis: str(value).replace(".", ",") for axis, value in zip("XYZ", row, strict=False)
        }
        heading += line.format(n=n, **dict(zip("xyzabc", row, strict=True)), **commas)
    (tmp_path / "points.csv").write_bytes(heading.encode())
    shape = read_shape(tmp_path / "points.csv")
    assert np.array_equal(shape.points, points)
    assert np.array_equal(shape.normals, normals if has_normals else None)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xyz", b"", "holds no points"),
        ("a.xyz", b"1 2 3\n4 5 6\n7 8\n", "Line 3"),
        ("a.csv", b"x,y,z\nn/a,2,3\n4,5,6\n", "Line 2"),
        ("a.xyz", "1 2 3\n".encode("utf-16"), "not UTF-8"),
        ("a.xyz", b"1 2 3\n" * 50, "1 different points"),
        ("a.xyz", b"".join(b"%d %d 4\n" % (n, n * n) for n in range(30)), "in a plane"),
        ("a.ply", b"ply\nformat", "cannot be read as PLY"),
        ("a.pcd", b"VERSION 0.7\n", "cannot be read as PCD"),
        ("a.stl", b"solid", "0 different points"),
        ("a.las", b"LASF", "is not a PLY"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_made(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tomo4d.InputError, match=message):
        tomo4d.surface(tmp_path / name, tmp_path / "out")
    with pytest.raises(tomo4d.InputError, match=message):
        needs(SurfaceSettings(shape=str(tmp_path / name), out=str(tmp_path / "out")))
    assert not (tmp_path / "out").exists()
