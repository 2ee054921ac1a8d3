"""The Prefect API that a command's flow reports to."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from tomo4d.errors import InputError
from tomo4d.flows import passwords
from tomo4d.flows.own_server import temporary_server

log = logging.getLogger("tomo4d")


@contextmanager
def prefect_api() -> Iterator[None]:
    """The server at PREFECT_API_URL, or a temporary one on loopback. Enter it before importing Prefect."""
    # Failures reach the user as our own message; Prefect would print each one's traceback twice.
    for logger in "PREFECT_FLOW_RUNS", "PREFECT_TASK_RUNS":
        os.environ.setdefault(f"PREFECT_LOGGING_LOGGERS_{logger}_PROPAGATE", "false")
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    if url := os.environ.get("PREFECT_API_URL"):
        check_reachable(url)
        yield
        return
    log.info("Starting a temporary Prefect server.")
    with temporary_server() as url:
        from prefect.settings import PREFECT_API_URL, temporary_settings

        with temporary_settings({PREFECT_API_URL: url}):
            try:
                yield
            finally:
                send_what_is_queued()


def send_what_is_queued() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all()
    EventsWorker.drain_all()


def check_reachable(url: str) -> None:
    from httpx import HTTPStatusError
    from prefect.client.orchestration import get_client

    passwords.supply()
    with get_client(sync_client=True) as client:
        if failure := client.api_healthcheck():
            raise InputError(
                f"The Prefect server at {url} cannot be reached ({failure}). Start it, unset"
                " PREFECT_API_URL, or add --no-prefect."
            )
        try:
            client.hello().raise_for_status()  # Unlike the health check, it needs the password.
        except HTTPStatusError as error:
            raise InputError(
                f"The Prefect server at {url} answers {error.response.status_code}"
                f" {error.response.reason_phrase}. Set PREFECT_API_AUTH_STRING to its user:password."
                " Whoever started it with `tomo4d serve` has that in ~/.tomo4d/prefect-password."
            ) from None
