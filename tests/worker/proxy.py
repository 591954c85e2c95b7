"""A TCP proxy on loopback, which counts the statements that pass and can go silent."""

import socket
import threading
from contextlib import suppress

from psycopg.conninfo import conninfo_to_dict, make_conninfo

READY_FOR_QUERY = b"Z\0\0\0\x05"


class Proxy:
    def __init__(self, dsn, bound=None):
        self._target = ("127.0.0.1", int(conninfo_to_dict(dsn)["port"]))
        self._listener = bound or socket.create_server(("127.0.0.1", 0))
        self._listener.listen()
        self._sockets = [self._listener]
        self._dead = set()
        self._silent = False
        self.port = self._listener.getsockname()[1]
        self.dsn = make_conninfo(dsn, port=self.port, sslmode="disable")
        self.statements = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def go_silent(self):
        """Drop all bytes, and close nothing. The connections that exist stay silent for good."""
        self._silent = True
        self._dead.update(self._sockets)

    def recover(self):
        self._silent = False

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets.append(client)
                if not self._silent:
                    server = socket.create_connection(self._target)
                    self._sockets.append(server)
                    for pair in ((client, server), (server, client)):
                        threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if source not in self._dead:
                    self.statements += data.count(READY_FOR_QUERY)
                    sink.sendall(data)
            if source not in self._dead:
                sink.shutdown(socket.SHUT_RDWR)
