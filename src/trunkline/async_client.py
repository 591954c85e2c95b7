"""The client. Each method is one call of the engine's SQL function of the same name."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from time import monotonic
from typing import Any, Literal, Self, TypeVar, Unpack

from trunkline import calls, records, tracing
from trunkline.calls import codec_of, error_text, name_of
from trunkline.codec import UNTYPED
from trunkline.drivers.sources import AsyncSource, driver_for_async
from trunkline.errors import InvalidArgument, LeaseLost
from trunkline.models import (
    Duration,
    Message,
    NewQueueOptions,
    Origin,
    Queue,
    QueueOptions,
    SendOptions,
    check_options,
)

T = TypeVar("T")
R = TypeVar("R", bound=records.Record)
AnyQueue = Queue[Any] | str
Messages = Sequence[Message[Any]]
Right = Literal["produce", "consume", "monitor"]
Headers = Mapping[str, Any]


class AsyncClient:
    """Sends, receives and manages messages, through a DSN, psycopg, asyncpg, SQLAlchemy or Django.

    On a connection or session, calls join its transaction, and the caller commits. Otherwise
    each call commits by itself.
    """

    def __init__(self, source: AsyncSource) -> None:
        self._driver = driver_for_async(source)

    async def close(self) -> None:
        """Close the connections that this client opened. A borrowed one is left as it is."""
        await self._driver.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _rows(self, select: str, function: str, **arguments: Any) -> list[Any]:
        return await self._driver.run(*calls.build(select, function, arguments))

    async def _value(self, function: str, select: str = calls.VALUE, **arguments: Any) -> Any:
        return (await self._driver.run(*calls.build(select, function, arguments)))[0][0]

    async def _records(self, record: type[R], function: str, **arguments: Any) -> list[R]:
        rows = await self._rows(calls.select_record(record), function, **arguments)
        return calls.read_records(record, rows)

    # Queues

    async def create_queue(self, queue: AnyQueue, **options: Unpack[NewQueueOptions]) -> bool:
        """Create a queue if it is missing, and set the options given. True if it is new."""
        check_options(options, NewQueueOptions)
        declared = queue.options if isinstance(queue, Queue) else {}
        arguments = calls.queue_options({**declared, **options})
        return bool(await self._value("create_queue", queue=name_of(queue), **arguments))

    async def configure_queue(self, queue: AnyQueue, **options: Unpack[QueueOptions]) -> None:
        """Set the options given, and leave the rest."""
        check_options(options, QueueOptions)
        await self._value("configure_queue", queue=name_of(queue), **calls.queue_options(options))

    async def list_queues(self) -> list[records.QueueInfo]:
        return await self._records(records.QueueInfo, "list_queues")

    async def describe_queue(self, queue: AnyQueue) -> records.QueueInfo:
        return (await self._records(records.QueueInfo, "list_queues", queue=name_of(queue)))[0]

    async def pause(self, queue: AnyQueue) -> bool:
        """Stop deliveries. False if it was already paused."""
        return bool(await self._value("pause", queue=name_of(queue)))

    async def resume(self, queue: AnyQueue) -> bool:
        """Start deliveries again. False if it was not paused."""
        return bool(await self._value("resume", queue=name_of(queue)))

    async def purge(self, queue: AnyQueue) -> int:
        """Remove every live message, and return how many."""
        return int(await self._value("purge", queue=name_of(queue)))

    async def drop_queue(self, queue: AnyQueue) -> bool:
        """Remove a queue with everything in it. False if there was none."""
        return bool(await self._value("drop_queue", queue=name_of(queue)))

    async def grant(self, queue: AnyQueue, role: str, *rights: Right) -> None:
        """Give a PostgreSQL role the right to produce on, consume or monitor a queue."""
        await self._value("grant", queue=name_of(queue), role=role, rights=",".join(rights))

    async def revoke(self, queue: AnyQueue, role: str, *rights: Right) -> None:
        """Take rights away, by default all."""
        await self._value(
            "revoke", queue=name_of(queue), role=role, rights=",".join(rights) or None
        )

    async def list_grants(self, queue: AnyQueue) -> dict[str, list[Right]]:
        return dict(await self._rows(calls.ROWS, "list_grants", queue=name_of(queue)))

    # Sending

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

    # Receiving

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
        prepare = calls.build(calls.ROWS, "prepare_wait", {"queues": [queue]})
        pause = calls.FIRST_POLL
        async with listening as listener:
            while not rows and (now := monotonic()) < deadline:
                until = min(deadline, now + pause)
                for _, ready_in in await listener.run(*prepare):
                    if ready_in or pause == calls.FIRST_POLL:
                        until = min(until, monotonic() + ready_in.total_seconds())
                while (left := until - monotonic()) > 0:
                    if queue in await listener.notifications(left):
                        break
                rows = await listener.run(*call)
                pause = min(2 * pause, calls.LAST_POLL)
        return rows

    async def pop(self, queue: Queue[T] | str, max_messages: int = 1) -> list[Message[T]]:
        """Remove up to `max_messages` and return them. There is nothing to ack."""
        origin = Origin(name_of(queue), codec_of(queue).decode)
        count = calls.NULL if max_messages is None else max_messages
        rows = await self._rows(calls.DELIVERY, "pop", queue=origin.queue, max_messages=count)
        return [Message(origin, *row) for row in rows]

    # Settling. The single forms raise LeaseLost. The batch forms return the ids that they changed.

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
        await self._settle("retry", message, delay=delay, error=error_text(error))

    async def retry_batch(
        self, messages: Messages, *, delay: Duration | None = None, error: calls.Failure = None
    ) -> list[int]:
        text = error_text(error)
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
        await self._settle("reject", message, error=error_text(error))

    async def reject_batch(self, messages: Messages, *, error: calls.Failure = None) -> list[int]:
        return await self._settle_batch("reject_batch", messages, error=error_text(error))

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

    # Dead letters

    async def dead_letters(
        self,
        queue: AnyQueue,
        *,
        after_id: int = 0,
        max_messages: int = 100,
        error_contains: str | None = None,
    ) -> list[records.DeadLetter]:
        """A page of dead letters, by id."""
        return await self._records(
            records.DeadLetter,
            "dead_letters",
            queue=name_of(queue),
            after_id=after_id,
            max_messages=max_messages,
            error_contains=error_contains,
        )

    async def redrive(
        self,
        queue: AnyQueue,
        ids: Iterable[int] | None = None,
        *,
        error_contains: str | None = None,
    ) -> int:
        """Put dead letters back in their queue, by default all, and return how many."""
        name = name_of(queue)
        return int(await self._value("redrive", queue=name, ids=ids, error_contains=error_contains))

    async def purge_dead_letters(
        self,
        queue: AnyQueue,
        ids: Iterable[int] | None = None,
        *,
        error_contains: str | None = None,
    ) -> int:
        """Delete dead letters, by default all, and return how many."""
        chosen = {"queue": name_of(queue), "ids": ids, "error_contains": error_contains}
        return int(await self._value("purge_dead_letters", calls.VALUE, **chosen))

    # Looking

    async def peek(
        self, queue: AnyQueue, *, after_id: int = 0, max_messages: int = 100
    ) -> list[records.LiveMessage]:
        """A page of live messages in any state, by id. Takes no lease."""
        page = {"after_id": after_id, "max_messages": max_messages}
        return await self._records(records.LiveMessage, "peek", queue=name_of(queue), **page)

    async def stats(self, queue: AnyQueue, *, exact: bool = False) -> records.Stats:
        """Counts by state. Past 10,000 messages they are estimates, unless `exact`."""
        return (await self._records(records.Stats, "stats", queue=name_of(queue), exact=exact))[0]

    async def explain(self, queue: AnyQueue, id: int) -> records.Explanation:
        """Why a message is where it is, and when it runs next."""
        wanted = {"queue": name_of(queue), "id": calls.NULL if id is None else id}
        return (await self._records(records.Explanation, "explain", **wanted))[0]

    # Topics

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
        self, topic: str, body: Any, *, dedupe: str | None = None, **options: Unpack[SendOptions]
    ) -> dict[str, int]:
        """Send a message to every queue that is bound to the topic. Returns its id in each."""
        check_options(options, SendOptions)
        arguments = {"topic": topic, "body": UNTYPED.encode(body), "dedupe": dedupe}
        with tracing.sending("publish", topic, options):
            return dict(await self._rows(calls.ROWS, "publish", **arguments, **options))

    async def publish_batch(
        self,
        topic: str,
        bodies: Iterable[Any],
        *,
        headers_each: Sequence[Headers | None] | None = None,
        keys: Sequence[str | None] | None = None,
        dedupes: Sequence[str | None] | None = None,
        **options: Unpack[SendOptions],
    ) -> dict[str, list[int]]:
        check_options(options, SendOptions)
        select = "select queue, array_agg(id) from {} group by queue"
        documents = UNTYPED.encode_batch(bodies)
        each = {"headers_each": headers_each, "keys": keys, "dedupes": dedupes}
        with tracing.sending("publish", topic, options, len(documents)):
            rows = await self._rows(
                select, "publish_batch", topic=topic, bodies=documents, **each, **options
            )
        return dict(rows)

    # Schedules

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
        return [tick for (tick,) in await self._rows(calls.ROWS, "next_ticks", **asked)]

    # History

    async def archived(
        self,
        queue: AnyQueue,
        *,
        after_id: int = 0,
        max_messages: int = 100,
        since: datetime | None = None,
        until: datetime | None = None,
        up_to_id: int | None = None,
    ) -> list[records.ArchivedMessage]:
        """A page of archived messages, by id. `since` and `until` bound the time of archiving."""
        page = {"after_id": after_id, "max_messages": max_messages, "since": since, "until": until}
        return await self._records(
            records.ArchivedMessage, "archived", queue=name_of(queue), up_to_id=up_to_id, **page
        )

    async def replay(
        self,
        queue: AnyQueue,
        target: AnyQueue | None = None,
        *,
        after_id: int = 0,
        up_to_id: int | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        batch: int = 1000,
    ) -> int:
        """Send a range of the archive again, `batch` messages to a call, and return how many."""
        if batch < 1:
            raise InvalidArgument(f"batch must be 1 or more, got {batch}")
        total, replayed = 0, batch
        while replayed == batch:
            [(until, replayed, after_id)] = await self._rows(
                calls.ROWS,
                "replay",
                queue=name_of(queue),
                target=None if target is None else name_of(target),
                after_id=after_id,
                up_to_id=up_to_id,
                since=since,
                until=until,
                max_messages=batch,
            )
            total += replayed
        return total

    async def upkeep(self, batch: int | None = None) -> list[records.UpkeepTask]:
        """Do one round of upkeep. Empty if another round is running. Workers call it too."""
        return await self._records(records.UpkeepTask, "upkeep", batch=batch)
