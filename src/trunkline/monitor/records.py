"""What the statistics return. Each field is a column of its function."""

from datetime import datetime, timedelta
from typing import Literal

from trunkline.records import Record


class Overview(Record, frozen=True):
    name: str
    paused: bool
    ready: int
    delayed: int
    leased: int
    blocked: int
    dead: int
    oldest_age: timedelta | None
    sent: int | None
    estimated: bool
    send_rate: float | None
    finish_rate: float | None
    workers: int
    has_consumer: bool
    sampled: bool
    sampled_at: datetime | None
    stale: bool
    access: Literal["monitor", "consume", "manage"]

    @property
    def lag(self) -> float:
        """`oldest_age` in seconds, and zero if no message is ready."""
        return self.oldest_age.total_seconds() if self.oldest_age else 0


class VacuumHolder(Record, frozen=True):
    kind: str
    name: str | None
    xid_age: int | None
    age: timedelta | None


class DeadLetterCause(Record, frozen=True):
    cause: str
    letters: int
    partial: bool
    first_died_at: datetime
    last_died_at: datetime
    examples: list[int]


class Sample(Record, frozen=True):
    at: datetime
    ready: int
    delayed: int
    leased: int
    blocked: int
    dead: int
    oldest_age: timedelta | None
    send_rate: float | None
    finish_rate: float | None
    estimated: bool


class WorkerInfo(Record, frozen=True):
    name: str
    queue_name: str
    concurrency: int
    started_at: datetime
    seen_at: datetime
    alive: bool
