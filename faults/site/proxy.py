"""TCP proxies on loopback, between the crew and the servers."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

_HOST = "127.0.0.1"


class Link:
    """One connection. It is silent while `flowing` is clear."""

    def __init__(self, client: socket.socket, server: socket.socket, network: "Network") -> None:
        self._sockets = client, server
        self._network = network
        self.flowing = threading.Event()
        if network.welcoming:
            self.flowing.set()

    def serve(self) -> None:
        client, server = self._sockets
        requests = threading.Thread(target=self._copy, args=(client, server), daemon=True)
        requests.start()
        self._copy(server, client)
        requests.join()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                self.flowing.wait()
                if sink is self._sockets[0] and self._network.swallows(data):
                    break
                sink.sendall(data)
        self.flowing.wait()  # silence hides a hang-up too
        self.cut()

    def cut(self) -> None:
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.flowing.set()


class Network:
    """Listens on one port for each of the servers' ports."""

    def __init__(self, targets: list[int]) -> None:
        self.links: set[Link] = set()
        self.welcoming = True  # whether bytes flow on a new link
        self.swallows: Callable[[bytes], bool] = lambda reply: False  # and breaks that link
        self._listeners = [socket.create_server((_HOST, 0)) for _ in targets]
        self.ports: list[int] = [listener.getsockname()[1] for listener in self._listeners]
        for pair in zip(self._listeners, targets, strict=True):
            threading.Thread(target=self._accept, args=pair, daemon=True).start()

    def _accept(self, listener: socket.socket, target: int) -> None:
        with suppress(OSError), listener:
            while True:
                client, _ = listener.accept()
                threading.Thread(target=self._serve, args=(client, target), daemon=True).start()

    def _serve(self, client: socket.socket, target: int) -> None:
        with suppress(OSError), client, socket.create_connection((_HOST, target)) as server:
            self.links.add(link := Link(client, server, self))
            if self.welcoming:  # the silence may have ended before the link was listed
                link.flowing.set()
            link.serve()
            self.links.remove(link)

    def close(self) -> None:
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
        for link in self.links.copy():
            link.cut()
