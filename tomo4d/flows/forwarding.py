"""A job as a flow, with one task for each of its stages."""

from collections.abc import Callable
from typing import Any

from prefect import Flow, flow, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment, flow_run

from tomo4d.flows import passwords
from tomo4d.flows.reporting import reported
from tomo4d.jobs.catalogue import Job
from tomo4d.jobs.served import from_form

passwords.supply()  # for a script that calls a flow itself


def _as_task(name: str, stage: Callable[[], None]) -> None:
    # The records in OUT decide what is redone; Prefect's cache would only last one flow run.
    @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)
    def forward() -> None:
        stage()

    forward()


def as_flow(job: Job, module: str, publish: Callable[[Any], None]) -> Flow[Any, Any]:
    """A deployment finds it in `module`, by its job's name with underscores."""

    def forward(settings: Any) -> Any:
        if flow_run.parent_flow_run_id is None and deployment.id:
            settings = from_form(settings)
        with reported():
            result = job.start(settings, _as_task)
        publish(result)
        return result

    forward.__module__, forward.__name__ = module, job.name.replace("-", "_")
    forward.__annotations__["settings"] = job.settings  # Prefect makes the run form from it.
    return flow(name=f"tomo4d-{job.name}", description=job.help)(forward)
