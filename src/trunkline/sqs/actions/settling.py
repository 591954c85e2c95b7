"""DeleteMessage, ChangeMessageVisibility and their batch forms."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import count

import msgspec

from trunkline.sqs.actions import batches
from trunkline.sqs.actions.context import Context, Result, from_url
from trunkline.sqs.database import Database, Role
from trunkline.sqs.protocol import shapes
from trunkline.sqs.protocol.errors import SqsError, check_range, missing

LONGEST_TIMEOUT = 12 * 3600

_HANDLE = re.compile("([0-7][0-9a-f]{15})([0-7][0-9a-f]{15})([0-9a-f]{32})")
_FAULTS = {
    "forged": ("ReceiptHandleIsInvalid", "The receipt handle is not one of this queue's."),
    "not in flight": ("MessageNotInflight", "The message is not in flight under this handle."),
    "too long": ("InvalidParameterValue", "A delivery can stay hidden for 12 hours in all."),
}


class Handle(msgspec.Struct, omit_defaults=True, gc=False):
    id: int
    receipt: int
    seal: str  # made and checked in the database
    timeout: int | None = None


def receipt_handle(number: int, receipt: int, seal: str) -> str:
    return f"{number:016x}{receipt:016x}{seal}"


def _read(action: str, given: shapes.Held) -> Handle:
    if not (parts := _HANDLE.fullmatch(given.receipt_handle)):
        raise SqsError(*_FAULTS["forged"])
    handle = Handle(int(parts[1], 16), int(parts[2], 16), parts[3])
    if action == "change":
        if given.visibility_timeout is None:
            raise missing("VisibilityTimeout")
        check_range("VisibilityTimeout", given.visibility_timeout, 0, LONGEST_TIMEOUT)
        handle.timeout = given.visibility_timeout
    return handle


async def _apply(
    kind: tuple[Database, Role, str, str], requests: list[list[Handle]]
) -> list[list[str | None]]:
    database, role, action, queue = kind
    handles = [handle for request in requests for handle in request]
    faults = await database.call(role, action, queue, handles, reply=dict[int, str] | None) or {}
    positions = count(1)
    return [[faults.get(next(positions)) for _ in request] for request in requests]


async def _settle(
    context: Context, action: str, url: str, given: Sequence[shapes.Held]
) -> list[batches.Outcome]:
    checked = batches.check_each(partial(_read, action), given)
    handles = [handle for handle in checked if isinstance(handle, Handle)]
    kind = (context.database, context.role, action, from_url(url))
    faults = iter(await context.database.combine(_apply, kind, handles, len(given)))
    outcomes: list[batches.Outcome] = []
    for each in checked:
        if isinstance(each, SqsError):
            outcomes.append(each)
        else:
            outcomes.append(SqsError(*_FAULTS[fault]) if (fault := next(faults)) else {})
    return outcomes


async def settle_one(action: str, context: Context, request: shapes.OnMessage) -> None:
    batches.only(await _settle(context, action, request.queue_url, [request]))


async def settle_batch(
    action: str, context: Context, request: shapes.Batch[shapes.HeldEntry]
) -> Result:
    ids = batches.entry_ids(request.entries)
    return batches.report(ids, await _settle(context, action, request.queue_url, request.entries))
