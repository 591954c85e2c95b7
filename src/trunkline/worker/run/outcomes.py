"""How a handler's run ends, other than by returning."""

import logging
import traceback
from typing import Any, Literal, NamedTuple

from trunkline.client import calls
from trunkline.errors import InvalidArgument, LeaseLost
from trunkline.logs import escape_traceback
from trunkline.models import Duration, Message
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


def outcome_of(message: Message[Any], error: BaseException) -> Outcome:
    if isinstance(error, Retry):
        return Outcome(message, "retry", error.after, calls.error_text(str(error)))
    if isinstance(error, Reject):
        logger.warning("%r was rejected: %.200r", message, str(error))
        return Outcome(message, "reject", None, calls.error_text(str(error)))
    logger.warning("%r failed", message, exc_info=error)
    # The cause comes first, because the text is cut short and dead letters are grouped by it.
    cause = "".join(traceback.format_exception_only(error))[:2000]
    frames = "".join(traceback.format_tb(error.__traceback__)[1:][-8:])
    return Outcome(message, "retry", None, calls.error_text((cause + frames).rstrip()))
