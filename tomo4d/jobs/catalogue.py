"""The jobs that run in stages. Each becomes a command and a Prefect flow."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from tomo4d.settings import tomography, volumes
from tomo4d.settings.compute import ComputeSettings

CallStage = Callable[[str, Callable[[], None]], None]


def directly(name: str, stage: Callable[[], None]) -> None:
    stage()


class Job(NamedTuple):
    name: str
    settings: type[ComputeSettings]
    module: str  # holds `<name>_job` and `needs`, and is imported on use so that --help is instant
    help: str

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
    )
}
