"""Telling how far a stage is: on a terminal, in a log, to `status`, and to whoever listens."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from tomo4d.io.workspace import Workspace

Listener = Callable[[str, float], None]  # a stage, and the fraction of it that is done

log = logging.getLogger("tomo4d")
_TELL_SECONDS, _LOG_SECONDS = 2, 30
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def tell(workspace: Workspace, stage: str, done: float, total: int) -> None:
    workspace.note_progress(stage, done, total)
    if listener := _listener.get():
        listener(stage, done / total)


@contextmanager
def shown(workspace: Workspace, stage: str, total: int) -> Iterator[Callable[[float], None]]:
    """A progress bar on a terminal; in a log file, a line every half minute."""
    console, told, logged = Console(stderr=True), 0.0, time.monotonic()
    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(stage, total=total)

        def show(done: float) -> None:
            nonlocal told, logged
            bar.update(task, completed=done)
            now = time.monotonic()
            if now - told > _TELL_SECONDS:
                tell(workspace, stage, done, total)
                told = now
            if bar.disable and now - logged > _LOG_SECONDS:
                log.info("%s: %.0f%%", stage, 100 * done / total)
                logged = now

        yield show
