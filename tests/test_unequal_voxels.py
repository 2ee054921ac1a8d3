"""Unequal voxels and uneven times reach every table, mesh and export, and the report."""

import h5py
import numpy as np
import pytest
import tifffile
import trimesh
from scipy import ndimage
from skimage import measure

import tomo4d
from tests.objects import find
from tests.scans import manifest
from tests.test_export import film
from tests.test_measure import stored, table
from tests.test_report import data
from tomo4d.io.shapes import read_shape
from tomo4d.kernels.objects import pieces
from tomo4d.kernels.objects.spacing import cube_side, spacing_of
from tomo4d.kernels.objects.tracking import onsets
from tomo4d.settings.surface import SurfaceSettings
from tomo4d.tasks.surface_points import open_source

SIDES, SHAPE = np.array([1.5, 0.75, 0.5]), (22, 44, 60)
CENTER, RADIUS = np.array([15.2, 16.1, 14.4]), 12


def sphere(center, radius, shape=SHAPE, sides=SIDES):
    places = np.moveaxis(np.indices(shape), 0, -1) * sides
    return np.linalg.norm(places - center, axis=-1) < radius


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    labels = np.uint8([sphere(CENTER, RADIUS)] * 2)
    made = stored(tmp_path_factory.mktemp("sphere"), labels, pixel_size=tuple(SIDES))
    return tomo4d.mesh(tomo4d.measure(made, sample="all"), formats="glb")


def test_a_sphere_is_measured_as_one(out):
    volume, area = 4 / 3 * np.pi * RADIUS**3, 4 * np.pi * RADIUS**2
    whole, found = table(out, "classes", 1)[0], table(out, "objects", 1)[0]
    for row in whole, found:
        assert (1e9 * row["volume_mm3"], 1e6 * row["area_mm2"]) == pytest.approx(
            (volume, area), 0.01
        )
    lengths = [found[f"{name}_um"] for name in ("diameter", "length", "width", "thickness")]
    assert lengths == pytest.approx([2 * RADIUS] * 4, rel=0.015)
    assert [found[f"{axis}_um"] for axis in "zyx"] == pytest.approx(CENTER, abs=0.1)
    assert found["sphericity"] == pytest.approx(1, abs=0.01)
    assert found["diameter_voxels"] * np.cbrt(SIDES.prod()) == pytest.approx(found["diameter_um"])
    meshed = next(row for row in manifest(out)["meshed"]["meshes"] if row["class"] == 1)
    assert (meshed["volume"], meshed["area"]) == pytest.approx((volume, area), rel=0.015)


def test_gltf_is_in_metres_with_y_up(out):
    found = trimesh.load_mesh(out / "meshes/class1/class1_0000.glb").apply_scale(1e6)
    z, y, x = CENTER
    assert found.center_mass == pytest.approx([x, -z, y], abs=0.1)
    assert found.volume == pytest.approx(4 / 3 * np.pi * RADIUS**3, rel=0.01)


def test_a_gltf_of_nanometres_is_read_whole(tmp_path):
    trimesh.creation.icosphere(3).apply_scale(3e-8).export(tmp_path / "tiny.glb")
    radii = np.linalg.norm(read_shape(tmp_path / "tiny.glb").points, axis=1)
    assert 1e9 * radii == pytest.approx([30] * 642)


def test_exports_and_the_report_keep_the_sphere_round(out):
    folder = tomo4d.export(out, roi="2:,3:,4:") / "export"
    with tifffile.TiffFile(folder / "refined.tif") as file:
        said, (across, down) = file.imagej_metadata, file.pages.first.resolution
    assert [said["spacing"], 1 / down, 1 / across] == pytest.approx(SIDES)
    assert [said[f"{axis}origin"] for axis in "zyx"] == pytest.approx([-2, -3, -4])
    with h5py.File(folder / "series.h5") as file:
        assert file["refined"].attrs["element_size_um"] == pytest.approx(SIDES)
    grid = pytest.importorskip("pyvista").XdmfReader(folder / "series.xdmf").read()
    assert grid.points[grid["refined"] == 1].mean(axis=0) == pytest.approx(CENTER[::-1], abs=0.1)
    picture = film(folder / "movie.mp4")[1][0].astype(int)
    blue = np.argwhere((picture[..., 2] - picture[..., 0])[40:-40] > 40)
    assert np.ptp(blue[:, 0]) == pytest.approx(np.ptp(blue[:, 1]), rel=0.04)

    page = (out / "report.html").read_text()
    assert page.count("1.5 × 0.75 × 0.5 µm") >= 2
    shown = {cut["name"][:3]: cut["aspect"] for cut in data(page)["slices"]["cuts"]}
    assert (shown, data(page)["solid"]["aspects"]) == ({"Row": 1.5, "Upr": 3}, [3, 1.5, 1])


def test_a_neural_surface_takes_the_files_own_voxel_size(tmp_path):
    metadata = {"axes": "ZYX", "spacing": SIDES[0], "unit": "um"}
    labels, path = np.uint8(sphere(CENTER, RADIUS)), tmp_path / "labels.tif"
    tifffile.imwrite(path, labels, imagej=True, resolution=1 / SIDES[:0:-1], metadata=metadata)
    source = open_source(SurfaceSettings.checked({"shape": path, "out": tmp_path, "label": "1"}))
    radii = np.linalg.norm(source.read().points - CENTER[::-1], axis=1)
    assert source.unit == "micrometer" and radii == pytest.approx(RADIUS, abs=SIDES[0] / 2)


def test_axes_are_scikit_images_and_depths_are_scipys(tmp_path):
    random = np.random.default_rng(0)
    for _ in range(6):
        sides = tuple(random.uniform(0.4, 2, 3))
        volume = np.uint8(ndimage.gaussian_filter(random.normal(size=(14, 20, 20)), 1.5) > 0.03)
        found = find(tmp_path, volume, 5, sides=sides)
        largest = found.shapes["voxels"].argmax()
        (region,) = measure.regionprops(np.uint8(found.numbers == largest + 1), spacing=sides)
        lengths = cube_side(sides) * found.shapes["axes"][largest, [0, 2]]
        assert lengths == pytest.approx([region.axis_major_length, region.axis_minor_length], 0.01)
        spacing = spacing_of(sides)
        depths = pieces.depths(volume, slice(0, 14), np.array([False, True]), spacing)
        assert depths**2 == pytest.approx(
            ndimage.distance_transform_edt(volume, spacing) ** 2, abs=0.4
        )
        split = find(tmp_path, volume, 5, split=[1], sides=sides, split_depth=0.2)
        for number in np.flatnonzero(split.shapes["classes"] == 1) + 1:
            assert len(np.unique(found.numbers[split.numbers == number])) == 1


def test_spheres_that_touch_along_the_coarse_axis_are_split(tmp_path):
    shape, sides = (16, 30, 30), (3, 1, 1)
    volume = sphere((13, 15, 15), 11, shape, sides) | sphere((30, 15, 15), 11, shape, sides)
    found = find(tmp_path, np.uint8(volume), 5, split=[1], sides=sides)
    assert found.shapes["voxels"][1:] == pytest.approx([volume.sum() / 2] * 2, rel=0.1)


def test_an_onset_follows_uneven_times():
    ticks, t = np.array([0, 10, 20, 22, 40, 100.0]), np.arange(2, 6)
    found = onsets(np.zeros(4, int), t, ticks, (5 * (ticks[t] - 13)) ** 1.5)
    assert found == pytest.approx([1.3])
