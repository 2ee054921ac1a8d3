"""An OUT is changed only by commands that succeed, and loses nothing that cannot be made again."""

import json
import logging
import os
import re
import shutil
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr

import tomo4d
from tests.scans import counts, manifest, rebuilt, truth, write_nxtomo
from tests.stores import HARMS, everything_in, harm, opened, refused, same_images, tables, validate
from tomo4d.errors import DamagedError, RunError
from tomo4d.io.files import write_text
from tomo4d.io.tables import read_table
from tomo4d.io.undo import Journal
from tomo4d.io.workspace import Workspace
from tomo4d.jobs.simulation import simulate_job
from tomo4d.settings.tomography import SimulateSettings

SMALL = {"columns": 32, "rows": 4, "frames": 2, "projections": 32, "reference_projections": 64}
SLICES = {"projections_per_frame": 32, "method": "fbp", "upsample": 1, "remove_stripes": False}
QUICK = SLICES | {"steps": 20}
REFINED = "volumes.ome.zarr/labels/refined/s0"


def simulated(folder, **settings):
    return simulate_job(SimulateSettings(out=str(folder), **SMALL | settings))


def run(pin, out, **settings):
    way = {} if settings.keys() & {"classes", "model"} else {"labels": pin / "labels.tif"}
    inputs = {"scans": pin / "series.nxs", "reference": pin / "reference.nxs", "out": out}
    return tomo4d.run(**inputs | way | QUICK | settings)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    run(simulated(folder / "pin"), folder / "out")
    tomo4d.mesh(folder / "out", only=["1"], triangles=1000, bin=2)  # Later runs keep it quick.
    return folder


@pytest.fixture
def pin(first, tmp_path):
    return shutil.copytree(first / "pin", tmp_path / "pin")


@pytest.fixture
def out(first, pin, tmp_path):
    """A copy that takes the copies of its inputs for its own."""
    out = shutil.copytree(first / "out", tmp_path / "out")
    text = (out / "run.json").read_text().replace(str(first), str(tmp_path))
    Workspace(out).write_manifest(json.loads(text))
    return out


def test_reversed_labels_are_refused_and_leave_every_byte(tmp_path):
    degrees, out, flipped = np.arange(0, 180, 3), tmp_path / "out", tmp_path / "flipped.npy"
    scan = write_nxtomo(tmp_path / "scan.nxs", counts(degrees, 48, 2), degrees)
    np.save(flipped, np.stack([np.digitize(truth(48)[::-1], [0.006, 0.013])] * 2).astype("u1"))
    wrong = {"labels": flipped, "labels_frame": 0, "pixel_size": 99, "method": "fbp", "steps": 1}
    refused(tmp_path, "reversed", tomo4d.run, scan, tmp_path / "new" / "out", **wrong)
    rebuilt(scan, out, method="fbp")
    refused(out, "reversed", tomo4d.run, scan, out, **wrong)


def test_a_copied_out_with_copied_inputs_has_nothing_to_do(pin, out):
    tomo4d.run(out=out, labels=pin / "labels.tif", steps=QUICK["steps"])
    assert all(timing["blocks"] == timing["reused"] for timing in manifest(out)["timings"].values())
    assert not (out / "earlier").exists()


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_refusal_at_the_very_end_leaves_every_byte(first, pin, out, monkeypatch, hard_links):
    def refuse(*arguments, **options):
        raise tomo4d.InputError("at last")

    def no_links(*arguments):
        raise PermissionError

    monkeypatch.setattr("tomo4d.tasks.report.render_report", refuse)
    if not hard_links:
        monkeypatch.setattr(Path, "hardlink_to", no_links)
    settings = {"model": first / "out", "keep": "labels", "overwrite": True}
    refused(out, "at last", run, pin, out, center=15.5, **settings)
    refused(out, "at last", run, pin, out, frames="0:1", **settings)
    refused(out, "at last", tomo4d.measure, out, save_tracks=True)


def test_a_refusal_spares_what_others_wrote_meanwhile(tmp_path):
    with suppress(tomo4d.InputError), Workspace(tmp_path).locked():
        write_text(tmp_path / "tables" / "ours.csv", "a")
        (tmp_path / "tables" / "theirs.csv").write_text("b")
        raise tomo4d.InputError
    assert [path.name for path in tmp_path.rglob("*")] == ["tables", "theirs.csv"]


def test_after_a_full_disk_files_are_replaced_in_place(tmp_path):
    with pytest.raises(RunError, match="disk is full"), Workspace(tmp_path).locked():
        assert Journal(tmp_path).is_open
        raise OSError(28, os.strerror(28))
    with Workspace(tmp_path).locked():
        assert not Journal(tmp_path).is_open


def test_a_rerun_says_what_it_makes_again_and_keeps_the_earlier_results(
    pin, out, caplog, monkeypatch
):
    kept = [out / "run.json", *out.glob("model/*"), *out.glob("tables/*")]
    before = {file.relative_to(out): file.read_bytes() for file in kept}
    with caplog.at_level(logging.INFO, "tomo4d"):
        monkeypatch.setattr(logging.getLogger("tomo4d"), "handlers", [caplog.handler])
        run(pin, out, classes=2)
    assert re.search(
        r"--classes.* again: the model, labels, tables and meshes.*train:",
        " ".join(caplog.messages),
    )
    assert {name: (out / "earlier/1" / name).read_bytes() for name in before} == before
    run(pin, out, model=out / "earlier/1")
    assert tables(out) == tables(out / "earlier/1") != tables(out / "earlier/2")


def test_another_sample_under_the_same_name_needs_overwrite(pin, out):
    tomo4d.reconstruct(pin / "series.nxs", out, center=15.5, **SLICES)
    (out / "tables/own.csv").write_text("mine")
    simulated(pin, seed=5)
    refused(out, "another scan.*--overwrite", run, pin, out)
    harm(out / "run.json", "lost")
    refused(out, "another scan", run, pin, out)
    run(pin, out, overwrite=True, frames="1:", steps=1)
    assert manifest(out)["settings"]["center"] is None
    assert not list(out.rglob("c.1.*"))
    assert (out / "tables/own.csv").exists()
    assert (out / "earlier/1/model/model.safetensors").exists()


@pytest.mark.parametrize("name", ["labels.tif", "reference.nxs"])
def test_what_could_not_be_made_again_needs_overwrite(pin, out, name):
    moved = (pin / name).rename(pin / f"moved-{name}")
    without = {"classes": 2} if name == "labels.tif" else {"reference": [], "labels_frame": 1}
    refused(out, f"{name}.*--overwrite", run, pin, out, **without)
    run(pin, out, **{moved.stem.removeprefix("moved-"): moved})
    assert manifest(out)["timings"]["train"]["reused"] == 1


def test_a_scan_may_be_copied_converted_and_continued_but_not_changed(tmp_path):
    degrees = np.arange(96) * 180 / 24
    images, out = counts(degrees, 32, 2, seed=0), tmp_path / "out"
    scan, quick = (
        tmp_path / "scan.nxs",
        {"method": "fbp", "center": 15.5, "projections_per_frame": 24},
    )
    rebuilt(write_nxtomo(scan, images[:48], degrees[:48]), out, **quick)
    packed = write_nxtomo(tmp_path / "packed.nxs", images[:48], degrees[:48], compression="gzip")
    assert len(rebuilt(packed, out, **quick)) == 2
    assert len(rebuilt(write_nxtomo(scan, images, degrees), out, **quick)) == 4
    with h5py.File(scan, "r+") as file:
        file["entry/instrument/detector/data"][-24:] += 1
    refused(out, "another scan", rebuilt, scan, out, **quick)


def test_given_volumes_may_be_continued_but_not_changed(tmp_path):
    labels, path = (
        np.random.default_rng(0).integers(2, size=(3, 3, 8, 8), dtype="u1"),
        tmp_path / "l.npy",
    )
    for series in labels[:2], labels:
        np.save(path, series)
        out = tomo4d.refine(path, tmp_path / "out", refine="none")
    np.save(path, 1 - labels)
    refused(out, "another scan", tomo4d.refine, path, out, refine="none")
    tomo4d.refine(path, out, refine="none", overwrite=True)
    assert np.array_equal(opened(out)["refined"], 1 - labels)


def test_simulate_spares_labels_that_were_painted_on(pin):
    tifffile.imwrite(pin / "labels.tif", np.ones((5, 32, 32), "u1"))
    refused(pin, "labels.tif.*--overwrite", simulated, pin)
    assert tifffile.imread(simulated(pin, overwrite=True) / "labels.tif").max() > 1


def test_every_command_names_a_lost_shard_and_a_rerun_repairs_it(first, pin, out, tmp_path):
    harm(out / REFINED / "c.1.0.0.0", "lost")
    named = re.escape(f"{REFINED}/c.1.0.0.0")
    for command in tomo4d.measure, tomo4d.mesh, tomo4d.report, tomo4d.export, opened:
        refused(out, named, command, out)
    refused(out, named, tomo4d.evaluate, out, pin / "true_labels.tif")
    refused(tmp_path, named, tomo4d.refine, (out / REFINED).parent, tmp_path / "again")
    refused(tmp_path, named, tomo4d.surface, out, tmp_path / "surface", label="1", frame=1)
    run(pin, out)
    assert same_images(opened(out), opened(first / "out"))
    assert tables(out) == tables(first / "out")


@pytest.mark.parametrize("name", ["model.safetensors", "model.json"])
def test_a_damaged_model_is_named_and_trained_again(first, pin, out, tmp_path, name):
    content = (file := out / "model" / name).read_bytes()
    digit = re.search(rb'"scale": \d\.(\d)', content)
    harm(file, "flipped", (digit.start(1) + 0.5) / len(content) if digit else 0.7)
    refused(tmp_path, name, run, pin, tmp_path / "other", model=out)
    run(pin, out)
    assert file.read_bytes() == content


def test_painted_labels_are_measured_and_not_undone_unasked(first, pin, out):
    def count(value):
        rows = read_table(out / "tables/classes.csv")
        return next(row["voxels"] for row in rows if (row["frame"], row["class"]) == (1, value))

    for path in REFINED, "volumes.ome.zarr/s0/image":  # The same values are no edit.
        array = zarr.open_array(out / path, mode="r+")
        array[:] = array[:]
    run(pin, out)
    array, before = zarr.open_array(out / REFINED, mode="r+"), count(3)
    added = (array[1, :, 10:20, 10:20] != 3).sum()
    array[1, :, 10:20, 10:20] = 9
    refused(out, "value 9", tomo4d.measure, out)
    array[1, :, 10:20, 10:20] = 3
    tomo4d.report(out)
    assert count(3) == before + added > before
    coarser = zarr.open_array((out / REFINED).with_name("s1"))
    assert np.array_equal(coarser, array[:, ::2, ::2, ::2])
    refused(out, "edited.*--overwrite", run, pin, out)
    run(pin, out, overwrite=True)
    assert tables(out) == tables(first / "out")


def test_a_finished_out_has_a_display_window_and_lists_only_its_own_labels(pin, out):
    volumes = opened(out)["volumes"]
    (channel,) = zarr.open_group(out / "volumes.ome.zarr").attrs["ome"]["omero"]["channels"]
    shown = (volumes >= channel["window"]["start"]) & (volumes <= channel["window"]["end"])
    assert shown.mean() > 0.98
    assert channel["window"]["end"] < 1.2 * volumes.max()
    tomo4d.reconstruct(pin / "series.nxs", out, center=15, **SLICES)
    validate(out / "volumes.ome.zarr")
    assert "labels" not in dict(zarr.open_group(out / "volumes.ome.zarr").groups())


class Killed(BaseException):
    pass


def killed(monkeypatch, out, writes, command):
    """Leave OUT as it is before some write, without any of the tidying that an exception allows."""
    left, keep, one_at_a_time = out.with_name("left"), Journal.keep, threading.Lock()
    countdown = iter(range(writes))

    def copy(source, target):
        with suppress(FileNotFoundError):  # Another thread has renamed it.
            shutil.copy2(source, target)

    def counting(journal, file):
        with one_at_a_time:
            if next(countdown, None) is not None:
                return keep(journal, file)
            if not left.exists():
                shutil.copytree(out, left, copy_function=copy)
            raise Killed

    with monkeypatch.context() as patch, suppress(Killed):
        patch.setattr(Journal, "keep", counting)
        command()
    if left.exists():
        shutil.rmtree(out)
        left.rename(out)


@pytest.fixture(scope="module")
def ways(first):
    """Settings of a run, and a function that gives each one's images and tables in a new OUT."""
    other = simulated(first / "other", seed=5)
    settings = [
        {"model": first / "out"},
        {"model": first / "out", "center": 15.25, "dtype": "uint16"},
        {"model": first / "out", "scans": other / "series.nxs", "reference": [], "frames": "1:"},
    ]

    @cache
    def expected(way):
        out = run(first / "pin", first / f"expected-{way}", **settings[way])
        return opened(out), tables(out)

    return settings, expected


@pytest.mark.parametrize("seed", range(int(os.environ.get("TOMO4D_TEST_SEEDS", 2))))
def test_what_opens_is_right_whatever_happened_to_out(first, out, ways, monkeypatch, seed):
    (settings, expected), random, pin = ways, np.random.default_rng(seed), first / "pin"
    run(pin, out, **settings[0])

    def some_command(way):
        again = lambda: run(pin, out, **settings[way], overwrite=bool(random.integers(2)))  # noqa: E731
        others = tomo4d.measure, tomo4d.report
        return again if random.random() < 0.7 else lambda: others[random.integers(2)](out)

    def lasting():
        """What a killed command left unfinished is cleared away by the next."""
        litter = re.compile(r"\.tomo4d/(undo|running-|writing-)|\.partial\.")
        return {
            p: content for p, content in everything_in(out).items() if not litter.search(str(p))
        }

    def way_held():
        record = manifest(out)
        return 2 if record["frames"] == [1] else int(record["settings"]["dtype"] == "uint16")

    for _ in range(14):
        event, way = random.choice(["command", "kill", "harm"]), random.integers(len(settings))
        before, tables_are_new = lasting(), False
        if event == "harm":
            part = random.choice(
                ["*.zarr/**/c.*", "*.zarr/**/zarr.json", "run.json", "tables/*", ".tomo4d/**/*.*"]
            )
            files = sorted(
                file for file in out.glob(part) if file.is_file() and file.stat().st_size
            )
            if files:
                harm(files[random.integers(len(files))], random.choice(HARMS), random.random())
        else:
            try:
                if event == "kill":
                    killed(monkeypatch, out, random.integers(1, 90), some_command(way))
                else:
                    some_command(way)()
                    tables_are_new = True
            except tomo4d.InputError:
                assert lasting() == before
        try:
            images = opened(out)
        except tomo4d.InputError as error:
            assert isinstance(error, DamagedError) or "no finished run" in str(error)
            continue
        assert same_images(images, expected(way_held())[0])
        assert not tables_are_new or tables(out) == expected(way_held())[1]
    run(pin, out, **settings[way], overwrite=True)
    assert same_images(opened(out), expected(way)[0])
    assert tables(out) == expected(way)[1]
