"""Keeping consumers in step with their queues' options in the database."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Protocol

from trunkline.client import calls
from trunkline.client.drivers import Statement
from trunkline.models import Queue
from trunkline.records import QueueInfo
from trunkline.worker.connections import AsyncConnections
from trunkline.worker.registration import Registration
from trunkline.worker.run.outcomes import logger

_OPTIONS = Statement(
    "select q.* from trunkline.heartbeat($1::text, $2::text[], $3::bigint[]::integer[]) "
    "with ordinality u (name, n), "
    f"lateral ({calls.select_record(QueueInfo).format('trunkline.list_queues(u.name)')}) q "
    "order by u.n",
    ("text", "text[]", "bigint[]"),
)


class Member(Protocol):
    queue: str
    registration: Registration

    def configure(self, info: QueueInfo) -> None: ...


async def read_options(
    connections: AsyncConnections, worker: str, consumers: Sequence[Member]
) -> None:
    """The same statement is the worker's heartbeat."""
    queues, slots = [c.queue for c in consumers], [c.registration.concurrency for c in consumers]
    rows = await connections.run(_OPTIONS, [worker, queues, slots])
    for consumer, row in zip(consumers, rows, strict=True):
        consumer.configure(QueueInfo(*row))


def warn_of_differences(queue: Queue[Any] | str, info: QueueInfo, reports_dead: bool) -> None:
    if reports_dead and info.dead_letter_queue is not None:
        logger.warning(
            "The dead letters of %r go to queue %r, so on_dead_letter does not see them.",
            *(info.name, info.dead_letter_queue),
        )
    declared = calls.queue_options(queue.options) if isinstance(queue, Queue) else {}
    for name, value in declared.items():
        wanted, actual = _plain(value), _plain(getattr(info, name))
        if wanted != actual:
            logger.warning(
                "Queue %r is declared with %s=%r, but the database has %r, which applies. "
                "create_queue() sets the declared options.",
                *(info.name, name, wanted, actual),
            )


def _plain(value: object) -> object:
    """A value that compares equal whether it was given in Python or read from the database."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, float):
        return round(value, 6)
    return None if value is calls.NULL else value
