"""The engine's statistics, for the operator's tools. Each field is a column of its function."""

from datetime import datetime, timedelta

from trunkline.client import Client
from trunkline.records import Record, Stats


class Overview(Stats, frozen=True):
    paused: bool
    send_rate: float | None
    finish_rate: float | None
    workers: int
    has_consumer: bool
    sampled: bool
    sampled_at: datetime | None
    stale: bool


class VacuumHolder(Record, frozen=True):
    kind: str
    name: str | None
    xid_age: int | None
    age: timedelta | None


class DeadLetterCause(Record, frozen=True):
    cause: str
    letters: int
    last_died_at: datetime


class Monitor(Client):
    """A client that can also read the statistics."""

    def overview(self) -> list[Overview]:
        return self._records(Overview, "overview")

    def vacuum_holders(self) -> list[VacuumHolder]:
        return self._records(VacuumHolder, "vacuum_holders")

    def dead_letter_causes(self, queue: str) -> list[DeadLetterCause]:
        return self._records(DeadLetterCause, "dead_letter_causes", queue=queue)
