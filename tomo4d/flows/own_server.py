"""A Prefect server on a thread of its own: the one that `serve` starts, or a temporary one."""

import ipaddress
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from tomo4d.errors import InputError, RunError
from tomo4d.settings.compute import LOOPBACK


@contextmanager
def own_server(host: str, port: int) -> Iterator[str]:
    """Yield the UI's address. Enter it before importing Prefect, which reads its settings once."""
    password = os.environ.get("PREFECT_API_AUTH_STRING") or os.environ.get(
        "PREFECT_SERVER_API_AUTH_STRING", ""
    )
    with _bound(host, port, password) as listener:
        address = ipaddress.ip_address(listener.getsockname()[0])
        reached = ipaddress.ip_address(LOOPBACK) if address.is_unspecified else address
        authority = f"[{reached}]:{port}" if reached.version == 6 else f"{reached}:{port}"
        home = Path(os.environ.setdefault("PREFECT_HOME", str(Path.home() / ".tomo4d" / "prefect")))
        home.expanduser().mkdir(parents=True, exist_ok=True)
        os.environ.update(
            PREFECT_API_URL=f"http://{authority}/api",
            PREFECT_SERVER_UI_API_URL="/api",
            PREFECT_SERVER_UI_STATIC_DIRECTORY=str(home.expanduser() / "ui"),
            PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        )
        # By default a schedule that is switched on may wait a minute for its first run.
        os.environ.setdefault("PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS", "10")
        if password:
            os.environ.update(
                PREFECT_API_AUTH_STRING=password, PREFECT_SERVER_API_AUTH_STRING=password
            )
        with _running(listener, None if password else str(reached)):
            yield (
                f"http://{socket.gethostname()}:{port}"
                if address.is_unspecified
                else f"http://{authority}"
            )


@contextmanager
def temporary_server() -> Iterator[str]:
    """Yield the API's address. A process of its own would spend seconds importing Prefect again."""
    with TemporaryDirectory(prefix="tomo4d-prefect-") as home, _bound(LOOPBACK, 0, "") as listener:
        os.environ.update(
            PREFECT_HOME=home,
            PREFECT_SERVER_UI_ENABLED="false",
            PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
        )
        with _running(listener, LOOPBACK, ephemeral=True):
            yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/api"


def _bound(host: str, port: int, password: str) -> socket.socket:
    if password and not all(password.partition(":")):
        raise InputError("PREFECT_API_AUTH_STRING must be user:password.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not password and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(
                f"--host {host} lets other machines run code as you. Set"
                " PREFECT_API_AUTH_STRING=user:password first, or leave --host out."
            )
        return socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port, or"
            " set PREFECT_API_URL to join a running server."
        ) from None


def _for_own_pages(app: Any, address: str) -> Any:
    """Without a password, any web page in the user's browser could otherwise start a run."""
    from starlette.datastructures import Headers
    from starlette.responses import PlainTextResponse

    names = address, "localhost"

    async def checked(scope: Any, receive: Any, send: Any) -> None:
        headers = Headers(raw=scope.get("headers", []))
        own = f"http://{headers.get('host', 'localhost')}"
        # A site can also point its own name at loopback, and so be the origin and the host.
        foreign = headers.get("origin", own) != own or urlsplit(own).hostname not in names
        await (PlainTextResponse("Another site's request", 403) if foreign else app)(
            scope, receive, send
        )

    return checked


@contextmanager
def _running(
    listener: socket.socket, unguarded: str | None, ephemeral: bool = False
) -> Iterator[None]:
    """`unguarded` is the loopback address of a server that has no password."""
    import uvicorn
    from prefect.server.api import collections
    from prefect.server.api.server import create_app

    # The UI asks for these lists. With no address to fetch, the server reads the copies it ships.
    collections.KNOWN_VIEWS.update(dict.fromkeys(collections.KNOWN_VIEWS, ""))
    app = create_app(ephemeral=ephemeral, final=ephemeral)
    server = uvicorn.Server(
        uvicorn.Config(
            _for_own_pages(app, unguarded) if unguarded else app,
            log_level="warning",
            timeout_graceful_shutdown=5,
        )
    )
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise RunError("The Prefect server did not start. Its reason is above.")
            time.sleep(0.1)
        yield
    finally:
        server.should_exit = True
        thread.join(30)
