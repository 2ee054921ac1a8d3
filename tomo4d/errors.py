"""The errors that users are meant to see."""


class InputError(ValueError):
    """A file, setting or array cannot be used. The message names the cause and the remedy."""


class NotAScanError(InputError):
    """No reader recognises the file or folder."""


class UnfinishedError(InputError):
    """A scan is still being written or copied."""


class RunError(RuntimeError):
    """The work stopped for want of disk, memory or workers. Repeating the command continues it."""
