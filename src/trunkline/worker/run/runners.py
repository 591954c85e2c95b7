"""Running one handler on the jobs in its buffer, in tasks or in threads."""

import asyncio
import contextvars
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from copy import copy
from inspect import isawaitable
from queue import SimpleQueue
from time import perf_counter
from typing import Any

from trunkline.worker.registration import Registration
from trunkline.worker.run.buffer import Buffer, Messages
from trunkline.worker.run.outcomes import outcome_of
from trunkline.worker.run.timeouts import Abandoned, HandlerTimeout, Timeouts
from trunkline.worker.transaction.blocks import Transactions

_TIME_SLICE = 0.005  # for a task whose handler never awaits anything
_VOID_RECEIPT = -1


class Runners(ABC):
    """`on_progress` is called in the event loop once a job finishes while at most `signal_below`
    messages wait, and then not until that is set again.
    """

    def __init__(
        self,
        registration: Registration,
        buffer: Buffer,
        transactions: Transactions,
        on_progress: Callable[[], None],
    ) -> None:
        self.busy_seconds = 0.0
        self.signal_below = -1
        self._buffer = buffer
        self._transactions = transactions
        self._concurrency = registration.concurrency
        self._on_progress = on_progress
        self._context = contextvars.copy_context()
        self._loop = asyncio.get_running_loop()
        self._handler = handler = registration.handler
        if registration.batch_size is not None:
            self._handler = lambda job: handler(job.copy())  # the handler may change its list
        self._timeouts = None
        if registration.timeout is not None:
            self._timeouts = timeouts = Timeouts(registration.timeout, self._time_out)
            around = timeouts.around_async if registration.is_async else timeouts.around_sync
            self._handler = around(self._handler)

    @property
    def stuck(self) -> int:
        """How many runs timed out and have still not ended."""
        return len(self._timeouts.stuck) if self._timeouts else 0

    @abstractmethod
    def start_waiting(self) -> None:
        """Put idle capacity to work on the buffer."""

    @abstractmethod
    def interrupt(self, messages: Messages | None) -> None:
        """Cancel the handlers of these messages, or all, if they can be cancelled."""

    @abstractmethod
    def _abandon(self, runner: Any, messages: Messages) -> None:
        """Stop counting a task or thread towards the concurrency, and end it if possible."""

    def close(self) -> None:
        self._buffer.waiting.clear()
        if self._timeouts:
            self._timeouts.close()

    def _time_out(self, runner: Any, job: Any) -> None:
        """The buffer gets the receipts and the handler loses them, so any late ack is refused."""
        assert self._timeouts
        messages = self._buffer.messages_of(job)
        for message in messages:
            kept = copy(message)
            message.receipt, message.lease_lost = _VOID_RECEIPT, True
            # If its transaction is committing, the database decides which of the two counts.
            kept._maybe_acked |= kept._acked
            self._buffer.failed.append(outcome_of(kept, HandlerTimeout(self._timeouts.seconds)))
        self.busy_seconds += self._timeouts.seconds
        self._abandon(runner, messages)
        self.start_waiting()
        self._on_progress()


class TaskRunners(Runners):
    """A task runs one job after another, because a task for each costs more than the queue."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._running: dict[asyncio.Task[Any], Any] = {}  # each task's job, or None
        self._interrupted: set[asyncio.Task[Any]] = set()
        self._starting = 0

    def start_waiting(self) -> None:
        # Each new task starts up to two more, so a handler that never awaits gets few.
        for _ in range(2):
            if len(self._running) < self._concurrency and self._buffer.jobs() > self._starting:
                self._starting += 1
                self._running[asyncio.create_task(self._run(), context=self._context.copy())] = None

    async def _run(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._starting -= 1
        buffer, waiting, running, handler = (
            self._buffer,
            self._buffer.waiting,
            self._running,
            self._handler,
        )
        clean = contextvars.copy_context()
        started = yielded = perf_counter()
        job = buffer.next()
        self.start_waiting()
        try:
            while job is not None:
                running[task] = job
                try:
                    result = await handler(job)
                except (KeyboardInterrupt, GeneratorExit):
                    raise
                except Abandoned:
                    return
                except BaseException as error:
                    if task in self._interrupted:
                        buffer.release(job)
                    else:
                        buffer.fail(job, error)
                else:
                    buffer.succeed(job, result)
                now = perf_counter()
                self.busy_seconds += now - started
                started = now
                if len(waiting) <= self.signal_below:
                    self.signal_below = -1
                    self._on_progress()
                # What one handler did to its task or context must not reach the next.
                if task.cancelling() or contextvars.copy_context() != clean:
                    break
                if now - yielded > _TIME_SLICE and waiting:
                    running[task] = None
                    await asyncio.sleep(0)
                    started = yielded = perf_counter()
                job = buffer.next()
        finally:
            running.pop(task, None)
            self._interrupted.discard(task)
        self._on_progress()
        self.start_waiting()

    def interrupt(self, messages: Messages | None) -> None:
        chosen = None if messages is None else set(messages)
        for task, job in self._running.items():
            if job is None:
                continue
            if chosen is None or not chosen.isdisjoint(self._buffer.messages_of(job)):
                self._interrupted.add(task)
                task.cancel()

    def _abandon(self, runner: asyncio.Task[Any], messages: Messages) -> None:
        del self._running[runner]
        runner.cancel()

    def close(self) -> None:
        super().close()
        self.interrupt(None)


class ThreadRunners(Runners):
    """Daemon threads, so that a handler that never returns cannot keep the process from exiting."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._threads = 0
        self._idle: deque[None] = deque()
        self._orders: SimpleQueue[bool] = SimpleQueue()
        self._closed = False

    def start_waiting(self) -> None:
        for _ in range(min(self._buffer.jobs(), self._concurrency) - self._orders.qsize()):
            if self._idle:
                self._idle.pop()
            elif self._threads < self._concurrency:
                self._threads += 1
                threading.Thread(target=self._run, name="trunkline-handler", daemon=True).start()
            else:
                break
            self._orders.put(True)

    def _run(self) -> None:
        buffer, waiting, context, handler = (
            self._buffer,
            self._buffer.waiting,
            self._context,
            self._handler,
        )
        while self._orders.get():
            while (job := buffer.next()) is not None:
                started = perf_counter()
                try:
                    result = context.copy().run(handler, job)
                    if result is not None and isawaitable(result):
                        raise TypeError("the handler returned an awaitable: make it `async def`")
                except Abandoned:
                    return
                except BaseException as error:  # SystemExit would end only this thread
                    buffer.fail(job, error)
                else:
                    buffer.succeed(job, result)
                self.busy_seconds += perf_counter() - started
                if len(waiting) <= self.signal_below:
                    self.signal_below = -1
                    self._tell_loop(self._on_progress)
            self._idle.append(None)
            self._tell_loop(self._on_idle)

    def _on_idle(self) -> None:
        self.start_waiting()  # messages may have come since the thread last looked
        self._on_progress()

    def _tell_loop(self, callback: Callable[[], None]) -> None:
        if not self._closed:
            self._loop.call_soon_threadsafe(callback)

    def interrupt(self, messages: Messages | None) -> None:
        """A thread cannot be cancelled. Its handler can read `message.lease_lost`."""

    def _abandon(self, runner: threading.Thread, messages: Messages) -> None:
        self._threads -= 1
        self._transactions.take_back(messages)

    def close(self) -> None:
        super().close()
        self._closed = True
        for _ in range(self._threads):
            self._orders.put(False)
