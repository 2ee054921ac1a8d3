"""`simulate` and `demo`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tomo4d.errors import ReplacementError
from tomo4d.io.files import checksum, fingerprint, read_json, remove, write_json
from tomo4d.io.workspace import Workspace, refuse_if_occupied
from tomo4d.jobs.evaluation import as_table, evaluate_job
from tomo4d.jobs.stages import Location
from tomo4d.jobs.tomography import run_job
from tomo4d.settings.tomography import DemoSettings, RunSettings, SimulateSettings
from tomo4d.settings.volumes import EvaluateSettings
from tomo4d.simulate import scans
from tomo4d.simulate.pin import Pin

_SIMULATED = scans.SERIES, scans.REFERENCE, scans.LABELS, scans.SLICES, scans.SCRIBBLES, scans.TRUTH


def demo(out: Location = "tomo4d-demo", **settings: Any) -> str:
    """Simulate a pin, label it, and return the scores."""
    return demo_job(DemoSettings.checked({"out": out, **settings}))


def simulate_job(settings: SimulateSettings) -> Path:
    folder = Path(settings.out).expanduser().absolute()
    # Only an earlier simulation may be replaced, whatever the other files are called.
    if folder.exists() and not (folder / scans.FACTS).exists():
        refuse_if_occupied(folder)
    written = (read_json(folder / scans.FACTS) or {}).get("checksums", {})
    files = [file for name in written if (file := folder / name).is_file()]
    changed = (file for file in files if checksum(file) != written[file.name])
    if not settings.overwrite and (file := next(changed, None)):
        raise ReplacementError(
            f"{file} was changed after it was simulated. Choose another folder for -o, or add"
            " --overwrite."
        )
    scans.write_experiment(folder, settings)
    facts = read_json(folder / scans.FACTS)
    facts.pop("overwrite", None)
    facts["checksums"] = {name: checksum(folder / name) for name in _SIMULATED}
    write_json(folder / scans.FACTS, facts)
    return folder


def demo_job(settings: DemoSettings, run: Callable[[RunSettings], Path] = run_job) -> str:
    workspace = Workspace(Path(settings.out).expanduser().absolute())
    folder = workspace.root / "simulated"
    series, overwrite = folder / scans.SERIES, settings.overwrite
    with workspace.locked():
        if (stored := workspace.manifest()) and not folder.exists() and not overwrite:
            raise ReplacementError(
                f"{workspace.root} holds the results of another scan. Choose another OUT, or add"
                " --overwrite."
            )
        if (read_json(folder / scans.FACTS) or {}).get("seed") != settings.seed or not (
            folder / scans.TRUTH
        ).exists():
            remove(folder / scans.TRUTH)
            simulate_job(SimulateSettings(out=str(folder), seed=settings.seed))
    # Another seed gives another scan, but the earlier one can always be simulated again.
    for given in stored.get("inputs", [])[:1]:
        simulated = Path(given["path"]).parts[-2:] == series.parts[-2:]
        overwrite |= simulated and given["fingerprint"] != fingerprint([series])
    out = run(RunSettings.checked(pin_settings(folder, workspace.root) | {"overwrite": overwrite}))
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
