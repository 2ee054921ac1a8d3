"""`vision`. Its commands are made on use, so that the others start no slower."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from tomo4d.cli.jobs import JSON, carry_out, job_command
from tomo4d.cli.options import command

if TYPE_CHECKING:
    from tomo4d.jobs.vision.catalogue import Entry, VisionJob


class TaskGroups(click.Group):
    """A group for each task, with the command that `make` gives for each verb."""

    def __init__(
        self,
        make: Callable[[VisionJob], click.Command],
        more: Callable[[Entry], list[click.Command]] = lambda entry: [],
    ) -> None:
        super().__init__(
            "vision", help="Edges, motion, classes and more, in images or a result's slices."
        )
        self._make, self._more = make, more

    def list_commands(self, ctx: click.Context) -> list[str]:
        from tomo4d.jobs.vision.catalogue import TASKS

        return list(TASKS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        from tomo4d.jobs.vision.catalogue import TASKS

        if not (entry := TASKS.get(cmd_name)):
            return None
        verbs = [*map(self._make, entry.jobs()), *self._more(entry)]
        return click.Group(entry.name, verbs, help=entry.help)


def _verb(job: VisionJob) -> click.Command:
    return job_command(job, job.verb, carry_out, *[JSON] * (job.verb == "evaluate"))


def _simulator(entry: Entry) -> list[click.Command]:
    @command(entry.simulate)
    def simulate(settings: Any) -> None:
        """Render sample images with their true answers, laid out as DATA."""
        from tomo4d.jobs.vision.simulation import simulate_job

        click.echo(f"Done. Wrote {simulate_job(entry, settings)}")

    return [simulate]


COMMANDS: list[click.Command] = [TaskGroups(_verb, _simulator)]
