"""The `tomo4d` command."""

from tomo4d.cli.commands import main

__all__ = ["main"]
