"""`measure` as users run it: its tables, options and reruns."""

import csv

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner

import tomo4d
from tests.objects import ball
from tests.scans import manifest, said
from tomo4d.cli.program import cli
from tomo4d.io.tables import read_table, write_columns
from tomo4d.jobs.results import measure_job
from tomo4d.jobs.volumes import refine_job
from tomo4d.settings.measure import MeasureSettings
from tomo4d.settings.volumes import RefineSettings

SHAPE = 40, 64, 64
DISC = np.broadcast_to(ball((1, 64, 64), (0, 31.5, 31.5), 29), SHAPE)


def tables_only(name, stage):
    if name not in ("mesh", "report"):
        stage()


def stored(folder, labels, **settings):
    if not (path := folder / "labels.npy").exists():
        np.save(path, labels)
    given = {"volumes": path, "out": folder / "out", "refine": "none"} | settings
    return refine_job(RefineSettings.checked(given), tables_only)


def measured(out, **settings):
    return measure_job(MeasureSettings.checked({"out": out, **settings}), tables_only)


def table(out, name, value=None):
    rows = read_table(out / "tables" / f"{name}.csv")
    return [row for row in rows if value in (None, row["class"])]


def column(out, name, field, value=None):
    return [row[field] for row in table(out, name, value)]


def porous(*pores):
    """A cylinder of 7 in air of 0. Its pores are 0 too."""
    return np.uint8(7 * (DISC & ~np.any([ball(SHAPE, *pore) for pore in pores], axis=0)))


@pytest.fixture(autouse=True)
def thin_slabs(monkeypatch):
    monkeypatch.setattr("tomo4d.tasks.plan._SLAB_VOXELS", 1)


def test_a_sphere_across_seams_is_the_porosity_and_outside_air_is_not(tmp_path):
    center, radius = (20.3, 30.6, 33.2), 14.5
    out = stored(tmp_path, porous((center, radius)), pixel_size=2)
    volume, area = 4 / 3 * np.pi * (radius / 500) ** 3, 4 * np.pi * (radius / 500) ** 2
    (whole,), (pore,) = table(out, "classes", 0), table(out, "objects", 0)
    assert manifest(out)["grid"]["slab_depth"] == 16
    assert [whole["estimate_mm3"], pore["volume_mm3"]] == pytest.approx([volume] * 2, rel=0.01)
    assert [whole["area_mm2"], pore["area_mm2"]] == pytest.approx([area] * 2, rel=0.02)
    assert whole["low_mm3"] < volume < whole["high_mm3"]
    assert whole["voxels"] == pore["voxels"] + (~DISC).sum()
    assert whole["fraction"] == pytest.approx(pore["voxels"] / DISC.sum())
    assert [pore[f"{axis}_um"] / 2 for axis in "zyx"] == pytest.approx(center, abs=0.05)
    assert (pore["diameter_um"], pore["sphericity"]) == pytest.approx((4 * radius, 1), rel=0.01)
    assert [(row["touches_edge"], row["sphericity"]) for row in table(out, "objects", 7)] == [
        (1, None)
    ]
    assert table(out, "events") == []


def test_births_growth_merges_splits_and_deaths(tmp_path):
    big, small, brief = (16, 30, 20), (16, 30, 36), (32, 45, 40)
    series = [
        porous((big, 6)),
        porous((big, 7), (small, 4), (brief, 3)),
        porous((big, 10), (small, 7), (brief, 3)),
        porous((big, 9), (small, 5)),
    ]
    out = measured(stored(tmp_path, series), frame_seconds=30, save_tracks=True)
    events = [
        tuple(row[name] for name in ("time_s", "event", "track", "other_track"))
        for row in table(out, "events")
    ]
    assert events == [
        (30, "birth", 3, None),
        (30, "birth", 4, None),
        (60, "merge", 3, 1),
        (90, "split", 5, 1),
        (90, "death", 4, None),
    ]
    first = table(out, "tracks")[0]
    sizes = [row["voxels"] for row in table(out, "objects") if row["track"] == 1]
    assert (first["began"], first["ended"], first["peak_voxels"]) == ("start", "end", sizes[2])
    assert first["growth_voxels_per_frame"] == pytest.approx(np.polyfit(range(4), sizes, 1)[0])
    assert tomo4d.open(out).tracks.values[:, *small].tolist() == [2, 3, 1, 5]

    measured(out, split="class 0")
    assert column(out, "events", "event") == ["birth", "birth", "death"]
    assert "tracks" not in tomo4d.open(out) and not (out / "volumes.ome.zarr/tracks").exists()

    stored(tmp_path, series)
    assert manifest(out)["measured"]["options"]["split"] == ["0"]
    assert manifest(out)["timings"]["measure"] == {"seconds": 0, "blocks": 4, "reused": 4}
    stored(tmp_path, series, class_names="gas,solid")
    assert len(table(out, "events")) == 3

    np.save(mask := tmp_path / "mask.npy", np.ones(series[0].shape, bool))
    measured(out, split="gas", mask=mask, save_tracks=True)
    mask.unlink()
    with pytest.raises(tomo4d.InputError, match=r"within .*mask\.npy, which is gone"):
        stored(tmp_path, series)
    stored(tmp_path, series, overwrite=True)
    assert "--mask no longer fits" in said(out) and len(table(out, "events")) == 3
    assert "tracks" in tomo4d.open(out)


def test_tracks_follow_a_drift_that_is_larger_than_the_objects(tmp_path):
    centers = np.random.default_rng(0).uniform((4, 14, 14), (26, 44, 44), (8, 3))
    series = [porous(*((center, 2.5) for center in centers))]
    series += [np.roll(np.pad(series[0], [(0, 0), (0, 8), (8, 0)]), (5, 6, -7), (0, 1, 2))]
    series[0] = np.pad(series[0], [(0, 0), (0, 8), (8, 0)])
    out = stored(tmp_path, series, refine="learned")
    assert manifest(out)["drift"][1] == [5, 6, -7]
    assert table(out, "events") == [] and len(table(out, "tracks", 0)) > 5


def test_a_growing_series_gets_curves_and_keeps_its_finished_time_points(tmp_path):
    def unrefined(name, stage):
        if name != "refine":
            tables_only(name, stage)

    for t in range(3):
        np.save(tmp_path / f"step-{t}.npy", porous(((20, 32, 32), 4 + t)))
        given = {"volumes": tmp_path / "step-*.npy", "out": tmp_path / "out"}
        out = refine_job(RefineSettings.checked(given), unrefined)
        assert manifest(out)["timings"]["measure"]["reused"] == t
    assert [path.name for path in (out / "tables").iterdir()] == ["classes.csv"]
    assert column(out, "classes", "objects", 0) == [1, 1, 1]


def test_ways_to_say_where_the_sample_is(tmp_path):
    labels = porous(((20, 32, 32), 6))
    pore = (labels == 0)[DISC].sum()
    labels[:, 30:32, :20] = 0  # a slot, open to the outside
    slot = (labels == 0)[DISC].sum() - pore
    tifffile.imwrite(tmp_path / "mask.tif", np.uint8(DISC) * 255)
    out = stored(tmp_path, labels)
    for options, voids, whole in [
        ({}, pore, DISC.sum() - slot),
        ({"sample": "hull"}, pore + slot, DISC.sum()),
        ({"sample": "all"}, (labels == 0).sum(), labels.size),
        ({"mask": tmp_path / "mask.tif"}, pore + slot, DISC.sum()),
    ]:
        (row,) = table(measured(out, **options), "classes", 0)
        assert (row["estimate_voxels"], row["fraction"]) == pytest.approx((voids, voids / whole))
    assert "around the sample" not in said(out)
    np.save(tmp_path / "empty.npy", np.zeros(SHAPE))
    assert "Nothing lies inside" in said(measured(out, mask=tmp_path / "empty.npy"))


def test_scattered_objects_on_a_background_are_not_taken_for_the_sample(tmp_path):
    labels = np.any([ball(SHAPE, (20, y, x), 9) for y in (16, 46) for x in (16, 46)], axis=0)
    out = stored(tmp_path, labels)
    assert column(out, "classes", "fraction", 1) == pytest.approx([labels.mean()])
    assert column(measured(out, outside=0), "classes", "fraction") == [0, 1]
    measured(out, most_objects=3)
    assert column(out, "classes", "objects", 1) == [4] and len(table(out, "objects", 1)) == 3
    assert "not listed" in said(out) and "not listed" not in said(measured(out))


def test_a_volume_without_objects(tmp_path):
    out = measured(stored(tmp_path, [porous(((9, 30, 30), 3))] * 2), min_voxels=10**9)
    assert [table(out, name) for name in ("objects", "tracks", "events")] == [[], [], []]
    assert column(out, "classes", "specks") == [1] * 4


def test_bad_options_are_explained_and_change_nothing(tmp_path):
    out = stored(tmp_path, porous(((20, 32, 32), 6)))
    np.save(tmp_path / "small.npy", np.ones((3, 9, 9)))
    before = table(out, "classes"), manifest(out)
    for arguments, message in [
        ("--split pores", "class 0 (0), class 7 (7)"),
        ("--outside 3", "no class '3' for --outside"),
        (f"--mask {tmp_path / 'small.npy'}", "(1, 3, 9, 9)"),
        (f"--mask {tmp_path / 'small.npy'} --sample hull", "leave out --sample"),
        ("--connectivity 8", "'6' or '26'"),
    ]:
        result = CliRunner().invoke(cli, ["measure", str(out), *arguments.split()])
        assert result.exit_code and message in f"{result.output}{result.exception}"
    assert (table(out, "classes"), manifest(out)) == before


def test_names_stay_text_and_come_back_as_they_were(tmp_path):
    risky = ["=1+1", " @x", "-", "007", "1e5", "1/2", "SEPT1", "true", "'quoted", "50%", "#N/A"]
    plain = ["pore", "class 1", "Fe2O3", 'a,"b"\nc', "µ-phase", "marble"]
    path, names = tmp_path / "table.csv", risky + plain
    write_columns(path, [{"name": np.array(names, object)}], names)
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)] == [f"'{n}" for n in risky] + plain
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    assert [row["name"] for row in read_table(str(path))] == names


def test_a_runs_pore_curve_lies_in_its_band(pin, labelled):
    true = (tifffile.imread(pin / "true_labels.tif") == 3).sum(axis=(1, 2, 3))
    low, found, high = (
        column(labelled, "classes", f"{n}_voxels", 3) for n in ("low", "estimate", "high")
    )
    assert abs(found - true).max() < 0.1 * true.max()
    assert np.mean((low <= true) & (true <= high)) > 0.8
    assert manifest(labelled)["measured"]["outside"] == 0
