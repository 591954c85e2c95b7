"""ReceiveMessage."""

import asyncio
from contextlib import suppress
from datetime import datetime
from itertools import islice
from time import monotonic
from typing import Annotated, NamedTuple

import msgspec

from trunkline.sqs.actions import sending, settling
from trunkline.sqs.actions.context import ACCOUNT, Context, Result, from_url, is_fifo
from trunkline.sqs.database import Database, Role
from trunkline.sqs.protocol import contents, shapes
from trunkline.sqs.protocol.errors import check_range

_SYSTEM_HEADERS = (sending.TRACE_HEADER, sending.GROUP_HEADER, sending.DEDUPE_HEADER)
_MOST_MESSAGES = 10
_MOMENT = 2.0  # seconds for which even a short poll asks again, while its receives are cut short
# For the receives that share a statement. A message takes at most 9 MiB, so a batch that was cut
# to this has more than half of it.
_SHARED_BYTES = 24 << 20


class _Delivery(msgspec.Struct, gc=False):
    id: int
    receipt: int
    seal: str
    attempt: int
    body: str
    headers: str | None
    key: str | None
    sent: int
    first_received: int
    origin: str | None  # the id prefix of the queue whose dead letter this is


class _DeadLetter(msgspec.Struct):
    """The header that the engine puts on a message that it moves to a dead-letter queue."""

    queue: str
    id: int
    attempt: int
    sent_at: Annotated[datetime, msgspec.Meta(tz=True)]


class _Source(NamedTuple):
    database: Database
    role: Role
    queue: str
    timeout: int | None
    attempt: str | None


class _Taken(NamedTuple):
    prefix: str
    deliveries: list[_Delivery]
    usual_wait: int


async def _take(source: _Source, counts: list[int]) -> list[_Taken | None]:
    """Each request's messages, or None for one that others' large messages have crowded out."""
    request = {"count": sum(counts), "timeout": source.timeout, "attempt": source.attempt}
    if sum(counts) > _MOST_MESSAGES:
        request["max_bytes"] = _SHARED_BYTES
    prefix, deliveries, wait, size = await source.database.call(
        source.role, "receive", source.queue, request, reply=tuple[str, list[_Delivery], int, int]
    )
    rest = iter(deliveries)
    shares = [list(islice(rest, count)) for count in counts]
    cut = size > _SHARED_BYTES // 2
    return [_Taken(prefix, share, wait) if share or not cut else None for share in shares]


async def _cut_short(source: _Source, requests: list[None]) -> list[bool]:
    return [await source.database.cut_short(source.role, source.queue)] * len(requests)


async def _poll(context: Context, source: _Source, count: int, wait: int | None) -> _Taken:
    started = monotonic()
    hung_up = asyncio.ensure_future(context.next_event())
    try:
        while True:
            if is_fifo(source.queue):  # a group's run must not be shared out between clients
                [taken] = await _take(source, [count])
            else:
                taken = await context.database.combine(_take, source, count, count)
            if taken is None:
                continue
            if taken.deliveries:
                break
            deadline = started + (taken.usual_wait if wait is None else wait)
            left = deadline - monotonic()
            if left > 0:
                again = await context.waiting.wait(context.role, source.queue, left, hung_up)
            else:
                again = monotonic() < started + _MOMENT and not hung_up.done()
                again = again and await context.database.combine(_cut_short, source, None, 1)
            if not again:
                return taken
        if hung_up.done():
            held = [{"id": each.id, "receipt": each.receipt} for each in taken.deliveries]
            await context.call("release", source.queue, {"attempt": source.attempt, "held": held})
        return taken
    finally:
        hung_up.cancel()


def _dead_letter(headers: dict[str, str]) -> _DeadLetter | None:
    with suppress(KeyError, msgspec.DecodeError, RecursionError):
        letter = msgspec.json.decode(headers[contents.DEAD_LETTER_HEADER], type=_DeadLetter)
        del headers[contents.DEAD_LETTER_HEADER]
        return letter
    return None


def _system_attributes(
    context: Context,
    queue: str,
    delivery: _Delivery,
    headers: dict[str, str],
    letter: _DeadLetter | None,
) -> dict[str, str]:
    attributes = {
        "SenderId": ACCOUNT,
        "SentTimestamp": str(delivery.sent),
        "ApproximateReceiveCount": str(delivery.attempt + (letter.attempt if letter else 0)),
        "ApproximateFirstReceiveTimestamp": str(delivery.first_received),
    }
    for name in _SYSTEM_HEADERS:
        if name in headers:
            attributes[name.removeprefix("AWS.")] = contents.show_body(headers[name])
    if delivery.key is not None:
        attributes["MessageGroupId"] = contents.carriable(delivery.key)
    if is_fifo(queue):
        attributes["SequenceNumber"] = sending.sequence_number(delivery.id)
    if letter:
        attributes["DeadLetterQueueSourceArn"] = context.arn(contents.carriable(letter.queue))
        if not is_fifo(queue):  # as in SQS, where only a FIFO queue starts it afresh
            attributes["SentTimestamp"] = str(round(letter.sent_at.timestamp() * 1e6) // 1000)
    return attributes


class _Choice:
    """The attributes that a request asks for."""

    def __init__(self, request: shapes.ReceiveMessage) -> None:
        self.system = {
            *(request.attribute_names or ()),
            *(request.message_system_attribute_names or ()),
        }
        self.names = set(request.message_attribute_names or ())
        self._prefixes = tuple(name[:-2] for name in self.names if name.endswith(".*"))

    def includes(self, name: str) -> bool:
        return not self.names.isdisjoint(("All", "*", name)) or name.startswith(self._prefixes)


def _show(
    context: Context, choice: _Choice, queue: str, prefix: str, delivery: _Delivery
) -> Result:
    body = contents.show_body(delivery.body)
    headers = contents.split_headers(delivery.headers) if delivery.headers else {}
    letter = _dead_letter(headers) if headers else None
    message: Result = {
        "MessageId": sending.message_id(delivery.origin, letter.id)
        if letter and delivery.origin
        else sending.message_id(prefix, delivery.id),
        "ReceiptHandle": settling.receipt_handle(delivery.id, delivery.receipt, delivery.seal),
        "MD5OfBody": contents.checksum(body.encode()),
        "Body": body,
    }
    if names := choice.system:
        system = _system_attributes(context, queue, delivery, headers, letter)
        if chosen := {name: system[name] for name in system if "All" in names or name in names}:
            message["Attributes"] = chosen
    if headers and choice.names:
        named = {contents.attribute_name(header): text for header, text in headers.items()}
        attributes = {
            name: value
            for name, document in named.items()
            if choice.includes(name) and (value := contents.load_attribute(name, document))
        }
        if attributes:
            message["MD5OfMessageAttributes"] = contents.attributes_checksum(attributes)
            message["MessageAttributes"] = {
                name: contents.show_attribute(value) for name, value in attributes.items()
            }
    return message


async def receive_message(context: Context, request: shapes.ReceiveMessage) -> Result:
    queue = from_url(request.queue_url)
    check_range("MaxNumberOfMessages", request.max_number_of_messages, 1, _MOST_MESSAGES)
    check_range("VisibilityTimeout", request.visibility_timeout, 0, settling.LONGEST_TIMEOUT)
    check_range("WaitTimeSeconds", request.wait_time_seconds, 0, 20)
    attempt = request.receive_request_attempt_id if is_fifo(queue) else None
    if attempt is not None:
        sending.check_token("ReceiveRequestAttemptId", attempt)
    source = _Source(context.database, context.role, queue, request.visibility_timeout, attempt)
    count = request.max_number_of_messages or 1
    prefix, deliveries, _ = await _poll(context, source, count, request.wait_time_seconds)
    if not deliveries:
        return {}
    if len(deliveries) == count:  # there may be more, and one notification may stand for many
        context.waiting.wake(queue, 2)
    choice = _Choice(request)
    return {"Messages": [_show(context, choice, queue, prefix, each) for each in deliveries]}
