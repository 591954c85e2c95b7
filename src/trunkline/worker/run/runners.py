"""Running one handler on the jobs in its buffer, in tasks or in threads."""

import asyncio
import contextvars
import os
import sys
import threading
from abc import ABC, abstractmethod
from asyncio import CancelledError
from collections import deque
from collections.abc import Callable
from inspect import isawaitable
from queue import SimpleQueue
from time import perf_counter
from typing import Any
from weakref import WeakSet

from trunkline.worker.fetch.leases import Leases
from trunkline.worker.registration import Registration
from trunkline.worker.run.buffer import Buffer, Messages
from trunkline.worker.run.executors import abandoned, wait_for_abandoned
from trunkline.worker.run.exits import end_if_forked, in_handler, is_ctrl_c
from trunkline.worker.run.outcomes import HandlerTimeout
from trunkline.worker.run.timeouts import Timeouts
from trunkline.worker.transaction.blocks import Transactions

_TIME_SLICE = 0.005  # for a task whose handler never awaits anything

_every: WeakSet["Runners"] = WeakSet()


def _in_fork() -> None:
    """Runners look for a fork only when they signal, which saves a system call for each job."""
    for runners in _every:
        runners.signal_below = sys.maxsize


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_fork)


class Runners(ABC):
    """`on_progress` is called in the event loop once a job finishes while at most `signal_below`
    messages wait, and then not until that is set again. `on_crash` is for a fault of our own.
    """

    def __init__(
        self,
        registration: Registration,
        buffer: Buffer,
        transactions: Transactions,
        leases: Leases,
        on_progress: Callable[[], None],
        on_crash: Callable[[BaseException], None],
    ) -> None:
        self.busy_seconds = 0.0
        self.signal_below = -1
        self._buffer = buffer
        self._transactions = transactions
        self._concurrency = registration.concurrency
        self._on_progress = on_progress
        self._on_crash = on_crash
        self._closed = False
        self._pid = os.getpid()
        _every.add(self)
        self._context = contextvars.copy_context()
        self._context.run(in_handler.set, True)
        self._loop = asyncio.get_running_loop()
        self._handler = handler = registration.handler
        if registration.batch_size is not None:
            self._handler = lambda job: handler(job.copy())  # the handler may change its list
        self._timeouts = None
        if registration.timeout is not None:
            timeouts = Timeouts(registration.timeout, leases, self._time_out, on_progress)
            self._timeouts = timeouts
            around = timeouts.around_async if registration.is_async else timeouts.around_sync
            self._handler = around(self._handler)

    def overdue(self, by: float) -> list[Messages]:
        """The runs that go on this many seconds after their timeout. Any thread may ask."""
        return self._timeouts.overdue(by) if self._timeouts else []

    @abstractmethod
    def start_waiting(self) -> None:
        """Put idle capacity to work on the buffer."""

    @abstractmethod
    def interrupt(self, messages: Messages | None) -> None:
        """Cancel the handlers of these messages, or all, if they can be cancelled."""

    @abstractmethod
    def _time_out(self, runner: Any, messages: Messages) -> None:
        """Do what can be done to end a task's or a thread's run."""

    def close(self) -> None:
        self._closed = True
        self._buffer.waiting.clear()
        if self._timeouts:
            self._timeouts.close()


class TaskRunners(Runners):
    """A task runs one job after another, because a task for each costs more than the queue."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._running: dict[asyncio.Task[Any], Any] = {}  # each task's job, or None
        self._interrupted: set[asyncio.Task[Any]] = set()
        self._starting: set[asyncio.Task[Any]] = set()
        self._reusing = True  # until a cancel comes that an earlier job may have arranged

    def start_waiting(self) -> None:
        # Each new task starts up to two more, so a handler that never awaits gets few.
        for _ in range(2):
            if len(self._running) < self._concurrency and self._buffer.jobs() > len(self._starting):
                # Not through the loop's task factory, which may start it before it is counted.
                task = asyncio.Task(self._run(), context=self._context.copy())
                self._starting.add(task)
                self._running[task] = None
                task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        """For a task that did not reach its end. A handler may cancel one before it even starts."""
        if task in self._running:
            self._starting.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._on_crash(error)
            self._leave(task)

    def _leave(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        self._interrupted.discard(task)
        self._on_progress()
        self.start_waiting()

    async def _run(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._starting.remove(task)
        buffer, waiting, running, handler = (
            self._buffer,
            self._buffer.waiting,
            self._running,
            self._handler,
        )
        abandoned.set(set())
        clean = contextvars.copy_context()
        started = yielded = perf_counter()
        job = buffer.next()
        reused = False
        self.start_waiting()
        while job is not None:
            running[task] = job
            try:
                buffer.succeed(job, await handler(job))
            except BaseException as error:
                end_if_forked(self._pid, error)
                if is_ctrl_c(error) or (self._closed and type(error) is GeneratorExit):
                    raise
                ours = task in self._interrupted and type(error) is not HandlerTimeout
                stray = reused and type(error) is CancelledError and task.cancelling() and not ours
                if stray:  # It runs again in a task of its own, where a cancel is its own doing.
                    self._reusing = False
                if ours or stray:
                    await wait_for_abandoned(buffer.messages_of(job))
                    buffer.release(job)
                else:
                    buffer.fail(job, error)
            now = perf_counter()
            self.busy_seconds += now - started
            started = now
            if len(waiting) <= self.signal_below:
                end_if_forked(self._pid)
                self.signal_below = -1
                self._on_progress()
            # What one handler did to its task or context must not reach the next.
            if task.cancelling() or contextvars.copy_context() != clean or not self._reusing:
                break
            reused = True
            if now - yielded > _TIME_SLICE and waiting:
                running[task] = None
                await asyncio.sleep(0)
                started = yielded = perf_counter()
            job = buffer.next()
        task.remove_done_callback(self._on_done)
        self._leave(task)

    def interrupt(self, messages: Messages | None) -> None:
        chosen = None if messages is None else set(messages)
        for task, job in self._running.items():
            if job is None:
                continue
            if chosen is None or not chosen.isdisjoint(self._buffer.messages_of(job)):
                self._interrupted.add(task)
                task.cancel()

    def _time_out(self, runner: asyncio.Task[Any], messages: Messages) -> None:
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

    def start_waiting(self) -> None:
        for _ in range(min(self._buffer.jobs(), self._concurrency) - self._orders.qsize()):
            if self._idle:
                self._idle.pop()
            elif self._threads < self._concurrency:
                threading.Thread(target=self._run, name="trunkline-handler", daemon=True).start()
                self._threads += 1
            else:
                break
            self._orders.put(True)

    def _run(self) -> None:
        try:
            self._follow_orders()
        except BaseException as error:
            self._on_crash(error)

    def _follow_orders(self) -> None:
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
                    buffer.succeed(job, result)
                except BaseException as error:  # SystemExit would end only this thread
                    end_if_forked(self._pid, error)
                    buffer.fail(job, error)
                self.busy_seconds += perf_counter() - started
                if len(waiting) <= self.signal_below:
                    end_if_forked(self._pid)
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

    def _time_out(self, runner: threading.Thread, messages: Messages) -> None:
        self._transactions.take_back(messages)

    def close(self) -> None:
        super().close()
        for _ in range(self._threads):
            self._orders.put(False)
