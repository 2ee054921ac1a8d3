"""The jobs that run in stages. Each becomes a command and a Prefect flow."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from tomo4d.settings import measure, mesh, presenting, surface, tomography, volumes
from tomo4d.settings.compute import ComputeSettings

CallStage = Callable[[str, Callable[[], None]], None]


def directly(name: str, stage: Callable[[], None]) -> None:
    stage()


def _where_to_look(settings: Any, out: Path) -> str:
    report = out / "report.html"
    return f"Open {report}" if report.exists() else f"Wrote {out}"


class Job(NamedTuple):
    name: str
    settings: type[ComputeSettings]
    module: str  # holds `<name>_job` and `needs`, and is imported on use so that --help is instant
    help: str
    last_words: Callable[[Any, Path], str] = _where_to_look  # from its settings and its result

    def function(self, name: str) -> Any:
        return getattr(import_module(f"tomo4d.jobs.{self.module}"), name)

    def start(self, settings: Any, call: CallStage = directly) -> Path:
        return self.function(f"{self.name}_job")(settings, call)


JOBS = {
    job.name: job
    for job in (
        Job(
            "reconstruct",
            tomography.ReconstructSettings,
            "tomography",
            "Turn raw scans into volumes.\n\nA SCAN is a file, a folder or a quoted glob.",
        ),
        Job(
            "run",
            tomography.RunSettings,
            "tomography",
            "Turn raw scans into volumes, labels that are consistent in time, and curves.\n\n"
            "Give one of --labels, --classes and --model. In an OUT that `reconstruct` made, it"
            " continues with that command's scans and settings.",
        ),
        Job(
            "train",
            volumes.TrainSettings,
            "volumes",
            "Train a model on a volume that was reconstructed elsewhere.",
        ),
        Job(
            "segment",
            volumes.SegmentSettings,
            "volumes",
            "Label volumes that were reconstructed elsewhere, one for each time point.\n\n"
            "Give one of --model, --labels and --classes.",
        ),
        Job(
            "refine",
            volumes.RefineSettings,
            "volumes",
            "Make labels from any program consistent in time.\n\n"
            "Each VOLUME holds the labels of one or more time points.",
        ),
        Job(
            "measure",
            measure.MeasureSettings,
            "results",
            "Write tables of each class and object against time, and track the objects.",
            lambda settings, out: f"Wrote {out / 'tables'}. {_where_to_look(settings, out)}",
        ),
        Job(
            "mesh",
            mesh.MeshSettings,
            "results",
            "Write a closed surface of each class at each time point.",
            lambda settings, out: f"Wrote {out / 'meshes'}",
        ),
        Job("report", presenting.ReportSettings, "results", "Write report.html again."),
        Job(
            "export",
            presenting.ExportSettings,
            "results",
            "Write the series as ImageJ TIFF, HDF5 or a movie.",
            lambda settings, out: f"Wrote {settings.folder}",
        ),
        Job(
            "surface",
            surface.SurfaceSettings,
            "surface",
            "Fit a smooth neural surface to a point cloud, a mesh or a labelled object.",
        ),
    )
}
