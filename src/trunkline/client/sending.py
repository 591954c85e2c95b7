"""Sending to a queue."""

from collections.abc import Iterable, Sequence
from typing import TypeVar, Unpack

from trunkline import tracing
from trunkline.client import calls
from trunkline.client.base import AsyncBase
from trunkline.client.calls import Headers, codec_of, name_of
from trunkline.models import (
    Queue,
    SendOptions,
    check_options,
)

T = TypeVar("T")


class AsyncSending(AsyncBase):
    async def send(
        self,
        queue: Queue[T] | str,
        body: T,
        *,
        dedupe: str | None = None,
        replace: bool = False,
        **options: Unpack[SendOptions],
    ) -> int:
        """Send a message and return its id. For a duplicate, that is the first message's id."""
        check_options(options, SendOptions)
        name = name_of(queue)
        with tracing.sending("send", name, options):
            sent: int = await self._value(
                "send",
                queue=name,
                body=codec_of(queue).encode(body),
                dedupe=dedupe,
                replace=replace or None,
                **options,
            )
        return sent

    async def send_batch(
        self,
        queue: Queue[T] | str,
        bodies: Iterable[T],
        *,
        headers_each: Sequence[Headers | None] | None = None,
        keys: Sequence[str | None] | None = None,
        dedupes: Sequence[str | None] | None = None,
        **options: Unpack[SendOptions],
    ) -> list[int]:
        """Send up to 10,000 messages, all or none, and return their ids in the same order."""
        check_options(options, SendOptions)
        name, documents = name_of(queue), codec_of(queue).encode_batch(bodies)
        each = {"headers_each": headers_each, "keys": keys, "dedupes": dedupes}
        with tracing.sending("send", name, options, len(documents)):
            ids: list[int] = await self._value(
                "send_batch", calls.IDS, queue=name, bodies=documents, **each, **options
            )
        return ids
