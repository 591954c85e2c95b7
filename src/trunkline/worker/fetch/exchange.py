"""The one call that settles a queue's finished messages and receives more."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

from trunkline.client import calls
from trunkline.models import Message, Origin
from trunkline.worker.run.outcomes import Outcome

_ROWS = calls.DELIVERY.replace(" from ", ", status from ", 1)
_status_of = itemgetter(9)


class Answer(NamedTuple):
    deliveries: list[Any]
    """Rows of a Message's fields, and then the status."""
    stale: set[int]
    """The ids that could not be settled."""
    spared: bool = False
    """Whether the database held back a message that may be crashing its consumers."""
    suspect: bool = False
    """Whether such a message is among the deliveries, as it may be if the call said `alone`."""


def read(rows: list[Any]) -> Answer:
    if not any(map(_status_of, rows)):
        return Answer(rows, set())
    statuses = set(map(_status_of, rows))
    return Answer(
        [row for row in rows if _status_of(row) in (None, "suspect")],
        {row[0] for row in rows if _status_of(row) == "stale"},
        "spared" in statuses,
        "suspect" in statuses,
    )


def messages_of(rows: list[Any], origin: Origin) -> list[Message[Any]]:
    """Naming the columns takes two thirds of the time of `*row`."""
    return [
        Message(origin, id, receipt, attempt, body, headers, key, priority, sent_at, lapses)
        for id, receipt, attempt, body, headers, key, priority, sent_at, lapses, _ in rows
    ]


def settling(
    succeeded: list[Message[Any]],
    failed: list[Outcome],
    storable: Callable[[str | None], str | None],
) -> dict[str, Any]:
    """The arguments that settle these, less those that their own transactions have acked."""
    acked = [message for message in succeeded if not message._acked]
    settled = acked + [outcome.message for outcome in failed] if failed else acked
    arguments: dict[str, Any] = {
        "ids": [message.id for message in settled],
        "receipts": [message.receipt for message in settled],
    }
    if failed:
        nothing = [None] * len(acked)
        arguments["outcomes"] = ["ack"] * len(acked) + [outcome.kind for outcome in failed]
        arguments["delays"] = nothing + [outcome.delay for outcome in failed]
        arguments["errors"] = nothing + [storable(outcome.error) for outcome in failed]
    return arguments


def call(queue: str, wanted: int, arguments: dict[str, Any]) -> calls.Call:
    return calls.build(
        _ROWS, "exchange_guarded", {"queue": queue, "max_messages": wanted, **arguments}
    )
