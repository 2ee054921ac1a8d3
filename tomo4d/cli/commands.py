"""The commands that are not staged jobs. Each imports its work when it runs: --help is instant."""

from pathlib import Path

import click

from tomo4d.cli.jobs import PREFECT, runner
from tomo4d.cli.options import command
from tomo4d.settings import tomography as models
from tomo4d.settings.presenting import ViewSettings
from tomo4d.settings.volumes import EvaluateSettings


@command(models.DemoSettings, PREFECT)
def demo(settings: models.DemoSettings, prefect: bool | None) -> None:
    """Simulate a corroding pin, label it through Prefect, and print the scores."""
    from tomo4d.jobs.simulation import demo_job

    def label(run_settings: models.RunSettings) -> Path:
        with runner("run", prefect is not False) as job:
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


@command(models.SimulateSettings)
def simulate(settings: models.SimulateSettings) -> None:
    """Write the scans of a simulated sample, with their true labels."""
    from tomo4d.jobs.simulation import simulate_job

    click.echo(f"Wrote the scans and labels to {simulate_job(settings)}")


@command(EvaluateSettings, click.Option(["--json"], is_flag=True, help="Print JSON."))
def evaluate(settings: EvaluateSettings, json: bool | None) -> None:
    """Score labels or volumes against the truth.

    VOLUME is an OUT folder, or labels or volumes from any program.
    """
    from json import dumps

    from tomo4d.jobs.evaluation import as_table, evaluate_job

    scores = evaluate_job(settings)
    click.echo(dumps(scores, indent=2) if json else as_table(scores))


@command(ViewSettings)
def view(settings: ViewSettings) -> None:
    """Open the results in napari, with a layer for painting labels.

    Every stroke is saved at once, in a form that `run --labels` takes. It needs the `view` extra.
    """
    from tomo4d.jobs.viewing import view_job

    view_job(settings)


COMMANDS = [demo, evaluate, inspect, preview, simulate, view]
