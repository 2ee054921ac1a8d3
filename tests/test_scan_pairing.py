"""Projections meet their own angles and flats, and a series meets a reference of the same part."""

import numpy as np
import pytest
import tifffile

import tomo4d
from tests.scans import FLAT, add, counts, level, opened, pixels, write_exchange, write_nxtomo
from tomo4d.settings.tomography import ReconstructSettings
from tomo4d.tasks.plan import make_plan


@pytest.mark.parametrize("point", ["_", "p", ""])
def test_angles_in_names_that_hold_no_decimal_point(tmp_path, point):
    degrees = np.arange(144) * 111.24612 % 180
    images = counts(degrees, columns=32)
    (tmp_path / "scan").mkdir()
    for angle, image in zip(degrees, images, strict=True):
        tifffile.imwrite(tmp_path / f"scan/b_{f'{angle:07.3f}'.replace('.', point)}.tif", image)
    np.savetxt(tmp_path / "angles.txt", degrees, "%.4f")
    (scan,) = opened(tmp_path / "scan", angles=str(tmp_path / "angles.txt"))
    assert np.degrees(scan.angles) == pytest.approx(degrees, abs=1e-3)
    assert np.array_equal(pixels(scan.projections), images)


def test_flats_in_another_group_of_the_file(tmp_path):
    flats = level(FLAT + 7, counts())
    path = write_exchange(tmp_path / "s.h5")
    add(path, exchange__data_white=None, exchange_1__data_white=flats)
    assert np.array_equal(pixels(opened(path)[0].flats), flats)


def test_a_reference_from_another_height_is_refused(tmp_path):
    def planned(height, **settings):
        series, reference = (
            str(add(write_nxtomo(tmp_path / name), entry__sample__z_translation=mm))
            for name, mm in (("s.nxs", 2.0), ("r.nxs", height))
        )
        given = {"scans": [series], "reference": [reference], "out": str(tmp_path / "out")}
        return make_plan(ReconstructSettings.checked(given | settings), [])

    with pytest.raises(tomo4d.InputError, match=r"differs by 0\.5 mm between the reference"):
        planned(2.5)
    assert planned(2.0005).references
    assert planned(2.5, ignore_translations=True).references
