"""How many messages to hold beyond those that are running."""

from time import monotonic
from typing import Any

from trunkline.models import Message

_HORIZON = 0.05  # hold what the handlers would finish in this many seconds
_MAX_MESSAGES = 6000
_MAX_BYTES = 8 << 20


def sizes_of(messages: list[Message[Any]]) -> list[int]:
    return [len(m.raw_body) + (len(m._raw_headers) if m._raw_headers else 0) for m in messages]


class Prefetch:
    """Follows the handler's speed, so that a fast one gets thousands and a slow one hoards none."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._observed_at = monotonic()
        self._busy_before = 0.0
        self._finished = 0.0  # these two fade, so they stand for about the last _HORIZON
        self._busy = 0.0
        self._body_bytes = 1.0
        self._most = _MAX_MESSAGES
        self.size = 0

    def allow(self, allowed: bool) -> None:
        self._most = _MAX_MESSAGES if allowed else 0
        self._resize()

    def forget(self) -> None:
        """The handler has slowed down, so what was observed no longer holds."""
        self._finished = 0.0
        self._resize()

    def observe_bodies(self, average_bytes: float) -> None:
        self._body_bytes = max(average_bytes, 0.9 * self._body_bytes)
        self._resize()

    def observe_runs(self, finished: int, busy_seconds: float) -> None:
        """Note the runs finished since the last call, and the time spent in all runs ever."""
        now = monotonic()
        fade = 0.5 ** ((now - self._observed_at) / _HORIZON)
        self._finished = self._finished * fade + finished
        self._busy = self._busy * fade + busy_seconds - self._busy_before
        self._observed_at, self._busy_before = now, busy_seconds
        self._resize()

    def _resize(self) -> None:
        # A burst of slow runs that end together says little, so their length bounds it too.
        by_length = self._concurrency * _HORIZON * self._finished / max(self._busy, 1e-9)
        by_bytes = _MAX_BYTES / self._body_bytes
        self.size = int(min(self._finished, by_length, by_bytes, self._most))
