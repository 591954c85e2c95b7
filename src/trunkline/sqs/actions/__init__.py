"""Every action of the SQS API, and how its request is read in either protocol."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from trunkline.sqs.actions import moves, queues, receiving, sending, settling
from trunkline.sqs.actions.context import Context, Result
from trunkline.sqs.protocol import shapes
from trunkline.sqs.protocol.errors import SqsError, invalid, missing

Handler = Callable[[Context, Any], Awaitable[Result | None]]

_HeldBatch = shapes.Batch[shapes.HeldEntry]
_MISSING = re.compile(r"Object missing required field `(\w+)`")
_HALF_PAIR = re.compile(rb"\\ud(?:[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f])", re.IGNORECASE)

ACTIONS: dict[str, tuple[Any, Handler]] = {
    "SendMessage": (shapes.SendMessage, sending.send_message),
    "SendMessageBatch": (shapes.Batch[shapes.SendEntry], sending.send_message_batch),
    "ReceiveMessage": (shapes.ReceiveMessage, receiving.receive_message),
    "DeleteMessage": (shapes.OnMessage, partial(settling.settle_one, "delete")),
    "DeleteMessageBatch": (_HeldBatch, partial(settling.settle_batch, "delete")),
    "ChangeMessageVisibility": (shapes.OnMessage, partial(settling.settle_one, "change")),
    "ChangeMessageVisibilityBatch": (_HeldBatch, partial(settling.settle_batch, "change")),
    "CreateQueue": (shapes.CreateQueue, queues.create_queue),
    "GetQueueUrl": (shapes.GetQueueUrl, queues.get_queue_url),
    "DeleteQueue": (shapes.OnQueue, queues.delete_queue),
    "PurgeQueue": (shapes.OnQueue, queues.purge_queue),
    "GetQueueAttributes": (shapes.GetQueueAttributes, queues.get_queue_attributes),
    "SetQueueAttributes": (shapes.SetQueueAttributes, queues.set_queue_attributes),
    "ListQueues": (shapes.ListQueues, queues.list_queues),
    "ListDeadLetterSourceQueues": (shapes.ListSources, queues.list_sources),
    "TagQueue": (shapes.TagQueue, queues.tag_queue),
    "UntagQueue": (shapes.UntagQueue, queues.untag_queue),
    "ListQueueTags": (shapes.OnQueue, queues.list_queue_tags),
    "AddPermission": (shapes.OnQueue, queues.refuse_permissions),
    "RemovePermission": (shapes.OnQueue, queues.refuse_permissions),
    "StartMessageMoveTask": (shapes.StartMove, moves.start_move),
    "CancelMessageMoveTask": (shapes.CancelMove, moves.cancel_move),
    "ListMessageMoveTasks": (shapes.ListMoves, moves.list_moves),
}


def read(action: str, given: bytes | dict[str, Any]) -> tuple[Handler, Any]:
    """The handler and the request, from a JSON document or from the query protocol's fields."""
    if action not in ACTIONS:
        raise SqsError("InvalidAction", f"The action {action} is not valid for this endpoint.")
    shape, handler = ACTIONS[action]
    try:
        if isinstance(given, dict):
            return handler, msgspec.convert(given, shape, strict=False)
        return handler, msgspec.json.decode(given or b"{}", type=shape)
    except msgspec.ValidationError as error:
        found = _MISSING.match(str(error))
        raise (missing(found[1]) if found else invalid(str(error))) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        if isinstance(given, bytes) and _HALF_PAIR.search(given):
            raise SqsError("InvalidMessageContents", "Half a surrogate pair is no text.") from None
        raise SqsError("SerializationException", f"The request is not valid: {error}") from None
