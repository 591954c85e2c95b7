"""Sends at a steady rate, in every kind of transaction."""

from time import monotonic

from psycopg import Connection

from faults.roles import Part
from faults.sending import A_FEW, Counts, Shipment, send_and_undo, transaction
from faults.workload import ISOLATION_LEVELS, STREAMS, Stream
from trunkline import Client

_TICK = 0.15
_BACKLOG = 10  # a queue gets no more while it is this many seconds of one producer behind


class Producer:
    def __init__(self, part: Part) -> None:
        self._part = part
        self._sent_at = monotonic()
        self._last_ids: dict[Stream, int] = {}
        self._behind: set[Stream] = set()

    def step(self, connection: Connection) -> None:
        rng, client = self._part.rng, Client(connection)
        self._part.stopping.wait(self._sent_at + _TICK - monotonic())
        self._look_at(client, rng.choice(STREAMS))
        counts, style = self._due(), rng.random()
        if style < 0.1:
            send_and_undo(connection, self._shipment(A_FEW))
        if style < 0.4:
            for stream, count in counts.items():
                shipment = self._shipment({stream: count})
                shipment.send(client)
                shipment.committed()
                self._last_ids |= shipment.last_ids
        elif counts:
            shipment = self._shipment(counts)
            with transaction(connection, shipment, rng.choice(ISOLATION_LEVELS)):
                if style < 0.5:
                    send_and_undo(connection, self._shipment(A_FEW))
                    with connection.transaction():
                        shipment.send(client)
                else:
                    shipment.send(client)
            self._last_ids |= shipment.last_ids

    def _shipment(self, counts: Counts) -> Shipment:
        return Shipment(self._part.history, self._part.rng, counts)

    def _due(self) -> Counts:
        """After an outage it makes up for a second at most."""
        before, self._sent_at = self._sent_at, monotonic()
        total = self._part.rate * min(self._sent_at - before, 1)
        counts = {s: int(total * s.share + self._part.rng.random()) for s in STREAMS}
        return {s: count for s, count in counts.items() if count and s not in self._behind}

    def _look_at(self, client: Client, stream: Stream) -> None:
        oldest = client.peek(stream.name, max_messages=1)
        lag = self._last_ids.get(stream, 0) - oldest[0].id if oldest else 0
        self._behind.discard(stream)
        if lag > _BACKLOG * self._part.rate * stream.share + 100:
            self._behind.add(stream)


def play(part: Part) -> None:
    part.repeat(Producer(part).step)
