"""What the inspecting calls return. Each field is a column of the SQL function's result."""

from datetime import datetime, timedelta
from typing import Any, Literal

import msgspec

from trunkline.codec import decode_json
from trunkline.errors import InvalidBody

State = Literal["ready", "delayed", "leased", "blocked"]
Missed = Literal["latest", "all", "none"]


def _decoded(raw_body: str, owner: str) -> Any:
    try:
        return decode_json(raw_body)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidBody(f"{owner} cannot be decoded: {error}") from None


class Record(msgspec.Struct, frozen=True):
    """A row of a result."""


class QueueInfo(Record, frozen=True):
    name: str
    lease: timedelta
    max_attempts: int | None
    backoff: timedelta
    max_backoff: timedelta
    dead_letter_queue: str | None
    dead_letters_block_key: bool
    dedupe_window: timedelta
    max_leased: int | None
    rate_limit: int | None
    rate_period: timedelta
    archive: bool
    retention: timedelta | None
    storage: str
    paused: bool
    created_at: datetime


class Stats(Record, frozen=True):
    name: str
    ready: int
    delayed: int
    leased: int
    blocked: int
    dead: int
    oldest_age: timedelta | None
    sent: int
    estimated: bool


class StoredMessage(Record, frozen=True):
    """A message that is looked at, not received. Its body is plain JSON, whatever its type."""

    id: int
    raw_body: str
    headers: dict[str, Any]
    key: str | None
    priority: int
    attempt: int
    errors: list[dict[str, Any]]
    sent_at: datetime

    @property
    def body(self) -> Any:
        return _decoded(self.raw_body, f"message {self.id}")


class LiveMessage(StoredMessage, frozen=True):
    state: State
    available_at: datetime
    expires_at: datetime | None


class DeadLetter(StoredMessage, frozen=True):
    reason: Literal["exhausted", "rejected", "expired"]
    died_at: datetime


class ArchivedMessage(StoredMessage, frozen=True):
    archived_at: datetime


class Explanation(Record, frozen=True):
    state: State | Literal["dead", "archived", "gone", "unknown"]
    summary: str
    attempt: int | None
    max_attempts: int | None
    consumer: str | None
    leased_until: datetime | None
    behind: int | None
    next_run_at: datetime | None
    expires_at: datetime | None
    errors: list[dict[str, Any]]


class Binding(Record, frozen=True):
    queue_name: str
    pattern: str
    created_at: datetime


class Schedule(Record, frozen=True):
    name: str
    queue_name: str
    cron: str
    time_zone: str
    missed: Missed
    next_tick: datetime
    last_tick: datetime | None
    error: str | None
    raw_body: str
    headers: dict[str, Any]
    key: str | None
    priority: int
    ttl: timedelta | None
    created_at: datetime

    @property
    def body(self) -> Any:
        return _decoded(self.raw_body, f"the body of schedule {self.name!r}")


class UpkeepTask(Record, frozen=True):
    task: str
    done: int
    more: bool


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
