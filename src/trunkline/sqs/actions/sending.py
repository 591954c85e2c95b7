"""SendMessage and SendMessageBatch."""

import re
from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from itertools import islice
from typing import Any, NamedTuple

from trunkline.sqs.actions import batches
from trunkline.sqs.actions.context import Context, Result, from_url, is_fifo
from trunkline.sqs.database import Database, Role
from trunkline.sqs.protocol import contents, shapes
from trunkline.sqs.protocol.errors import SqsError, check_range, invalid, missing

LARGEST = 1024 * 1024
# Headers that hold system attributes. No message attribute can have such a name.
TRACE_HEADER = "AWS.AWSTraceHeader"
GROUP_HEADER = "AWS.MessageGroupId"
DEDUPE_HEADER = "AWS.MessageDeduplicationId"

_BYTES_AS_A_MESSAGE = 64 * 1024  # so that a shared statement carries about 10 MiB at most
_TOKEN = re.compile("[!-~]{1,128}")
_FAULTS = {
    "too large": "The message is longer than the queue's MaximumMessageSize.",
    "no dedupe id": "The queue needs ContentBasedDeduplication, or else a MessageDeduplicationId.",
}
_Sent = tuple[str, list[tuple[list[int], str | None, list[int] | None]]]


class _Message(NamedTuple):
    body: bytes
    entry: dict[str, Any]
    result: Result


def message_id(prefix: str, number: int) -> str:
    """A UUID, whose last part is the engine's id."""
    return f"{prefix[:8]}-{prefix[8:12]}-4{prefix[13:16]}-8{prefix[17:]}-{number:012x}"


def sequence_number(number: int) -> str:
    """Of one length, so that they sort as text too."""
    return str(10**19 + number)


def check_token(parameter: str, value: str) -> str:
    if not _TOKEN.fullmatch(value):
        raise invalid(f"{parameter} must be 1 to 128 ASCII letters, digits and punctuation marks.")
    return value


def _trace(attributes: contents.Attributes) -> str | None:
    contents.check_attributes(attributes)
    if [(name, value.data_type) for name, value in attributes.items()] != [
        ("AWSTraceHeader", "String")
    ]:
        raise invalid("The only system attribute is AWSTraceHeader, of type String.")
    return attributes["AWSTraceHeader"].string_value


def _fifo_entry(given: shapes.Outgoing, data: bytes) -> dict[str, str]:
    if given.message_group_id is None:
        raise missing("MessageGroupId")
    if given.delay_seconds:
        raise invalid("On a FIFO queue, DelaySeconds is set for the queue and not for a message.")
    key = check_token("MessageGroupId", given.message_group_id)
    if (dedupe := given.message_deduplication_id) is None:
        return {"key": key, "digest": sha256(data).hexdigest()}
    return {"key": key, "dedupe": check_token("MessageDeduplicationId", dedupe)}


def _prepare(fifo: bool, given: shapes.Outgoing) -> _Message:
    if not given.message_body:
        raise missing("MessageBody")
    contents.check_body(given.message_body)
    data = given.message_body.encode()
    entry: dict[str, Any] = {"size": len(data)}
    result = {"MD5OfMessageBody": contents.checksum(data)}
    headers = {}
    if attributes := given.message_attributes:
        contents.check_attributes(attributes)
        headers = {
            contents.header_name(name): contents.store_attribute(value)
            for name, value in attributes.items()
        }
        entry["size"] += contents.attributes_size(attributes)
        result["MD5OfMessageAttributes"] = contents.attributes_checksum(attributes)
    if entry["size"] > LARGEST:
        raise invalid(f"A message takes at most {LARGEST} bytes, with its attributes.")
    if attributes := given.message_system_attributes:
        headers[TRACE_HEADER] = _trace(attributes)
        result["MD5OfMessageSystemAttributes"] = contents.attributes_checksum(attributes)
    if fifo:
        entry |= _fifo_entry(given, data)
    elif given.message_deduplication_id is not None:
        raise invalid("MessageDeduplicationId is for FIFO queues only.")
    else:
        if given.message_group_id is not None:
            headers[GROUP_HEADER] = check_token("MessageGroupId", given.message_group_id)
        if given.delay_seconds is not None:
            check_range("DelaySeconds", given.delay_seconds, 0, 900)
            entry["delay"] = given.delay_seconds
    if headers:
        entry["headers"] = headers
    return _Message(contents.store_body(data), entry, result)


async def _store(
    kind: tuple[Database, Role, str], requests: list[list[_Message]]
) -> list[list[batches.Outcome]]:
    database, role, queue = kind
    messages = [message for request in requests for message in request]
    entries, bodies = [m.entry for m in messages], [m.body for m in messages]
    prefix, parts = await database.call(role, "send", queue, entries, bodies, _Sent)
    outcomes: list[batches.Outcome] = [message.result for message in messages]
    fifo = is_fifo(queue)
    for positions, fault, ids in parts:
        for index, position in enumerate(positions):
            if fault:
                outcomes[position - 1] = invalid(_FAULTS[fault])
                continue
            result = messages[position - 1].result
            result["MessageId"] = message_id(prefix, ids[index])
            if fifo:
                result["SequenceNumber"] = sequence_number(ids[index])
    rest = iter(outcomes)
    return [list(islice(rest, len(request))) for request in requests]


async def _send(
    context: Context, url: str, given: Sequence[shapes.Outgoing]
) -> list[batches.Outcome]:
    queue = from_url(url)
    checked = batches.check_each(partial(_prepare, is_fifo(queue)), given)
    messages = [message for message in checked if isinstance(message, _Message)]
    size = sum(message.entry["size"] for message in messages)
    if size > LARGEST:
        raise SqsError("BatchRequestTooLong", f"A batch takes at most {LARGEST} bytes in all.")
    stored: list[batches.Outcome] = []
    if messages:
        kind = (context.database, context.role, queue)
        weight = len(messages) + size // _BYTES_AS_A_MESSAGE
        stored = await context.database.combine(_store, kind, messages, weight)
        context.waiting.note_send(queue)
    rest = iter(stored)
    return [each if isinstance(each, SqsError) else next(rest) for each in checked]


async def send_message(context: Context, request: shapes.SendMessage) -> Result:
    return batches.only(await _send(context, request.queue_url, [request]))


async def send_message_batch(context: Context, request: shapes.Batch[shapes.SendEntry]) -> Result:
    ids = batches.entry_ids(request.entries)
    return batches.report(ids, await _send(context, request.queue_url, request.entries))
