"""Making, changing and removing queues, and the rights on them."""

from typing import Literal, Unpack

from trunkline import records
from trunkline.client import calls
from trunkline.client.base import AsyncBase
from trunkline.client.calls import AnyQueue, name_of
from trunkline.models import (
    NewQueueOptions,
    Queue,
    QueueOptions,
    check_options,
)

Right = Literal["produce", "consume", "monitor"]


class AsyncQueues(AsyncBase):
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
