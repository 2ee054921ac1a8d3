import numpy as np
import pytest
import scipy.io
import tifffile

import tomo4d
from tests.scans import DARK, DEGREES, FLAT, counts, error, level, rebuilt, said, write_tiffs

FOLDERS = {
    "unpadded numbers": {},
    "upper case": {"name": "IMG_{:04d}.TIFF", "flat": "FLAT.TIF", "dark": "Dark.Tiff"},
    "spaces, accents and brackets": {"name": "été [a] {}.tif", "flat": "white field 1.tif"},
    "sub-folders": {"name": "projections/{}.tif", "flat": "flats/0.tif", "dark": "darks/0.tif"},
    "a sample called white": {
        "name": "white_sand_{}.tif",
        "flat": "white_sand_flat.tif",
        "dark": "white_sand_dark.tif",
    },
    "compressed and big-endian": {"compression": "lzw", "byteorder": ">"},
}


@pytest.mark.parametrize("kind", FOLDERS)
def test_folders_as_people_save_them_equal_the_hdf5_result(tmp_path, clean, kind):
    folder = write_tiffs(tmp_path / "my scan", **FOLDERS[kind])
    for stray in "Thumbs.db", "notes.txt", "._p_1.tif", ".DS_Store":
        (folder / stray).write_bytes(b"not an image")
    tifffile.imwrite(folder / "snapshot.tif", np.ones((5, 5), np.uint8))
    assert error(rebuilt(folder, angles="0:179"), clean) < 1e-4


def test_a_missing_image_is_named_and_the_others_keep_their_angles(tmp_path, clean):
    folder = write_tiffs(tmp_path / "scan")
    (folder / "p_57.tif").unlink()
    assert error(rebuilt(folder, angles="0:179"), clean) < 0.01
    assert "number 57" in said(tmp_path / "scan.out")


def test_globs_and_lists_of_files(tmp_path, clean):
    folder = write_tiffs(tmp_path / "scan", flat="a.tif", dark="b.tif")
    settings = {"angles": "0:179", "flats": folder / "a.tif", "darks": folder / "b.*"}
    assert error(rebuilt(folder / "*.tif", tmp_path / "glob", **settings), clean) < 1e-4
    assert error(rebuilt(sorted(folder.glob("p_*")), tmp_path / "list", **settings), clean) < 1e-4


def test_a_folder_for_each_time_point_and_an_angle_file_beside_them(tmp_path, clean):
    for name in "t1", "t2":
        write_tiffs(tmp_path / "series" / name)
    np.savetxt(tmp_path / "series" / "angles.txt", DEGREES)
    volumes = rebuilt(tmp_path / "series")
    assert len(volumes) == 2
    assert error(volumes, clean) < 1e-4


def test_two_sets_of_images_are_not_guessed_between(tmp_path):
    write_tiffs(write_tiffs(tmp_path / "scan"), name="rec_{}.tif")
    with pytest.raises(tomo4d.InputError, match="two sets of images"):
        rebuilt(tmp_path / "scan", angles="0:179")


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"imagej": True}])
def test_a_stack_with_its_flats_beside_it(tmp_path, clean, options):
    for name, images in (
        ("stack", counts()),
        ("flats", level(FLAT, counts(), 5)),
        ("darks", level(DARK, counts(), 5)),
    ):
        tifffile.imwrite(tmp_path / f"{name}.tif", images, **options)
    assert error(rebuilt(tmp_path / "stack.tif", angles="0:179"), clean) < 1e-4


def test_a_cut_off_image_is_named(tmp_path):
    folder = write_tiffs(tmp_path / "scan")
    (folder / "p_90.tif").write_bytes((folder / "p_90.tif").read_bytes()[:-100])
    with pytest.raises(tomo4d.InputError, match=r"p_90\.tif is cut off"):
        rebuilt(folder, angles="0:179")


def test_als_folder(tmp_path, clean):
    folder = write_tiffs(
        tmp_path / "rock",
        None,
        "rock_0000_{:04d}.tif",
        0,
        "rockbak_0000_0000.tif",
        "rockdrk_0000_0179.tif",
    )
    (folder / "rock.sct").write_text(
        "-nangles 180\r\n-arange 179.000\r\n-pxsize 0.001\r\n-i0cycle 0\r\n"
    )
    assert error(rebuilt(folder) / 1000, clean) < 1e-4


def test_ready_made_sinograms(tmp_path, clean):
    sinograms = -np.log((counts() - DARK) / (FLAT - DARK)).swapaxes(0, 1).astype(np.float32)
    tifffile.imwrite(tmp_path / "one.tif", sinograms[0])
    np.save(tmp_path / "stack.npy", sinograms)
    write_tiffs(tmp_path / "folder", sinograms, "sino_{}.tif", flat=None, dark=None)
    scipy.io.savemat(
        tmp_path / "matlab.mat", {"sino": sinograms[0].T, "anglesRad": np.radians(DEGREES)}
    )
    assert error(rebuilt(tmp_path / "one.tif", angles="0:179"), clean[:, :1]) < 1e-3
    assert error(rebuilt(tmp_path / "matlab.mat"), clean[:, :1]) < 1e-3
    for name in "stack.npy", "folder":
        assert error(rebuilt(tmp_path / name, angles="0:179", sinograms=True), clean) < 1e-3
