"""What the batch actions share: the rules for entries, and failure entry by entry."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from trunkline.sqs.actions.context import Result
from trunkline.sqs.protocol.errors import SqsError
from trunkline.sqs.protocol.shapes import HeldEntry, SendEntry

Given = TypeVar("Given")
Checked = TypeVar("Checked")
Outcome = Result | SqsError

_ID = re.compile(r"[\w-]{1,80}", re.ASCII)


def entry_ids(entries: Sequence[SendEntry | HeldEntry]) -> list[str]:
    if not entries:
        raise SqsError("EmptyBatchRequest", "A batch needs at least one entry.")
    if len(entries) > 10:
        raise SqsError("TooManyEntriesInBatchRequest", "A batch takes at most 10 entries.")
    ids = [entry.id for entry in entries]
    if not all(map(_ID.fullmatch, ids)):
        raise SqsError("InvalidBatchEntryId", "An id is 1 to 80 letters, digits, - and _.")
    if len(set(ids)) < len(ids):
        raise SqsError("BatchEntryIdsNotDistinct", "Two entries have the same id.")
    return ids


def check_each(
    check: Callable[[Given], Checked], entries: Iterable[Given]
) -> list[Checked | SqsError]:
    checked: list[Checked | SqsError] = []
    for entry in entries:
        try:
            checked.append(check(entry))
        except SqsError as error:
            checked.append(error)
    return checked


def only(outcomes: list[Outcome]) -> Result:
    """The result of an action on one message."""
    [outcome] = outcomes
    if isinstance(outcome, SqsError):
        raise outcome
    return outcome


def report(ids: list[str], outcomes: list[Outcome]) -> Result:
    successful, failed = [], []
    for name, outcome in zip(ids, outcomes, strict=True):
        if isinstance(outcome, SqsError):
            failed.append(
                {"Id": name, "SenderFault": True, "Code": outcome.code, "Message": outcome.message}
            )
        else:
            successful.append({"Id": name, **outcome})
    return {"Successful": successful, "Failed": failed}
