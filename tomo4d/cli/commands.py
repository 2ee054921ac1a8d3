"""The commands. Each imports its job when it runs, so that --help is instant."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import tomo4d
from tomo4d.cli.options import command
from tomo4d.errors import InputError
from tomo4d.settings import tomography as models

PREFECT = click.Option(
    ["--prefect/--no-prefect"],
    default=None,
    help=(
        "Run as a Prefect flow: on the server at PREFECT_API_URL, which is the default where that"
        " is set, or on a temporary one."
    ),
)


@contextmanager
def _job(name: str, prefect: bool | None) -> Iterator[Callable[[Any], Path]]:
    if prefect or (prefect is None and os.environ.get("PREFECT_API_URL")):
        from tomo4d.flows.server import prefect_api

        with prefect_api():
            from tomo4d.flows import tomography as flows

            yield getattr(flows, name)
    else:
        from tomo4d.jobs import tomography as jobs

        yield getattr(jobs, f"{name}_job")


@command(models.DemoSettings, PREFECT)
def demo(settings: models.DemoSettings, prefect: bool | None) -> None:
    """Simulate a corroding pin, label it through Prefect, and print the scores."""
    from tomo4d.jobs.simulation import demo_job

    def label(run_settings: models.RunSettings) -> Path:
        with _job("run", prefect is not False) as job:
            return job(run_settings)

    click.echo(demo_job(settings, label))


@command(models.ScanSettings)
def inspect(settings: models.ScanSettings) -> None:
    """Say what a scan holds and what tomo4d will assume."""
    from tomo4d.jobs.looking import inspect_job

    click.echo(inspect_job(settings))


@command(models.PreviewSettings)
def preview(settings: models.PreviewSettings) -> None:
    """Draw one slice, a sweep of centres, and the corrections' effect."""
    from tomo4d.jobs.looking import preview_job

    click.echo(
        f"Look at slice.png, center_sweep.png and corrections.png in {preview_job(settings)}"
    )


@command(models.ReconstructSettings, PREFECT)
def reconstruct(settings: models.ReconstructSettings, prefect: bool | None) -> None:
    """Turn raw scans into volumes.

    A SCAN is a file, a folder or a quoted glob.
    """
    with _job("reconstruct", prefect) as job:
        click.echo(f"Done. Open {job(settings) / 'report.html'}")


@command(models.RunSettings, PREFECT)
def run(settings: models.RunSettings, prefect: bool | None) -> None:
    """Turn raw scans into volumes, labels that are consistent in time, and curves.

    Give one of --labels, --classes and --model. In an OUT that `reconstruct` made, it continues
    with that command's scans and settings.
    """
    with _job("run", prefect) as job:
        click.echo(f"Done. Open {job(settings) / 'report.html'}")


@command(models.SimulateSettings)
def simulate(settings: models.SimulateSettings) -> None:
    """Write the scans of a simulated pin, with their true labels."""
    from tomo4d.jobs.simulation import simulate_job

    click.echo(f"Wrote the scans and labels to {simulate_job(settings)}")


cli = click.version_option(tomo4d.__version__, prog_name="tomo4d")(
    click.Group(
        "tomo4d",
        [demo, inspect, preview, reconstruct, run, simulate],
        help=tomo4d.__doc__,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(
            "Warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), err=True
        )


def main() -> None:
    logger = logging.getLogger("tomo4d")
    logger.handlers, logger.propagate = [_Messages()], False
    logger.setLevel(logging.INFO)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # A damaged file gets our own message.
    # As for Ctrl-C: workers finish or drop their blocks, and a temporary server is stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        cli(prog_name="tomo4d")
    except (InputError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
