"""What run.json says of a run before it starts, and whether an OUT can take that run."""

import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import tomo4d
from tomo4d.errors import InputError
from tomo4d.io.files import fingerprint
from tomo4d.settings.tomography import ReconstructSettings
from tomo4d.tasks.plan import Plan


def _versions() -> dict[str, str]:
    found = {"tomo4d": tomo4d.__version__, "python": platform.python_version()}
    for name in "numpy", "numba", "torch", "tensorstore", "cupy-cuda13x":
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            continue
    return found


def describe(job: str, settings: ReconstructSettings, plan: Plan) -> dict[str, Any]:
    series, grid = plan.series, plan.grid
    times = [series.frames[number].time for number in series.chosen]
    roles = ["series"] * len(series.scans) + ["reference"] * (len(plan.scans) - len(series.scans))
    return {
        "complete": False,
        "job": job,
        "settings": settings.model_dump(),
        "versions": _versions(),
        "inputs": [
            {
                "role": role,
                "name": scan.path.name,
                "path": str(scan.path),
                "format": scan.format,
                "fingerprint": fingerprint(scan.files),
            }
            for role, scan in zip(roles, plan.scans, strict=True)
        ],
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
        "notes": [],
        "warnings": [],
    }


def check_fits(out: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    """A rerun may change how volumes are made, but not which scan or which box they show."""
    if "volumes_started" not in stored:
        return
    before, now = (manifest["inputs"][0] for manifest in (stored, wanted))
    if before["path"] != now["path"] and before["fingerprint"] != now["fingerprint"]:
        raise InputError(
            f"{out} holds the results of another scan, {before['path']}. Choose another OUT."
        )
    same_box = all(stored["grid"][name] == wanted["grid"][name] for name in ("shape", "bin", "box"))
    if not same_box or stored["frames"] != wanted["frames"]:
        raise InputError(
            f"{out} holds volumes of shape {tuple(stored['grid']['shape'])}, made with other"
            " --rows, --roi, --bin or time points. Use the same ones, or choose another OUT."
        )
