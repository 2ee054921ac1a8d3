"""Recognising a run's inputs by their content, whatever they are called and wherever they lie."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tomo4d.errors import InputError
from tomo4d.io.files import digest, files_in, fingerprint, modified
from tomo4d.io.model_card import model_folder, weights_digest
from tomo4d.io.scans.finding import expand
from tomo4d.io.scans.opening import angle_range
from tomo4d.io.scans.scan import Scan
from tomo4d.io.volumes import Volume
from tomo4d.io.workspace import Workspace
from tomo4d.report.sampling import spread

Entry = dict[str, Any]
# The settings that name what a result is made from, apart from its scans or volumes.
SOURCES = (
    *("labels", "model", "flats", "darks", "angles", "reference_angles", "clean", "confidence"),
    *("data", "inputs"),
)
_PROBES, _FEWEST_PROBES = 16, 2  # of all inputs together, and of each
_PROBED_ROWS = 5


class Input(NamedTuple):
    """A scan with its projections, or a file of volumes with its time points."""

    role: str
    path: Path
    format: str
    files: Sequence[Path]
    length: int
    sample: Callable[[int], np.ndarray]  # a few rows of one of them


def scan_input(role: str, scan: Scan) -> Input:
    images = scan.projections
    rows = np.array(spread(images.shape[0], _PROBED_ROWS))
    length = max(len(images) - scan.being_written, 1)  # The last may be half written.
    return Input(
        role, scan.path, scan.format, scan.files, length, lambda i: images.select([i]).read(rows)
    )


def volume_inputs(volumes: Sequence[Volume]) -> list[Input]:
    by_path = defaultdict(list)
    for volume in volumes:
        by_path[volume.path].append(volume)
    return [
        Input("series", path, "volume", own[0].files, len(own), partial(_some_slices, own))
        for path, own in by_path.items()
    ]


def _some_slices(volumes: list[Volume], t: int) -> np.ndarray:
    rows = spread(volumes[t].shape[0], _PROBED_ROWS)
    return np.concatenate([volumes[t].read(slice(z, z + 1)) for z in rows])


def entries(inputs: Sequence[Input], out: Path) -> list[Entry]:
    """The `inputs` of run.json. What OUT knows of a file that has not changed is not read again."""
    known = {
        _state(entry): entry.get("probes") for entry in Workspace(out).manifest().get("inputs", [])
    }
    most, found = max(_PROBES // len(inputs), _FEWEST_PROBES), []
    for item in inputs:
        entry = {
            "role": item.role,
            "name": item.path.name,
            "path": str(item.path),
            "format": item.format,
            "fingerprint": fingerprint(item.files),
            "modified": digest(modified(item.files)),
            "length": item.length,
        }
        found.append(entry | {"probes": known.get(_state(entry)) or _probes(item, most)})
    return found


def _state(entry: Entry) -> tuple[Any, ...]:
    return tuple(entry.get(name) for name in ("path", "fingerprint", "modified", "length"))


def _probes(item: Input, most: int) -> dict[str, str]:
    """A power of two apart, so that a scan which has grown shares some with its earlier self."""
    step = 1 << ((item.length - 1) // most).bit_length()
    places = sorted({*range(0, item.length, step), item.length - 1})
    return {
        str(i): digest(hashlib.sha256(item.sample(i).astype("<f4").tobytes()).hexdigest())
        for i in places
    }


def not_among(earlier: Sequence[Entry], present: Sequence[Entry]) -> list[Entry]:
    """The `earlier` inputs whose data no `present` one holds, or begins with."""
    fingerprints, by_start = {entry["fingerprint"] for entry in present}, defaultdict(list)
    for entry in present:
        by_start[entry.get("probes", {}).get("0")].append(entry)

    def is_continued(entry: Entry) -> bool:
        probes = entry.get("probes", {})  # Version 0.4 took none.
        return bool(probes) and any(
            other["length"] >= entry["length"]
            and all(other["probes"].get(place, value) == value for place, value in probes.items())
            for other in by_start[probes["0"]]
        )

    return [e for e in earlier if e["fingerprint"] not in fingerprints and not is_continued(e)]


def sources(settings: dict[str, Any]) -> dict[str, Entry]:
    """The paths that each of the `SOURCES` names, and a fingerprint of those that are there."""
    found = {}
    for name in SOURCES:
        given = settings.get(name) or []
        words = [
            word
            for word in (given if isinstance(given, list) else [given])
            if not angle_range(word)
        ]
        if paths := [str(Path(word.partition("::")[0]).expanduser().absolute()) for word in words]:
            found[name] = {"paths": paths, "fingerprint": _content(name, paths)}
    return found


def _content(name: str, patterns: list[str]) -> str | None:
    with suppress(InputError):
        if name == "model":
            return weights_digest(model_folder(patterns[0]))
        files = [
            file for pattern in patterns for path in expand(pattern) for file in files_in(path)
        ]
        return fingerprint(files) if files else None
    return None


def gone(source: Entry) -> list[str]:
    """Those of its paths that nothing matches."""
    missing = []
    for pattern in source["paths"]:
        try:
            expand(pattern)
        except InputError:
            missing.append(pattern)
    return missing
