"""How a handler's run ends, other than by returning."""

import logging
import traceback
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from trunkline.client import calls
from trunkline.client.drivers.psycopg_common import RETRYABLE
from trunkline.errors import InvalidArgument, LeaseLost, chain_of
from trunkline.logs import escape_traceback
from trunkline.models import Duration, Message, contents_of
from trunkline.worker.registration import checked_seconds

logger = logging.getLogger("trunkline.worker")
logger.addFilter(escape_traceback)


class Retry(Exception):
    """Raise in a handler to try again after `after`, or the queue's backoff. Spends the attempt."""

    after: Duration | None = None  # for a subclass with an __init__ of its own

    def __init__(
        self, reason: str = "the handler asked to retry", *, after: Duration | None = None
    ):
        if not isinstance(reason, str):
            raise InvalidArgument("Retry takes a reason. Give a delay as Retry(after=...).")
        super().__init__(reason)
        self.after = None if after is None else checked_seconds("after", after, 0)


class Reject(Exception):
    """Raise in a handler to make its message a dead letter at once."""

    def __init__(self, reason: str = "the handler rejected it") -> None:
        super().__init__(reason)


class Snooze(Exception):
    """Puts a message off for `after`, and spends no attempt."""

    def __init__(self, *, after: Duration) -> None:
        super().__init__("the message was put off")
        self.after = checked_seconds("after", after, 0)


class HandlerTimeout(TimeoutError):
    """A run took longer than its handler's `timeout`."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"the handler did not finish in {seconds:g} s")


class UnprintableError(Exception):
    """Stands for an exception that raises another when it is looked at."""


def stale_receipt(message: Message[Any]) -> LeaseLost:
    return LeaseLost(
        f"{message!r} was already settled, or received again. This transaction is rolled back."
    )


class Outcome(NamedTuple):
    """How a message is to be settled. One that succeeds in the usual way needs none."""

    message: Message[Any]
    kind: Literal["ack", "retry", "release", "reject"]
    delay: float | None = None
    error: str | None = None


def outcome_of(message: Message[Any], error: BaseException, job: calls.Messages = ()) -> Outcome:
    """Never raises. `job` is all that the handler was given, any of which the error may quote."""
    try:
        return _outcome_of(message, error, job or [message])
    except BaseException:
        substitute = _stand_in(error)
        log_failure("%r failed", message, error=substitute)
        kind: Any = "reject" if issubclass(type(error), Reject) else "retry"
        return Outcome(message, kind, None, calls.error_text(str(substitute)))


def _outcome_of(message: Message[Any], error: BaseException, job: calls.Messages) -> Outcome:
    if isinstance(error, Snooze):
        return Outcome(message, "release", error.after)
    if isinstance(error, HandlerTimeout):  # logged when the time ran out, which may be long ago
        return Outcome(message, "retry", None, f"HandlerTimeout: {error}")
    contents = contents_of(job)
    if isinstance(error, Retry | Reject):
        reason = calls.error_text(contents.hidden_in(str(error), error, own=True))
        if isinstance(error, Retry):
            # A delay that the engine refused would fail the call for every message in it.
            after = None if error.after is None else checked_seconds("after", error.after, 0)
            return Outcome(message, "retry", after, reason)
        logger.warning("%r was rejected: %.200r", message, str(error))
        return Outcome(message, "reject", None, reason)
    # The cause comes first, because the text is cut short and dead letters are grouped by it.
    cause = contents.hidden_in("".join(traceback.format_exception_only(error)), error)[:2000]
    frames = "".join(traceback.format_tb(error.__traceback__)[1:][-8:])
    log_failure("%r failed", message, error=error)
    return Outcome(message, "retry", None, calls.error_text((cause + frames).rstrip()))


def _stand_in(error: BaseException) -> UnprintableError:
    substitute = UnprintableError(f"{type(error).__name__}: the exception could not be read")
    with suppress(BaseException):
        substitute.__traceback__ = error.__traceback__
    return substitute


def traceback_of(error: BaseException) -> str:
    """Never raises."""
    try:
        return "".join(traceback.format_exception(error))
    except BaseException:
        return "".join(traceback.format_exception(_stand_in(error)))


def log_failure(
    text: str, *values: object, error: BaseException, level: int = logging.WARNING
) -> None:
    """Never raises, whatever the exception or the program's logging does."""
    try:
        logger.log(level, text, *values, exc_info=error, stacklevel=2)
    except BaseException:
        with suppress(BaseException):
            logger.log(level, text, *values, exc_info=_stand_in(error), stacklevel=2)


def is_conflict(error: BaseException) -> bool:
    """Whether a serialization failure or a deadlock led to it. Never raises."""
    try:
        return any(isinstance(link, RETRYABLE) for link in chain_of(error))
    except BaseException:
        return False
