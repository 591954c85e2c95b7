"""A proxy that gives out process ids of its own, and shares no connection."""

from contextlib import suppress
from socket import SHUT_RDWR

from tests.worker.proxy import Proxy


class Renumbering(Proxy):
    """With `notifies` off, it drops notifications."""

    def __init__(self, dsn, notifies=True):
        self._notifies = notifies
        self.notifications = []
        super().__init__(dsn)

    def _copy(self, source, sink):
        with suppress(OSError):
            if source.getpeername() != self._target:
                super()._copy(source, sink)
                return
            with source.makefile("rb") as replies:
                while head := replies.read(5):
                    kind, body = head[:1], replies.read(int.from_bytes(head[1:]) - 4)
                    if kind == b"K":
                        body = b"\x7f" + body[1:]
                    if kind == b"A":
                        self.notifications.append(body[4:].split(b"\0")[0].decode())
                    if kind != b"A" or self._notifies:
                        sink.sendall(head + body)
            sink.shutdown(SHUT_RDWR)
