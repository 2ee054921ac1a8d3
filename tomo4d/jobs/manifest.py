"""What run.json says of a run before it starts, and whether an OUT can take that run."""

import platform
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import tomo4d
from tomo4d.errors import InputError
from tomo4d.io.files import fingerprint
from tomo4d.settings.base import Settings
from tomo4d.settings.tomography import ReconstructSettings
from tomo4d.tasks.plan import Plan

_KINDS = {"reconstruct": "run"}  # These two continue each other.


def _versions() -> dict[str, str]:
    found = {"tomo4d": tomo4d.__version__, "python": platform.python_version()}
    for name in "numpy", "numba", "torch", "tensorstore", "cupy-cuda13x":
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            continue
    return found


def common(job: str, settings: Settings, inputs: list[dict[str, str]]) -> dict[str, Any]:
    return {
        "complete": False,
        "job": job,
        "settings": settings.model_dump(),
        "versions": _versions(),
        "inputs": inputs,
        "notes": [],
        "warnings": [],
    }


def input_entry(role: str, path: Path, kind: str, files: Sequence[Path]) -> dict[str, str]:
    return {
        "role": role,
        "name": path.name,
        "path": str(path),
        "format": kind,
        "fingerprint": fingerprint(files),
    }


def describe(job: str, settings: ReconstructSettings, plan: Plan) -> dict[str, Any]:
    series, grid = plan.series, plan.grid
    times = [series.frames[number].time for number in series.chosen]
    roles = ["series"] * len(series.scans) + ["reference"] * (len(plan.scans) - len(series.scans))
    inputs = [
        input_entry(r, s.path, s.format, s.files) for r, s in zip(roles, plan.scans, strict=True)
    ]
    return common(job, settings, inputs) | {
        "grid": {
            "shape": [len(series.chosen), *grid.shape],
            "bin": grid.bin,
            "box": [[side.start, side.stop] for side in grid.box],
            "slab_depth": grid.depth,
            "voxel_size_um": grid.voxel_size_mm and 1000 * grid.voxel_size_mm,
        },
        "value_unit": "1/mm" if grid.pixel_size_mm else "1/pixel",
        "frames": list(series.chosen),
        "projections": [len(series.frames[number].projections) for number in series.chosen],
        "times": None if None in times else times,
        "center": [],
        "reference_center": [],
    }


def check_job(out: Path, stored: dict[str, Any], job: str) -> None:
    other = stored.get("job", job)
    if _KINDS.get(other, other) != _KINDS.get(job, job):
        raise InputError(f"{out} holds the results of `{other}`. Choose another folder for -o.")


def check_fits(out: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    """A rerun may change how volumes are made and add time points, but not show another scan or box."""
    if "volumes_started" not in stored:
        return
    check_job(out, stored, wanted["job"])
    before, now = (manifest["inputs"][0] for manifest in (stored, wanted))
    if before["path"] != now["path"] and before["fingerprint"] != now["fingerprint"]:
        raise InputError(
            f"{out} holds the results of another scan, {before['path']}. Choose another OUT."
        )
    same_box = all(stored["grid"][name] == wanted["grid"][name] for name in ("bin", "box"))
    # A series may gain time points. It may lose only those of a watched scan that failed.
    kept = len(wanted["frames"]) if stored.get("growing") and not stored["complete"] else None
    if not same_box or stored["frames"][:kept] != wanted["frames"][: len(stored["frames"])]:
        raise InputError(
            f"{out} holds volumes of shape {tuple(stored['grid']['shape'])}, made with other"
            " --rows, --roi, --bin or time points. Use the same ones, or choose another OUT."
        )
