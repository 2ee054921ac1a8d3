"""TIFF scans as facilities name, number and log them."""

import numpy as np
import pytest
import tifffile

from tests.scans import counts, opened, pixels, write_tiffs
from tomo4d import InputError

COUNT = 24
EVEN, GOLDEN = np.arange(COUNT) * 7.5, np.arange(COUNT) * 111.24612 % 180
FLAT, DARK, FIRST = 9000, 100, 5000


def write(folder, names, first):
    """Each image is of one value, which counts up from `first`."""
    for value, name in enumerate(names, first):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{name}.tif", np.full((2, 8), value, "u2"))
    return folder


def scan_folder(folder, names, flats=("flat",), darks=("dark",)):
    return write(write(write(folder, names, FIRST), flats, FLAT), darks, DARK)


def values(images):
    return pixels(images)[:, 0, 0].astype(int).tolist()


def taken(scan):
    return np.array(values(scan.projections)) - FIRST


@pytest.mark.parametrize(
    ("name", "degrees"),
    [
        (lambda n, a: f"brick_{a:.4f}_{n:03}", GOLDEN),
        (lambda n, a: f"{n}_brick_{a:.2f}", GOLDEN),
        (lambda n, a: f"brick_{a:g}_{n}", GOLDEN),
        (lambda n, a: f"brick_{a:.3f}_{n}".replace(".", "_"), GOLDEN),
        (lambda n, a: f"brick_{a:.1f}deg".replace(".", "p"), GOLDEN),
        (lambda n, a: f"brick_{a:.3f}", GOLDEN),
        (lambda n, a: f"brick_{a:+.1f}", GOLDEN - 90),
        (lambda n, a: f"brick_{a:g}", EVEN[::-1]),
        (lambda n, a: f"brick_{a:.0f}_{n}", np.arange(COUNT) * 7 % COUNT * 5.0),
        (lambda n, a: f"brick_{n}", np.arange(COUNT)[::-1] * 1.0),
        (lambda n, a: f"T{(n * 7) % 5 + 20}C_scan1.{n}", GOLDEN),
        (lambda n, a: f"{(235950 + n * n) % 236000:06}_{n + 98}", GOLDEN),
    ],
)
def test_images_meet_their_own_angles(tmp_path, name, degrees):
    folder = scan_folder(tmp_path / "s", [name(n, angle) for n, angle in enumerate(degrees)])
    np.savetxt(tmp_path / "log.txt", degrees, "%.4f")
    (scan,) = opened(folder, angles=tmp_path / "log.txt")
    assert taken(scan).tolist() == list(range(COUNT))
    assert np.degrees(scan.angles) == pytest.approx(degrees, abs=1e-3)


@pytest.mark.parametrize("name", ["p_{a:.2f}_{n}", "p_{a:.2f}", "p_{n}_{a:.1f}deg"])
@pytest.mark.parametrize("given", ["range", "sorted list", "list, one missing"])
def test_shuffled_angles_in_names(tmp_path, name, given):
    degrees = np.random.default_rng(0).permutation(EVEN)
    folder = scan_folder(tmp_path / "s", [name.format(n=n, a=a) for n, a in enumerate(degrees)])
    np.savetxt(tmp_path / "log.txt", EVEN if given == "sorted list" else degrees)
    if "missing" in given:
        (folder / f"{name.format(n=0, a=degrees[0])}.tif").unlink()
    (scan,) = opened(folder, angles="0:172.5" if given == "range" else tmp_path / "log.txt")
    assert np.degrees(scan.angles) == pytest.approx(degrees[taken(scan)])


def test_names_alone_may_give_the_angles_or_contradict_them(tmp_path):
    folder = scan_folder(tmp_path / "s", [f"p_{n}_{a:.2f}deg" for n, a in enumerate(GOLDEN)])
    assert np.degrees(opened(folder)[0].angles) == pytest.approx(GOLDEN, abs=0.01)
    with pytest.raises(InputError, match="hold angles that are not those given"):
        opened(folder, angles="0:179")


def test_a_gap_among_angles_in_names_is_not_closed_up(tmp_path):
    folder = scan_folder(tmp_path / "s", [f"p_{a:.1f}" for a in np.delete(EVEN, 5)])
    assert np.degrees(opened(folder, angles="0:172.5")[0].angles) == pytest.approx(
        np.delete(EVEN, 5)
    )


def test_two_counters(tmp_path):
    pairs = [(t, n) for t in range(3) for n in range(8)]
    scans = opened(scan_folder(tmp_path / "a", [f"t{t}_p{n}" for t, n in pairs]), angles="0:157.5")
    assert [taken(scan).tolist() for scan in scans] == np.arange(24).reshape(3, 8).tolist()
    folder = scan_folder(tmp_path / "b", [f"p{n}_{t}" for t, n in pairs])
    with pytest.raises(InputError, match="two counters"):
        opened(folder, angles="0:157.5")
    np.savetxt(tmp_path / "log.txt", np.arange(24) * 22.5)
    assert taken(*opened(folder, angles=tmp_path / "log.txt")).tolist() == list(range(24))


@pytest.mark.parametrize(
    ("flat", "dark"),
    [
        ("ob_{}", "dc_{}"), ("Open Beam/img{}", "DarkCurrent/img{}"), ("rockOB{}", "rockDF{}"),
        ("ref{}_0000", "darkend{}"), ("rock_{}_ref", "rock_{}_dar"), ("I0_{}", "dk_{}"),
        ("io{}", "di{}"), ("BG__BEFORE_{}", "DF__BEFORE_{}"), ("img_bkg_{}", "img_dark_{}"),
        ("FF/{}", "DF/{}"), ("refHST000{}", "dark{}"),
    ],
)  # fmt: skip
def test_other_facilities_words(tmp_path, flat, dark):
    names = [
        [name.format(n) for n in range(size)]
        for name, size in (("rock_{}", 8), (flat, 4), (dark, 2))
    ]
    folder = scan_folder(tmp_path / "s", *names)
    other = scan_folder(tmp_path / "elsewhere" / "t", names[0], [], [])
    for scans, more in (
        (folder, {}),
        (folder / "rock_?.tif", {}),
        (other, {"flats": folder, "darks": folder}),
    ):
        (scan,) = opened(scans, angles="0:157.5", **more)
        assert values(scan.flats) == [FLAT + n for n in range(4)]
        assert (values(scan.darks), len(scan.projections)) == ([DARK, DARK + 1], 8)


@pytest.mark.parametrize(
    ("images", "flat"), [("t{t}/proj/{n}", "t{t}/flats/0"), ("scan_{t}/{n}", "flat_{t}/0")]
)
def test_each_time_point_keeps_its_own_flats(tmp_path, images, flat):
    for t in 1, 2:
        write(tmp_path, [images.format(t=t, n=n) for n in range(8)], FIRST)
        write(tmp_path, [flat.format(t=t)], FLAT + t)
    scans = opened(tmp_path, angles="0:157.5")
    scans += opened(tmp_path / images.format(t=2, n=""), angles="0:157.5")
    assert [values(scan.flats) for scan in scans] == [[FLAT + 1], [FLAT + 2], [FLAT + 2]]


def imat_line(kind, number, angle, dose, csv):
    stamp = f"Sun Feb 10 00:{number:02}:04 2019"
    monitor = [f"Monitor 3 before:  {number * 9000}", f"Monitor 3 after:  {number * 9000 + dose}"]
    angle = [] if angle is None else [f"angle: {angle:.4f}"]
    if csv:
        return ",".join([stamp, kind, str(number), *angle, *monitor])
    return "   ".join([stamp, "  ".join([f"{kind}:  {number}", *angle]), *monitor])


@pytest.mark.parametrize("csv", [False, True])
def test_imat(tmp_path, csv):
    names = [f"Tomo/IMAT0001_Tomo_brick_{n:06}" for n in range(COUNT) if n not in (0, 7)]
    flats = [
        f"Flat_{when}/IMAT0002_Flat_{when}_{n}" for when in ("After", "Before") for n in range(2)
    ]
    scan_folder(tmp_path, names, flats, ["Dark_Before/IMAT0003_Dark_000"])
    write(tmp_path, ["180deg/IMAT0004_180deg_brick_000000"], 1)
    logs = {
        "TomoIMAT0001_brick_log": [("Projection", n, a, 5000 - n) for n, a in enumerate(GOLDEN)],
        "Flat_BeforeIMAT0002_log": [("Radiography", n, None, 6000 + n) for n in range(2)],
        "Flat_AfterIMAT0002_log": [("Radiography", n, None, 4000 + n) for n in range(2)],
    }
    for name, rows in logs.items():
        lines = [" TIME STAMP  IMAGE TYPE   IMAGE COUNTER", "", *(imat_line(*r, csv) for r in rows)]
        (tmp_path / f"{name}.{'csv' if csv else 'txt'}").write_text("\r\n".join(lines))
    kept = np.delete(np.arange(COUNT), [0, 7])
    for folder, given in (
        (tmp_path, None),
        (tmp_path / "Tomo", None),
        (tmp_path, next(tmp_path.glob("TomoI*"))),
    ):
        (scan,) = opened(folder, angles=given)
        assert np.degrees(scan.angles) == pytest.approx(GOLDEN[kept], abs=1e-3)
        assert np.array_equal(scan.monitor, 5000 - kept)
        assert np.array_equal(scan.times - scan.times[0], 60 * (kept - 1))
        assert scan.flat_monitor.tolist() == [4000, 4001, 6000, 6001]
        assert scan.flat_places.tolist() == [22, 22, 0, 0]


TOMCAT = """FAST-TOMO scan of sample rock started on Sat Nov 21 09:36:47 2015
Beam energy [keV]           : 18.001
Actual pixel size [um]      : 0.325
Number of projections       : 13
Number of darks             : 2
Number of flats             : 3
Number of inter-flats       : 0
Rot Y min position  [deg]   : -0.0
Rot Y max position  [deg]   : 180.0
Angular step [deg]          : 15.000
Y-coordinate                : {height}
Y-coordinate                : -136.54
"""


def tomcat(folder, count=21, height=0):
    write(folder, [f"rock_B1{n + 1:04}" for n in range(count)], FIRST - 5)
    (folder / "rock_B1.log").write_text(TOMCAT.format(height=height))
    return folder


@pytest.mark.parametrize("after", [3, 0])
def test_tomcat(tmp_path, after):
    folder = tomcat(tmp_path / "tif", 18 + after)
    (folder / "rock_B10009.tif").unlink()
    (scan,) = opened(folder)
    assert taken(scan).tolist() == [0, 1, 2, *range(4, 13)]
    assert np.degrees(scan.angles) == pytest.approx(15 * taken(scan))
    assert values(scan.darks) == [FIRST - 5, FIRST - 4]
    assert [v - FIRST for v in values(scan.flats)] == [-3, -2, -1, 13, 14, 15][: 3 + after]
    assert scan.flat_places.tolist() == [0] * 3 + [12] * after
    assert (scan.pixel_size_mm, scan.energy_kev) == pytest.approx((0.325e-3, 18.001))
    assert np.degrees(opened(folder, angles="0:180")[0].angles) == pytest.approx(15 * taken(scan))


def test_tomcat_scans_that_do_not_fit_are_refused(tmp_path):
    with pytest.raises(InputError, match="2 darks, 3 flats and 13 projections"):
        opened(tomcat(tmp_path / "long", 30))
    with pytest.raises(InputError, match="series of heights"):
        opened([tomcat(tmp_path / f"B{n}", height=n * 600) for n in range(2)])


def test_a_sequence_without_its_log_is_refused(tmp_path):
    write(write(tmp_path, ["p_0", "p_1"], DARK), [f"p_{n}" for n in range(2, 20)], FIRST)
    with pytest.raises(InputError, match="darks and flats seem to lie among its projections"):
        opened(tmp_path, angles="0:171", values="counts")


@pytest.mark.parametrize("axes", ["TZYX", "ZTYX", "TYZX", "TZXY"])
def test_tiff_axes_are_read_by_their_names(tmp_path, axes):
    series = np.random.default_rng(0).integers(1, 9000, (2, 12, 5, 8), dtype="u2")
    stored = series.transpose(["TZYX".index(axis) for axis in axes])
    tifffile.imwrite(tmp_path / "s.tif", stored, metadata={"axes": axes}, photometric="minisblack")
    scans = opened(tmp_path / "s.tif", angles="0:165", values="attenuation")
    assert np.array_equal([pixels(scan.projections) for scan in scans], series)


def test_a_reference_scan_called_ref_is_not_taken_for_flats(tmp_path):
    write_tiffs(tmp_path / "scan", counts(EVEN), flat=None, dark=None)
    write_tiffs(tmp_path / "ref", counts(EVEN), flat=None, dark=None)
    assert not opened(tmp_path / "scan", angles="0:172.5")[0].flats
    with pytest.raises(InputError, match="differ as projections do"):
        opened(tmp_path / "ref", angles="0:172.5", flats=tmp_path / "scan")
