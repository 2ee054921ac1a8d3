"""What HDF5 scans say about their flats, darks, exposures, axes and geometry."""

import json

import h5py
import numpy as np
import pytest
import tifffile

from tests.scans import (
    DARK,
    FLAT,
    add,
    counts,
    error,
    level,
    opened,
    pixels,
    rebuilt,
    write_exchange,
    write_nxtomo,
)
from tomo4d import InputError
from tomo4d.simulate.ellipses import discs

ANGLES = np.arange(36) * 5.0
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(2000, 9000, (36, 10, 16), dtype="u2")
FLATS = RANDOM.integers(9500, 9900, (3, 10, 16), dtype="u2")
DARKS = RANDOM.integers(90, 110, (2, 10, 16), dtype="u2")
EVERY = np.concatenate([DARKS, FLATS, IMAGES])
KEYS = np.repeat([2, 1, 0], [2, 3, 36])
LOGGED = np.pad(ANGLES, (5, 0))
DETECTOR = "entry__instrument__detector__"
PLAN, INSTRUMENT = "process__acquisition__", "measurement__instrument__"


def under(prefix, **datasets):
    return {prefix + name: value for name, value in datasets.items()}


def nxtomo(path, **datasets):
    return add(write_nxtomo(path, EVERY, LOGGED, KEYS), **datasets)


def exchange(path, **datasets):
    return add(write_exchange(path, IMAGES, ANGLES, FLATS, DARKS), **datasets)


def holds(scan, images=IMAGES, flats=FLATS, darks=DARKS):
    found = scan.projections, scan.flats, scan.darks
    return all(map(np.array_equal, map(pixels, found), (images, flats, darks), strict=True))


def test_exposures_and_the_ring_current_follow_lent_flats(tmp_path):
    current = np.linspace(0.2, 0.16, 41)
    first = nxtomo(
        tmp_path / "a.nxs",
        entry__control__data=(current, {"units": "A"}),
        **under(DETECTOR, count_time=(np.choose(KEYS, [40, 10, 20]), {"units": "ms"})),
    )
    second = add(
        write_nxtomo(tmp_path / "b.nxs", IMAGES, ANGLES, np.zeros(36)),
        entry__control__data=(np.linspace(150, 140, 36), {"units": "mA"}),
        **under(DETECTOR, count_time=0.08),
    )
    own, borrower = opened([first, second])
    assert own.exposures == pytest.approx([0.04] * 36)
    assert own.monitor == pytest.approx(1000 * current[5:])
    for scan in borrower, *opened(second, flats=first, darks=first):
        assert holds(scan)
        assert scan.exposures == pytest.approx([0.08] * 36)
        assert scan.flat_exposures == pytest.approx([0.01] * 3)
        assert scan.dark_exposures == pytest.approx([0.02] * 2)
        assert scan.flat_monitor == pytest.approx(1000 * current[2:5])
    tifffile.imwrite(tmp_path / "f.tif", FLATS[0])
    (scan,) = opened(first, flats=tmp_path / "f.tif")
    assert scan.flat_exposures is scan.flat_monitor is None


@pytest.mark.parametrize("placeholder", [np.zeros(41), -np.ones(41), np.full(41, np.nan), b"n/a"])
def test_placeholders_are_not_logs(tmp_path, placeholder):
    logs = under(DETECTOR, count_time=placeholder) | {"entry__control__data": placeholder}
    (scan,) = opened(nxtomo(tmp_path / "s.nxs", **logs))
    assert scan.exposures is scan.flat_exposures is scan.monitor is scan.flat_monitor is None


def test_a_monitor_survives_a_loss_of_beam(tmp_path):
    current = np.linspace(200, 160, 41) * (np.arange(41) != 20)
    (scan,) = opened(nxtomo(tmp_path / "s.nxs", entry__control__data=current))
    assert np.array_equal(scan.monitor, current[5:])


@pytest.mark.parametrize("integrates", [True, False])
def test_a_monitor_is_a_rate_whether_or_not_it_integrates(tmp_path, integrates):
    seconds, rate = np.choose(KEYS, [0.04, 0.01, 0.01]), np.linspace(900, 700, 41)
    logs = under(DETECTOR, count_time=seconds) | {
        "entry__control__data": rate * seconds**integrates
    }
    (scan,) = opened(nxtomo(tmp_path / "s.nxs", **logs))
    assert np.r_[scan.flat_monitor, scan.monitor] == pytest.approx(rate[2:])


@pytest.mark.parametrize(("switch", "seconds"), [(b"Different", 0.01), (b"Same", 0.04)])
def test_todays_aps_header(tmp_path, switch, seconds):
    header = under(
        PLAN, rotation__start=[-90.0], rotation__step=[5.0], rotation__num_angles=[36],
        flat_fields__mode=[b"Both"], flat_fields__flat_exposure_time=[0.01],
        flat_fields__different_flat_exposure=[switch], dark_fields__mode=[b"None"],
        dark_fields__value=[100.0], start_date=[b"2024-03-01T10:00:00-0600"],
        end_date=[b"2024-03-01T10:01:10-0600"],
    ) | under(
        INSTRUMENT, detector__exposure_time=[0.04], sample_motor_stack__detector_distance=[55.0],
        monochromator__energy=([25.5], {"units": "keV"}),
        detection_system__objective__resolution=([0.69], {"units": "μm"}),
    )  # fmt: skip
    path = write_exchange(tmp_path / "s.h5", IMAGES, None, FLATS[:2], 0 * DARKS[:1])
    (scan,) = opened(add(path, **header))
    assert np.degrees(scan.angles) == pytest.approx(ANGLES - 90)
    assert (scan.flat_places.tolist(), scan.dark_level, len(scan.darks)) == ([0, 36], 100, 0)
    assert (scan.distance_mm, scan.energy_kev) == (55, 25.5)
    assert scan.pixel_size_mm == pytest.approx(0.69e-3)
    assert scan.flat_exposures.tolist() == [seconds] * 2
    assert np.diff(scan.times) == pytest.approx([2] * 35)


def test_a_header_may_give_the_flats_as_a_number(tmp_path):
    levels = under(PLAN, flat_fields__flat_field_value=[9800.0], dark_fields__dark_field_value=[90])
    (scan,) = opened(
        add(write_exchange(tmp_path / "s.h5", IMAGES, ANGLES, *[0 * DARKS[:1]] * 2), **levels)
    )
    assert (scan.values, scan.open_beam, scan.dark_level, scan.warnings) == ("counts", 9800, 90, [])


def test_als_logs_every_image_in_the_order_of_its_keys(tmp_path):
    keys = np.repeat([1, 0, 1, 0, 1, 2], [1, 20, 1, 16, 1, 2])
    current = np.linspace(500, 490, 41)
    header = under(
        INSTRUMENT, source__current=current, monochromator__energy=np.full(41, 1e8),
        camera_motor_stack__setup__camera_distance=np.full(41, 40.0),
    )  # fmt: skip
    (scan,) = opened(exchange(tmp_path / "s.h5", exchange__image_key=keys, **header))
    assert scan.flat_places.tolist() == [0, 20, 36]
    assert np.array_equal(scan.monitor, current[keys == 0])
    assert np.array_equal(scan.flat_monitor, current[keys == 1])
    assert scan.energy_kev is None
    assert "white beam" in scan.notes[0]


@pytest.mark.parametrize(
    ("datasets", "places"),
    [
        (
            {"data_white": None, "data_white_pre": FLATS[:2], "data_white_post": FLATS[2]},
            [36, 0, 0],
        ),
        ({"theta_white": [0, 90, 175]}, [0, 18, 36]),
    ],
)
def test_flats_are_placed_in_time(tmp_path, datasets, places):
    (scan,) = opened(exchange(tmp_path / "s.h5", **under("exchange__", **datasets)))
    assert scan.flat_places.tolist() == places
    assert np.array_equal(pixels(scan.flats)[np.argsort(places, kind="stable")], FLATS)


@pytest.mark.parametrize(
    ("flat", "dark"), [("img_bkg", "img_dark"), ("OpenBeam", "DC"), ("i0", "df"), ("refHST", "di")]
)
def test_arrays_are_known_by_their_names(tmp_path, flat, dark):
    arrays = {"img_tomo": IMAGES, flat: FLATS, dark: DARKS, "angle": ANGLES}
    np.savez(tmp_path / "s.npz", **arrays)
    add(tmp_path / "s.h5", **arrays, **{f"{flat}_avg": FLATS[:1]})
    assert holds(*opened(tmp_path / "s.npz"))
    assert holds(*opened(tmp_path / "s.h5"))
    other = write_exchange(tmp_path / "other.h5", IMAGES, ANGLES)
    for source in "s.h5", "s.npz":
        assert holds(*opened(other, flats=tmp_path / source, darks=tmp_path / source))


def test_another_scans_projections_are_never_its_flats(tmp_path):
    scan, bare = (
        exchange(tmp_path / "s.h5"),
        {"exchange__data_white": None, "exchange__data_dark": None},
    )
    turning = write_exchange(
        tmp_path / "b.h5", counts(ANGLES, 16, 10, shapes=discs(16, 0.8, 0.1)), None
    )
    for other in exchange(tmp_path / "a.h5", **bare), add(turning, **bare):
        with pytest.raises(InputError, match="no flats of its own"):
            opened(scan, flats=other)
    still = write_nxtomo(tmp_path / "c.nxs", FLATS + 1, np.zeros(3), np.zeros(3))
    assert holds(*opened(scan, flats=still), flats=FLATS + 1)


def test_files_of_flats_beside_their_scans(tmp_path):
    for number in 1, 2:
        add(tmp_path / f"rock_{number}.h5", exchange__data=IMAGES, exchange__theta=ANGLES)
        add(tmp_path / f"flat_fields_rock_{number}.h5", exchange__data=FLATS + number)
    add(tmp_path / "dark.h5", images=DARKS)
    for scans in opened(tmp_path), opened(sorted(tmp_path.iterdir())):
        assert [holds(scan, flats=FLATS + n) for n, scan in enumerate(scans, 1)] == [True, True]


def half_turn(*vector, degrees=180.0):
    return degrees, {"transformation_type": "rotation", "vector": vector, "units": "degree"}


@pytest.mark.parametrize(
    ("version", "stated", "axes"),
    [
        (1.2, {"x_flipped": True, "y_flipped": False}, (2,)),
        (None, {"y_flipped": [1]}, (1,)),
        (1.4, {"transformations__rz": half_turn(0, 0, 1)}, (2,)),
        (1.4, {"transformations__ry": half_turn(0, 1, 0)}, (1,)),
        (2.1, {"transformations__ry": half_turn(0, 1, 0)}, (2,)),
        (2.1, {"transformations__rx": half_turn(1, 0, 0)}, (1,)),
        (2.1, {"transformations__rz": half_turn(0, 0, 1)}, (1, 2)),
        (2.1, {"transformations__ry": half_turn(0, 1, 0, degrees=0)}, ()),
    ],
)
def test_flips_are_undone_in_every_image(tmp_path, version, stated, axes):
    path = add(
        write_nxtomo(tmp_path / "s.nxs", np.flip(EVERY, axes), LOGGED, KEYS),
        **under(DETECTOR, **stated),
    )
    with h5py.File(path, "a") as file:
        file["entry"].attrs.update({"version": version} if version else {})
    (scan,) = opened(path)
    assert holds(scan)
    assert np.array_equal(scan.projections.read(np.array([1, 2, 7])), IMAGES[:, [1, 2, 7]])
    tifffile.imwrite(tmp_path / "f.tif", np.flip(FLATS, axes), photometric="minisblack")
    upright = nxtomo(tmp_path / "u.nxs", **under(DETECTOR, x_flipped=False))
    assert holds(*opened(path, flats=tmp_path / "f.tif", darks=upright))


def test_a_mirrored_scan_gives_the_same_volume(tmp_path, clean):
    path = write_nxtomo(tmp_path / "s.nxs", counts()[..., ::-1])
    assert error(rebuilt(add(path, **under(DETECTOR, x_flipped=True))), clean) < 1e-4


def test_a_quarter_turn_of_the_detector_is_refused(tmp_path):
    turned = under(DETECTOR, transformations__rz=half_turn(0, 0, 1, degrees=90))
    with pytest.raises(InputError, match="turns the detector by 90°"):
        opened(nxtomo(tmp_path / "s.nxs", **turned))


def test_a_horizontal_axis_swaps_rows_and_columns(tmp_path):
    (scan,) = opened(
        write_nxtomo(tmp_path / "s.nxs", EVERY.swapaxes(1, 2), LOGGED, KEYS), axis="horizontal"
    )
    assert holds(scan)
    assert np.array_equal(scan.projections.read(np.array([3, 4])), IMAGES[:, 3:5])


def at_height(path, micrometres, axis="z"):
    moved = np.broadcast_to(micrometres, 41) + 500 * (KEYS == 1)  # out of the beam for the flats
    sample = {f"{axis}_translation": (moved, {"units": "um"}), "x_pixel_size": (2, {"units": "um"})}
    return nxtomo(path, **under("entry__sample__", **sample))


@pytest.mark.parametrize(("axis", "kind"), [("y", "heights"), ("z", "heights"), ("x", "mosaic")])
def test_other_parts_of_the_sample_are_not_time_points(tmp_path, axis, kind):
    def series(step):
        return [at_height(tmp_path / f"{n}.nxs", 7000 + n * step, axis) for n in range(3)]

    assert len(opened(series(4))) == 3
    with pytest.raises(InputError, match=kind):
        opened(series(16))
    assert len(opened(series(16), ignore_translations=True)) == 3


def test_a_helical_scan_is_refused_but_a_trembling_stage_is_not(tmp_path):
    assert opened(at_height(tmp_path / "a.nxs", np.random.default_rng(1).normal(0, 0.3, 41)))
    header = under(PLAN, scan_type=[b"Helical"], pixels_y_per_360_deg=[200.0])
    for scan in (
        at_height(tmp_path / "b.nxs", np.arange(41) * 0.2),
        exchange(tmp_path / "c.h5", **header),
    ):
        with pytest.raises(InputError, match="helical"):
            opened(scan)


def test_one_entry_of_a_series_of_heights_can_be_chosen(tmp_path):
    with h5py.File(tmp_path / "s.nx", "w") as file:
        for n in range(2):
            with h5py.File(at_height(tmp_path / "one.nxs", 18 * n)) as one:
                one.copy("entry", file, f"entry{n}")
    with pytest.raises(InputError, match=r"s\.nx::/entry1, so these are a series of heights"):
        opened(tmp_path / "s.nx")
    assert [scan.entry for scan in opened(f"{tmp_path}/s.nx::/entry1")] == ["/entry1"]


@pytest.mark.parametrize(
    ("time_axis", "logs_for_each", "axes"),
    [(0, True, None), (0, False, None), (3, False, None), (1, False, "rotation_angle:time:y:x")],
)
def test_four_dimensional_nexus(tmp_path, time_axis, logs_for_each, axes):
    data = np.stack([EVERY + t for t in range(3)], time_axis)
    keys, angles = (np.stack([log] * 3) if logs_for_each else log for log in (KEYS, LOGGED))
    path = write_nxtomo(tmp_path / "s.nxs", data, angles, keys)
    scans = opened(add(path, **under(DETECTOR, data=(data, {"axes": axes} if axes else {}))))
    assert [holds(s, IMAGES + t, FLATS + t, DARKS + t) for t, s in enumerate(scans)] == [True] * 3
    assert np.degrees(scans[2].angles) == pytest.approx(ANGLES)


@pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)])
@pytest.mark.parametrize("style", ["axes", "axistags", "labels", "NXdata"])
def test_axes_are_read_by_their_names(tmp_path, order, style):
    names = [["theta", "y", "x"][axis] for axis in order]
    path = write_nxtomo(tmp_path / "s.nxs", EVERY.transpose(order), LOGGED, KEYS)
    with h5py.File(path, "a") as file:
        data = file["entry/instrument/detector/data"]
        if style == "NXdata":
            file["entry/data/data"] = data
            file["entry/data"].attrs.update(signal="data", axes=names)
        elif style == "labels":
            for dimension, name in zip(data.dims, names, strict=True):
                dimension.label = name
        else:
            tags = json.dumps({"axes": [{"key": name.replace("theta", "t")} for name in names]})
            data.attrs[style] = ":".join(names) if style == "axes" else tags
    assert holds(*opened(path))


def test_a_channel_is_not_time(tmp_path):
    data = np.stack([IMAGES] * 2), {"axes": "energy:theta:y:x"}
    with pytest.raises(InputError, match="'energy', which are not time points"):
        opened(exchange(tmp_path / "s.h5", exchange__data=data))


def test_a_scan_that_lends_its_flats_stays_in_the_series(tmp_path):
    paths = [exchange(tmp_path / name) for name in ("a.h5", "b.h5")]
    assert [scan.path for scan in opened(paths, flats=paths[0])] == paths


def test_a_four_dimensional_scan_is_reconstructed_as_a_series(tmp_path, clean):
    data = np.stack([counts()] * 2)
    path = write_exchange(
        tmp_path / "s.h5", data, flats=level(FLAT, data[0]), darks=level(DARK, data[0])
    )
    volumes = rebuilt(path)
    assert len(volumes) == 2
    assert error(volumes, clean) < 1e-4
