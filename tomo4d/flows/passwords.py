"""The passwords of the Prefect servers that we start, and how this user's commands find them."""

import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

import psutil

from tomo4d.errors import InputError

_OR_CHOOSE = "or choose a password with PREFECT_API_AUTH_STRING=user:password"


def file() -> Path:
    return Path.home() / ".tomo4d" / "prefect-password"


def _process_file(port: int) -> Path:
    """Several machines may share a home folder."""
    return file().with_name("servers") / f"{socket.gethostname()}-{port}.pid"


def new() -> str:
    return f"tomo4d:{secrets.token_hex()}"


def _kept() -> str:
    path = file()
    if not path.exists():
        # It is private from the start, and whole when another server that is starting sees it.
        with NamedTemporaryFile("w", dir=path.parent) as made, suppress(FileExistsError):
            print(new(), file=made, flush=True)
            path.hardlink_to(made.name)
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise InputError(f"Others can open {path}. Delete it to have a new one made, {_OR_CHOOSE}.")
    password = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    if not (all(password.partition(":")) and password.isascii() and password.isprintable()):
        raise InputError(f"{path} must hold user:password. Delete it to have a new one made.")
    return password


@contextmanager
def kept_for(port: int) -> Iterator[str]:
    """The password that outlasts a restart. Meanwhile, this user's commands send it to this port."""
    record = _process_file(port)
    try:
        for folder in file().parent, record.parent:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        password = _kept()
        record.write_text(str(os.getpid()))
    except OSError as error:
        raise InputError(
            f"The server's password cannot be kept: {error}. Mend that, {_OR_CHOOSE}."
        ) from None
    try:
        yield password
    finally:
        record.unlink(missing_ok=True)


def _own_url(url: str) -> str | None:
    """`url`, if this user's `serve` is listening there. Anyone may take a port that it has left."""
    with suppress(OSError, ValueError, psutil.Error):
        parts = urlsplit(url)
        process = psutil.Process(int(_process_file(parts.port or 80).read_text()))
        sockets = process.net_connections() if process.uids() == psutil.Process().uids() else []
        for ip, port in (each.laddr for each in sockets if each.status == psutil.CONN_LISTEN):
            # `localhost` also names an address of the other IP version, which may be anyone's.
            if port == (parts.port or 80) and parts.hostname in (ip, "localhost"):
                return parts._replace(netloc=f"{f'[{ip}]' if ':' in ip else ip}:{port}").geturl()
    return None


def _configure(**variables: str) -> None:
    """In the environment, which runs inherit and other users cannot read."""
    os.environ.update(variables)
    if context := sys.modules.get("prefect.context"):
        context.refresh_global_settings_context()


def require(password: str) -> None:
    """Of every client of a server that this process starts. Its own clients give it."""
    _configure(PREFECT_API_AUTH_STRING=password, PREFECT_SERVER_API_AUTH_STRING=password)


def supply() -> None:
    """Give Prefect a password where the user has not."""
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    if settings.api.auth_string or settings.api.key:
        return
    if not settings.api.url:  # Prefect starts a temporary server when a flow is called.
        require(new())
    elif url := _own_url(settings.api.url):
        _configure(PREFECT_API_URL=url, PREFECT_API_AUTH_STRING=_kept())
