# Generated from worker/transaction_async.py by tools/generate_sync.py. Edit that file.
"""A transaction that ends with a message's ack."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from psycopg import Connection

from trunkline import calls
from trunkline.drivers.psycopg_sync import OwnConnections
from trunkline.errors import LeaseLost
from trunkline.models import Message


@contextmanager
def acking(connections: OwnConnections, message: Message[Any]) -> Iterator[Connection[Any]]:
    """The ack comes last, so that the row stays free for renewals while the handler works."""
    receipt = {"queue": message.queue, "id": message.id, "receipt": message.receipt}
    acked_before = message._acked
    try:
        with (
            connections.slots,
            connections.session() as session,
            session.connection.transaction(),
        ):
            yield session.connection
            message._acked = True  # from here on, a failed renewal is no lost lease
            if session.run(*calls.build(calls.VALUE, "ack", receipt)) != [(True,)]:
                raise LeaseLost(
                    f"{message!r} was already acknowledged, or received again. "
                    "This transaction is rolled back."
                )
    except BaseException:
        message._acked = acked_before
        raise
