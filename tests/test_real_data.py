import h5py
import numpy as np
import pytest
from scipy import ndimage

import tomo4d
from tests.scans import DATA, error, manifest, needs_data, rebuilt, said, stored, write_nxtomo
from tomo4d.kernels.metrics import class_iou, confusion

pytestmark = needs_data
RAW, SAVU = DATA / "tomo_raw", DATA / "tomo_raw/dls_savu_nxtomo/savu_repacked.nxs"


def test_the_tooth_matches_scikit_image(tmp_path):
    iradon = pytest.importorskip("skimage.transform").iradon
    found = rebuilt(RAW / "aps_tooth/tooth.h5", tmp_path)[0, 0]
    (center,) = manifest(tmp_path)["center"]
    assert center == pytest.approx(295.5, abs=1)
    with h5py.File(RAW / "aps_tooth/tooth.h5") as file:
        data, flat, dark = (file[f"exchange/data{name}"][:, 0] for name in ("", "_white", "_dark"))
        sinogram = -np.log((data - dark.mean(0)) / (flat.mean(0) - dark.mean(0)))
        # scikit-image puts the axis on pixel 320, and we put it at 319.5.
        theirs = iradon(ndimage.shift(sinogram, (0, 320 - center)).T, file["exchange/theta"][()])
    pair = [
        ndimage.gaussian_filter(image, 1).ravel() for image in (found, ndimage.shift(theirs, -0.5))
    ]
    assert np.corrcoef(pair)[0, 1] > 0.99


def test_savu_is_the_same_from_nexus_and_from_tiffs(tmp_path):
    nexus, tiffs = rebuilt(SAVU, tmp_path / "a"), rebuilt(RAW / "dls_savu_tiff", tmp_path / "b")
    assert manifest(tmp_path / "a")["center"] == pytest.approx([85.8], abs=0.3)
    assert error(tiffs, nexus) < 0.01
    assert abs(np.median(nexus[0, 5])) < 0.002 * nexus.max()  # air


@pytest.mark.parametrize(
    ("name", "settings", "center", "shape"),
    [
        ("sinogram_360_neutron_image.tif", {"angles": "0:360"}, 244.7, (1, 1, 503, 503)),
        ("RealDataDend.mat", {}, 627.75, (1, 1, 1260, 1260)),  # as Algotom's find_center_vo has it
    ],
)
def test_sinograms(tmp_path, name, settings, center, shape):
    volume = rebuilt(DATA / "tomo_sinograms" / name, tmp_path, method="fbp", **settings)
    assert volume.shape == shape
    assert np.isfinite(volume).all()
    assert manifest(tmp_path)["center"] == pytest.approx([center], abs=1)


def test_a_diamond_file_with_links_and_no_definition(tmp_path):
    volume = rebuilt(RAW / "dls_k11_diad/k11-18014.nxs", tmp_path)
    assert (volume.shape, manifest(tmp_path)["projections"]) == ((1, 22, 26, 26), [3001])
    assert "subtracted" not in said(tmp_path)  # It is a crop from inside the sample.
    assert np.isfinite(volume).all()


def test_a_header_without_pixels_names_the_missing_file(tmp_path):
    with pytest.raises(tomo4d.InputError, match=r"pco1-24888\.hdf, which is missing"):
        rebuilt(RAW / "dls_i13_nxtomo_header/24888.nxs", tmp_path)


def test_a_series_of_sparse_subsets_is_labelled(tmp_path):
    with h5py.File(SAVU) as file:
        data, keys, degrees = (
            file[f"entry1/tomo_entry/data/{n}"][()] for n in ("data", "image_key", "rotation_angle")
        )
    order = np.concatenate([[0, 1], *(np.arange(2 + first, 92, 5) for first in range(5))])
    series = write_nxtomo(tmp_path / "series.nxs", data[order], degrees[order], keys[order])
    out = tomo4d.reconstruct(series, tmp_path / "out", reference=SAVU, rows="50:110")
    reference = stored(out, "reference.ome.zarr")[0]
    labels = (reference > reference.max() / 4).astype(np.uint8)
    np.save(tmp_path / "labels.npy", labels * (np.arange(60) < 40)[:, None, None])
    found = stored(
        tomo4d.run(out=out, labels=tmp_path / "labels.npy", steps=150),
        "volumes.ome.zarr/labels/refined",
    )
    assert len(found) == 5
    unseen = np.broadcast_to(labels[45:], found[:, 45:].shape)
    assert class_iou(confusion(unseen, found[:, 45:], 2)).min() > 0.9
