"""Every export is opened by a reader that took no part in writing it, and compared with the store."""

import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import h5py
import imageio_ffmpeg
import numpy as np
import PIL.Image
import PIL.ImageSequence
import pytest
import tifffile
from click.testing import CliRunner

import tomo4d
from tests.scans import counts, stored, write_nxtomo
from tomo4d.cli.program import cli
from tomo4d.io import exports

REFINED, VOXEL = "volumes.ome.zarr/labels/refined", 500 / (0.8 * 96)
IMAGEJ = Path("/usr/share/java/ij.jar")


def pages(path):
    with PIL.Image.open(path) as file:
        return np.stack([np.array(page) for page in PIL.ImageSequence.Iterator(file)])


def film(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    facts = next(reader)
    return facts, np.array(
        [np.frombuffer(f, "u1").reshape(*facts["size"][::-1], 3) for f in reader]
    )


@pytest.fixture(scope="module")
def exported(labelled, tmp_path_factory):
    out = shutil.copytree(labelled, tmp_path_factory.mktemp("exported") / "out")
    return tomo4d.export(out) / "export"


@pytest.fixture
def plain(tmp_path):
    """Three time points that grow denser, over two slabs, without pixel size, times or labels."""
    degrees = np.arange(90) * 6.0
    images = counts(degrees, 48, 140, seed=0).astype(float) - 100
    images = 100 + 9900 * (images / 9900) ** np.repeat([1, 2, 3], 30)[:, None, None]
    scan = write_nxtomo(tmp_path / "s.nxs", images.astype("u2"), degrees)
    return tomo4d.reconstruct(scan, tmp_path / "out", bin=2, rows="4:", center=23.5)


def test_tiffs_hold_the_stored_values_and_their_scale(exported, labelled):
    for name, image in ("volumes", "volumes.ome.zarr"), ("refined", REFINED):
        assert np.array_equal(
            pages(exported / f"{name}.tif"), np.concatenate(stored(labelled, image))
        )
    with tifffile.TiffFile(exported / "refined.tif") as file:
        said = file.imagej_metadata
        assert (file.series[0].axes, said["unit"], said["finterval"]) == ("TZYX", "um", 6)
        assert (said["spacing"], 1 / file.pages[0].resolution[0]) == pytest.approx((VOXEL, VOXEL))
        assert json.loads(said["Info"])["classes"]["3"] == "pore"


@pytest.mark.skipif(not (IMAGEJ.exists() and shutil.which("javac")), reason="it needs ImageJ")
def test_imagej_reads_scale_origin_and_calibrated_values(exported, labelled, tmp_path):
    tomo4d.export(exported.parent, format="tiff", images="volumes", dtype="uint16", to=tmp_path)
    files = exported / "volumes.tif", tmp_path / "volumes.tif", exported / "refined.tif"
    reader = Path(__file__).with_name("ReadWithImageJ.java")
    command = ["java", "-Djava.awt.headless=true", "-cp", IMAGEJ, reader, *files]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    voxel = tomo4d.open(labelled).isel(t=2, z=3, y=40, x=50)
    for line, value in zip(lines, (voxel.volumes, voxel.volumes, voxel.refined), strict=True):
        expected = 6, 12, VOXEL, VOXEL, 6, float(voxel.x), float(value)
        assert list(map(float, line.split())) == pytest.approx(expected, abs=1e-3)


def test_hdf5_has_every_image_on_its_coordinates(exported, tmp_path):
    result = tomo4d.open(exported.parent).isel(t=[1, 3], z=slice(2, 9), x=slice(5, 70))
    tomo4d.export(
        exported.parent, format="hdf5", images=list(result), frames="1:5:2", roi="2:9,:,5:70",
        to=tmp_path,
    )  # fmt: skip
    with h5py.File(tmp_path / "series.h5") as file:
        assert file["frame"][:].tolist() == [1, 3]
        for name, array in result.items():
            assert np.array_equal(file[name], array)
            for dimension, axis in zip(file[name].dims, array.dims, strict=True):
                assert np.array_equal(dimension[axis], array[axis])
        assert (file["x"].attrs["units"], file["volumes"].attrs["units"]) == ("micrometer", "1/mm")


@pytest.mark.parametrize("dtype", ["float32", "uint16"])
def test_vtk_opens_the_hdf5_as_a_time_series(labelled_copy, tmp_path, dtype):
    pyvista = pytest.importorskip("pyvista")
    from vtkmodules.vtkIOXdmf2 import vtkXdmfReader

    chosen = {"frames": "1:5:2", "roi": "2:9,:,5:70", "dtype": dtype}
    tomo4d.export(labelled_copy, format="hdf5", to=tmp_path / "to", **chosen)
    reader = vtkXdmfReader(file_name=str(tmp_path / "to/series.xdmf"))
    with h5py.File(tmp_path / "to/series.h5") as file:
        for index, time in enumerate(file["t"]):
            reader.UpdateTimeStep(time)
            grid = pyvista.wrap(reader.GetOutputDataObject(0))
            assert grid.bounds == pytest.approx([file[a][end] for a in "xyz" for end in (0, -1)])
            for name in "volumes", "refined":
                assert np.array_equal(grid[name], file[name][index].ravel())


def test_the_movie_shows_each_time_point_beside_its_labels(exported, labelled):
    facts, pictures = film(exported / "movie.mp4")
    assert (facts["codec"], facts["pix_fmt"][:7], facts["fps"]) == ("h264", "yuv420p", 5)
    centres = (7.5 * (np.arange(96) + 0.5)).astype(int)
    grey, coloured = (pictures[:, 40 + centres][:, :, left + centres] for left in (0, 720))
    with h5py.File(exported / "series.h5") as file:
        low, high = file["volumes"].attrs["window"]
    expected = 255 * ((stored(labelled)[:, 6] - low) / (high - low)).clip(0, 1)
    assert abs(grey[..., 1] - expected).mean() < 2
    blue = coloured[..., 2].astype(int) - coloured[..., 0] > 40
    assert np.mean(blue == (stored(labelled, REFINED)[:, 6] == 1)) > 0.995


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_whole_numbers_share_one_window(plain, dtype, caplog, monkeypatch):
    monkeypatch.setattr("tomo4d.tasks.export.log.propagate", True)
    tomo4d.export(plain, format="tiff,hdf5", dtype=dtype, roi="100:,6:40,:")
    volumes = stored(plain)[:, 48:, 3:20]
    with h5py.File(plain / "export/series.h5") as file:
        packed, said = file["volumes"][:], dict(file["volumes"].attrs)
    error = packed * said["scale_factor"] + said["add_offset"] - volumes.clip(*said["window"])
    assert abs(error).max() < 0.51 * said["scale_factor"]
    assert packed[2].max() > 1.5 * packed[0].max()
    lossless = said["window"].tolist() == [volumes.min(), volumes.max()]
    assert lossless == (dtype == "uint16") == ("outside the window" not in caplog.text)
    assert np.array_equal(pages(plain / "export/volumes.tif"), np.concatenate(packed))


def test_a_large_series_is_split_and_one_time_point_is_flown_through(plain, monkeypatch):
    monkeypatch.setattr(exports, "TIFF_BYTES", 200_000)
    tomo4d.export(plain, format="tiff", frames="1:")
    assert sorted(f.name for f in (plain / "export").iterdir()) == [
        *("volumes_0001.tif", "volumes_0002.tif")
    ]
    assert np.array_equal(pages(plain / "export/volumes_0002.tif"), stored(plain)[2])
    tomo4d.export(plain, format="movie", frames="2:", roi="4:18,:,:")
    assert len(film(plain / "export/movie.mp4")[1]) == 7


def test_labels_from_elsewhere_keep_their_values(tmp_path):
    labels = np.random.default_rng(0).choice([-1, 7, 70_000], (2, 3, 9, 11)).astype("i4")
    np.save(tmp_path / "l.npy", labels)
    out = tomo4d.export(tomo4d.refine(tmp_path / "l.npy", tmp_path / "out", refine="none"))
    assert {f.name for f in (out / "export").iterdir()} == {
        "refined.tif",
        "series.h5",
        "series.xdmf",
        "movie.mp4",
    }
    assert np.array_equal(pages(out / "export/refined.tif"), np.concatenate(labels))
    assert len(film(out / "export/movie.mp4")[1]) == 2


def test_nothing_is_overwritten_unasked(plain):
    path = tomo4d.export(plain, format="tiff") / "export/volumes.tif"
    written = path.stat().st_mtime_ns
    tomo4d.export(plain, format="tiff")
    with pytest.raises(tomo4d.InputError, match="--overwrite"):
        tomo4d.export(plain, format="tiff", dtype="uint8")
    assert path.stat().st_mtime_ns == written
    path.write_text("edited")
    with pytest.raises(tomo4d.InputError, match="--overwrite"):
        tomo4d.export(plain, format="tiff")
    tomo4d.export(plain, format="tiff", overwrite=True)
    assert len(pages(path)) == 3 * 68


def test_bad_requests_are_refused_before_anything_is_written(plain, monkeypatch):
    refusals = {
        "It has volumes": {"images": "refined"},
        "selects none": {"frames": "3:"},
        "outside the stored box, 4:140": {"roi": ":4,:,:"},
        "not among the rows 4:140": {"row": 2},
        "BLACK below WHITE": {"window": "2,1"},
        "--format cannot be 'avi'": {"format": "avi"},
        "is a file": {"to": plain / "run.json"},
        "This needs about": {},
    }
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=500_000))
    for message, settings in refusals.items():
        with pytest.raises(tomo4d.InputError, match=message):
            tomo4d.export(plain, **settings)
    assert not (plain / "export").exists()


def test_the_command_says_where_it_wrote(plain, tmp_path):
    line = ["export", str(plain), "--format", "hdf5", "--to", str(tmp_path / "to"), "--no-prefect"]
    assert CliRunner().invoke(cli, line).output.endswith(f"Done. Wrote {tmp_path / 'to'}\n")
