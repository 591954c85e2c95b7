"""Whether a worker is making progress."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

from trunkline.worker.fetch.consumer import Consumer

_TOLERATED_STUCK = 10


@dataclass(frozen=True)
class Health:
    """True if there are no problems. Each problem is a sentence."""

    problems: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def problems_of(consumer: Consumer, stall_after: float) -> Iterator[str]:
    """A consumer progresses when it settles or fetches, or has room and finds its queue empty."""
    registration = consumer.registration
    still = monotonic() - consumer.progress_at
    if still > stall_after + (registration.timeout or 0) + registration.batch_wait:
        yield f"Queue {consumer.queue!r} has made no progress for {still:.0f} s."
    if consumer.stuck > max(registration.concurrency, _TOLERATED_STUCK):
        yield f"{consumer.stuck} runs on queue {consumer.queue!r} timed out and have not ended."
