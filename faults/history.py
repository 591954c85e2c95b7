"""What the processes of a run saw and did, in one file that they all append to.

An event is written with one system call and no buffer, so a process that is killed loses none, and
the file's order is an order in which they happened. Times are `time.monotonic()`, which processes
share and no fault moves.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec


class _Event(msgspec.Struct, tag=True, array_like=True):
    pass


class Sending(_Event):
    """Written before one transaction sends these. With no later word, its outcome is unknown."""

    first: int
    count: int


class Committed(_Event):
    """The sender was told of the commit. The serials from `first` on have these ids and keys."""

    at: float
    queue: str
    first: int
    ids: list[int]
    keys: list[str | None]


class RolledBack(_Event):
    """The sender never asked for a commit of these."""

    first: int
    count: int


class Delivery(msgspec.Struct, array_like=True, gc=False):
    serial: int
    id: int
    receipt: int
    key: str | None
    asked_at: float  # no later than the start of the receive


class Started(_Event):
    """A consumer has these in hand. `lease` is None while the receive may still roll back."""

    at: float
    queue: str
    lease: float | None
    deliveries: list[Delivery]


class Ended(_Event):
    """Written before a consumer settles these. `done` are the serials that it means to ack."""

    serials: list[int]
    receipts: list[int]
    done: list[int]


class ClockMoving(_Event):
    """The server's clock is about to be set, or with `moved_at` has been."""

    moved_at: float | None


Event = Sending | Committed | RolledBack | Started | Ended | ClockMoving

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT
_decode = msgspec.json.Decoder(Event).decode


class History:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._events = os.open(directory / "history", _APPEND, 0o600)
        self._serials = os.open(directory / "serials", _APPEND, 0o600)
        self._lock = threading.Lock()
        self._read_to = 0

    def close(self) -> None:
        os.close(self._events)
        os.close(self._serials)

    def record(self, event: Event) -> None:
        line = b"\n%b\n" % msgspec.json.encode(event)  # the first ends a line that a kill has cut
        if os.write(self._events, line) != len(line):
            raise OSError(f"There is no room for the history in {self.directory}.")

    def draw_serials(self, count: int) -> range:
        """Numbers that no process has had. They are file offsets, so a frozen one holds no lock."""
        with self._lock:
            os.write(self._serials, bytes(count))
            end = os.lseek(self._serials, 0, os.SEEK_CUR)
        return range(end - count, end)

    def unread(self) -> Iterator[Event]:
        """The events that were written since the last call."""
        with (self.directory / "history").open("rb") as file:
            file.seek(self._read_to)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._read_to += len(line)
                # A writer that was killed in mid-line did not go on to do what the line says.
                with suppress(msgspec.DecodeError):
                    if line != b"\n":
                        yield _decode(line)
