"""`simulate` and `demo`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from tomo4d.errors import InputError
from tomo4d.io.files import read_json, write_json
from tomo4d.io.store import open_array
from tomo4d.io.workspace import Workspace, refuse_if_occupied
from tomo4d.jobs.tomography import Location, run_job
from tomo4d.kernels.metrics import class_iou, confusion, wrong_voxels
from tomo4d.settings.tomography import DemoSettings, RunSettings, SimulateSettings
from tomo4d.simulate import scans
from tomo4d.simulate.pin import CLASS_NAMES


def demo(out: Location = "tomo4d-demo", **settings: Any) -> str:
    """Simulate a pin, label it, and return the scores."""
    return demo_job(DemoSettings.checked({"out": out, **settings}))


def simulate_job(settings: SimulateSettings) -> Path:
    folder = Path(settings.out).expanduser().absolute()
    # Only an earlier simulation may be replaced, whatever the other files are called.
    if folder.exists() and not (folder / scans.FACTS).exists():
        refuse_if_occupied(folder)
    scans.write_experiment(folder, settings)
    return folder


def demo_job(settings: DemoSettings, run: Callable[[RunSettings], Path] = run_job) -> str:
    workspace = Workspace(Path(settings.out).expanduser().absolute())
    folder = workspace.root / "simulated"
    with workspace.locked():
        if workspace.manifest() and not folder.exists():
            raise InputError(
                f"{workspace.root} holds the results of another scan. Choose another OUT."
            )
        if (read_json(folder / scans.FACTS) or {}).get("seed") != settings.seed or not (
            folder / scans.TRUTH
        ).exists():
            (folder / scans.TRUTH).unlink(missing_ok=True)
            simulate_job(SimulateSettings(out=str(folder), seed=settings.seed))
    out = run(RunSettings.checked(pin_settings(folder, workspace.root)))
    scores = score(folder, out)
    write_json(out / "scores.json", scores)
    lines = [
        f"{'IoU against the true labels':<30}{'mean':>7}"
        + "".join(f"{n:>11}" for n in CLASS_NAMES)
        + f"{'wrong voxels':>15}"
    ]
    for name, row in scores.items():
        classes = "".join(f"{iou:>11.3f}" for iou in row["iou"])
        lines.append(f"{name:<30}{np.mean(row['iou']):>7.3f}{classes}{row['wrong']:>15,}")
    lines += [
        "",
        f"Open {out / 'report.html'}",
        f"Volumes and labels: {out / 'volumes.ome.zarr'}",
        f"Curves: {out / 'tables' / 'classes.csv'}",
    ]
    return "\n".join(lines)


def pin_settings(folder: Path, out: Path) -> dict[str, Any]:
    inputs = {
        "scans": folder / scans.SERIES,
        "reference": folder / scans.REFERENCE,
        "labels": folder / scans.LABELS,
    }
    return inputs | {"out": out, "class_names": CLASS_NAMES}


def score(folder: Path, out: Path) -> dict[str, dict[str, Any]]:
    truth, labels = tifffile.imread(folder / scans.TRUTH), out / "volumes.ome.zarr" / "labels"
    candidates = {
        "copying the reference": np.broadcast_to(
            tifffile.imread(folder / scans.LABELS), truth.shape
        ),
        "each time point on its own": open_array(labels / "segmentation" / "s0").read().result(),
        "refined in time": open_array(labels / "refined" / "s0").read().result(),
    }
    counts = {name: confusion(truth, found, len(CLASS_NAMES)) for name, found in candidates.items()}
    return {
        name: {"iou": class_iou(table).tolist(), "wrong": wrong_voxels(table)}
        for name, table in counts.items()
    }
