"""The meshing kernels, against closed forms, trimesh and SciPy."""

import numpy as np
import pytest
import trimesh
from scipy import ndimage
from skimage.measure import marching_cubes

from tests.objects import ball
from tomo4d.kernels.meshing.cubes import TooManyTrianglesError, trace
from tomo4d.kernels.meshing.decimation import decimate, largest_shells
from tomo4d.kernels.meshing.geometry import Mesh
from tomo4d.kernels.meshing.masks import mask_surface


def read_mesh(path):
    read = trimesh.load_mesh(path, process=False)
    return Mesh.of(read.vertices, read.faces)


def closed(mesh):
    """As trimesh sees it, once it has merged coinciding vertices as an STL reader would."""
    shape = trimesh.Trimesh(*mesh)
    assert len(shape.vertices) == len(mesh[0])
    assert shape.is_watertight and shape.is_winding_consistent and shape.area_faces.min() > 0
    return shape


def noise(seed):
    random = np.random.default_rng(seed)
    return random.random(random.integers(1, 14, 3)) < random.uniform(0.1, 0.9)


def test_every_case_is_closed_and_has_scikit_images_vertices():
    mask = np.random.default_rng(0).random((18, 19, 20)) < 0.5
    cubes = np.lib.stride_tricks.sliding_window_view(mask, (2, 2, 2)).reshape(-1, 8)
    assert len(np.unique(cubes, axis=0)) == 256
    mesh = trace(mask, mask.shape[1:]).mesh
    assert closed(mesh).volume > 0
    theirs = marching_cubes(np.pad(mask, 1), 0.5, method="lorensen")[0][:, ::-1] - 1
    assert np.array_equal(np.unique(mesh.vertices, axis=0), np.unique(theirs, axis=0))


@pytest.mark.parametrize("seed", range(12))
def test_any_mask_keeps_its_objects_and_its_volume(seed):
    mask = noise(seed)
    mesh = mask_surface(mask, mask.shape)
    fine, coarse = closed(mesh), closed(decimate(mesh, len(mesh.faces) // 3))
    assert fine.volume == pytest.approx(mask.sum(), rel=1e-3)
    assert coarse.volume == pytest.approx(fine.volume, rel=1e-9)
    assert coarse.euler_number == fine.euler_number and len(coarse.faces) < len(fine.faces)
    assert (mesh.shell_volumes(mesh.shells()) > 0).sum() == ndimage.label(mask)[1]


@pytest.mark.parametrize("radius", [6, 20])
def test_a_sphere_has_its_volume_area_and_normals(radius):
    centre = radius + np.array([2.3, 3.6, 1.9])
    mask = ball((2 * radius + 7,) * 3, centre, radius)
    fine = mask_surface(mask, mask.shape)
    for mesh in fine, decimate(fine, 600):
        shape, outward = closed(mesh), mesh.vertices - centre[::-1]
        assert shape.volume == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.01)
        assert shape.area == pytest.approx(4 * np.pi * radius**2, rel=0.02)
        assert (mesh.volume, mesh.area) == pytest.approx((shape.volume, shape.area))
        assert abs(np.linalg.norm(outward, axis=1) - radius).max() < 0.7
        assert (mesh.normals * outward).sum(axis=1).min() > 0.9 * radius
    assert len(mesh.faces) == 600


def test_smoothing_does_not_thin_a_rod_on_a_large_body():
    mask = ball((24, 24, 60), (12, 12, 12), 10)
    mask[11:13, 11:13, 12:58] = True
    raw, smoothed = (mask_surface(mask, mask.shape, rounds=n).vertices for n in (0, 30))
    on_rod = abs(raw[:, 0] - 40) < 8
    before, after = (np.hypot(*(v[on_rod, 1:] - 11.5).T).mean() for v in (raw, smoothed))
    assert after == pytest.approx(before, rel=0.03)


@pytest.mark.parametrize("step", [1, 3])
def test_a_full_volume_is_its_box(step):
    mesh = mask_surface(np.ones((7, 9, 11), bool)[::step, ::step, ::step], (7, 9, 11), step)
    assert closed(mesh).bounds.tolist() == [[-0.5] * 3, [10.5, 8.5, 6.5]]
    assert mesh.area == pytest.approx(2 * (63 + 77 + 99), rel=0.005)
    assert closed(decimate(mesh, 100)).area == pytest.approx(mesh.area, rel=0.005)


def test_small_shells_go_first_and_handles_stay():
    mask = ball((30, 30, 30), (14, 14, 14), 10)
    mask[14, 14, 14], mask[1, 1, 1:3] = False, True
    kept, left_out = largest_shells(mask_surface(mask, mask.shape), np.inf, 3)
    assert sorted(left_out) == pytest.approx([-1, 2])
    assert closed(kept).volume == pytest.approx(mask.sum() - 1)

    sponge = np.random.default_rng(1).random((16, 16, 16)) < 0.6
    mesh = mask_surface(sponge, sponge.shape)
    assert len(decimate(mesh, 400).faces) > 400
    with pytest.raises(TooManyTrianglesError):
        mask_surface(sponge, sponge.shape, most=1000)
