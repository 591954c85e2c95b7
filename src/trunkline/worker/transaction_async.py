"""A transaction that ends with a message's ack."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn

import psycopg
from psycopg import AsyncConnection
from psycopg.pq import Escaping, TransactionStatus

from trunkline.drivers import psycopg_common
from trunkline.errors import InvalidArgument, LeaseLost
from trunkline.models import Message
from trunkline.worker.connections_async import AsyncConnections, run_script

# One round trip for both. An error in the first statement keeps the second from running.
_ACK_AND_COMMIT = b"select trunkline._ack_or_fail(%b, %d, %d); commit"
_STALE_RECEIPT = "TL998"


def _refuse_to_end() -> NoReturn:
    raise InvalidArgument("msg.transaction() commits when its block ends. To roll back, raise.")


class AsyncHandlerConnections(AsyncConnections):
    """Handlers' own connections, apart from the worker's so that they cannot starve it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Whoever takes an entry out frees its slot.
        self.lent: dict[AsyncConnection[Any], Message[Any]] = {}

    async def _configure(self, connection: AsyncConnection[Any]) -> None:
        """A handler's statements get no timeout."""
        connection.commit = connection.rollback = _refuse_to_end  # type: ignore[method-assign]

    @asynccontextmanager
    async def acking(self, message: Message[Any]) -> AsyncIterator[AsyncConnection[Any]]:
        """The ack comes last, so that the row stays free for renewals while the handler works."""
        await self.slots.acquire()
        try:
            session = await self._take()
        except BaseException:
            self.slots.release()
            raise
        connection = session.connection
        self.lent[connection] = message
        try:
            await run_script(self, connection, b"begin")
            yield connection
            await self._commit(connection, message)
        except BaseException as error:
            await self._roll_back(connection)
            self.failed(connection, error)
            raise
        finally:
            if self.lent.pop(connection, None) is None:
                await connection.close()
            else:
                await self._give_back(session)
                self.slots.release()

    async def _commit(self, connection: AsyncConnection[Any], message: Message[Any]) -> None:
        if psycopg_common.is_idle(connection):
            _refuse_to_end()
        queue = Escaping(connection.pgconn).escape_literal(message.queue.encode())
        acked_before = message._acked
        message._acked = True  # from here on, a failed renewal is no lost lease
        try:
            script = _ACK_AND_COMMIT % (queue, message.id, message.receipt)
            await run_script(self, connection, script)
        except BaseException as error:
            message._acked = acked_before
            if isinstance(error, psycopg.Error) and error.sqlstate == _STALE_RECEIPT:
                raise LeaseLost(
                    f"{message!r} was already settled, or received again. "
                    "This transaction is rolled back."
                ) from None
            raise

    async def _roll_back(self, connection: AsyncConnection[Any]) -> None:
        """A connection on which this fails is not used again."""
        if connection.pgconn.transaction_status == TransactionStatus.ACTIVE:
            return
        self.deadlines.expect(connection, self.timeout)
        try:
            with suppress(psycopg.Error):
                await AsyncConnection.rollback(connection)
        finally:
            self.deadlines.answered(connection)
