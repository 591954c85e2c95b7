"""Settling. The single forms raise LeaseLost. The batch forms return the ids that they changed."""

from collections.abc import Iterable
from typing import Any

from trunkline.client import calls
from trunkline.client.base import AsyncBase
from trunkline.client.calls import AnyQueue, Messages, error_text, name_of
from trunkline.errors import LeaseLost
from trunkline.models import (
    Duration,
    Message,
)


class AsyncSettling(AsyncBase):
    async def _settle(self, function: str, message: Message[Any], **arguments: Any) -> None:
        queue = message._origin.queue
        receipt = message.receipt or calls.refuse_popped(message)
        if not await self._value(
            function, queue=queue, id=message.id, receipt=receipt, **arguments
        ):
            raise LeaseLost(f"the receipt for message {message.id} of {queue!r} is stale")

    async def _settle_batch(self, function: str, messages: Messages, **arguments: Any) -> list[int]:
        changed: list[int] = []
        for queue, group in calls.by_queue(messages).items():
            ids = [message.id for message in group]
            receipts = [message.receipt or calls.refuse_popped(message) for message in group]
            changed += await self._value(
                function, calls.IDS, queue=queue, ids=ids, receipts=receipts, **arguments
            )
        return changed

    async def ack(self, message: Message[Any], *, archive: bool | None = None) -> None:
        """Remove a message whose work is done. `archive` overrides the queue's option."""
        # Marked first, because a worker's next renewal may come before the answer does.
        before, message._maybe_acked = message._maybe_acked, True
        try:
            await self._settle("ack", message, archive=archive)
        except LeaseLost:
            message._maybe_acked = before
            raise

    async def ack_batch(self, messages: Messages, *, archive: bool | None = None) -> list[int]:
        messages = list(messages)
        for message in messages:
            message._maybe_acked = True
        return await self._settle_batch("ack_batch", messages, archive=archive)

    async def retry(
        self, message: Message[Any], *, delay: Duration | None = None, error: calls.Failure = None
    ) -> None:
        """Record a failed attempt. The message returns after `delay`, by default the backoff."""
        await self._settle("retry", message, delay=delay, error=error_text(error, [message]))

    async def retry_batch(
        self, messages: Messages, *, delay: Duration | None = None, error: calls.Failure = None
    ) -> list[int]:
        messages = list(messages)
        text = error_text(error, messages)
        return await self._settle_batch("retry_batch", messages, delay=delay, error=text)

    async def extend(self, message: Message[Any], *, lease: Duration | None = None) -> None:
        """Make the lease end `lease` from now, by default the queue's."""
        await self._settle("extend", message, lease=lease)

    async def extend_batch(self, messages: Messages, *, lease: Duration | None = None) -> list[int]:
        return await self._settle_batch("extend_batch", messages, lease=lease)

    async def release(self, message: Message[Any], *, delay: Duration | None = None) -> None:
        """Give a message back, and its attempt with it."""
        await self._settle("release", message, delay=delay)

    async def release_batch(
        self, messages: Messages, *, delay: Duration | None = None
    ) -> list[int]:
        return await self._settle_batch("release_batch", messages, delay=delay)

    async def reject(self, message: Message[Any], *, error: calls.Failure = None) -> None:
        """Make a message a dead letter at once."""
        await self._settle("reject", message, error=error_text(error, [message]))

    async def reject_batch(self, messages: Messages, *, error: calls.Failure = None) -> list[int]:
        messages = list(messages)
        return await self._settle_batch("reject_batch", messages, error=error_text(error, messages))

    async def cancel(self, queue: AnyQueue, id: int, *, archive: bool = False) -> bool:
        """Remove a message by its id, leased or not. False if it was not live."""
        return bool(await self.cancel_batch(queue, [id], archive=archive))

    async def cancel_batch(
        self, queue: AnyQueue, ids: Iterable[int], *, archive: bool = False
    ) -> list[int]:
        name = name_of(queue)
        return list(
            await self._value("cancel_batch", calls.IDS, queue=name, ids=ids, archive=archive)
        )
