"""`measure`, `mesh`, `report` and `export`: stages on their own, in a finished OUT."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from tomo4d.io.workspace import Workspace
from tomo4d.jobs.catalogue import CallStage, directly
from tomo4d.jobs.stages import Location, Stages, absolute
from tomo4d.settings.measure import MeasureSettings
from tomo4d.settings.mesh import MeshSettings
from tomo4d.settings.presenting import ExportSettings, ReportSettings
from tomo4d.tasks.blocks import locked_runner
from tomo4d.tasks.needs import Needs, for_results
from tomo4d.tasks.run import Work


def _stage(name: str) -> Callable[[Work], None]:
    """The function `name` of the module `tasks.name`, imported on use: `reconstruct` needs only one."""

    def stage(work: Work) -> None:
        getattr(import_module(f"tomo4d.tasks.{name}"), name)(work)

    return stage


def _stages(*names: str) -> Stages:
    return {name: _stage(name) for name in names}


REPORT = _stages("report")
SUMMARIES = _stages("measure", "mesh", "report")


def measure(out: Location, **settings: Any) -> Path:
    """Tables of classes and objects. The settings are the command's options, with underscores."""
    return measure_job(MeasureSettings.checked({"out": out, **settings}))


def mesh(out: Location, **settings: Any) -> Path:
    """Closed surfaces of each class at each time point."""
    return mesh_job(MeshSettings.checked({"out": out, **settings}))


def report(out: Location, **settings: Any) -> Path:
    """Write report.html again."""
    return report_job(ReportSettings.checked({"out": out, **settings}))


def export(out: Location, **settings: Any) -> Path:
    """The series as TIFF, HDF5 or a movie."""
    return export_job(ExportSettings.checked({"out": out, **settings}))


def _job(stages: Stages, settings: Any, call: CallStage = directly) -> Path:
    """The images do not change, so OUT stays `complete` whatever becomes of these stages."""
    settings = absolute(settings)
    workspace = Workspace(Path(settings.out))
    workspace.finished_run()
    with locked_runner(workspace, settings) as runner:
        record = workspace.finished_run()
        work = Work(settings=settings, runner=runner, manifest=record, earlier=dict(record))
        for name, stage in stages.items():
            call(name, partial(stage, work))
            record["timings"] |= runner.timings
            workspace.write_manifest(record)
    return work.out


measure_job = partial(_job, _stages("measure", "report"))
mesh_job = partial(_job, _stages("mesh", "report"))
report_job = partial(_job, REPORT)
export_job = partial(_job, _stages("export"))


def needs(settings: Any) -> Needs:
    grid = Workspace(Path(settings.out)).finished_run()["grid"]
    return for_results(grid["shape"], grid["slab_depth"])
