"""A transaction that ends with a message's ack."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from psycopg import AsyncConnection

from trunkline import calls
from trunkline.drivers.psycopg_async import AsyncOwnConnections
from trunkline.errors import LeaseLost
from trunkline.models import Message


@asynccontextmanager
async def acking(
    connections: AsyncOwnConnections, message: Message[Any]
) -> AsyncIterator[AsyncConnection[Any]]:
    """The ack comes last, so that the row stays free for renewals while the handler works."""
    receipt = {"queue": message.queue, "id": message.id, "receipt": message.receipt}
    acked_before = message._acked
    try:
        async with (
            connections.slots,
            connections.session() as session,
            session.connection.transaction(),
        ):
            yield session.connection
            message._acked = True  # from here on, a failed renewal is no lost lease
            if await session.run(*calls.build(calls.VALUE, "ack", receipt)) != [(True,)]:
                raise LeaseLost(
                    f"{message!r} was already acknowledged, or received again. "
                    "This transaction is rolled back."
                )
    except BaseException:
        message._acked = acked_before
        raise
