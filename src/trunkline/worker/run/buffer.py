"""The messages that a consumer holds, on their way to a handler and back."""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice, repeat, starmap
from operator import attrgetter
from time import monotonic
from typing import Any, TypeVar

from trunkline.errors import InvalidBody
from trunkline.models import UNDECODABLE, UNDECODED, Message, Queue
from trunkline.worker.registration import Registration
from trunkline.worker.run.conflicts import Conflicts
from trunkline.worker.run.exits import is_ctrl_c
from trunkline.worker.run.outcomes import (
    Outcome,
    Reject,
    Retry,
    Snooze,
    is_conflict,
    log_failure,
    outcome_of,
)

T = TypeVar("T")
Messages = Sequence[Message[Any]]

_is_lost = attrgetter("lease_lost")


def _take(items: deque[T], limit: int) -> list[T]:
    """Safe against threads that append meanwhile. Takes half the time of a comprehension."""
    return list(starmap(items.popleft, repeat((), min(len(items), limit))))


class Buffer:
    """Hands out jobs from `waiting`, and puts their messages in `succeeded` or `failed`.

    The three are deques, which threads may share. Here a job is one message.
    """

    def __init__(self, registration: Registration) -> None:
        self.waiting: deque[Message[Any]] = deque()
        self.succeeded: deque[Message[Any]] = deque()
        self.failed: deque[Outcome] = deque()
        self.conflicts = Conflicts()
        self.received = 0
        self.heavy = False  # no more will be fetched until some have finished
        self._lock = threading.RLock()
        self._arrivals: deque[tuple[int, float]] = deque()  # `received` after each fetch, and when
        # A typed body is decoded first, so that a handler never starts on one of the wrong shape.
        self._typed = isinstance(registration.queue, Queue) and registration.queue.type is not None

    def add(self, messages: Messages) -> None:
        with self._lock:
            self.received += len(messages)
            self._arrivals.append((self.received, monotonic()))
            self.waiting.extend(messages)

    def waited(self) -> float:
        """For how many seconds the first waiting message has been here."""
        with self._lock:
            started = self.received - len(self.waiting)
            while self._arrivals and self._arrivals[0][0] <= started:
                self._arrivals.popleft()
            return monotonic() - self._arrivals[0][1] if self._arrivals else 0

    def may_wait(self) -> float:
        """For how many seconds a message may rightly wait to start."""
        return 0

    def unfilled(self) -> int:
        """How many more messages the running jobs could have taken."""
        return 0

    def take_finished(self, limit: int) -> tuple[list[Message[Any]], list[Outcome]]:
        """Up to `limit` that failed, and twice as many that succeeded."""
        with self._lock:
            return _take(self.succeeded, 2 * limit), _take(self.failed, limit)

    def give_back(self) -> None:
        """Release all that have not started."""
        with suppress(IndexError):
            while True:  # from the back, because threads may be taking from the front
                self.failed.append(Outcome(self.waiting.pop(), "release"))

    def release_conflicts(self, *, at_once: bool) -> None:
        self.failed.extend(Outcome(each, "release") for each in self.conflicts.take(at_once))

    def jobs(self) -> int:
        """How many could start now."""
        return len(self.waiting)

    def next(self) -> Any:
        """The next job whose messages are still leased, or None."""
        while True:
            try:
                message = self.waiting.popleft()
            except IndexError:
                return None
            if message.lease_lost:
                self.failed.append(Outcome(message, "release"))
                continue
            if self._typed:
                try:
                    message.body  # noqa: B018
                except BaseException as error:  # the type's own code may raise anything
                    if is_ctrl_c(error):
                        raise
                    self._fail([message], error)
                    continue
            return message

    def messages_of(self, job: Any) -> Messages:
        return (job,)

    def succeed(self, job: Any, result: object) -> None:
        """Settles nothing if it raises."""
        job._body = UNDECODED  # or the collector walks every body that awaits its ack
        if job.lease_lost:  # it may have returned only because it was told, with its work undone
            self.release(job)
        else:
            self.succeeded.append(job)

    def fail(self, job: Any, error: BaseException) -> None:
        self._fail(self.messages_of(job), error)

    def release(self, job: Any) -> None:
        for message in self.messages_of(job):
            if message._acked:
                self.succeeded.append(message)
            else:
                self.failed.append(Outcome(message, "release"))

    def _fail(self, messages: Messages, error: BaseException) -> None:
        outcome = None  # logged and formatted once
        blameless = (
            any(message._conflicted for message in messages)
            and not issubclass(type(error), Retry | Reject | Snooze)
            and is_conflict(error)
        )
        for message in messages:
            if message._acked:
                log_failure("%r failed after its transaction committed", message, error=error)
                self.succeeded.append(message)
            elif blameless:
                self.conflicts.add(message, error)
            elif type(error) is InvalidBody and message._body is UNDECODABLE:
                self.failed.append(outcome_of(message, Reject(str(error))))
            else:
                outcome = outcome or outcome_of(message, error, messages)
                self.failed.append(outcome._replace(message=message))


class BatchBuffer(Buffer):
    """A job is a list of messages. One that is not full starts once its first has waited enough."""

    def __init__(self, registration: Registration, size: int) -> None:
        super().__init__(registration)
        self._size = size
        self._wait = registration.batch_wait
        self._concurrency = registration.concurrency
        self._running: dict[int, int] = {}  # the room left in each job, by its id()

    def may_wait(self) -> float:
        return self._wait if len(self._running) < self._concurrency else 0

    def unfilled(self) -> int:
        return sum(self._running.copy().values())

    def jobs(self) -> int:
        full, rest = divmod(len(self.waiting), self._size)
        return full or int(rest > 0 and (self.heavy or self.waited() >= self._wait))

    def next(self) -> Any:
        with self._lock:
            size = self._size if self.jobs() else 0
            if job := list(islice(iter(super().next, None), size)):
                self._running[id(job)] = size - len(job)
            return job or None

    def messages_of(self, job: Any) -> Messages:
        messages: Messages = job
        return messages

    def succeed(self, job: Any, result: object) -> None:
        """`result` may map some of the batch's messages to the errors that they failed with."""
        if any(map(_is_lost, job)):
            self.release(job)
            return
        errors = {} if result is None else _errors_in(result, job)
        del self._running[id(job)]
        self.succeeded.extend([m for m in job if m not in errors] if errors else job)
        for message, error in errors.items():
            self._fail([message], error)

    def fail(self, job: Any, error: BaseException) -> None:
        del self._running[id(job)]
        super().fail(job, error)

    def release(self, job: Any) -> None:
        del self._running[id(job)]
        super().release(job)


def _errors_in(result: object, job: Messages) -> dict[Message[Any], BaseException]:
    if isinstance(result, Mapping):
        errors = dict(result)
        if errors.keys() <= set(job) and all(isinstance(e, BaseException) for e in errors.values()):
            return errors
    rule = "a batch handler returns None, or a dict from its messages to exceptions"
    raise TypeError(f"{rule}; got {type(result).__name__}")


def buffer_for(registration: Registration) -> Buffer:
    size = registration.batch_size
    return Buffer(registration) if size is None else BatchBuffer(registration, size)
