"""A Prefect server on a thread of its own: the one that `serve` starts, or a temporary one."""

import base64
import ipaddress
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tomo4d.errors import InputError, RunError
from tomo4d.flows import passwords
from tomo4d.settings.compute import LOOPBACK

_SIGN_IN_PAGE = '<script>localStorage["prefect-password"] = "{}"; location.replace("/")</script>'


class OwnServer(NamedTuple):
    url: str  # of the UI
    sign_in_link: str  # It works once, so that its copies in a history are of no use.
    password_is_in: str


@contextmanager
def own_server(host: str, port: int) -> Iterator[OwnServer]:
    """Enter it before importing Prefect, which reads its settings once."""
    given = os.environ.get("PREFECT_API_AUTH_STRING") or os.environ.get(
        "PREFECT_SERVER_API_AUTH_STRING", ""
    )
    with _bound(host, port, given) as listener, ExitStack() as stack:
        password = given or stack.enter_context(passwords.kept_for(port))
        address = ipaddress.ip_address(listener.getsockname()[0])
        reached = ipaddress.ip_address(LOOPBACK) if address.is_unspecified else address
        authority = f"[{reached}]:{port}" if reached.version == 6 else f"{reached}:{port}"
        home = Path(os.environ.setdefault("PREFECT_HOME", str(Path.home() / ".tomo4d" / "prefect")))
        home.expanduser().mkdir(0o700, parents=True, exist_ok=True)
        os.environ.update(
            PREFECT_API_URL=f"http://{authority}/api",
            PREFECT_SERVER_UI_API_URL="/api",
            PREFECT_SERVER_UI_STATIC_DIRECTORY=str(home.expanduser() / "ui"),
            PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        )
        # By default a schedule that is switched on may wait a minute for its first run.
        os.environ.setdefault("PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS", "10")
        passwords.require(password)
        link = f"/sign-in/{secrets.token_urlsafe()}"
        with _running(listener, routes=[_sign_in_route(link, password)]):
            url = f"http://{f'{socket.gethostname()}:{port}' if address.is_unspecified else authority}"
            yield OwnServer(url, url + link, "your environment" if given else str(passwords.file()))


@contextmanager
def temporary_server() -> Iterator[str]:
    """Yield the API's address. A process of its own would spend seconds importing Prefect again."""
    with TemporaryDirectory(prefix="tomo4d-prefect-") as home, _bound(LOOPBACK, 0, "") as listener:
        os.environ.update(
            PREFECT_HOME=home,
            PREFECT_SERVER_UI_ENABLED="false",
            PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
        )
        passwords.require(passwords.new())
        with _running(listener, ephemeral=True):
            yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/api"


def _bound(host: str, port: int, password: str) -> socket.socket:
    if password and not all(password.partition(":")):
        raise InputError("PREFECT_API_AUTH_STRING must be user:password.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not password and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(
                f"--host {host} lets other machines run code as you. Choose the password that they"
                " need with PREFECT_API_AUTH_STRING=user:password, or leave --host out."
            )
        return socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port, or"
            " set PREFECT_API_URL to join a running server."
        ) from None


def _sign_in_route(link: str, password: str) -> Any:
    """A page that does what the UI's own login form does."""
    from starlette.responses import HTMLResponse, RedirectResponse
    from starlette.routing import Route

    pages = [_SIGN_IN_PAGE.format(base64.b64encode(password.encode()).decode())]

    async def sign_in(request: Any) -> Any:
        if pages and secrets.compare_digest(request.scope["raw_path"], link.encode()):
            return HTMLResponse(pages.pop(), headers={"Cache-Control": "no-store"})
        return RedirectResponse("/")

    return Route("/sign-in/{ticket}", sign_in)


@contextmanager
def _running(
    listener: socket.socket, routes: Sequence[Any] = (), ephemeral: bool = False
) -> Iterator[None]:
    import uvicorn
    from prefect.server.api import collections
    from prefect.server.api.server import create_app

    # The UI asks for these lists. With no address to fetch, the server reads the copies it ships.
    collections.KNOWN_VIEWS.update(dict.fromkeys(collections.KNOWN_VIEWS, ""))
    app = create_app(ephemeral=ephemeral, final=ephemeral)
    app.router.routes[:0] = routes
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5))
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
