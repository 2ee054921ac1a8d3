"""A command for each staged job, run directly or as a Prefect flow."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from tomo4d.cli.options import command
from tomo4d.errors import InputError
from tomo4d.jobs.catalogue import JOBS, Job

PREFECT = click.Option(
    ["--prefect/--no-prefect"],
    default=None,
    help=(
        "Run as a Prefect flow: on the server at PREFECT_API_URL, which is the default where that"
        " is set, or on a temporary one."
    ),
)
JSON = click.Option(["--json", "as_json"], is_flag=True, help="Print JSON, for other programs.")


def job_named(name: str) -> Job:
    if name in JOBS:
        return JOBS[name]
    from tomo4d.jobs.vision.catalogue import VISION_JOBS

    if name not in VISION_JOBS:
        raise InputError(f"There is no job '{name}'.")
    return VISION_JOBS[name]


@contextmanager
def runner(name: str, prefect: bool | None) -> Iterator[Callable[[Any], Any]]:
    try:
        if prefect or (prefect is None and os.environ.get("PREFECT_API_URL")):
            from tomo4d.flows.server import prefect_api

            with prefect_api():
                flows = import_module(f"tomo4d.flows.{'tomography' if name in JOBS else 'vision'}")
                yield flows.FLOWS[name]
        else:
            yield job_named(name).start
    except KeyboardInterrupt:
        click.echo("\nInterrupted. Repeat the command to continue.", err=True)
        raise click.exceptions.Exit(1) from None


def carry_out(job: Job, settings: Any, prefect: bool | None, as_json: bool | None = None) -> None:
    from tomo4d.cluster.workers import require_engine

    require_engine(settings)  # before a temporary server is started
    with runner(job.name, prefect) as start:
        result = start(settings)
    if isinstance(result, Path):
        click.echo(f"Done. {job.last_words(settings, result)}")
    else:
        click.echo(json.dumps(result.scores, indent=2) if as_json else result.in_words())


def job_command(
    job: Job, name: str, action: Callable[..., None], *extra: click.Parameter
) -> click.Command:
    """A command that takes the job's options, and calls `action` with them."""

    def invoke(settings: Any, **others: Any) -> None:
        action(job, settings, **others)

    invoke.__name__, invoke.__doc__ = name, job.help
    return command(job.settings, PREFECT, *extra)(invoke)


def for_each_job(action: Callable[..., None], *extra: click.Parameter) -> list[click.Command]:
    return [job_command(job, job.name, action, *extra) for job in JOBS.values()]


COMMANDS = for_each_job(carry_out)
