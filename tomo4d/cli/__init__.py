"""The `tomo4d` command."""

from tomo4d.cli.program import main

__all__ = ["main"]
