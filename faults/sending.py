"""Sending messages, with a record of what the sender knows of their fate."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from random import Random
from time import monotonic

import psycopg
from psycopg import Connection

from faults.history import Committed, History, RolledBack, Sending
from faults.workload import STREAMS, Body, Stream
from trunkline import Client

Counts = Mapping[Stream, int]

A_FEW: Counts = dict.fromkeys(STREAMS, 5)
_KEYS = 300


class Shipment:
    """Messages that commit together or not at all."""

    def __init__(self, history: History, rng: Random, counts: Counts) -> None:
        self.last_ids: dict[Stream, int] = {}
        self._history = history
        self._rng = rng
        self._counts = counts
        self._serials = history.draw_serials(sum(counts.values()))
        self._parts: list[tuple[str, int, list[int], list[str | None]]] = []
        history.record(Sending(self._serials.start, len(self._serials)))

    def send(self, client: Client) -> None:
        first = self._serials.start
        for stream, count in self._counts.items():
            bodies = [Body(serial) for serial in range(first, first + count)]
            keys = [self._key(stream) for _ in bodies]
            if count == 1:
                ids = [client.send(stream.queue, bodies[0], key=keys[0])]
            else:
                ids = client.send_batch(stream.queue, bodies, keys=keys if any(keys) else None)
            self._parts.append((stream.name, first, ids, keys))
            self.last_ids[stream] = ids[-1]
            first += count

    def _key(self, stream: Stream) -> str | None:
        """All senders share the keys, and the low ones are the busiest."""
        if not stream.keyed or self._rng.random() >= stream.keyed:
            return None
        return f"key-{int(_KEYS * self._rng.random() ** 1.5)}"

    def committed(self) -> None:
        at = monotonic()
        for part in self._parts:
            self._history.record(Committed(at, *part))

    def rolled_back(self) -> None:
        self._history.record(RolledBack(self._serials.start, len(self._serials)))


@contextmanager
def transaction(
    connection: Connection, shipment: Shipment, isolation: str = "read committed"
) -> Iterator[None]:
    """Commit a block that sends the shipment. An error from the commit leaves its fate unknown."""
    asked_to_commit = False
    try:
        with connection.transaction():
            connection.execute(f"set transaction isolation level {isolation}")
            yield
            if connection.closed:  # psycopg hides a rollback that fails, and then skips the commit
                raise psycopg.OperationalError("the connection broke in a savepoint")
            asked_to_commit = True
    finally:
        if not asked_to_commit:
            shipment.rolled_back()
    shipment.committed()


def send_and_undo(connection: Connection, shipment: Shipment) -> None:
    """Send in a transaction or savepoint that is rolled back."""
    shipment.rolled_back()
    with connection.transaction(force_rollback=True):
        shipment.send(Client(connection))
