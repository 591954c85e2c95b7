"""A transaction that ends with a message's ack."""

from asyncio import sleep
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn

import psycopg
from psycopg import AsyncConnection
from psycopg.pq import Escaping, TransactionStatus

from trunkline.client.drivers import psycopg_common
from trunkline.client.drivers.psycopg import AsyncSession
from trunkline.errors import InvalidArgument
from trunkline.models import Message
from trunkline.worker.connections import AsyncConnections, run_script
from trunkline.worker.fetch.leases import Leases
from trunkline.worker.recovery import TRANSIENT, Backoff, is_pooled
from trunkline.worker.run.outcomes import is_conflict, stale_receipt
from trunkline.worker.transaction.holding import lend, watch

# One round trip for both. An error in the first statement keeps the second from running.
_ACK_AND_COMMIT = b"select trunkline._stale_receipt() where not trunkline.ack(%b, %d, %d); commit"
_STALE_RECEIPT = "TL998"


def _refuse_to_end() -> NoReturn:
    raise InvalidArgument("msg.transaction() commits when its block ends. To roll back, raise.")


class AsyncHandlerConnections(AsyncConnections):
    """Handlers' own connections, apart from the worker's so that they cannot starve it."""

    def __init__(self, leases: Leases, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._leases = leases
        # Whoever takes an entry out frees its slot.
        self.lent: dict[AsyncConnection[Any], Message[Any]] = {}
        # While handlers wait for a slot, a commit begins the next transaction in the same round
        # trip. There are never more of those than waiters, so none stays open unused.
        self._waiters: deque[None] = deque()
        self._begun: deque[AsyncSession] = deque()

    async def _configure(self, connection: AsyncConnection[Any]) -> None:
        """A handler's statements get no timeout."""
        connection.commit = connection.rollback = _refuse_to_end  # type: ignore[method-assign]
        await watch(connection, self._leases)

    @asynccontextmanager
    async def acking(self, message: Message[Any]) -> AsyncIterator[AsyncConnection[Any]]:
        """The ack comes last, so that the row stays free for renewals while the handler works."""
        session = await self._begin(message)
        connection = session.connection
        self.lent[connection] = message
        lend(connection, message)
        committed = False
        try:
            yield connection
            await self._commit(connection, message)
            committed = True
        except BaseException as error:
            message._conflicted = is_conflict(error)
            await self._roll_back(connection)
            self.failed(connection, error)
            raise
        finally:
            if self.lent.pop(connection, None) is None:
                await connection.close()
            else:
                await self._return(session, committed)

    async def _begin(self, message: Message[Any]) -> AsyncSession:
        """A database that is away or full is not the message's fault, so this waits for it."""
        backoff = Backoff("begin a handler's transaction")
        while True:
            try:
                return await self._borrow()
            except TRANSIENT as error:
                if message.lease_lost:
                    raise
                await sleep(backoff.after(error))

    async def _borrow(self) -> AsyncSession:
        """Take a slot, and a session whose transaction has begun."""
        self._waiters.append(None)
        try:
            await self.slots.acquire()
        except BaseException:
            self._waiters.pop()
            if spare := self._spare():
                await spare.connection.close()
            raise
        self._waiters.pop()
        try:
            return self._begun.pop()
        except IndexError:
            pass
        try:
            return await self._take_and_begin()
        except BaseException:
            self.slots.release()
            raise

    async def _take_and_begin(self) -> AsyncSession:
        session = await self._take()
        try:
            await run_script(self, session.connection, b"begin")
        except BaseException as error:
            self.failed(session.connection, error)
            await session.connection.close()
            raise
        return session

    async def _return(self, session: AsyncSession, committed: bool) -> None:
        try:
            if not committed or psycopg_common.is_idle(session.connection):
                await self._give_back(session)
                return
            self._begun.append(session)
            if spare := self._spare():
                try:
                    await self._roll_back(spare.connection)
                finally:
                    await self._give_back(spare)
        finally:
            self.slots.release()

    def _spare(self) -> AsyncSession | None:
        """Take a session whose transaction was begun for a waiter that no longer needs it."""
        with suppress(IndexError):
            if len(self._begun) > len(self._waiters):
                return self._begun.pop()
        return None

    async def _commit(self, connection: AsyncConnection[Any], message: Message[Any]) -> None:
        if psycopg_common.is_idle(connection):
            _refuse_to_end()
        queue = Escaping(connection.pgconn).escape_literal(message.queue.encode())
        acked_before = message._acked
        message._acked = True  # from here on, a failed renewal is no lost lease
        try:
            script = _ACK_AND_COMMIT % (queue, message.id, message.receipt)
            if self._waiters and not is_pooled(connection):  # a pooler has other clients to serve
                script += b"; begin"
            await run_script(self, connection, script)
        except BaseException as error:
            message._acked = acked_before
            if isinstance(error, psycopg.Error) and error.sqlstate == _STALE_RECEIPT:
                raise stale_receipt(message) from None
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
