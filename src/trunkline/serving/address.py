"""Where a server listens, and whether it speaks TLS there."""

import re
import socket
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from trunkline.errors import InvalidArgument

_HOST = re.compile(r"(?:\[([0-9A-Fa-f:.]{1,45})\]|([\w.-]{1,255}))(?::\d{1,5})?", re.ASCII)


def host_name(header: str) -> str | None:
    """The name or address in a Host header, or None if it is malformed."""
    found = _HOST.fullmatch(header)
    return (found[1] or found[2]) if found else None


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Address:
    """Off loopback it needs a certificate, unless `plain_http` says that something else has TLS."""

    host: str
    port: int
    certificate: Path | None = None
    plain_http: bool = False

    def __post_init__(self) -> None:
        if self.certificate and self.plain_http:
            raise InvalidArgument("Pass either --certificate or --plain-http.")
        if not (self.certificate or self.plain_http or is_loopback(self.host)):
            raise InvalidArgument(
                f"On {self.host!r}, the network could read the traffic. Pass --certificate FILE, "
                "or --plain-http if a proxy or the network encrypts it."
            )

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family, backlog=2048)
        except (OSError, TypeError) as error:  # the latter for a name that cannot be encoded
            where = f"{self.host!r}, port {self.port}"
            raise InvalidArgument(f"Cannot listen on {where}: {error}") from None
        # Without it, a response on a kept connection waits 40 ms for the client's ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def url(self, listener: socket.socket) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.certificate else 'http'}://{host}:{listener.getsockname()[1]}"
