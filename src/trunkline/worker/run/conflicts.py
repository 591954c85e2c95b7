"""Messages whose transactions lost a conflict, and that pause before they are released.

The pause is here and not in the release, so that a worker that is to stop when its queues are empty
does not leave them behind. Each keeps its place in the worker meanwhile, which eases contention.
"""

import logging
import random
from time import monotonic
from typing import Any

from trunkline.models import Message
from trunkline.worker.run.outcomes import log_failure

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 1.0
_WARN_EVERY = 10  # of one message's conflicts
_MOST_COUNTED = 10_000


class Conflicts:
    """Threads may add, and the event loop takes."""

    def __init__(self) -> None:
        self._due: dict[Message[Any], float] = {}
        self._counts: dict[int, int] = {}  # by id

    def __len__(self) -> int:
        return len(self._due)

    def add(self, message: Message[Any], error: BaseException) -> None:
        if len(self._counts) >= _MOST_COUNTED:
            self._counts.clear()
        count = self._counts[message.id] = self._counts.get(message.id, 0) + 1
        level = logging.DEBUG if count % _WARN_EVERY else logging.WARNING
        log_failure(
            "%r met conflict %d, and will run again", message, count, error=error, level=level
        )
        pause = min(_FIRST_PAUSE * 2 ** min(count, 10), _LONGEST_PAUSE)
        self._due[message] = monotonic() + random.uniform(0, pause)

    def take(self, at_once: bool) -> list[Message[Any]]:
        """Those whose pause is over, or all."""
        now = monotonic()
        over = [message for message, due in self._due.copy().items() if at_once or due <= now]
        for message in over:
            del self._due[message]
        return over
