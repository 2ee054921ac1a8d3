"""Axes, voxel sizes and times of volumes, as other programs and libraries write them."""

import json
from itertools import permutations

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
import xarray
import zarr

import tomo4d
from tests.scans import manifest, said
from tomo4d.io.volume_files.calibration import timing, voxel
from tomo4d.io.volumes import open_volumes

SERIES = np.random.default_rng(0).integers(0, 3, (3, 8, 9, 10), np.uint8)
STEPS = {"t": 30, "c": 1, "z": 1.5, "y": 0.75, "x": 0.5}  # seconds and micrometres
SIZES, EVEN, UNEVEN = [1.5, 0.75, 0.5], [0, 30, 60], [0, 30, 300]


def opened(*paths, expected=None):
    return open_volumes([str(path) for path in paths], expected)


def values(volumes):
    return np.array([np.concatenate([v.read(slice(3)), v.read(slice(3, 99))]) for v in volumes])


def in_order(order, channels=1):
    whole = np.stack([SERIES] * channels, axis=-1)
    return np.einsum(f"tzyxc->{order}", whole).copy()


def coordinates(name, side):
    """In other units than ours."""
    if name == "t":
        return np.array(UNEVEN) / 60, "min"
    return (7 - np.arange(side) * STEPS[name]) / 1000, "mm"


def ilastik(path, array, order):
    tags = [{"key": key, "typeFlags": 2, "resolution": STEPS[key]} for key in order]
    with h5py.File(path, "w") as file:
        file["exported_data"] = array
        file["exported_data"].attrs["axistags"] = json.dumps({"axes": tags})
        file["exported_data"].attrs["axis_units"] = json.dumps(
            dict.fromkeys("zyx", "μm") | {"t": "sec"}
        )


def dimension_labels(path, array, order):
    with h5py.File(path, "w") as file:
        file["volume"] = array
        file["volume"].attrs["element_size_um"] = np.float32(SIZES)
        for dimension, name in zip(file["volume"].dims, order, strict=True):
            dimension.label = name


def dimension_scales(path, array, order):
    with h5py.File(path, "w") as file:
        file["volume"] = array
        for dimension, name, side in zip(file["volume"].dims, order, array.shape, strict=True):
            file[name], file[name].attrs["units"] = coordinates(name, side)
            file[name].make_scale()
            dimension.attach_scale(file[name])


def nexus(path, array, order):
    names = [{"t": "elapsed", "c": "channel"}.get(name, f"voxel_{name}") for name in order]
    with h5py.File(path, "w") as file:
        file["entry/process/result"], file["entry/process/flat"] = array, np.ones((2, 9, 9))
        data = file.create_group("entry/data")
        data.attrs.update(NX_class="NXdata", signal="volume", axes=names)
        data["volume"] = h5py.SoftLink("/entry/process/result")
        for name, role, side in zip(names, order, array.shape, strict=True):
            data[name], data[name].attrs["units"] = coordinates(role, side)


def from_xarray(version):
    def write(path, array, order):
        axes = {}
        for name, side in zip(order, array.shape, strict=True):
            positions, unit = coordinates(name, side)
            axes[name] = name, positions, {"units": unit}
        volume = xarray.Dataset({"volume": (list(order), array)}, axes)
        volume.to_zarr(path, zarr_format=version, consolidated=False)

    return write


def ome_zarr(version):
    def write(path, array, order):
        kinds = {"t": {"type": "time", "unit": "millisecond"}, "c": {"type": "channel"}}
        axes = [{"name": n} | kinds.get(n, {"type": "space", "unit": "nanometer"}) for n in order]
        own, shared = (
            [{"type": "scale", "scale": s}] for s in ([STEPS[n] for n in order], [1000] * 5)
        )
        image = {"axes": axes, "coordinateTransformations": shared}
        said = {
            "multiscales": [image | {"datasets": [{"path": "0", "coordinateTransformations": own}]}]
        }
        group = zarr.create_group(
            path, zarr_format=version, attributes={"ome": said} if version == 3 else said
        )
        group.create_array("0", data=array)

    return write


def shaped_tiff(path, array, order):
    tifffile.imwrite(path, array, photometric="minisblack", metadata={"axes": order.upper()})


NAMED = {
    "ilastik.h5": (ilastik, SIZES, EVEN),
    "labelled.h5": (dimension_labels, SIZES, None),
    "scales.h5": (dimension_scales, SIZES, UNEVEN),
    "result.nxs": (nexus, SIZES, UNEVEN),
    "xarray2.zarr": (from_xarray(2), SIZES, UNEVEN),
    "xarray3.zarr": (from_xarray(3), SIZES, UNEVEN),
    "v04.ome.zarr": (ome_zarr(2), SIZES, EVEN),
    "v05.ome.zarr": (ome_zarr(3), SIZES, EVEN),
    "shaped.tif": (shaped_tiff, None, None),
}


@pytest.mark.parametrize("name", NAMED)
def test_named_axes_are_read_in_any_order_with_their_calibration(tmp_path, name):
    write, sizes, times = NAMED[name]
    orders = np.random.default_rng(0).choice(["".join(o) for o in permutations("tczyx")], 5)
    for order in ["txyzc", *map(str, orders)]:
        write(path := tmp_path / f"{order}-{name}", in_order(order), order)
        volumes = opened(path)
        assert np.array_equal(values(volumes), SERIES), order
        assert (voxel(volumes).sizes_um, timing(volumes).times_s) == (sizes, times), order


@pytest.mark.parametrize("name", NAMED)
def test_a_channel_never_becomes_time(tmp_path, name):
    NAMED[name][0](tmp_path / name, in_order("tczyx", 3)[:1].repeat(3, 0), "tczyx")
    with pytest.raises(tomo4d.InputError, match="3 channels"):
        opened(tmp_path / name)


def test_channels_without_a_time_axis_are_refused(tmp_path):
    ilastik(tmp_path / "a.h5", SERIES, "czyx")
    zarr.create_array(tmp_path / "b.zarr", data=SERIES, dimension_names=["channel", *"zyx"])
    tifffile.imwrite(tmp_path / "c.tif", SERIES[0, :2], imagej=True, metadata={"axes": "CYX"})
    tifffile.imwrite(tmp_path / "d.ome.tif", SERIES, metadata={"axes": "CZYX"})
    nibabel.Nifti1Image(SERIES.T[:, :, :, None], np.eye(4)).to_filename(tmp_path / "e.nii")
    np.save(tmp_path / "f.npy", SERIES[None])
    (tmp_path / "split").mkdir()
    for channel in 1, 2:
        tifffile.imwrite(tmp_path / f"split/C{channel}-stack.tif", SERIES[channel])
    for path in tmp_path.iterdir():
        with pytest.raises(tomo4d.InputError, match="channel"):
            opened(path)


def test_slices_that_tifffile_calls_channels_are_slices(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", SERIES[0], imagej=True)
    tifffile.imwrite(tmp_path / "b.tif", SERIES[0, :2], imagej=True)
    assert np.array_equal(values(opened(tmp_path / "a.tif")), SERIES[:1])
    assert opened(tmp_path / "b.tif", expected=(2, 9, 10))[0].shape == (2, 9, 10)


def test_older_nexus_and_unnamed_axes(tmp_path):
    with h5py.File(tmp_path / "old.nxs", "w") as file:
        for name in "numbered", "joined", "indexed":
            file.create_group(name).attrs["NX_class"] = "NXdata"
            file[f"{name}/data"] = SERIES[0].T if name != "indexed" else np.moveaxis(SERIES, 0, -1)
            file[f"{name}/data"].attrs["signal"] = 1
        for number, (name, side) in enumerate(zip("xyz", SERIES[0].T.shape, strict=True), 1):
            file[f"numbered/{name}"] = np.arange(side + 1) * STEPS[name]
            file[f"numbered/{name}"].attrs.update(axis=number, units="micron")
        file["joined/data"].attrs["axes"] = np.bytes_("x:y:z")
        file["indexed"].attrs.update(axes=["."] * 4, time_indices=3)
        file["indexed/time"] = ["2024-05-01T23:59:30", "2024-05-02T00:00:00", "2024-05-02T00:04:30"]
    with pytest.raises(tomo4d.InputError, match="3 volumes"):
        opened(tmp_path / "old.nxs")
    numbered, joined, indexed = (
        opened(f"{tmp_path}/old.nxs::/{name}") for name in ("numbered", "joined/data", "indexed")
    )
    assert np.array_equal(values(numbered + joined + indexed), SERIES[[0, 0, 0, 1, 2]])
    assert (voxel(numbered).sizes_um, timing(indexed).times_s) == (SIZES, UNEVEN)


def ome_metadata(order="TZYX"):
    sizes = {f"PhysicalSize{name}": 1000 * STEPS[name.lower()] for name in "ZYX"}
    units = {f"PhysicalSize{name}Unit": "nm" for name in "ZYX"}
    times = np.repeat(UNEVEN, 8) if order == "TZYX" else np.tile(UNEVEN, 8)
    return {"axes": order, "Plane": {"DeltaT": times.tolist()}} | sizes | units


@pytest.mark.parametrize("order", ["TZYX", "ZTYX"])
def test_ome_tiff(tmp_path, order):
    array = SERIES if order == "TZYX" else SERIES.swapaxes(0, 1)
    options = {"photometric": "minisblack", "compression": "zlib", "metadata": ome_metadata(order)}
    tifffile.imwrite(tmp_path / "a.ome.tif", array, **options)
    volumes = opened(tmp_path / "a.ome.tif")
    assert np.array_equal(values(volumes), SERIES)
    assert (voxel(volumes).sizes_um, timing(volumes).times_s) == (SIZES, UNEVEN)


@pytest.mark.parametrize("companion", [False, True])
def test_an_ome_tiff_set_is_read_once_and_a_lost_file_is_named(tmp_path, companion):
    start = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">'
    parts = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="8">'
        f'<UUID FileName="t{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(3)
    )
    image = (
        '<Image ID="Image:0"><Pixels DimensionOrder="XYZCT" Type="uint8" SizeX="10" SizeY="9"'
        ' SizeZ="8" SizeC="1" SizeT="3" TimeIncrement="0.5" TimeIncrementUnit="min">'
        f"{parts}</Pixels></Image></OME>"
    )
    (tmp_path / "set.companion.ome").write_text(start.format("set") + image)
    pointer = '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:set"/></OME>'
    for t, volume in enumerate(SERIES):
        xml = start.format(t) + (pointer if companion else image)
        tifffile.imwrite(tmp_path / f"t{t}.ome.tif", volume, description=xml, metadata=None)
    assert np.array_equal(values(opened(tmp_path)), SERIES)
    assert timing(opened(tmp_path)).times_s == EVEN
    (tmp_path / "t1.ome.tif").unlink()
    with pytest.raises(tomo4d.InputError, match=r"t1\.ome\.tif is missing"):
        opened(tmp_path)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_several_images_in_a_tiff_are_not_piled_up(tmp_path, name):
    with tifffile.TiffWriter(tmp_path / name) as file:
        for volume in SERIES:
            file.write(volume, metadata={"axes": "ZYX"})
    with pytest.raises(tomo4d.InputError, match=r"3 images.*::0"):
        opened(tmp_path / name)
    assert np.array_equal(values(opened(*(f"{tmp_path / name}::{t}" for t in range(3)))), SERIES)


def test_slices_appended_to_a_tiff_are_one_volume(tmp_path):
    for plane in SERIES[0]:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    assert np.array_equal(values(opened(tmp_path / "a.tif")), SERIES[:1])


@pytest.mark.parametrize("version", [2, 3])
def test_bioformats2raw(tmp_path, version):
    path, layout = tmp_path / "a.zarr", {"bioformats2raw.layout": 3}
    root = zarr.create_group(
        path, zarr_format=version, attributes={"ome": layout} if version == 3 else layout
    )
    root.create_group("OME")
    ome_zarr(version)(path / "0", in_order("tczyx"), "tczyx")
    assert timing(opened(path)).times_s == EVEN
    xml = tifffile.OmeXml()
    xml.addimage("u1", SERIES.shape, (24, 1, 1, 9, 10, 1), **ome_metadata())
    (path / "OME/METADATA.ome.xml").write_text(xml.tostring())
    for inner in "", "::0", "/0/0":
        volumes = opened(f"{path}{inner}")
        assert np.array_equal(values(volumes), SERIES)
        assert (voxel(volumes).sizes_um, timing(volumes).times_s) == (SIZES, UNEVEN)
    ome_zarr(version)(path / "1", in_order("tczyx"), "tczyx")
    with pytest.raises(tomo4d.InputError, match=r"2 images.*::0"):
        opened(path)


def imagej(resolution, **said):
    return {"imagej": True, "resolution": resolution, "metadata": {"axes": "ZYX"} | said}


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        (imagej((2, 4 / 3), unit="\\u00B5m", spacing=1.5), SIZES),
        (imagej((2000, 4 / 3), unit="mm", yunit="micron", zunit="nm", spacing=1500), SIZES),
        (imagej((2, 2), unit="um"), [1, 0.5, 0.5]),
        (imagej((2000, 2000), unit="mm"), "default of 1 mm"),
        (imagej((2, 2), unit="ell", spacing=1), "unknown unit 'ell'"),
        (imagej((1, 1), unit="pixel", spacing=3), "unequal voxels of 3 × 1 × 1"),
        (imagej((1, 1), unit="pixel", spacing=1), None),
        (imagej((72, 72), unit="inch"), None),
        ({"resolution": (2e4, 2e4), "resolutionunit": "centimeter"}, [0.5] * 3),
        ({"resolution": (12_700, 12_700), "resolutionunit": "inch"}, [2] * 3),
        ({"resolution": (2e4, 1e4), "resolutionunit": "centimeter"}, "not along z"),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"resolution": (37.8, 37.8), "resolutionunit": "centimeter"}, None),
        ({"resolution": (1, 1), "resolutionunit": "centimeter"}, None),
        ({}, None),
    ],
)
def test_voxel_sizes_of_tiffs(tmp_path, options, sizes):
    tifffile.imwrite(tmp_path / "a.tif", SERIES[0], **options)
    if isinstance(sizes, str):
        with pytest.raises(tomo4d.InputError, match=f"{sizes}.*--pixel-size"):
            voxel(opened(tmp_path / "a.tif"))
    else:
        assert voxel(opened(tmp_path / "a.tif")).sizes_um == sizes


@pytest.mark.parametrize(
    ("steps", "units", "sizes", "times"),
    [
        ((0.5, 0.75, 1.5, 30), ("micron", "sec"), SIZES, EVEN),
        ((5e-4, 7.5e-4, 1.5e-3, 3e4), ("mm", "msec"), SIZES, EVEN),
        ((1, 1, 1, 1), ("mm", "sec"), None, None),
        ((2, 2, 2, 1), (None, None), None, None),
    ],
)
def test_nifti_calibration(tmp_path, steps, units, sizes, times):
    image = nibabel.Nifti1Image(SERIES.T, np.eye(4))
    image.header.set_zooms(steps)
    image.header.set_xyzt_units(*units)
    image.to_filename(tmp_path / "a.nii")
    volumes = opened(tmp_path / "a.nii")
    assert (voxel(volumes).sizes_um, timing(volumes).times_s) == (sizes, times)


def test_coordinates_that_skip_a_slice_or_go_back_in_time_are_refused(tmp_path):
    dimension_scales(tmp_path / "a.h5", SERIES, "tzyx")
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["z"][5:] -= 0.0015
        file["t"][:] = 0, 2, 1
    with pytest.raises(tomo4d.InputError, match="not evenly spaced in z"):
        voxel(opened(tmp_path / "a.h5"))
    with pytest.raises(tomo4d.InputError, match="at 60 s, but the one before it is at 120 s"):
        timing(opened(tmp_path / "a.h5"))


def write_images(folder, names, images):
    for name, image in zip(names, images, strict=False):
        (folder / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(folder / name, image)
    return [folder / name for name in names]


@pytest.mark.parametrize(
    "form", ["s{t}/rec_{z:04}.tif", "a_t{t}_z{z}.tif", "a_z{z}_t{t}.tif", "load{t}_slice{z}.tif"]
)
def test_slices_of_several_time_points_are_kept_apart_and_gaps_are_named(tmp_path, form):
    names = [form.format(t=t, z=z + 5) for t in range(3) for z in range(8)]
    paths = write_images(tmp_path, names, SERIES.reshape(-1, 9, 10))
    for given in [tmp_path], [tmp_path / "**/*.tif"], sorted(paths, key=str):
        assert np.array_equal(values(opened(*given)), SERIES)
    for path in paths[11:13]:
        path.unlink()
    with pytest.raises(tomo4d.InputError, match=r"Slices are missing.*: 0*8 to 0*9 in"):
        opened(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        [f"z{4 * z}.tif" for z in range(8)],
        [f"at_{z / 4:g}mm.tif" for z in range(8)],
        [f"at_{z / 4:.2f}_{z}.tif" for z in range(8)],
        [f"sample3.{z + 5}.tif" for z in range(8)],
        [f"part{z // 4}/{z}.tif" for z in range(8)],
        [f"{letter}.tif" for letter in "abcdefgh"],
    ],
)
def test_other_whole_sets_of_slices(tmp_path, names):
    paths = write_images(tmp_path, names, SERIES[0])
    assert np.array_equal(values(opened(tmp_path / "**/*.tif")), SERIES[:1])
    assert np.array_equal(values(opened(*paths[::-1])), SERIES[:1, ::-1])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["rec0.tif", "rec1.tif", "rec2.tif", "preview.tif"], "preview.tif is not named like"),
        (["0_0.tif", "0_1.tif", "1_0.tif", "1_1.tif"], "give each a folder"),
        (["z0_c0.tif", "z0_c1.tif", "z1_c0.tif", "z1_c1.tif"], "2 channels"),
    ],
)
def test_slices_in_no_clear_order_are_refused(tmp_path, names, message):
    write_images(tmp_path, names, SERIES[0])
    with pytest.raises(tomo4d.InputError, match=message):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("names", "frames"),
    [
        (["t8", "t9", "t12"], [0, 1, 4]),
        (["step_000", "step_010", "step_030"], [0, 1, 3]),
        (["t0", "t5", "t10"], [0, 1, 2]),
        (["at_0N", "at_100N", "at_300N"], [0, 1, 2]),
        (["20240130", "20240131", "20240201"], [0, 1, 2]),
        (["scan7_step1", "scan8_step2", "scan11_step3"], [0, 1, 2]),
        (["0", "17", "100"], [0, 1, 2]),
    ],
)
def test_time_points_keep_their_places(tmp_path, names, frames):
    paths = write_images(tmp_path, [f"{name}.tif" for name in names], SERIES)
    volumes = opened(*sorted(paths, key=str))
    assert np.array_equal(values(volumes), SERIES)
    assert timing(volumes).frames == frames
    assert bool(timing(volumes).warnings) == (frames[-1] > 2)


def test_calibration_reaches_the_result_and_disagreement_is_refused(tmp_path):
    def write(t, spacing):
        options = imagej((2, 4 / 3), unit="um", spacing=spacing, finterval=0.5, tunit="min")
        tifffile.imwrite(tmp_path / f"step_{t:02}.tif", SERIES[0], **options)

    for t in 0, 1, 3:
        write(t, 1.5)
    out = tomo4d.refine(tmp_path / "step_*.tif", tmp_path / "out")
    result = tomo4d.open(out)
    assert [float(result[axis][1]) for axis in "zyx"] == SIZES
    assert manifest(out)["grid"]["voxel_sizes_um"] == SIZES
    assert result.t.values.tolist() == [0, 30, 90]
    assert "Time points are missing: 02 in step_##.tif" in said(out)
    assert voxel(opened(out)).sizes_um == SIZES
    write(1, 3)
    with pytest.raises(tomo4d.InputError, match=r"step_01.tif has voxels of 3 × .*--pixel-size"):
        tomo4d.refine(tmp_path / "step_*.tif", tmp_path / "other")
    assert not (tmp_path / "other").exists()
    out = tomo4d.refine(tmp_path / "step_*.tif", tmp_path / "other", pixel_size="4,2,1")
    assert [float(tomo4d.open(out)[axis][1]) for axis in "zyx"] == [4, 2, 1]
