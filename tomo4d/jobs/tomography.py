"""`reconstruct` and `run`."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tomo4d.cluster.workers import Workers
from tomo4d.errors import AnotherScanError, InputError
from tomo4d.io.painting import painted_on
from tomo4d.io.workspace import Workspace
from tomo4d.jobs import manifest
from tomo4d.jobs.catalogue import CallStage, directly
from tomo4d.jobs.results import REPORT, SUMMARIES
from tomo4d.jobs.stages import Location, Stages, absolute, finish, holding
from tomo4d.settings.compute import ComputeSettings
from tomo4d.settings.tomography import ReconstructSettings, RunSettings
from tomo4d.tasks import fitting, prepare, refine, scanned, segment, thinning
from tomo4d.tasks import reconstruct as reconstruction
from tomo4d.tasks.labelling import LabelledRun, conditions, plan_labelling, with_model_settings
from tomo4d.tasks.method_choice import with_method
from tomo4d.tasks.needs import Needs, for_scans
from tomo4d.tasks.plan import Plan, make_plan
from tomo4d.tasks.run import Progress, Run

_SURVEY: Stages = {
    "calibrate": prepare.average_flats,
    "center": prepare.find_axis,
    "field": scanned.field_of_scans,
}
_VOLUMES: Stages = {
    "tune": fitting.tune,
    "window": fitting.fit_window,
    "udnn": fitting.train_upsampler,
    "reference": reconstruction.reconstruct_reference,
    "align": fitting.align,
    "reconstruct": reconstruction.reconstruct,
}
RECONSTRUCT: Stages = {**_SURVEY, **_VOLUMES, "labels": reconstruction.keep_labels, **REPORT}
RUN: Stages = {
    **_SURVEY,
    "check": thinning.check,
    **_VOLUMES,
    "train": thinning.train,
    "segment": segment.segment,
    "refine": refine.refine,
    **SUMMARIES,
}
_NOT_INHERITED = {"out", *ComputeSettings.model_fields}


class Growth(NamedTuple):
    """What a series that is still growing keeps from one look at its scans to the next."""

    plan: Plan
    workers: Workers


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
        return finish(current, RECONSTRUCT, call)


def run_job(settings: RunSettings, call: CallStage = directly) -> Path:
    with started("run", with_model_settings(_continued(absolute(settings)))) as current:
        return finish(current, _in_order(current), call)


def _in_order(run: Run) -> Stages:
    """Training may refuse the labels, so it does not wait for the series unless it has to."""
    names = list(RUN)
    if run.reference and run.settings.labels_frame is None:
        names.remove("train")
        names.insert(names.index("reference") + 1, "train")
    return {name: RUN[name] for name in names}


def _continued(settings: RunSettings) -> RunSettings:
    """Take what is not given from the `reconstruct` that made OUT; with no SCAN, from its last run."""
    stored = Workspace(Path(settings.out)).manifest()
    if not settings.scans and "given" not in stored:
        if not settings.overwrite:
            manifest.check_job(Path(settings.out), stored, "run")
        raise InputError(f"Name a SCAN: {settings.out} holds no `reconstruct` to continue.")
    earlier = stored.get("given_to_reconstruct" if settings.scans else "given", {})
    given = settings.model_dump(
        exclude_unset=True, exclude={n for n in ("scans", "reference") if not getattr(settings, n)}
    )
    continued = RunSettings.checked(painted_on(settings.labels) | earlier | given)
    if earlier and settings.scans and settings.overwrite and _is_another_scan(continued, stored):
        return RunSettings.checked(painted_on(settings.labels) | given)
    return continued


def _is_another_scan(settings: RunSettings, stored: dict[str, Any]) -> bool:
    """Its centre and its reference are not those that OUT remembers."""
    try:
        plan = make_plan(settings, [settings.labels] if settings.labels else [])
    except InputError:
        return True
    refusal = manifest.misfit(Path(settings.out), stored, manifest.describe("run", settings, plan))
    return isinstance(refusal, AnotherScanError)


class _Planned(NamedTuple):
    settings: ReconstructSettings  # with the method decided
    plan: Plan
    kind: Callable[..., Run]


def _planned(settings: ReconstructSettings, plan: Plan | None = None) -> _Planned:
    """Check everything that can be checked without touching OUT."""
    Workspace(Path(settings.out)).manifest()
    labels = getattr(settings, "labels", None)
    plan = plan or make_plan(settings, [labels] if labels else [])
    settings = with_method(settings, plan)
    if not isinstance(settings, RunSettings):
        return _Planned(settings, plan, Run)
    if labels and not plan.references and settings.labels_frame is None:
        raise InputError(
            "--labels needs the scan they were painted on: give --reference SCAN, or"
            " --labels-frame T for a time point."
        )
    alike = conditions(settings, plan)
    labelling = plan_labelling(settings, plan.grid.shape, plan.series.chosen, alike)
    return _Planned(settings, plan, partial(LabelledRun, labelling=labelling))


def needs(settings: ReconstructSettings) -> Needs:
    if isinstance(settings, RunSettings):
        settings = with_model_settings(_continued(settings))
    settings, plan, _ = _planned(settings)
    out = Path(settings.out)
    manifest.check_fits(out, Workspace(out).manifest(), manifest.describe("run", settings, plan))
    return for_scans(settings, plan)


@contextmanager
def started(job: str, settings: ReconstructSettings, growth: Growth | None = None) -> Iterator[Run]:
    given = settings.model_dump(
        exclude_unset=True, include=set(ReconstructSettings.model_fields) - _NOT_INHERITED
    )
    settings, plan, kind = _planned(settings, growth.plan if growth else None)
    described = manifest.describe(job, settings, plan)
    # A preview stores nothing.
    room = for_scans(settings, plan) if job != "preview" else Needs()
    with holding(settings, described, room, growth.workers if growth else None) as held:
        plan = replace(plan, grid=replace(plan.grid, depth=described["grid"]["slab_depth"]))
        described["given"], described["growing"] = given, bool(growth)
        described["given_to_reconstruct"] = (
            given if job == "reconstruct" else held["earlier"].get("given_to_reconstruct", {})
        )
        reference = Progress("reference", plan.references) if plan.references else None
        current = kind(
            **held,
            plan=plan,
            volumes=Progress("volumes", plan.series),
            reference=reference,
            growing=bool(growth),
        )
        for scan in plan.scans:
            for note in scan.notes if scan is plan.scans[0] or len(plan.scans) < 10 else []:
                current.note(f"{scan.path.name}: {note}")
            for warning in scan.warnings:
                current.warn(warning)
        scratch = prepare.scratch_folder(current)
        try:
            yield current
        except InputError:
            if settings.scratch:  # Its records are undone with the rest of OUT.
                shutil.rmtree(scratch, ignore_errors=True)
            raise
        shutil.rmtree(scratch, ignore_errors=True)
