"""Finding the runs of a handler that take too long.

Such a run is told to end and can no longer ack. It keeps its slot, its lease and its key until it
has ended, and only then fails, so that the retry never overlaps with it.
"""

import asyncio
from collections.abc import Callable
from threading import Lock, Thread, current_thread
from time import monotonic
from typing import Any

from trunkline.worker.fetch.leases import Leases
from trunkline.worker.registration import Handler
from trunkline.worker.run.buffer import Messages
from trunkline.worker.run.executors import wait_for_abandoned
from trunkline.worker.run.outcomes import HandlerTimeout, log_failure

STUCK_AFTER = 5.0
"""A run that goes on for this many seconds after its timeout is not expected to end."""

_TICK = 0.25


class Timeouts:
    """One timer serves all runs. The callbacks are called in the event loop.

    `on_overdue(runner, messages)` is to end a run, and `on_tick` is called until it has.
    """

    def __init__(
        self,
        seconds: float,
        leases: Leases,
        on_overdue: Callable[[Any, Messages], None],
        on_tick: Callable[[], None],
    ) -> None:
        self._seconds = seconds
        self._leases = leases
        self._on_overdue = on_overdue
        self._on_tick = on_tick
        self._runs: dict[object, tuple[float, Any]] = {}  # each runner's deadline and job
        self._told: dict[object, float] = {}  # since when each overdue runner has known it
        self._checked_at = 0.0
        self._lock = Lock()
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(seconds, self._check)

    def around_async(self, handler: Handler) -> Handler:
        async def timed(job: Any) -> Any:
            runner = asyncio.current_task()
            self._runs[runner] = (monotonic() + self._seconds, job)
            try:
                return await handler(job)
            finally:
                if runner and runner.cancelling():
                    await wait_for_abandoned(_messages_of(job))
                self._end(runner)

        return timed

    def around_sync(self, handler: Handler) -> Handler:
        def timed(job: Any) -> Any:
            runner = current_thread()
            self._runs[runner] = (monotonic() + self._seconds, job)
            try:
                return handler(job)
            finally:
                self._end(runner)

        return timed

    def overdue(self, by: float) -> list[Messages]:
        """The runs that go on this many seconds after their timeout. Any thread may ask."""
        now, running = monotonic(), asyncio.current_task(self._loop)
        found = []
        for runner, (due, job) in self._runs.copy().items():
            if isinstance(runner, Thread) or runner is running:
                late = now - due
            else:  # a task cannot end while another blocks the event loop
                late = self._checked_at - self._told.get(runner, float("inf"))
            if late >= by:
                found.append(_messages_of(job))
        return found

    def close(self) -> None:
        self._timer.cancel()

    def _end(self, runner: object) -> None:
        with self._lock:
            due, job = self._runs.pop(runner)
            told = self._told.pop(runner, None)
        if told is not None:
            self._leases.return_receipts(_messages_of(job))
        elif monotonic() > due:  # the event loop was blocked, so the timer could not fire
            self._log(job)
        else:
            return
        raise HandlerTimeout(self._seconds)

    def _check(self) -> None:
        now = self._checked_at = monotonic()
        with self._lock:
            runs = self._runs.copy()
            overdue = {
                r: job for r, (due, job) in runs.items() if due <= now and r not in self._told
            }
            for runner, job in overdue.items():
                self._told[runner] = now
                self._leases.take_receipts(_messages_of(job))
        pause = min((due - now for due, _ in runs.values() if due > now), default=self._seconds)
        self._timer = self._loop.call_later(min(pause, _TICK) if self._told else pause, self._check)
        for runner, job in overdue.items():
            self._log(job)
            self._on_overdue(runner, _messages_of(job))
        if self._told:
            self._on_tick()

    def _log(self, job: Any) -> None:
        log_failure("%r failed", _messages_of(job)[0], error=HandlerTimeout(self._seconds))


def _messages_of(job: Any) -> Messages:
    return job if isinstance(job, list) else (job,)
