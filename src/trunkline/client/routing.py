"""Topics and schedules."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, TypeVar, Unpack

from trunkline import records, tracing
from trunkline.client import calls
from trunkline.client.base import AsyncBase
from trunkline.client.calls import AnyQueue, Headers, codec_of, name_of
from trunkline.codec import UNTYPED
from trunkline.models import (
    Duration,
    Queue,
    SendOptions,
    check_options,
)

T = TypeVar("T")


class AsyncRouting(AsyncBase):
    async def bind(self, queue: AnyQueue, pattern: str) -> bool:
        """Have a queue receive the topics that match. False if it already did."""
        return bool(await self._value("bind", queue=name_of(queue), pattern=pattern))

    async def unbind(self, queue: AnyQueue, pattern: str) -> bool:
        return bool(await self._value("unbind", queue=name_of(queue), pattern=pattern))

    async def list_bindings(
        self, queue: AnyQueue | None = None, *, topic: str | None = None
    ) -> list[records.Binding]:
        """All bindings, or those of one queue, or those that a topic matches."""
        name = None if queue is None else name_of(queue)
        return await self._records(records.Binding, "list_bindings", queue=name, topic=topic)

    async def publish(
        self,
        topic: str,
        body: Any,
        *,
        dedupe: str | None = None,
        allow_unbound: bool = False,
        **options: Unpack[SendOptions],
    ) -> dict[str, int]:
        """Send a message to every queue that is bound to the topic. Returns its id in each.

        If there is none, this raises NoQueueBound, unless `allow_unbound`.
        """
        check_options(options, SendOptions)
        to = {"topic": topic, "allow_unbound": allow_unbound or None}
        what = {"body": UNTYPED.encode(body), "dedupe": dedupe}
        with tracing.sending("publish", topic, options):
            return dict(await self._rows(calls.ROWS, "publish", **to, **what, **options))

    async def publish_batch(
        self,
        topic: str,
        bodies: Iterable[Any],
        *,
        headers_each: Sequence[Headers | None] | None = None,
        keys: Sequence[str | None] | None = None,
        dedupes: Sequence[str | None] | None = None,
        allow_unbound: bool = False,
        **options: Unpack[SendOptions],
    ) -> dict[str, list[int]]:
        check_options(options, SendOptions)
        select = "select queue, array_agg(id) from {} group by queue"
        to = {"topic": topic, "allow_unbound": allow_unbound or None}
        documents = UNTYPED.encode_batch(bodies)
        each = {"headers_each": headers_each, "keys": keys, "dedupes": dedupes}
        with tracing.sending("publish", topic, options, len(documents)):
            rows = await self._rows(
                select, "publish_batch", bodies=documents, **to, **each, **options
            )
        return dict(rows)

    async def schedule(
        self,
        name: str,
        queue: Queue[T] | str,
        cron: str,
        body: T,
        *,
        time_zone: str = "UTC",
        missed: records.Missed = "latest",
        headers: Headers | None = None,
        key: str | None = None,
        priority: int = 0,
        ttl: Duration | None = None,
    ) -> bool:
        """Send `body` at each tick of `cron`. Safe to repeat. True if the name is new."""
        when = {"name": name, "cron": cron, "time_zone": time_zone, "missed": missed}
        what = {"queue": name_of(queue), "body": codec_of(queue).encode(body), "headers": headers}
        how = {"key": key, "priority": priority, "ttl": ttl}
        return bool(await self._value("schedule", calls.VALUE, **when, **what, **how))

    async def unschedule(self, name: str) -> bool:
        return bool(await self._value("unschedule", name=name))

    async def list_schedules(self, queue: AnyQueue | None = None) -> list[records.Schedule]:
        name = None if queue is None else name_of(queue)
        return await self._records(records.Schedule, "list_schedules", queue=name)

    async def next_ticks(
        self, cron: str, *, time_zone: str = "UTC", count: int = 5, after: datetime | None = None
    ) -> list[datetime]:
        """When an expression would tick, from now or later than `after`."""
        asked = {"cron": cron, "time_zone": time_zone, "count": count, "after": after}
        return [tick for (tick,) in await self._typed_rows((datetime,), "next_ticks", **asked)]
