"""Given volumes that are cut off, have holes or margins, or lie another way round."""

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from scipy import ndimage

import tomo4d
from tests.scans import manifest
from tomo4d.io.model_card import Conditions, ModelCard, TrainedOn
from tomo4d.io.scanned import field_entry, scanned_field
from tomo4d.io.volumes import open_volumes
from tomo4d.jobs.results import measure_job
from tomo4d.jobs.volumes import refine_job, segment_job
from tomo4d.kernels.scanned import ScannedField
from tomo4d.settings.measure import MeasureSettings
from tomo4d.settings.volumes import RefineSettings, SegmentSettings
from tomo4d.tasks.importing import conditions
from tomo4d.tasks.labelling import _gain_for

RANDOM = np.random.default_rng(0)
BLOBS = ndimage.gaussian_filter(RANDOM.normal(size=(12, 40, 40)), 2.5) > 0
LABELS = np.stack([BLOBS] * 3).astype(np.uint8)
GREY = (1 + LABELS + RANDOM.normal(0, 0.1, LABELS.shape)).astype(np.float32)


def only(*names):
    return lambda name, stage: stage() if name in names else None


def saved(path, array):
    np.save(path, array)
    return path


def imported(path):
    settings = SegmentSettings.checked({"volumes": path, "out": f"{path}-out", "classes": 2})
    return manifest(segment_job(settings, only("field", "check", "import")))


@pytest.mark.parametrize("share", [0.3, 0.7])
@pytest.mark.parametrize(
    "how",
    [
        {"imagej": True, "metadata": {"axes": "TZYX"}},
        {"imagej": True, "metadata": {"axes": "TZYX"}, "truncate": True},
        {"metadata": None},
        {"metadata": None, "compression": "zlib"},
        {"ome": True, "metadata": {"axes": "TZYX"}},
        {"bigtiff": True},
    ],
)
def test_a_cut_tiff_is_not_read_as_a_shorter_one(tmp_path, how, share):
    tifffile.imwrite(path := tmp_path / "series.tif", GREY, **how)
    whole = [volume.read(slice(None)) for volume in open_volumes([str(path)])]
    assert np.array_equal(np.ravel(whole), GREY.ravel())
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(tomo4d.InputError, match="cut off"):
        open_volumes([str(path)])


def test_a_slice_that_kept_its_stacks_header_is_whole(tmp_path):
    header = "ImageJ=1.54f\nimages=12\nslices=12\n"
    tifffile.imwrite(path := tmp_path / "slice.tif", GREY[0, 0], description=header, metadata=None)
    assert np.array_equal(open_volumes([str(path)])[0].read(slice(None)), GREY[0, :1])


def test_values_that_were_lost_or_never_written_are_not_zeros(tmp_path):
    for name, chunks in ("chunked.h5", (1, 4, 40, 40)), ("plain.h5", None):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("grey", GREY.shape, "f4", chunks=chunks)[:2] = GREY[:2]
    with pytest.raises(tomo4d.InputError, match=r"no values at \[2:3, 0:4, 0:40, 0:40\]"):
        imported(tmp_path / "chunked.h5")
    with pytest.raises(tomo4d.InputError, match=r"Time point 2, in .*, is blank"):
        imported(tmp_path / "plain.h5")

    path = tmp_path / "grey.zarr"
    zarr.create_array(path, data=GREY, chunks=(1, 6, 20, 40))
    (path / "c/2/1/0/0").unlink()
    with pytest.raises(tomo4d.InputError, match=r"no values at \[2:3, 6:12, 0:20, 0:40\]"):
        imported(path)


def test_blank_chunks_outside_a_mask_or_in_a_margin_are_no_holes(tmp_path):
    masked = GREY[:2, :3] * (np.hypot(*(np.mgrid[:40, :40] - 19.5)) < 19)
    padded = GREY.copy()
    padded[2, 0] = 0
    for name, data, chunks in ("masked", masked, (2, 3, 5, 5)), ("padded", padded, (1, 1, 40, 40)):
        array = zarr.create_array(path := tmp_path / name, data=data, chunks=chunks)
        assert array.nchunks_initialized < array.nchunks
        assert open_volumes([str(path)])[0].find_hole() is None


def test_the_field_is_what_lies_within_every_margin_of_nan(tmp_path):
    grey, (y, x) = GREY.copy(), np.mgrid[:40, :40]
    grey[0, :, :3], grey[1, :, :, -2:], grey[2, -1] = np.nan, np.nan, np.nan
    grey[:, :, y + x < 8] = np.nan
    record = imported(saved(tmp_path / "grey.npy", grey))
    field, finite = scanned_field(record), np.isfinite(grey).all(axis=0)
    assert np.array_equal(field.mask_in(range(12)), finite)
    box = slice(2, 12), slice(1, 30), slice(4, 39)
    assert np.array_equal(field.cropped(box).mask_in(range(10)), finite[box])


def test_other_nan_are_refused_unless_they_are_few(tmp_path):
    few, inside, cone = GREY.copy(), GREY.copy(), GREY.copy()
    few[:, :, 7, 9] = inside[1, 4, 10:20, 10:20] = np.nan
    z, y, x = np.mgrid[:12, :40, :40]
    cone[:, np.hypot(y - 20, x - 20) > 5 + z] = np.nan
    assert imported(saved(tmp_path / "few.npy", few))["field"] is None
    with pytest.raises(tomo4d.InputError, match="6% of slice 4 is NaN"):
        imported(saved(tmp_path / "inside.npy", inside))
    with pytest.raises(tomo4d.InputError, match="NaN"):
        imported(saved(tmp_path / "cone.npy", cone))


def test_a_truth_a_mask_or_a_confidence_another_way_round_is_named(tmp_path):
    labels, out = saved(tmp_path / "labels.npy", LABELS), tmp_path / "out"
    sure = abs(2 * ndimage.gaussian_filter(LABELS.astype("f4"), (0, 1, 1, 1)) - 1)

    def refine(given, **more):
        settings = {"volumes": labels, "out": out, "confidence": given, "refine": "none", **more}
        refine_job(RefineSettings.checked(settings), only("classes", "check", "import", "refine"))

    def measure(given, **more):
        measure_job(MeasureSettings.checked({"out": out, "mask": given, **more}), only("measure"))

    def evaluate(given, **more):
        tomo4d.evaluate(labels, given, **more)

    for name, use, right, turned, named in (
        ("confidence", refine, sure, sure[:, ::-1], "z reversed"),
        ("mask", measure, LABELS, LABELS.swapaxes(2, 3), "x and y swapped"),
        ("truth", evaluate, LABELS, LABELS[..., ::-1], "x reversed"),
    ):
        use(saved(tmp_path / f"{name}.npy", right))
        wrong = saved(tmp_path / f"wrong-{name}.npy", turned)
        with pytest.raises(tomo4d.InputError, match=f"--{name} .* better with {named}"):
            use(wrong)
        use(wrong, **{f"check_{name}": False})


def test_a_model_needs_the_same_voxels_along_every_axis():
    def of(*sizes):
        return conditions({"grid": {"voxel_size_um": sizes[-1], "voxel_sizes_um": sizes}})

    card = ModelCard.model_construct(trained_on=TrainedOn.model_construct(**dict(of(3, 1, 1))))
    assert _gain_for(card, of(3.1, 1, 1)) == 1
    for other in of(1.5, 1, 1), Conditions(voxel_size_mm=0.001):
        with pytest.raises(tomo4d.InputError, match="pixel size of 3 × 1 × 1 µm"):
            _gain_for(card, other)


def test_unscanned_slices_are_not_scored_as_mistakes(tmp_path):
    def with_unlit_slices(name, stage):
        if name == "field":
            stage.args[0].manifest["field"] = field_entry(
                ScannedField((40, 40), (0, 0), 99, slices=(2, 11))
            )
        elif name not in ("measure", "mesh", "report"):
            stage()

    labels = saved(tmp_path / "labels.npy", LABELS)
    settings = RefineSettings.checked(
        {"volumes": labels, "out": tmp_path / "out", "refine": "none"}
    )
    scores = tomo4d.evaluate(refine_job(settings, with_unlit_slices), labels)
    assert [row["wrong_voxels"] for row in scores.values()] == [0, 0]


def test_fewer_time_points_are_not_called_another_scan(tmp_path):
    files = [saved(tmp_path / f"t{t}.npy", GREY[t]) for t in range(3)]
    settings = {"out": tmp_path / "out", "classes": 2}
    segment_job(SegmentSettings.checked({"volumes": files, **settings}), only("import"))
    with pytest.raises(tomo4d.InputError, match=r"also holds time points from .*t2\.npy"):
        segment_job(SegmentSettings.checked({"volumes": files[:2], **settings}), only())
