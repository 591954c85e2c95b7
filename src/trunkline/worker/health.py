"""Whether a worker is making progress."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

from trunkline.worker.fetch.consumer import Consumer
from trunkline.worker.recovery import REFUSED

_TOLERATED_LATENESS = 1.0  # seconds for a run that has timed out to end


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
    queue, registration = consumer.queue, consumer.registration
    still = monotonic() - consumer.progress_at
    if trouble := consumer.trouble:
        cause = trouble if isinstance(trouble, REFUSED) else type(trouble).__name__
        yield f"Queue {queue!r} cannot be served: {cause}."
    elif still > stall_after + (registration.timeout or 0) + registration.batch_wait:
        yield f"Queue {queue!r} has made no progress for {still:.0f} s."
    if overdue := len(consumer.holdings.runners.overdue(_TOLERATED_LATENESS)):
        runs, have = ("run", "has") if overdue == 1 else ("runs", "have")
        yield f"{overdue} {runs} on queue {queue!r} timed out and {have} not ended."
