"""Cutting off connections that have gone silent, so that whoever waits on one gets an error."""

import socket
import threading
from contextlib import suppress
from time import monotonic
from typing import Any
from weakref import WeakSet

import psycopg

from trunkline.client.drivers import psycopg_common
from trunkline.worker.run.outcomes import logger

Connection = psycopg.BaseConnection[Any]

_TICK = 0.25


def cut(connection: Connection) -> None:
    """Unlike closing or cancelling, this needs no network, and is safe from any thread."""
    with (
        suppress(psycopg.OperationalError, OSError),
        socket.socket(fileno=socket.dup(connection.pgconn.socket)) as twin,
    ):
        twin.shutdown(socket.SHUT_RDWR)


class Deadlines:
    """Knows all of a worker's connections, and watches them from a thread."""

    def __init__(self) -> None:
        self._connections: WeakSet[Connection] = WeakSet()
        self.outdated: WeakSet[Connection] = WeakSet()  # to be closed once their work is done
        self._lock = threading.Lock()
        self._waiting: dict[Connection, tuple[float, float]] = {}  # since when, and for how long
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="trunkline-deadlines", daemon=True).start()

    def add(self, connection: Connection) -> None:
        with self._lock:
            self._connections.add(connection)
        if self._closed.is_set():
            cut(connection)

    def expect(self, connection: Connection, seconds: float) -> None:
        """Cut the connection unless `answered` is called within this time."""
        self._waiting[connection] = (monotonic(), seconds)

    def answered(self, connection: Connection) -> None:
        del self._waiting[connection]

    def cut_idle(self) -> None:
        """After one connection fails, the rest probably lead to the same dead or demoted server."""
        for connection in self._all():
            if psycopg_common.is_idle(connection) and connection not in self._waiting:
                cut(connection)
            else:
                self.outdated.add(connection)

    def close(self) -> None:
        """Cut every connection, now and from now on."""
        self._closed.set()
        for connection in self._all():
            cut(connection)

    def _all(self) -> list[Connection]:
        with self._lock:
            return list(self._connections)

    def _run(self) -> None:
        heard: dict[Connection, float] = {}
        while not self._closed.wait(_TICK):
            now, earlier, heard = monotonic(), heard, {}
            for connection, (since, seconds) in self._waiting.copy().items():
                heard[connection] = max(since, earlier.get(connection, since))
                with suppress(psycopg.OperationalError):  # its owner has just closed it
                    # An answer may be waiting for an event loop that a handler has blocked.
                    if not psycopg_common.is_alive(connection):
                        heard[connection] = now
                if now - heard[connection] > seconds:
                    logger.warning("The database has not answered for %g s", seconds)
                    cut(connection)
