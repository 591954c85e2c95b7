"""A health check over HTTP. It is served by threads, so it answers while an event loop is stuck."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import msgspec

from trunkline.errors import TrunklineError
from trunkline.worker import Health

logger = logging.getLogger("trunkline.supervisor")


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, address: tuple[str, int], health: Callable[[], Health]) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.health = health
        super().__init__(address, _Answer)

    def handle_error(self, *_: Any) -> None:
        logger.debug("A health check was not answered", exc_info=True)


class _Answer(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        health = self.server.health()
        body = msgspec.json.encode({"ok": health.ok, "problems": health.problems})
        self.send_response(200 if health else 503)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_: Any) -> None:
        """Probes would fill the log."""


@contextmanager
def serving(address: tuple[str, int] | None, health: Callable[[], Health]) -> Iterator[None]:
    """Answer any GET with 200 or 503, and the problems as JSON."""
    if address is None:
        yield
        return
    try:
        server = _Server(address, health)
    except (OSError, OverflowError) as error:
        host, port = address
        raise TrunklineError(f"Cannot serve health checks on {host} port {port}: {error}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        logger.info("Health checks are on %s port %d", *server.server_address[:2])
        try:
            yield
        finally:
            server.shutdown()
