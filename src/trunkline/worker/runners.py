"""Running one handler on the messages that are handed to it, in tasks or in threads."""

import asyncio
import contextvars
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from inspect import isawaitable
from queue import SimpleQueue
from time import perf_counter
from typing import Any

from trunkline.errors import InvalidBody
from trunkline.models import UNDECODABLE, UNDECODED, Duration, Message, Queue
from trunkline.worker.outcomes import Outcome, Reject, logger, outcome_of

Handler = Callable[[Message[Any]], Any]

_TIME_SLICE = 0.005  # for a task whose handler never awaits anything


@dataclass(frozen=True)
class Registration:
    queue: Queue[Any] | str
    handler: Handler
    concurrency: int
    lease: Duration | None


class Runners(ABC):
    """Takes messages from `waiting`, and puts each in `succeeded` or `failed`.

    The three are deques, which threads may share. `on_progress` is called in the event loop once a
    message finishes while at most `signal_below` wait, and then not until that is set again.
    """

    def __init__(self, registration: Registration, on_progress: Callable[[], None]) -> None:
        self.waiting: deque[Message[Any]] = deque()
        self.succeeded: deque[Message[Any]] = deque()
        self.failed: deque[Outcome] = deque()
        self.busy_seconds = 0.0
        self.signal_below = -1
        self._handler = registration.handler
        self._concurrency = registration.concurrency
        # A typed body is decoded first, so that a handler never starts on one of the wrong shape.
        self._typed = isinstance(registration.queue, Queue) and registration.queue.type is not None
        self._on_progress = on_progress
        self._context = contextvars.copy_context()

    @abstractmethod
    def start_waiting(self) -> None:
        """Put idle capacity to work on `waiting`."""

    @abstractmethod
    def interrupt(self, messages: list[Message[Any]] | None) -> None:
        """Cancel the handlers of these messages, or all, if they can be cancelled."""

    @abstractmethod
    def close(self) -> None: ...

    def _next(self) -> Message[Any] | None:
        """The next message that is still leased."""
        while True:
            try:
                message = self.waiting.popleft()
            except IndexError:
                return None
            if not message.lease_lost:
                return message
            self.failed.append(Outcome(message, "release"))

    def _fail(self, message: Message[Any], error: BaseException) -> None:
        if message._acked:
            logger.warning("%r failed after its transaction committed", message, exc_info=error)
            self.succeeded.append(message)
        elif isinstance(error, InvalidBody) and message._body is UNDECODABLE:
            self.failed.append(outcome_of(message, Reject(str(error))))
        else:
            self.failed.append(outcome_of(message, error))


class TaskRunners(Runners):
    """A task runs one message after another, because a task for each costs more than the queue."""

    def __init__(self, registration: Registration, on_progress: Callable[[], None]) -> None:
        super().__init__(registration, on_progress)
        self._running: dict[asyncio.Task[Any], Message[Any] | None] = {}
        self._interrupted: set[asyncio.Task[Any]] = set()
        self._starting = 0

    def start_waiting(self) -> None:
        # Each new task starts up to two more, so a handler that never awaits gets few.
        for _ in range(2):
            if len(self.waiting) > self._starting and len(self._running) < self._concurrency:
                self._starting += 1
                self._running[asyncio.create_task(self._run(), context=self._context.copy())] = None

    async def _run(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._starting -= 1
        clean = contextvars.copy_context()
        started = yielded = perf_counter()
        message = self._next()
        self.start_waiting()
        try:
            while message is not None:
                self._running[task] = message
                try:
                    if self._typed:
                        message.body  # noqa: B018
                    await self._handler(message)
                except (KeyboardInterrupt, GeneratorExit):
                    raise
                except BaseException as error:
                    if task in self._interrupted and not message._acked:
                        self.failed.append(Outcome(message, "release"))
                    else:
                        self._fail(message, error)
                else:
                    self.succeeded.append(message)
                message._body = UNDECODED  # or the collector walks every body that awaits its ack
                now = perf_counter()
                self.busy_seconds += now - started
                started = now
                if len(self.waiting) <= self.signal_below:
                    self.signal_below = -1
                    self._on_progress()
                # What one handler did to its task or context must not reach the next.
                if task.cancelling() or contextvars.copy_context() != clean:
                    break
                if now - yielded > _TIME_SLICE and self.waiting:
                    self._running[task] = None
                    await asyncio.sleep(0)
                    started = yielded = perf_counter()
                message = self._next()
        finally:
            del self._running[task]
            self._interrupted.discard(task)
        self._on_progress()
        self.start_waiting()

    def interrupt(self, messages: list[Message[Any]] | None) -> None:
        chosen = None if messages is None else set(messages)
        for task, message in self._running.items():
            if message is not None and (chosen is None or message in chosen):
                self._interrupted.add(task)
                task.cancel()

    def close(self) -> None:
        self.waiting.clear()
        self.interrupt(None)


class ThreadRunners(Runners):
    """Daemon threads, so that a handler that never returns cannot keep the process from exiting."""

    def __init__(self, registration: Registration, on_progress: Callable[[], None]) -> None:
        super().__init__(registration, on_progress)
        self._loop = asyncio.get_running_loop()
        self._threads = 0
        self._idle: deque[None] = deque()
        self._orders: SimpleQueue[bool] = SimpleQueue()
        self._closed = False

    def start_waiting(self) -> None:
        for _ in range(min(len(self.waiting), self._concurrency) - self._orders.qsize()):
            if self._idle:
                self._idle.pop()
            elif self._threads < self._concurrency:
                self._threads += 1
                threading.Thread(target=self._run, name="trunkline-handler", daemon=True).start()
            else:
                break
            self._orders.put(True)

    def _run(self) -> None:
        while self._orders.get():
            while (message := self._next()) is not None:
                started = perf_counter()
                try:
                    if self._typed:
                        message.body  # noqa: B018
                    result = self._context.copy().run(self._handler, message)
                    if result is not None and isawaitable(result):
                        raise TypeError("the handler returned an awaitable: make it `async def`")
                except BaseException as error:  # SystemExit would end only this thread
                    self._fail(message, error)
                else:
                    self.succeeded.append(message)
                message._body = UNDECODED
                self.busy_seconds += perf_counter() - started
                if len(self.waiting) <= self.signal_below:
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

    def interrupt(self, messages: list[Message[Any]] | None) -> None:
        """A thread cannot be cancelled. Its handler can read `message.lease_lost`."""

    def close(self) -> None:
        self._closed = True
        self.waiting.clear()
        for _ in range(self._threads):
            self._orders.put(False)
