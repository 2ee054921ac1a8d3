"""napari's model of a window, which needs no Qt."""

import shlex
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import zarr

import tomo4d
from tests.scans import manifest, stored, write_nxtomo
from tomo4d.cluster import executor
from tomo4d.io.labels import open_labels
from tomo4d.io.levels import Level
from tomo4d.io.painting import Painting, painted_on
from tomo4d.io.store import Image
from tomo4d.jobs.viewing import Scene
from tomo4d.settings.presenting import ViewSettings


def viewed(out, **settings):
    viewer = pytest.importorskip("napari.components").ViewerModel()
    Scene(ViewSettings.checked({"out": out, **settings})).fill(viewer)
    return viewer


def test_layers_lie_on_one_another_in_micrometres(labelled_copy):
    viewer, result = viewed(labelled_copy), tomo4d.open(labelled_copy)
    assert {layer.name for layer in viewer.layers} == {*result, "painted"}
    assert [layer.name for layer in viewer.layers if layer.visible] == [
        *("volumes", "refined", "painted")
    ]
    voxel = result.isel(t=4, z=7, y=40, x=52, scan=0)
    place = 4, float(voxel.z), float(voxel.y), float(voxel.x)
    for name in result:
        viewer.layers[name].visible = True
        viewer.dims.set_point([0, 1], place[:2])
        assert viewer.layers[name].get_value(place, world=True) == voxel[name]
    assert np.allclose(viewer.layers["painted"].world_to_data(place), (7, 40, 52))


def test_strokes_are_saved_at_once_and_run_takes_them(pin, labelled_copy):

    layer = viewed(labelled_copy).layers["painted"]
    true = tifffile.imread(pin / "scribbles.tif")
    for value in np.unique(true)[1:]:
        layer.data_setitem(np.nonzero(true == value), value)
    assert np.array_equal(zarr.open_array(labelled_copy / "painted.zarr")[:], true)
    words = shlex.split(Scene(ViewSettings(out=labelled_copy)).next_command())
    assert words == ["tomo4d", "run", "-o", str(labelled_copy), "--labels", words[-1]]
    ours, theirs = (
        open_labels(words[-1], true.shape, None),
        open_labels(str(pin / "scribbles.tif"), true.shape, 0),
    )
    assert (ours.key, ours.values) == (theirs.key, [1, 2, 3, 4])


def test_earlier_painting_is_never_lost(labelled_copy, tmp_path):
    layer = viewed(labelled_copy).layers["painted"]
    layer.paint((6, 40, 40), 2)
    first = layer.data[:]
    assert first.any()
    with pytest.raises(tomo4d.InputError, match="paint some of every class"):
        open_labels(str(labelled_copy / "painted.zarr"), first.shape, None)
    viewed(labelled_copy)
    layer = viewed(labelled_copy).layers["painted"]
    assert np.array_equal(layer.data[:], first)
    layer.fill((6, 40, 40), 0)
    assert not zarr.open_array(labelled_copy / "painted.zarr")[:].any()
    (copy,) = (labelled_copy / "painted-earlier").iterdir()
    assert np.array_equal(zarr.open_array(copy)[:], first)

    with pytest.raises(tomo4d.InputError, match="another volume or time point"):
        viewed(labelled_copy, labels_frame=2, painting=copy)
    with pytest.raises(tomo4d.InputError, match="was not painted in"):
        viewed(labelled_copy, painting=labelled_copy / "model")


def test_a_painting_knows_its_time_point(labelled_copy):
    viewer = viewed(labelled_copy, labels_frame=3)
    assert painted_on(labelled_copy / "painted-3.zarr") == {"labels_frame": 3}
    assert viewer.canvas.overlays.text.text == "Time point 3, 18 s"
    viewer.dims.set_point(0, 4)
    assert "To paint, show time point 3" in viewer.canvas.overlays.text.text
    with pytest.raises(tomo4d.InputError, match="not among the time points"):
        viewed(labelled_copy, labels_frame=6)


def test_a_large_painting_is_never_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(Painting, "most_read", 128 * 128)
    out = tomo4d.reconstruct(write_nxtomo(tmp_path / "s.nxs"), tmp_path / "out", dtype="uint16")
    viewer = viewed(out)
    layer, (low, high) = viewer.layers["painted"], manifest(out)["window"]
    assert np.allclose(viewer.layers["volumes"].data[:], low + stored(out) * ((high - low) / 65535))
    assert layer.mode == "paint"
    layer.fill((1, 5, 5), 1)
    layer.n_edit_dimensions = 3
    with pytest.raises(tomo4d.InputError, match="too large"):
        layer.fill((1, 5, 5), 2)
    viewer.dims.ndisplay = 3
    assert not layer.visible
    assert zarr.open_array(out / "painted.zarr")[:].sum(axis=(1, 2)).tolist() == [0, 128 * 128, 0]


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_levels_are_indexed_as_arrays_are(tmp_path, dtype):
    image = Image(
        tmp_path / "i.zarr", (1, 21, 530, 301), 16, (1,) * 4, (0,) * 4, (None,) * 2, dtype
    )
    image.create({})
    volume = np.random.default_rng(0).integers(200, size=image.shape[1:]).astype(dtype)
    for index, slab in enumerate(image.slabs):
        image.write_slab(0, index, list(image.pyramid(volume[slab])))
    for level in image.shrinks:
        ours, whole = Level(image, level), stored(image.path, "", level)
        assert ours.shape == whole.shape
        for key in np.s_[0, 9], np.s_[:, 3:, 260], np.s_[0, ::4, 100:999:3, -1], np.s_[0, 5:5]:
            assert np.array_equal(ours[key], whole[key])


def test_what_is_missing_is_named(labelled, monkeypatch):
    pytest.importorskip("napari")
    for name in "DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM":
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(tomo4d.InputError, match="no display"):
        tomo4d.view(labelled)
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    monkeypatch.setitem(sys.modules, "napari.qt", None)
    with pytest.raises(tomo4d.InputError, match=r'cannot start Qt .* pip install "\.\[view\]"'):
        tomo4d.view(labelled)
    no_context = SimpleNamespace(QOpenGLContext=lambda: SimpleNamespace(create=lambda: False))
    monkeypatch.setitem(sys.modules, "napari.qt", SimpleNamespace(get_qapp=lambda: None))
    monkeypatch.setitem(sys.modules, "qtpy.QtGui", no_context)
    with pytest.raises(tomo4d.InputError, match="no OpenGL"):
        tomo4d.view(labelled)
    monkeypatch.setattr(executor, "find_spec", lambda name: None)
    with pytest.raises(tomo4d.InputError, match=r'pip install "\.\[view\]"'):
        tomo4d.view(labelled)
    assert not (labelled / "painted.zarr").exists()
