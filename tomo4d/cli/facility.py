"""The commands for a queue, a server and a beamline's automation."""

import json
import os
import sys
from contextlib import ExitStack, closing
from typing import Any

import click

from tomo4d.cli.jobs import JSON, PREFECT, carry_out, for_each_job, job_command, job_named, runner
from tomo4d.cli.options import command
from tomo4d.cli.vision import TaskGroups
from tomo4d.errors import InputError, RunError
from tomo4d.jobs.catalogue import JOBS, Job
from tomo4d.settings.facility import ServeSettings, WatchSettings

DRY_RUN = click.Option(
    ["--dry-run"], is_flag=True, help="Only show the script, and the disk and memory it needs."
)


def _submit(job: Job, settings: Any, prefect: bool | None, dry_run: bool, as_json: bool) -> None:
    from tomo4d.jobs import submitting

    if settings.out is None:
        raise InputError("A submitted job needs -o, for its results and its log.")
    submission = submitting.prepare(job, settings, prefect)
    sent = {} if dry_run else submitting.send(submission)
    if as_json:
        needs = submission.needs._asdict()
        click.echo(json.dumps(sent | {"script": submission.script, "needs": needs}))
    elif dry_run:
        click.echo(submission.script, nl=False)
    else:
        click.echo(f"Submitted SLURM job {sent['id']}. Its log is {sent['log']}")


submit = click.Group(
    "submit",
    [
        *for_each_job(_submit, DRY_RUN, JSON),
        TaskGroups(lambda job: job_command(job, job.verb, _submit, DRY_RUN, JSON)),
    ],
    help="Send a job to SLURM, as its --site file says.",
)


@click.command(hidden=True, params=[PREFECT])
@click.argument("name")
@click.argument("settings")
def start(name: str, settings: str, prefect: bool | None) -> None:
    """Run a job from its settings as JSON. A submitted script calls this."""
    job = job_named(name)
    carry_out(job, job.settings.checked(json.loads(settings)), prefect)


@click.command(params=[JSON])
@click.argument("out")
def status(out: str, as_json: bool) -> None:
    """Say how far the run in OUT is."""
    from tomo4d.jobs.status import in_words, status

    found = status(out)
    click.echo(json.dumps(found) if as_json else in_words(found))


@command(ServeSettings)
def serve(settings: ServeSettings) -> None:
    """Offer every job in Prefect's UI and API, and carry out their runs.

    It joins the server at PREFECT_API_URL, or else starts one with a password of its own.
    """
    from tomo4d.flows.own_server import own_server
    from tomo4d.flows.server import check_reachable
    from tomo4d.jobs.served import serve_with

    serve_with(settings)
    with ExitStack() as stack:
        if url := os.environ.get("PREFECT_API_URL"):
            if settings.model_fields_set & {"host", "port"}:
                raise InputError("--host and --port start a server. Unset PREFECT_API_URL first.")
            check_reachable(url)
            signing_in = ""
        else:
            url, link, place = stack.enter_context(own_server(settings.host, settings.port))
            signing_in = f"\nIts password is in {place}."
            if sys.stdout.isatty():  # Others may be able to read a log.
                signing_in += f" This link signs one browser in:\n{link}"
        from tomo4d.flows.deployments import serve_flows

        said = f"Serving {', '.join(JOBS)} and the vision tasks at {url.removesuffix('/api')}"
        serve_flows(settings.runs, lambda: click.echo(said + signing_in))


@command(WatchSettings, click.Argument(["folder"]), PREFECT, JSON)
def watch(settings: Any, folder: str, prefect: bool | None, as_json: bool) -> None:
    """Process each scan that arrives in FOLDER, once it is complete, into OUT/<its name>.

    Scans are labelled with --labels, --classes or --model, and otherwise only reconstructed.
    With --series they are the time points of one run in OUT.
    """
    from tomo4d.jobs.series import SeriesWatch
    from tomo4d.jobs.watching import Watch, job_for

    latest = {}
    with ExitStack() as stack:
        if settings.series and prefect:
            raise InputError(
                "--series runs directly, since a flow for each time point is too slow."
            )
        if settings.series:
            events = SeriesWatch(folder, settings).events()
        else:
            watching = Watch(folder, settings)
            events = watching.events(stack.enter_context(runner(job_for(settings).name, prefect)))
        for event in stack.enter_context(closing(events)):
            latest[event["scan"]] = event["event"]
            words = f"{event['event'].capitalize()}: {event['scan']}"
            words += f" -> {event['out']}" if event["out"] else ""
            click.echo(json.dumps(event) if as_json else f"{words}  {event['message']}".rstrip())
    if left := sum(state in ("failed", "waiting") for state in latest.values()):
        raise RunError(f"{left} of the scans failed or never became complete.")


COMMANDS = [submit, start, status, serve, watch]
