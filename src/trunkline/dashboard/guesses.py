"""A limit on how many passwords a client may try."""

from contextlib import suppress
from hashlib import sha256
from ipaddress import IPv6Address, IPv6Network
from math import ceil
from time import monotonic

_PERIOD = 60  # seconds
_MOST_GUESSES = 10
_MOST_CLIENTS = 100  # any more share one allowance, so many addresses gain a guesser little
_OTHERS = "the others"


class Guesses:
    """The wrong passwords of the current minute, by client.

    One that is offered again does not count again, so a tab or a scraper that still has an old
    password locks nobody out.
    """

    def __init__(self) -> None:
        self._wrong: dict[str, set[bytes]] = {}
        self._ends = 0.0

    def wait(self, host: str) -> int:
        """The seconds until this client may try a password, which is 0 if it may now."""
        if (now := monotonic()) >= self._ends:
            self._wrong, self._ends = {}, now + _PERIOD
        spent = len(self._wrong.get(self._client(host), ())) >= _MOST_GUESSES
        return ceil(self._ends - now) if spent else 0

    def note_wrong(self, host: str, password: bytes) -> None:
        self._wrong.setdefault(self._client(host), set()).add(sha256(password).digest())

    def _client(self, host: str) -> str:
        """One IPv6 machine can use any address of its /64."""
        with suppress(ValueError):
            address = IPv6Address(host)
            host = str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
        return host if host in self._wrong or len(self._wrong) < _MOST_CLIENTS else _OTHERS
