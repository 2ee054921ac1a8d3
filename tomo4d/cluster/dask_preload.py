"""What each process of a Dask cluster of ours loads as it starts."""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def _clearing_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: ssl.SSLSocket, *arguments: Any, **options: Any) -> Any:
        try:
            return method(self, *arguments, **options)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                with suppress(ssl.SSLError):  # Python has no call that only empties the queue.
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")
            raise

    return call


class _Socket(ssl.SSLSocket):
    """Python leaves a broken pipe in OpenSSL's error queue (python/cpython#148594).

    It is then raised on the thread's other connections, so one lost worker would cut off all.
    """

    read = _clearing_errors(ssl.SSLSocket.read)
    send = _clearing_errors(ssl.SSLSocket.send)
    do_handshake = _clearing_errors(ssl.SSLSocket.do_handshake)


ssl.SSLContext.sslsocket_class = _Socket


def dask_setup(node: Any) -> None:
    """Dask's HTTP server asks for no key, and has no switch. A nanny has none."""
    if hasattr(node, "http_server"):
        node.http_server.stop()
