import shutil
import subprocess
import sys
import zlib

import h5py
import hdf5plugin
import numpy as np
import pytest

import tomo4d
from tests.scans import (
    DARK,
    DEGREES,
    FLAT,
    counts,
    error,
    inner_mean,
    level,
    manifest,
    rebuilt,
    said,
    stored,
    truth,
    write_exchange,
    write_nxtomo,
)
from tomo4d.simulate.ellipses import discs

DETECTOR = "entry/instrument/detector"
RADIANS = np.radians(DEGREES)


@pytest.mark.parametrize(
    ("angles", "unit"), [(DEGREES, None), (DEGREES, "Degrees"), (RADIANS, "rad"), (RADIANS, None)]
)
def test_degrees_and_radians_give_one_volume(tmp_path, clean, angles, unit):
    assert (
        error(rebuilt(write_nxtomo(tmp_path / "s.nxs", counts(), angles, unit=unit)), clean) < 1e-4
    )


def test_twenty_turns_in_radians_are_not_taken_for_degrees(tmp_path):
    degrees = np.arange(40 * 60) * 3.0
    volumes = rebuilt(
        write_nxtomo(tmp_path / "s.nxs", counts(degrees, rows=1), np.radians(degrees), unit=None),
        frames="::13",
    )
    assert manifest(tmp_path / "s.out")["frames"] == [0, 13, 26, 39]
    assert error(volumes, truth()) < 0.06


def test_angles_that_could_be_either_unit_are_asked_about(tmp_path):
    scan = write_nxtomo(tmp_path / "s.nxs", counts(shapes=[]), np.arange(180) * 0.4567, unit=None)
    with pytest.raises(tomo4d.InputError, match="--angle-unit"):
        rebuilt(scan)
    assert len(rebuilt(scan, angle_unit="degrees", center=63.5)) == 1
    assert "missing wedge of up to 98°" in said(tmp_path / "s.out")


@pytest.mark.parametrize("angles", [None, np.zeros(180)])
def test_missing_angles_are_never_invented(tmp_path, clean, angles):
    scan = write_nxtomo(tmp_path / "s.nxs", counts(), angles)
    with pytest.raises(tomo4d.InputError, match=r"no angles.*--angles"):
        rebuilt(scan)
    assert error(rebuilt(scan, angles="0:179"), clean) < 1e-4
    assert "supplied" in said(tmp_path / "s.out")


@pytest.mark.parametrize("write", [write_nxtomo, write_exchange])
def test_a_short_angle_log_states_both_counts(tmp_path, write):
    with pytest.raises(tomo4d.InputError, match=r"180 projections.* 1(70|76) angles"):
        rebuilt(write(tmp_path / "s.h5", counts(), DEGREES[:170]))


@pytest.mark.parametrize(
    ("columns", "rows", "factor"), [(127, 1, 1), (127, 7, 2), (545, 1, 1), (545, 7, 2)]
)
def test_odd_sizes(tmp_path, columns, rows, factor):
    images = counts(columns=columns, rows=rows, shapes=discs(columns, 0.8, 0.01 * 128 / columns))
    volume = rebuilt(write_exchange(tmp_path / "s.h5", images), bin=factor) * columns / 128
    assert volume.shape == (1, rows // factor, columns // factor, columns // factor)
    assert error(volume, truth(columns // factor, discs(columns / factor, 0.8))) < 0.05


@pytest.mark.parametrize("pixel_um", [1, 2])
def test_values_are_per_millimetre_when_the_pixel_size_is_known(tmp_path, pixel_um):
    scan = write_nxtomo(tmp_path / "s.nxs")
    with h5py.File(scan, "a") as file:
        file.create_dataset(f"{DETECTOR}/x_pixel_size", data=6.5e-6).attrs["units"] = "m"
        file.create_dataset("entry/sample/x_pixel_size", data=pixel_um).attrs["units"] = "µm"
    assert inner_mean(rebuilt(scan), truth()) == pytest.approx(1000 / pixel_um, rel=0.005)


def test_scans_without_darks_or_flats_state_their_assumptions(tmp_path, clean):
    images = counts() - DARK
    stacks = {
        "no darks": (
            np.concatenate([level(FLAT - DARK, images, 1), images]),
            [1],
            "dark level is taken as zero",
        ),
        "counts": (images, [], "open beam is taken as 9900"),
        "normalised": (images / (FLAT - DARK), [], "normalised transmission"),
        "logarithmic": (-np.log(images / (FLAT - DARK)), [], "line integrals"),
    }
    for name, (stack, first, assumption) in stacks.items():
        scan = write_nxtomo(
            tmp_path / f"{name}.nxs", stack, DEGREES, np.array([*first, *[0] * 180])
        )
        assert error(rebuilt(scan), clean) < 1e-3
        assert assumption in said(tmp_path / f"{name}.out")


def test_flats_from_another_file(tmp_path, clean):
    images = counts()
    scan = write_nxtomo(
        tmp_path / "s.nxs",
        np.concatenate([level(DARK, images, 1), images]),
        DEGREES,
        np.array([2, *[0] * 180]),
    )
    assert error(rebuilt(scan, flats=write_exchange(tmp_path / "other.h5")), clean) < 1e-4


def test_alignment_and_invalid_images_are_left_out(tmp_path, clean):
    images = np.concatenate(
        [level(DARK, counts(), 1), level(FLAT, counts(), 1), counts(), counts(DEGREES[:4])]
    )
    keys = np.array([2, 1, *[0] * 183, 3])
    scan = write_nxtomo(tmp_path / "s.nxs", images, np.r_[0, 0, DEGREES, 180, 90, 0, 45], keys)
    with h5py.File(scan, "a") as file:
        file[f"{DETECTOR}/image_key_control"] = np.r_[keys[:-4], -1, -1, -1, 3]
    assert np.array_equal(rebuilt(scan), clean)


def split_into_sources(folder):
    folder.mkdir()
    scan = write_nxtomo(folder / "master.nxs")
    with h5py.File(scan, "a") as file:
        images = file[f"{DETECTOR}/data"][()]
        del file[f"{DETECTOR}/data"]
        layout = h5py.VirtualLayout(images.shape, images.dtype)
        for index, part in enumerate(np.split(images, 3)):
            with h5py.File(folder / f"part{index}.h5", "w") as source:
                source.create_dataset(
                    "data", data=part, chunks=(1, 3, 128), **hdf5plugin.Bitshuffle()
                )
            layout[62 * index : 62 * (index + 1)] = h5py.VirtualSource(
                f"part{index}.h5", "data", part.shape
            )
        file[DETECTOR].create_virtual_dataset("data", layout)
    return scan


def test_virtual_datasets_survive_a_move_but_not_a_missing_source(tmp_path, clean):
    split_into_sources(tmp_path / "before")
    moved = (tmp_path / "before").rename(tmp_path / "after")
    assert np.array_equal(rebuilt(moved, tmp_path / "out"), clean)
    (moved / "part1.h5").unlink()
    with pytest.raises(tomo4d.InputError, match=r"part1\.h5, which is missing"):
        rebuilt(moved / "master.nxs")
    assert not (moved / "master.out").exists()


def test_external_links_without_a_definition(tmp_path, clean):
    with (
        h5py.File(write_nxtomo(tmp_path / "detector.h5")) as whole,
        h5py.File(tmp_path / "s.nxs", "w") as file,
    ):
        file["entry/instrument/camera/data"] = h5py.ExternalLink("detector.h5", f"{DETECTOR}/data")
        file["entry/instrument/camera/image_key"] = whole[f"{DETECTOR}/image_key"][()].astype(float)
        file["entry/camera/stage_theta"] = whole["entry/sample/rotation_angle"][()]
    assert np.array_equal(rebuilt(tmp_path / "s.nxs"), clean)
    (tmp_path / "detector.h5").unlink()
    with pytest.raises(tomo4d.InputError, match=r"detector\.h5, which is missing"):
        rebuilt(tmp_path / "s.nxs")


@pytest.mark.parametrize(
    "options",
    [
        hdf5plugin.Bitshuffle(),
        hdf5plugin.Blosc(),
        {"compression": "gzip"},
        {"compression": "gzip", "shuffle": True},
        {},
        {"dtype": ">u2"},
    ],
)
@pytest.mark.parametrize("chunks", [(1, 3, 128), (7, 2, 50)])
def test_storage_does_not_change_the_result(tmp_path, clean, options, chunks):
    assert np.array_equal(
        rebuilt(write_nxtomo(tmp_path / "s.nxs", chunks=chunks, **options)), clean
    )


def test_each_projection_is_decompressed_once(tmp_path, monkeypatch):
    images, calls = counts(columns=48, rows=200, seed=0), []
    scan = write_nxtomo(tmp_path / "s.nxs", images, chunks=(1, 200, 48), compression="gzip")
    monkeypatch.setattr(
        zlib, "decompress", lambda data, real=zlib.decompress: calls.append(1) or real(data)
    )
    volume = rebuilt(scan, scratch=tmp_path / "scratch")
    assert manifest(tmp_path / "s.out")["timings"]["reconstruct"]["blocks"] == 4
    # Planning and calibration look at a few more. Once for each slab would be 720.
    assert 186 <= len(calls) <= 186 + 80
    assert not list((tmp_path / "scratch").iterdir())
    assert np.array_equal(volume, rebuilt(write_nxtomo(tmp_path / "plain.nxs", images)))


WRITER = """
import sys, h5py
with h5py.File(sys.argv[1]) as whole, h5py.File(sys.argv[2], "w", libver="latest") as file:
    for name in "entry/definition", "entry/sample/rotation_angle", "entry/instrument/detector/image_key":
        file[name] = whole[name][()]
    images = whole["entry/instrument/detector/data"]
    data = file.create_dataset(images.name, images.shape, images.dtype, chunks=(1, *images.shape[1:]))
    if sys.argv[3] == "swmr":
        file.swmr_mode = True
    data[:156] = images[:156]
    file.flush()
    print(flush=True)
    input()
    data[156:] = images[156:]
"""


@pytest.mark.parametrize("mode", ["swmr", "plain"])
def test_a_file_that_is_still_being_written(tmp_path, mode):
    whole, live = (
        write_nxtomo(tmp_path / "whole.nxs", angles=np.arange(240) * 3.0),
        tmp_path / "live.nxs",
    )
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, whole, live, mode],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as writer:
        writer.stdout.readline()
        try:
            if mode == "swmr":
                volumes = rebuilt(live)
                assert len(volumes) == 2
                assert error(volumes, truth()) < 0.06
            else:
                with pytest.raises(tomo4d.InputError, match="still being written"):
                    rebuilt(live)
        finally:
            writer.communicate(b"\n")
    assert writer.returncode == 0


def test_als_data_exchange(tmp_path):
    beam = np.linspace(1, 0.7, 181)
    images, flats = (
        counts(np.r_[0:181], beam=beam),
        counts(np.zeros(6), shapes=[], beam=np.repeat(beam[::90], 2)),
    )
    header = {
        "process/acquisition/rotation/range": [180],
        "process/acquisition/rotation/num_angles": [181],
        "process/acquisition/flat_fields/i0cycle": [90],
        "measurement/instrument/detector/pixel_size": [0.002],
        "measurement/instrument/monochromator/energy": [24000.0],
        "measurement/instrument/camera_motor_stack/setup/camera_distance": [40.0, 40.0],
    }
    scan = write_exchange(tmp_path / "s.h5", images, None, flats, **header)
    assert error(rebuilt(scan, level_air=False) * 0.002, truth()) < 0.03
    assert "pixel size 2 µm, energy 24 keV, distance 40 mm" in tomo4d.inspect(scan)


def test_als_file_with_a_dataset_for_each_image(tmp_path, clean):
    images = counts()
    with h5py.File(tmp_path / "s.h5", "w") as file:
        group = file.create_group("rock")
        group.attrs.update(nangles="180", arange="179", pxsize="0.001", i0cycle="0")
        group.update({f"rock_0000_{n:04d}.tif": image[None] for n, image in enumerate(images)})
        group.update({f"rockbak_0000_{n:04d}.tif": level(FLAT, images, 1) for n in (0, 179)})
        group["rockdrk_0000_0179.tif"] = level(DARK, images, 1)
    assert error(rebuilt(tmp_path / "s.h5") / 1000, clean) < 1e-4


def test_any_hdf5_by_naming_its_datasets(tmp_path, clean):
    images = counts()
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.update(
            {
                "raw/p": images,
                "raw/f": level(FLAT, images),
                "raw/d": level(DARK, images)[0],
                "motor": DEGREES,
            }
        )
    with pytest.raises(tomo4d.InputError, match=r"--datasets.*/raw/p \(180, 3, 128\)"):
        rebuilt(tmp_path / "s.h5")
    assert np.array_equal(
        rebuilt(tmp_path / "s.h5", datasets="data=/raw/p,flats=raw/f,darks=/raw/d,angles=/motor"),
        clean,
    )


def test_limits_give_a_quick_refusal(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("exchange/data", (10**9, 2, 128), "u2", chunks=(1, 2, 128))
    with pytest.raises(tomo4d.InputError, match="5,000,000 images"):
        rebuilt(tmp_path / "huge.h5")
    for name, other in ("a", "b"), ("b", "a"):
        layout = h5py.VirtualLayout((9, 2, 128), "u2")
        layout[:] = h5py.VirtualSource(f"{other}.h5", "exchange/data", (9, 2, 128))
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.create_virtual_dataset("exchange/data", layout)
    with pytest.raises(tomo4d.InputError, match="16 deep"):
        rebuilt(tmp_path / "a.h5")


def test_raw_data_is_left_as_it_was(tmp_path):
    scan = write_nxtomo(tmp_path / "s.nxs")
    copy = shutil.copy2(scan, tmp_path / "copy")
    assert stored(tomo4d.reconstruct(scan, tmp_path / "out")).any()
    assert (scan.read_bytes(), scan.stat().st_mtime) == (copy.read_bytes(), copy.stat().st_mtime)
