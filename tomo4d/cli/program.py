"""The group of commands, its messages and its exit codes."""

import atexit
import gc
import logging
import signal
import sys

import click

import tomo4d
from tomo4d.cli import commands, facility, jobs, vision
from tomo4d.errors import InputError, RunError

_COMMANDS = [*commands.COMMANDS, *jobs.COMMANDS, *facility.COMMANDS, *vision.COMMANDS]
for _command in *_COMMANDS, *facility.submit.commands.values():
    # Left to itself, click cuts a summary off at the end of the line.
    _command.short_help = _command.get_short_help_str(limit=200)

cli = click.version_option(tomo4d.__version__, prog_name="tomo4d")(
    click.Group(
        "tomo4d",
        _COMMANDS,
        help=tomo4d.__doc__,
        epilog="Try `tomo4d demo`. The usual order is inspect, reconstruct, view, run.",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(
            "Warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), err=True
        )


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # It would list each of its uncollected objects as a leak.
        gc.freeze()


def main() -> None:
    # Looking for cycles among the imported modules' objects would take a fifth of a short command.
    # Young objects are still looked at often, since a mesh is freed only as a cycle.
    gc.set_threshold(5000, 10, 100)
    atexit.register(_skip_last_collection)
    logger = logging.getLogger("tomo4d")
    logger.handlers, logger.propagate = [_Messages()], False
    logger.setLevel(logging.INFO)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # A damaged file gets our own message.
    # As for Ctrl-C: workers finish or drop their blocks, and a temporary server is stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        cli(prog_name="tomo4d")
    except (InputError, RunError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
