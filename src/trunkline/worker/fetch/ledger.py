"""A worker's leases, in memory that another process can read while this one cannot run Python.

Each write is one assignment, so a handler that keeps the interpreter's lock cannot split one.
"""

import mmap
import struct
from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import Literal

import msgspec

SIZE = 64 << 20  # only the pages that are written take up memory
BEAT_EVERY = 0.2

Beat = Literal["leases", "process"]
"""Who shows that it runs: the thread that renews, or any thread at all."""

_TIME, _LENGTH = struct.Struct("d"), struct.Struct("I")
_BEATS = {"leases": 0, "process": _TIME.size}
_START = 2 * _TIME.size
_END = _LENGTH.pack(0)
_SPARE = 32 << 10


class Entry(msgspec.Struct, array_like=True):
    """Messages that were leased together. Some may be settled by now, which does no harm."""

    queue: str
    lease: float
    timeout: float | None
    ids: list[int]
    receipts: list[int]

    def encoded(self) -> bytes:
        data = msgspec.msgpack.encode(self)
        return _LENGTH.pack(len(data)) + data


class Ledger:
    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, SIZE)
        self._end = _START
        self._rewrite_at = _SPARE

    def add(self, entry: bytes, held: Callable[[], Iterable[bytes]]) -> None:
        """Append an entry. Once it has doubled, it starts again from the entries still `held`."""
        start = self._end
        if start + len(entry) > self._rewrite_at:
            start, entry = _START, b"".join(held())
            self._rewrite_at = min(2 * len(entry) + _SPARE, SIZE - len(_END))
        if (end := start + len(entry)) <= self._rewrite_at:
            self._memory[start : end + len(_END)] = entry + _END
            self._end = end

    def entries(self) -> Iterator[Entry]:
        """If the worker writes meanwhile, this may end early."""
        at = _START
        while at < SIZE - len(_END) and (length := _LENGTH.unpack_from(self._memory, at)[0]):
            at += _LENGTH.size + length
            try:
                yield msgspec.msgpack.decode(self._memory[at - length : at], type=Entry)
            except (msgspec.DecodeError, UnicodeError):
                return

    def beat(self, who: Beat) -> None:
        at = _BEATS[who]
        self._memory[at : at + _TIME.size] = _TIME.pack(monotonic())

    def silence(self, who: Beat) -> float:
        """The seconds since the last beat. All of a machine's processes share this clock."""
        return monotonic() - float(_TIME.unpack_from(self._memory, _BEATS[who])[0])
