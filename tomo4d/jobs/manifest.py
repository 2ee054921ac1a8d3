"""What run.json says of a run before it starts, and whether an OUT can take that run."""

import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import tomo4d
from tomo4d.errors import AnotherScanError, ReplacementError
from tomo4d.jobs import identity
from tomo4d.settings.base import Settings
from tomo4d.settings.tomography import ReconstructSettings
from tomo4d.tasks.plan import Plan

_KINDS = {"reconstruct": "run"}  # These two continue each other.
_REMEDY = "Choose another OUT, or add --overwrite to replace them."


def _versions() -> dict[str, str]:
    found = {"tomo4d": tomo4d.__version__, "python": platform.python_version()}
    for name in "numpy", "numba", "torch", "tensorstore", "cupy-cuda13x":
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            continue
    return found


def common(job: str, settings: Settings, inputs: list[identity.Entry]) -> dict[str, Any]:
    return {
        "complete": False,
        "job": job,
        "settings": settings.model_dump(),
        "versions": _versions(),
        "inputs": inputs,
        "notes": [],
        "warnings": [],
    }


def describe(job: str, settings: ReconstructSettings, plan: Plan) -> dict[str, Any]:
    series, grid = plan.series, plan.grid
    times = [series.frames[number].time for number in series.chosen]
    roles = ["series"] * len(series.scans) + ["reference"] * (len(plan.scans) - len(series.scans))
    inputs = list(map(identity.scan_input, roles, plan.scans, strict=True))
    entries = [] if job == "preview" else identity.entries(inputs, Path(settings.out))
    return common(job, settings, entries) | {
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
    if refusal := _other_job(out, stored, job):
        raise refusal


def check_fits(out: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    if not wanted["settings"]["overwrite"] and (refusal := misfit(out, stored, wanted)):
        raise refusal


def _other_job(out: Path, stored: dict[str, Any], job: str) -> ReplacementError | None:
    other = stored.get("job", job)
    if _KINDS.get(other, other) == _KINDS.get(job, job):
        return None
    return ReplacementError(f"{out} holds the results of `{other}`. {_REMEDY}")


def misfit(out: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> ReplacementError | None:
    """A rerun may change how volumes are made and add time points, but not show another scan or box."""
    if (refusal := _other_job(out, stored, wanted["job"])) or "grid" not in stored:
        return refusal
    before, now = ([e for e in m["inputs"] if e["role"] == "series"] for m in (stored, wanted))
    # A series may gain time points. It may lose only those of a watched scan that failed.
    failed = stored.get("growing") and not stored["complete"]
    if others := identity.not_among(before[: 1 if failed else None], now):
        path = others[0]["path"]
        if not identity.not_among(now, before):
            return AnotherScanError(
                f"{out} also holds time points from {path}, which would be lost. {_REMEDY}"
            )
        which = "that was saved as" if path in {entry["path"] for entry in now} else "from"
        return AnotherScanError(
            f"{out} holds the results of another scan, {which} {path}. {_REMEDY}"
        )
    same_box = all(stored["grid"][name] == wanted["grid"][name] for name in ("bin", "box"))
    kept = len(wanted["frames"]) if failed else None
    if not same_box or stored["frames"][:kept] != wanted["frames"][: len(stored["frames"])]:
        return ReplacementError(
            f"{out} holds volumes of shape {tuple(stored['grid']['shape'])}, made with other"
            f" --rows, --roi, --bin or time points. Use the same ones, choose another OUT, or add"
            " --overwrite to replace them."
        )
    return None
