"""Receiving, and waiting for a message."""

from datetime import timedelta
from time import monotonic
from typing import Any, TypeVar

from trunkline.client import calls
from trunkline.client.base import AsyncBase
from trunkline.client.calls import Headers, codec_of, name_of
from trunkline.errors import InvalidArgument
from trunkline.models import (
    Duration,
    Message,
    Origin,
    Queue,
)

T = TypeVar("T")


class AsyncReceiving(AsyncBase):
    async def receive(
        self,
        queue: Queue[T] | str,
        max_messages: int = 1,
        *,
        lease: Duration | None = None,
        wait: Duration = 0,
        per_key: int | None = None,
        interleave: bool = False,
        body_contains: Any = None,
        headers_contain: Headers | None = None,
        consumer: str | None = None,
        max_bytes: int | None = None,
    ) -> list[Message[T]]:
        """Lease up to `max_messages`. If there are none, wait up to `wait` for the first."""
        origin = Origin(name_of(queue), codec_of(queue).decode)
        arguments = {
            "queue": origin.queue,
            "max_messages": calls.NULL if max_messages is None else max_messages,
            "lease": lease,
            "per_key": per_key,
            "interleave": interleave or None,
            "body_contains": body_contains,
            "headers_contain": headers_contain,
            "consumer": consumer,
            "max_bytes": max_bytes,
        }
        call = calls.build(calls.DELIVERY, "receive", arguments)
        if wait and max_messages:
            rows = await self._wait_for(origin.queue, call, calls.seconds("wait", wait))
        else:
            rows = await self._driver.run(*call)
        return [Message(origin, *row) for row in rows]

    async def _wait_for(self, queue: str, call: calls.Call, wait: float) -> list[Any]:
        """Repeat a receive until it has rows. Polls find the sends that no notification reports."""
        if wait < 0:
            raise InvalidArgument(f"wait must be zero or more, got {wait}")
        deadline = monotonic() + wait
        listening = self._driver.listen(calls.CHANNEL)
        if rows := await self._driver.run(*call):
            return rows
        prepare = calls.build(calls.ROWS, "prepare_wait", {"queues": [queue]}, (str, timedelta))
        cut_short = calls.build(calls.VALUE, "cut_short", {"queue": queue})
        pause = calls.FIRST_POLL
        async with listening as listener:
            while not rows and (now := monotonic()) < deadline:
                until = min(deadline, now + pause)
                for _, ready_in in await listener.run(*prepare):
                    # Messages that are locked, filtered or limited also look ready now.
                    if not ready_in and (await listener.run(*cut_short))[0][0]:
                        pause = calls.FIRST_POLL
                    if ready_in or pause == calls.FIRST_POLL:
                        until = min(until, monotonic() + ready_in.total_seconds())
                while (left := until - monotonic()) > 0:
                    if queue in await listener.notifications(left):
                        break
                rows = await listener.run(*call)
                pause = min(2 * pause, calls.LAST_POLL)
        return rows

    async def cut_short(self, queue: calls.AnyQueue) -> bool:
        """Whether the last receive or pop ran out of budget, so that another may find more."""
        return bool(await self._value("cut_short", queue=name_of(queue)))

    async def pop(self, queue: Queue[T] | str, max_messages: int = 1) -> list[Message[T]]:
        """Remove up to `max_messages` and return them. There is nothing to ack."""
        origin = Origin(name_of(queue), codec_of(queue).decode)
        count = calls.NULL if max_messages is None else max_messages
        rows = await self._rows(calls.DELIVERY, "pop", queue=origin.queue, max_messages=count)
        return [Message(origin, *row) for row in rows]
