"""One flow for each job, and one task for each of its stages."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import Flow, flow, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment, flow_run

from tomo4d.flows.reporting import publish, reported
from tomo4d.jobs.catalogue import JOBS, Job
from tomo4d.jobs.served import from_form


def _as_task(name: str, stage: Callable[[], None]) -> None:
    # The records in OUT decide what is redone; Prefect's cache would only last one flow run.
    @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)
    def forward() -> None:
        stage()

    forward()


def _as_flow(job: Job) -> Flow[Any, Path]:
    def forward(settings: Any) -> Path:
        if flow_run.parent_flow_run_id is None and deployment.id:
            settings = from_form(settings)
        with reported():
            out = job.start(settings, _as_task)
        publish(out)
        return out

    forward.__name__ = job.name  # A deployment finds it in this module by that name.
    forward.__annotations__["settings"] = job.settings  # Prefect makes the run form from it.
    return flow(name=f"tomo4d-{job.name}", description=job.help)(forward)


FLOWS = {name: _as_flow(job) for name, job in JOBS.items()}
globals().update(FLOWS)  # Each is importable by its name.
