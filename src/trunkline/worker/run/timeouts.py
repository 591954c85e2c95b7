"""Finding the runs of a handler that take too long."""

import asyncio
from collections.abc import Callable
from threading import Lock, current_thread
from time import monotonic
from typing import Any

from trunkline.worker.registration import Handler


class HandlerTimeout(TimeoutError):
    """A run took longer than its handler's `timeout`."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"the handler did not finish in {seconds:g} s")


class Abandoned(BaseException):
    """Ends a task or thread whose job has been settled without it."""


class Timeouts:
    """Calls `on_overdue(runner, job)` in the event loop. One timer serves all runs."""

    def __init__(self, seconds: float, on_overdue: Callable[[Any, Any], None]) -> None:
        self.seconds = seconds
        self.stuck: set[object] = set()  # runners that were overdue, and have still not returned
        self._on_overdue = on_overdue
        # Whoever takes an entry out, the runner or the timer, settles its job.
        self._runs: dict[object, tuple[float, Any]] = {}
        self._lock = Lock()
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(seconds, self._check)

    def around_async(self, handler: Handler) -> Handler:
        async def timed(job: Any) -> Any:
            runner = asyncio.current_task()
            self._runs[runner] = (monotonic() + self.seconds, job)
            try:
                return await handler(job)
            finally:
                self._end(runner)

        return timed

    def around_sync(self, handler: Handler) -> Handler:
        def timed(job: Any) -> Any:
            runner = current_thread()
            self._runs[runner] = (monotonic() + self.seconds, job)
            try:
                return handler(job)
            finally:
                self._end(runner)

        return timed

    def close(self) -> None:
        self._timer.cancel()

    def _end(self, runner: object) -> None:
        with self._lock:
            run = self._runs.pop(runner, None)
            self.stuck.discard(runner)
        if run is None:
            raise Abandoned
        if monotonic() > run[0]:  # the event loop was blocked, so the timer could not fire
            raise HandlerTimeout(self.seconds)

    def _check(self) -> None:
        now = monotonic()
        with self._lock:
            runs = self._runs.copy()
            overdue = {runner: job for runner, (due, job) in runs.items() if due <= now}
            for runner in overdue:
                del self._runs[runner]
            self.stuck.update(overdue)
        next_due = min((due for due, _ in runs.values() if due > now), default=now + self.seconds)
        self._timer = self._loop.call_later(next_due - now, self._check)
        for runner, job in overdue.items():
            self._on_overdue(runner, job)
