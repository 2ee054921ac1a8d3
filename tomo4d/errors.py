"""The errors that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, setting or array cannot be used. The message names the cause and the remedy."""


class NotAScanError(InputError):
    """No reader recognises the file or folder."""


class UnfinishedError(InputError):
    """A scan is still being written or copied."""


class DamagedError(InputError):
    """A file that tomo4d stored is missing, or is no longer what was written."""


class ReplacementError(InputError):
    """The command would discard results, which it does only with --overwrite."""


class AnotherScanError(ReplacementError):
    """OUT holds the results of other data."""


class RunError(RuntimeError):
    """The work stopped for want of disk, memory or workers. Repeating the command continues it."""


@contextmanager
def as_input_error(what: str) -> Iterator[None]:
    """Around a library that reads a user's file. Each has many kinds of error for a damaged one."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {error}") from None


def explained(error: Exception) -> str:
    expected = isinstance(error, InputError | RunError | OSError)
    return str(error) if expected else f"{type(error).__name__}: {error}"
