"""`reconstruct` and `run`."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tomo4d.cluster.workers import Workers
from tomo4d.io.scans.opening import angle_range
from tomo4d.io.workspace import Workspace
from tomo4d.jobs import manifest
from tomo4d.jobs.catalogue import CallStage, directly
from tomo4d.settings.compute import ComputeSettings
from tomo4d.settings.tomography import ReconstructSettings, RunSettings
from tomo4d.tasks import prepare, refine, segment, summarise, train
from tomo4d.tasks import reconstruct as reconstruction
from tomo4d.tasks.blocks import Permit, Runner
from tomo4d.tasks.labelling import LabelledRun, plan_labelling, with_model_settings
from tomo4d.tasks.plan import make_plan
from tomo4d.tasks.run import Progress, Run

Location = str | Path
SomeSettings = TypeVar("SomeSettings", bound=ReconstructSettings)

RECONSTRUCT: dict[str, Callable[[Any], None]] = {
    "calibrate": prepare.average_flats,
    "center": prepare.find_axis,
    "reconstruct": reconstruction.reconstruct,
    "report": summarise.report,
}
RUN: dict[str, Callable[[Any], None]] = {
    "calibrate": prepare.average_flats,
    "center": prepare.find_axis,
    "check": segment.check_model,
    "reconstruct": reconstruction.reconstruct,
    "train": train.train,
    "segment": segment.segment,
    "refine": refine.refine,
    "measure": summarise.measure,
    "report": summarise.report,
}
_PATHS = (
    "scans",
    "reference",
    "out",
    "flats",
    "darks",
    "angles",
    "reference_angles",
    "labels",
    "model",
    "scratch",
    "site",
)
_NOT_INHERITED = {"out", *ComputeSettings.model_fields}


def reconstruct(scans: Location | Sequence[Location], out: Location, **settings: Any) -> Path:
    """Raw scans to volumes in `out`. The settings are the command's options, with underscores."""
    return reconstruct_job(ReconstructSettings.checked({"scans": scans, "out": out, **settings}))


def run(
    scans: Location | Sequence[Location] = (), out: Location | None = None, **settings: Any
) -> Path:
    """Raw scans to volumes, labels and curves. Without `scans`, it continues in `out`."""
    return run_job(RunSettings.checked({"scans": scans, "out": out, **settings}))


def reconstruct_job(settings: ReconstructSettings, call: CallStage = directly) -> Path:
    with started("reconstruct", absolute(settings)) as current:
        return _finish(current, RECONSTRUCT, call)


def run_job(settings: RunSettings, call: CallStage = directly) -> Path:
    with started("run", with_model_settings(_continued(absolute(settings)))) as current:
        return _finish(current, RUN, call)


def absolute(settings: SomeSettings) -> SomeSettings:
    """Paths that mean the same on a worker, and to a later run from another folder."""

    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return [resolved(item) for item in value]
        return value if angle_range(value) else str(Path(value).expanduser().absolute())

    return settings.model_copy(
        update={n: resolved(v) for n in _PATHS if (v := getattr(settings, n, None))}
    )


def _continued(settings: RunSettings) -> RunSettings:
    """Take what is not given from the `reconstruct` that made OUT; with no SCAN, from its last run."""
    stored = Workspace(Path(settings.out)).manifest()
    earlier = stored.get("given_to_reconstruct" if settings.scans else "given", {})
    given = settings.model_dump(
        exclude_unset=True, exclude={n for n in ("scans", "reference") if not getattr(settings, n)}
    )
    return RunSettings.checked(earlier | given)


@contextmanager
def started(job: str, settings: ReconstructSettings) -> Iterator[Run]:
    """Check everything that can be checked, and only then touch OUT."""
    workspace = Workspace(Path(settings.out))
    workspace.manifest()
    labels = getattr(settings, "labels", None)
    plan = make_plan(settings, [labels] if labels else [])
    described = manifest.describe(job, settings, plan)
    manifest.check_fits(workspace.root, workspace.manifest(), described)
    kind: Callable[..., Run] = (
        partial(LabelledRun, labelling=plan_labelling(settings, plan))
        if isinstance(settings, RunSettings)
        else Run
    )
    with (
        closing(Workers(settings)) as workers,
        workspace.locked() as permit,
    ):
        stored = workspace.manifest()
        manifest.check_fits(workspace.root, stored, described)
        if "volumes_started" in stored:  # The write grid is fixed once there are shards.
            described["grid"]["slab_depth"] = stored["grid"]["slab_depth"]
            plan = replace(plan, grid=replace(plan.grid, depth=stored["grid"]["slab_depth"]))
        given = settings.model_dump(
            exclude_unset=True, include=set(ReconstructSettings.model_fields) - _NOT_INHERITED
        )
        described["given"] = given
        described["given_to_reconstruct"] = (
            given if job == "reconstruct" else stored.get("given_to_reconstruct", {})
        )
        described["device"] = workers.resources.device
        reference = Progress("reference", plan.references) if plan.references else None
        current = kind(
            settings,
            plan,
            Runner(workspace, Permit(permit), workers),
            described,
            Progress("volumes", plan.series),
            reference,
        )
        for scan in plan.scans:
            for note in scan.notes if scan is plan.scans[0] or len(plan.scans) < 10 else []:
                current.note(f"{scan.path.name}: {note}")
            for warning in scan.warnings:
                current.warn(warning)
        current.note(f"Computing on {workers.resources.description}.")
        yield current


def _finish(current: Run, stages: dict[str, Callable[[Any], None]], call: CallStage) -> Path:
    workspace, record, start = current.runner.workspace, current.manifest, time.perf_counter()
    stored = workspace.manifest()
    record["timings"] = current.runner.timings
    for name, stage in stages.items():
        # Until then nothing that users read has changed, so a refusal leaves a finished OUT finished.
        if name == "reconstruct":
            record["volumes_started"] = True
        if name == "report":
            _carry_labels_over(current, stored)
        if "volumes_started" in record:
            workspace.write_manifest(record)
        call(name, partial(stage, current))
    shutil.rmtree(prepare.scratch_folder(current), ignore_errors=True)
    record |= {"complete": True, "seconds": round(time.perf_counter() - start, 2)}
    workspace.write_manifest(record)
    return current.out


def _carry_labels_over(current: Run, stored: dict[str, Any]) -> None:
    """`reconstruct` leaves an earlier run's labels in place, and says if they no longer belong."""
    if (
        isinstance(current, LabelledRun)
        or not (current.out / "volumes.ome.zarr" / "labels").exists()
    ):
        return
    if "classes" in stored and stored["volumes_key"] == current.manifest["volumes_key"]:
        current.manifest |= {name: stored[name] for name in ("classes", "hmm", "refined_voxels")}
    else:
        current.warn(
            "The labels and tables in OUT come from earlier volumes. Repeat `tomo4d run` to renew"
            " them."
        )
