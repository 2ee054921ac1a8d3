"""`simulate` and `demo`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tomo4d.errors import InputError
from tomo4d.io.files import read_json, write_json
from tomo4d.io.workspace import Workspace, refuse_if_occupied
from tomo4d.jobs.evaluation import as_table, evaluate_job
from tomo4d.jobs.stages import Location
from tomo4d.jobs.tomography import run_job
from tomo4d.settings.tomography import DemoSettings, RunSettings, SimulateSettings
from tomo4d.settings.volumes import EvaluateSettings
from tomo4d.simulate import scans
from tomo4d.simulate.pin import Pin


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
    wanted = {"volumes": out, "truth": folder / scans.TRUTH, "baseline": folder / scans.LABELS}
    scores = evaluate_job(EvaluateSettings.checked(wanted))
    write_json(out / "scores.json", scores)
    lines = [as_table(scores)]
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
    return inputs | {"out": out, "class_names": Pin.class_names}
