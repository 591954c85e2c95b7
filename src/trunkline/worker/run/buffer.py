"""The messages that a consumer holds, on their way to a handler and back."""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from time import monotonic
from typing import Any

from trunkline.errors import InvalidBody
from trunkline.models import UNDECODABLE, UNDECODED, Message, Queue
from trunkline.worker.registration import Registration
from trunkline.worker.run.conflicts import Conflicts
from trunkline.worker.run.outcomes import Outcome, Reject, Retry, is_conflict, logger, outcome_of

Messages = Sequence[Message[Any]]

_is_lost = attrgetter("lease_lost")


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
        self._arrivals: deque[tuple[int, float]] = deque()  # `received` after each fetch, and when
        # A typed body is decoded first, so that a handler never starts on one of the wrong shape.
        self._typed = isinstance(registration.queue, Queue) and registration.queue.type is not None

    def add(self, messages: Messages) -> None:
        self.received += len(messages)
        self._arrivals.append((self.received, monotonic()))
        self.waiting.extend(messages)

    def waited(self) -> float:
        """For how many seconds the first waiting message has been here."""
        started = self.received - len(self.waiting)
        while self._arrivals and self._arrivals[0][0] <= started:
            self._arrivals.popleft()
        return monotonic() - self._arrivals[0][1] if self._arrivals else 0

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
                except InvalidBody as error:
                    self._fail([message], error)
                    continue
            return message

    def messages_of(self, job: Any) -> Messages:
        return (job,)

    def succeed(self, job: Any, result: object) -> None:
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
            and not isinstance(error, Retry | Reject)
            and is_conflict(error)
        )
        for message in messages:
            if message._acked:
                logger.warning("%r failed after its transaction committed", message, exc_info=error)
                self.succeeded.append(message)
            elif blameless:
                self.conflicts.add(message, error)
            elif isinstance(error, InvalidBody) and message._body is UNDECODABLE:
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
        self._lock = threading.RLock()

    def add(self, messages: Messages) -> None:
        with self._lock:
            super().add(messages)

    def waited(self) -> float:
        with self._lock:
            return super().waited()

    def jobs(self) -> int:
        full, rest = divmod(len(self.waiting), self._size)
        return full or int(rest > 0 and self.waited() >= self._wait)

    def next(self) -> Any:
        with self._lock:
            size = self._size if self.jobs() else 0
            return list(islice(iter(super().next, None), size)) or None

    def messages_of(self, job: Any) -> Messages:
        messages: Messages = job
        return messages

    def succeed(self, job: Any, result: object) -> None:
        """`result` may map some of the batch's messages to the errors that they failed with."""
        if any(map(_is_lost, job)):
            self.release(job)
        elif result is None:
            self.succeeded.extend(job)
        elif (
            isinstance(result, Mapping)
            and result.keys() <= set(job)
            and all(isinstance(error, BaseException) for error in result.values())
        ):
            self.succeeded.extend(message for message in job if message not in result)
            for message, error in result.items():
                self._fail([message], error)
        else:
            rule = "a batch handler returns None, or a dict from its messages to exceptions"
            self.fail(job, TypeError(f"{rule}; got {type(result).__name__}"))


def buffer_for(registration: Registration) -> Buffer:
    size = registration.batch_size
    return Buffer(registration) if size is None else BatchBuffer(registration, size)
