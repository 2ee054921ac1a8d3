"""One flow for each job, and one task for each of its stages."""

from collections.abc import Callable
from pathlib import Path

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from tomo4d.jobs.tomography import reconstruct_job, run_job
from tomo4d.settings.tomography import ReconstructSettings, RunSettings


def _as_task(name: str, stage: Callable[[], None]) -> None:
    # The records in OUT decide what is redone; Prefect's cache would only last one flow run.
    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def forward() -> None:
        stage()

    forward()


@flow(name="tomo4d-reconstruct")
def reconstruct(settings: ReconstructSettings) -> Path:
    """Raw scans to volumes."""
    return reconstruct_job(settings, _as_task)


@flow(name="tomo4d-run")
def run(settings: RunSettings) -> Path:
    """Raw scans to volumes, labels that are consistent in time, and curves."""
    return run_job(settings, _as_task)
