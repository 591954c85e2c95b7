"""What a program tells a Worker: its settings and its handlers, checked."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any

from trunkline.client import calls
from trunkline.codec import MAX_BATCH_MESSAGES
from trunkline.errors import InvalidArgument
from trunkline.models import Duration, Queue

Handler = Callable[[Any], Any]
"""Takes a job: a message, or for a batch handler a list of them."""

SHORTEST_LEASE = 0.1  # a shorter one could not be renewed in time
_LONGEST = 100 * 365 * 86400


@dataclass(frozen=True)
class Settings:
    """Durations are in seconds."""

    grace: float
    max_transactions: int
    database_timeout: float
    stall_after: float


@dataclass(frozen=True)
class Registration:
    """Durations are in seconds."""

    queue: Queue[Any] | str
    handler: Handler
    concurrency: int
    lease: float | None
    timeout: float | None
    batch_size: int | None = None
    batch_wait: float = 0

    @property
    def is_async(self) -> bool:
        return is_async(self.handler)

    @property
    def capacity(self) -> int:
        """How many messages can run at once."""
        return self.concurrency * (self.batch_size or 1)


def is_async(function: Callable[..., Any]) -> bool:
    return iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)


def has_yield(function: object) -> bool:
    return isgeneratorfunction(function) or isasyncgenfunction(function)


def check_function(role: str, function: object) -> None:
    if not callable(function) or has_yield(function):
        raise InvalidArgument(f"{role} must be a function, and one without `yield`")


def checked_seconds(argument: str, duration: Duration, least: float) -> float:
    seconds = calls.seconds(argument, duration)
    if not least <= seconds <= _LONGEST:
        raise InvalidArgument(f"{argument} must be from {least} s to 100 years, got {duration}")
    return seconds


def checked_count(argument: str, count: int) -> int:
    if not isinstance(count, int) or count < 1:
        raise InvalidArgument(f"{argument} must be 1 or more, got {count!r}")
    return count


def checked_batch_size(size: int) -> int:
    if checked_count("max_messages", size) > MAX_BATCH_MESSAGES:
        raise InvalidArgument(f"max_messages must be at most {MAX_BATCH_MESSAGES}, got {size}")
    return size
