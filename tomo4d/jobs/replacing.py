"""A job in an OUT that holds results: what it may replace, what it says first, and what it keeps."""

import filecmp
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tomo4d.errors import ReplacementError
from tomo4d.io.files import digest, files_in, remove, replacing
from tomo4d.io.model_card import CARD, WEIGHTS
from tomo4d.jobs import identity, integrity, manifest
from tomo4d.settings.compute import ComputeSettings
from tomo4d.settings.tomography import TrainingSettings
from tomo4d.tasks.run import Work

log = logging.getLogger("tomo4d")
EARLIER = "earlier"
_KEPT = (
    *("model/*", CARD, WEIGHTS, "network.*"),
    *("tables/*.csv", "predictions.csv", "scores.*"),
)
# What no block's record names. Paintings and exports are the user's, and always stay.
_UNRECORDED = (
    *("volumes.ome.zarr", "reference.ome.zarr", "report.html", "predictions.csv"),
    *(CARD, f"model/{CARD}", "scores.json", "scores.csv"),
)
_INPUTS = {"scans": "series", "volumes": "series", "reference": "reference"}
# In the order in which they are made, each with the settings that reach no further back.
_PRODUCTS = {
    "volumes": set[str](),
    "model": {*TrainingSettings.model_fields, "classes", "clean"} - {"class_names"},
    "labels": {"model", "keep"},
    "refined labels": {"refine", "confidence"},
    "tables": {"class_names"},
    "meshes": set[str](),
}
_MOST_NAMED = 5


@contextmanager
def replacing_results(work: Work) -> Iterator[None]:
    """Around the stages of a job. OUT must be locked."""
    stored, wanted = work.runner.workspace.manifest(), work.manifest
    own = identity.sources(wanted["settings"])
    # `reconstruct` leaves the labels in OUT, so it must not forget what they were made from.
    others = {n: s for n, s in _sources_of(stored).items() if n not in wanted["settings"]}
    if not stored:
        wanted["sources"] = own
        yield
        return
    manifest.check_fits(work.out, stored, wanted)
    if manifest.misfit(work.out, stored, wanted):
        wanted["sources"] = own
        log.info("The results in %s are replaced.", work.out)
        with keeping_earlier(work.out, certainly=True):
            _clear(work, stored)
            yield
        return
    wanted["sources"] = others | own
    if not work.settings.overwrite:
        _refuse_to_lose(work.out, stored, wanted)
    faulty = integrity.faulty_files(work)
    changes = _changes(stored, wanted)
    log.info(_intention(stored, wanted, changes))
    if faulty:
        names = [str(file.relative_to(work.out)) for file in faulty[:_MOST_NAMED]]
        names += [f"{len(faulty) - len(names):,} more"] * (len(faulty) > len(names))
        log.info("These files are missing, damaged or edited, and are made again: %s.", _and(names))
    # A watched series changes its tables with every time point, and a resumed run has kept its own.
    if changes or (stored["complete"] and not (stored.get("growing") and wanted.get("growing"))):
        with keeping_earlier(work.out, certainly=bool(changes)):
            yield
    else:
        yield


@contextmanager
def keeping_earlier(out: Path, certainly: bool = False) -> Iterator[None]:
    """Copy the model, tables and run.json first, so that a kill cannot lose them.

    Unless they will `certainly` change, the copy goes again if they have not.
    """
    numbers = [int(path.name) for path in (out / EARLIER).glob("*") if path.name.isdecimal()]
    folder = out / EARLIER / str(max(numbers, default=0) + 1)
    kept = [file for pattern in _KEPT for file in sorted(out.glob(pattern)) if file.is_file()]
    copies = {file: folder / file.relative_to(out) for file in [*kept, *out.glob("run.json")]}
    for file, copy in copies.items():
        with replacing(copy) as partial:
            shutil.copyfile(file, partial)
    what = ["model"] * any(file.suffix == ".safetensors" for file in kept)
    what += ["tables"] * any(file.suffix == ".csv" for file in kept) + ["run.json"]
    if certainly:  # A refusal may yet take the copy back.
        log.info("The earlier %s will be kept in %s.", _and(what), folder)
    yield
    if certainly:
        return
    if any(not (f.exists() and filecmp.cmp(f, copies[f], shallow=False)) for f in kept):
        log.info("The earlier %s %s kept in %s.", _and(what), "are" if what[1:] else "is", folder)
    else:
        remove(folder if numbers or files_in(folder.parent) != files_in(folder) else folder.parent)


def _sources_of(stored: dict[str, Any]) -> dict[str, identity.Entry]:
    """Version 0.4 recorded only their paths, which may hold something else by now."""
    if "sources" in stored:
        return stored["sources"]
    named = identity.sources(stored.get("settings", {}))
    return {name: source | {"fingerprint": None} for name, source in named.items()}


def _with_role(record: dict[str, Any], role: str) -> list[identity.Entry]:
    return [entry for entry in record["inputs"] if entry["role"] == role]


def _uses_own_model(out: Path, wanted: dict[str, Any]) -> bool:
    model = wanted["settings"].get("model")
    return bool(model) and Path(model).resolve().is_relative_to(out.resolve())


def _refuse_to_lose(out: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    """An input may be changed for another while it is still there, or is given from a new place."""
    paths = {entry["path"] for entry in wanted["inputs"]}
    lost = [
        entry["path"]
        for entry in identity.not_among(_with_role(stored, "reference"), wanted["inputs"])
        if entry["path"] in paths or not Path(entry["path"]).exists()
    ]
    for name, source in _sources_of(stored).items():
        now = wanted["sources"].get(name)
        moved = now and source["fingerprint"] in (None, now["fingerprint"])
        if not moved and not (name == "labels" and _uses_own_model(out, wanted)):
            lost += identity.gone(source)
    mask = stored.get("measured", {}).get("options", {}).get("mask")
    if mask and wanted["job"] != "reconstruct" and identity.gone({"paths": [mask.split("::")[0]]}):
        raise ReplacementError(
            f"The tables in {out} were measured within {mask}, which is gone. Restore it, or run"
            " `tomo4d measure` with its new place as --mask, or add --overwrite to do without it."
        )
    if lost:
        raise ReplacementError(
            f"The results in {out} were made from {lost[0]}, which is gone or holds something else"
            " now, so they could not be made again. Choose another OUT, or add --overwrite."
        )


def _changes(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """The settings that differ. Those that name files differ only if the files do."""
    before, now = stored["settings"], wanted["settings"]

    def content(record: dict[str, Any], name: str) -> Any:
        if name == "shape":
            return record["inputs"][0]["fingerprint"]
        if role := _INPUTS.get(name):
            return [(e["fingerprint"], e.get("modified")) for e in _with_role(record, role)]
        source = record.get("sources", {}).get(name)
        return source["fingerprint"] if source else record["settings"][name]

    checks = (name for name in now if name.startswith("check"))  # They only refuse, or do not.
    ignored = {"out", *ComputeSettings.model_fields, *checks}
    if len(wanted.get("frames", [])) > len(stored.get("frames", [])):
        ignored |= {"frames", "scans", "volumes"}
    if now.get("upsample") == stored.get("upsample", 0):  # A model states what was automatic.
        ignored.add("upsample")
    if wanted.get("growing"):
        ignored.add("scans")
    if "sources" not in stored or stored["versions"]["tomo4d"] != wanted["versions"]["tomo4d"]:
        return ["version"]
    names = [name for name in now if name in before and name not in ignored]
    return [n for n in names if digest(content(stored, n)) != digest(content(wanted, n))]


def _intention(stored: dict[str, Any], wanted: dict[str, Any], changes: list[str]) -> str:
    added = len(wanted.get("frames", [])) > len(stored.get("frames", []))
    if not changes:
        if added:
            return "Time points are added, and what depends on the whole series is made again."
        return "The settings are as before, so only what is missing or out of date is made."
    words = {"version": "tomo4d's version", "scans": "SCAN", "volumes": "VOLUME"}
    words |= {name: name.upper() for name in ("shape", "data", "inputs")}
    cause = _and([words.get(name, "--" + name.replace("_", "-")) for name in changes])
    has = "have" if changes[1:] else "has"
    return f"{cause} {has} changed. To be made again: the {_and(_remade(stored, wanted, changes))}."


def _remade(stored: dict[str, Any], wanted: dict[str, Any], changes: list[str]) -> list[str]:
    job, products = wanted["job"], list(_PRODUCTS)
    if job.endswith("train"):
        return ["model"]
    if "grid" not in wanted:
        return ["results"]
    first = min(
        next((at for at, own in enumerate(_PRODUCTS.values()) if name in own), 0)
        for name in changes
    )
    absent = set(products[1:] if job == "reconstruct" else [])
    absent |= {"model"} if job == "refine" or wanted["settings"].get("model") else set()
    absent |= {"volumes"} if job == "refine" else set()
    absent |= {"refined labels"} if first <= products.index("labels") else set()
    return [product for product in products[first:] if product not in absent]


def _and(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _clear(work: Work, stored: dict[str, Any]) -> None:
    """Remove what tomo4d made here, apart from a model that this job is to use."""
    workspace, out = work.runner.workspace, work.out
    paths = [file for stage, file in workspace.records.files() if stage != "export"]
    paths += [out / name for name in (*_UNRECORDED, *stored.get("meshed", {}).get("files", []))]
    paths += [*integrity.tables_in(out), workspace.private / "meshes.json"]
    spared = (CARD, WEIGHTS) if _uses_own_model(out, work.manifest) else ()
    workspace.remove_manifest()
    workspace.records.clear()
    for path in paths:
        if path.name not in spared and path.resolve().is_relative_to(out.resolve()):
            remove(path)
    for folder in *(out / "meshes").glob("*/"), out / "meshes", out / "tables", out / "model":
        if not files_in(folder):
            remove(folder)
