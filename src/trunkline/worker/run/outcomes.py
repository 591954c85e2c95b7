"""How a handler's run ends, other than by returning."""

import logging
import traceback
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


def stale_receipt(message: Message[Any]) -> LeaseLost:
    return LeaseLost(
        f"{message!r} was already settled, or received again. This transaction is rolled back."
    )


class Outcome(NamedTuple):
    """A message that is to be settled without an ack."""

    message: Message[Any]
    kind: Literal["retry", "release", "reject"]
    delay: float | None = None
    error: str | None = None


def outcome_of(message: Message[Any], error: BaseException, job: calls.Messages = ()) -> Outcome:
    """`job` is all that the handler was given, any of which the error may quote."""
    contents = contents_of(job or [message])
    if isinstance(error, Retry | Reject):
        reason = calls.error_text(contents.hidden_in(str(error), error, own=True))
        if isinstance(error, Retry):
            return Outcome(message, "retry", error.after, reason)
        logger.warning("%r was rejected: %.200r", message, str(error))
        return Outcome(message, "reject", None, reason)
    logger.warning("%r failed", message, exc_info=error)
    # The cause comes first, because the text is cut short and dead letters are grouped by it.
    cause = contents.hidden_in("".join(traceback.format_exception_only(error)), error)[:2000]
    frames = "".join(traceback.format_tb(error.__traceback__)[1:][-8:])
    return Outcome(message, "retry", None, calls.error_text((cause + frames).rstrip()))


def is_conflict(error: BaseException) -> bool:
    """Whether a serialization failure or a deadlock led to it."""
    return any(isinstance(link, RETRYABLE) for link in chain_of(error))
