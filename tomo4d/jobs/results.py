"""`measure`, `mesh`, `report` and `export`: stages on their own, in a finished OUT."""

import logging
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from tomo4d.io.workspace import Workspace
from tomo4d.jobs import integrity
from tomo4d.jobs.catalogue import CallStage, directly
from tomo4d.jobs.replacing import keeping_earlier
from tomo4d.jobs.stages import Location, Stages, absolute
from tomo4d.settings.measure import MeasureSettings
from tomo4d.settings.mesh import MeshSettings
from tomo4d.settings.presenting import ExportSettings, ReportSettings
from tomo4d.tasks.blocks import locked_runner
from tomo4d.tasks.needs import Needs, for_results
from tomo4d.tasks.run import Work

log = logging.getLogger("tomo4d")


def _stage(name: str, work: Work) -> None:
    """The function `name` of the module `tasks.name`, imported on use: `reconstruct` needs only one."""
    getattr(import_module(f"tomo4d.tasks.{name}"), name)(work)


def _measure(work: Work) -> None:
    _stage("measure", work)
    work.manifest["table_checksums"] = integrity.table_checksums(work.out)


def _report(work: Work) -> None:
    """The page shows the tables, so they must be those of the present labels."""
    written, found = work.manifest.get("table_checksums"), integrity.table_checksums(work.out)
    if written is not None and written != found and work.manifest.get("label_images"):
        if names := [name for name in written if written[name] != found.get(name)]:
            log.warning(
                "%s is missing or changed, so it is made again.", work.out / "tables" / names[0]
            )
        with keeping_earlier(work.out):
            _measure(work)
    _stage("report", work)


REPORT: Stages = {"report": _report}
_MEASURE: Stages = {"measure": _measure}
_MESH: Stages = {"mesh": partial(_stage, "mesh")}
SUMMARIES = _MEASURE | _MESH | REPORT
_PRODUCTS = {"measure": "the tables", "mesh": "the meshes", "report": "the report"}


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
        integrity.check_images(work, getattr(settings, "images", ()), "measure" in stages)
        if products := [_PRODUCTS[name] for name in stages if name in _PRODUCTS]:
            log.info("To be made again: %s.", " and ".join(products))
        with keeping_earlier(work.out) if "measure" in stages else nullcontext():
            for name, stage in stages.items():
                call(name, partial(stage, work))
                record["timings"] |= runner.timings
                workspace.write_manifest(record)
    return work.out


measure_job = partial(_job, _MEASURE | REPORT)
mesh_job = partial(_job, _MESH | REPORT)
report_job = partial(_job, REPORT)
export_job = partial(_job, {"export": partial(_stage, "export")})


def needs(settings: Any) -> Needs:
    grid = Workspace(Path(settings.out)).finished_run()["grid"]
    return for_results(grid["shape"], grid["slab_depth"])
