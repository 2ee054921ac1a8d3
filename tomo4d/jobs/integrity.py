"""Before a job works from stored results: which files are lost or damaged, and which were edited."""

from collections import defaultdict
from collections.abc import Collection
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from tomo4d.errors import DamagedError, InputError, ReplacementError
from tomo4d.io.files import checksum, digest, files_in
from tomo4d.io.records import Condition
from tomo4d.io.result import label_images, stored_images
from tomo4d.io.shards import ShardedArray, damaged, is_shard, shard_checksum
from tomo4d.io.store import Image
from tomo4d.io.tables import TABLES
from tomo4d.tasks.run import Work

_Edits = dict[tuple[int, int], Any]  # for a time point and a slab, what tells one edit from another


def tables_in(out: Path) -> list[Path]:
    return [path for name in TABLES if (path := out / "tables" / f"{name}.csv").is_file()]


def table_checksums(out: Path) -> dict[str, int]:
    return {path.name: checksum(path) for path in tables_in(out)}


def faulty_files(work: Work) -> list[Path]:
    """What a rerun will repair. It refuses to undo an edit, which could not be made again."""
    workspace, only_volumes = work.runner.workspace, work.manifest["job"] == "reconstruct"
    files = {
        file
        for stage, file in workspace.records.files()
        if stage != "export"
        and (stage in ("reference", "reconstruct") or not only_volumes)
        and file.is_relative_to(work.out)
        and not file.is_relative_to(workspace.private)
    }
    conditions = workspace.records.conditions(files)
    arrays = {file.parent for file in files if is_shard(file)}
    edited = [f for f, found in conditions.items() if found == "edited" and "s0" in f.parts[-3:]]
    edited = [shard for shard in edited if _has_sound_metadata(shard)]
    edited += filter(ShardedArray.was_laid_out_anew, arrays)
    if edited and not work.settings.overwrite:
        raise _would_undo(min(edited))
    # An image that a later command removed still has its records.
    return sorted(
        file
        for file, found in conditions.items()
        if found != "intact" and (found != "missing" or (is_shard(file) and file.parent.is_dir()))
    )


def _has_sound_metadata(shard: Path) -> bool:
    """Read with a damaged shape, an intact shard would look edited."""
    level = next(folder for folder in shard.parents if folder.name == "s0")
    try:
        Image.at(level.parent, 1).array(0)
    except DamagedError:
        return False
    return True


def _would_undo(edited: Path) -> ReplacementError:
    return ReplacementError(
        f"{edited} was edited by another program, and this command would undo that. Choose another"
        " OUT, or add --overwrite. `mesh`, `report` and `export` use it as it is, and so does"
        " `measure` unless it holds the tracks."
    )


def check_images(work: Work, only: Collection[str] = (), replaces_tracks: bool = False) -> None:
    """Refuse a lost or damaged shard. What was derived from an edited one becomes out of date."""
    images = stored_images(work.out, work.manifest)
    shards = {shard for image in images.values() for shard in _shards(image).values()}
    conditions, edits = work.runner.workspace.records.conditions(shards), {}
    for name, image in images.items():
        if name == "tracks" and replaces_tracks:
            edited = [s for s in _shards(image).values() if conditions.get(s) == "edited"]
            if edited and not work.settings.overwrite:
                raise _would_undo(edited[0])
        elif not only or name in only:
            edits[name] = _edits(image, conditions)
    for name, own in edits.items():
        _take_up(work, name, images[name], own, conditions)


def _shards(image: Image) -> dict[tuple[int, int, int], Path]:
    places = product(image.shrinks, range(image.shape[0]), range(len(image.slabs)))
    return {place: image.shard_path(*place) for place in places}


def _edits(image: Image, conditions: dict[Path, Condition]) -> _Edits:
    """A shard without a record, or an array in other chunks, is known by its files' times."""
    arrays, edits = {level: image.array(level) for level in image.shrinks}, _Edits()
    anew = {n: _times(files_in(array.path)) for n, array in arrays.items() if not array.sharding}
    for (level, t, index), shard in _shards(image).items():
        if level not in anew and (conditions.get(shard) == "damaged" or not shard.is_file()):
            raise damaged(shard)
        if level == 0 and (level in anew or shard not in conditions):
            edits[t, index] = anew.get(level) or _times([shard])
        elif level == 0 and conditions[shard] == "edited":
            edits[t, index] = shard_checksum(shard)
    return edits


def _times(files: list[Path]) -> str:
    return digest([file.stat().st_mtime_ns for file in files])


def _take_up(
    work: Work, name: str, image: Image, edits: _Edits, conditions: dict[Path, Condition]
) -> None:
    """Renew the coarser levels of what has changed since the last look, and the keys of its users."""
    record, by_time = work.manifest, defaultdict(list)
    for (t, _), edit in edits.items():
        by_time[str(t)].append(edit)
    before, now = record.get("edits", {}).get(name, {}), {t: digest(e) for t, e in by_time.items()}
    changed = {int(t) for t in {*before, *now} if before.get(t) != now.get(t)}
    stale = {
        (t, index)
        for (level, t, index), shard in _shards(image).items()
        if (t in changed if (t, index) in edits else level and conditions.get(shard) == "edited")
    }
    for t, index in sorted(stale) if 0 in image.shrinks else ():
        slab = image.read(t, image.slabs[index])
        if name in label_images(record):
            _check_classes(image.shard_path(0, t, index), slab, record)
        image.renew_coarser_levels(t, index, slab)
    if not changed:
        return
    record.setdefault("edits", {})[name] = now
    if not image.is_label:
        record["volumes_key"] = digest(record.get("volumes_key"), now)
    if name not in ("reference", "changed_at", "tracks"):
        for keys in record.get("label_keys", {}).values():
            keys[:] = [
                digest(k, now.get(str(t))) if t in changed else k for t, k in enumerate(keys)
            ]
        record["table_checksums"] = {}
    if any(conditions.get(shard) == "edited" for shard in _shards(image).values()):
        work.note(f"The image '{name}' was edited by another program, and is used as it is.")
    work.runner.workspace.write_manifest(record)


def _check_classes(shard: Path, labels: np.ndarray, record: dict[str, Any]) -> None:
    values = [item["value"] for item in record["classes"]]
    if (foreign := labels[~np.isin(labels, [*values, record.get("corner_label", values[0])])]).size:
        raise InputError(
            f"{shard} was edited, and holds the value {foreign[0]}, which is none of the classes"
            f" {values}. Paint over it, or repeat the run with --overwrite."
        )
