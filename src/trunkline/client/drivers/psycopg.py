"""Run statements through psycopg: on a caller's connection or pool, or on our own connections."""

import os
from asyncio import Semaphore
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg import AsyncConnection, AsyncRawCursor, sql
from psycopg.rows import tuple_row
from psycopg_pool import AsyncConnectionPool

from trunkline.client.drivers import Statement, psycopg_common, version
from trunkline.client.drivers.base import AsyncDriver as AsyncDriver
from trunkline.client.drivers.libpq import Command, ReadCommittedCommand
from trunkline.client.drivers.poolers import can_listen, may_be_pooled
from trunkline.client.drivers.refusals import waiting_in_transaction
from trunkline.client.drivers.runtimes import AsyncSlots, connection_class_for_async

# For each connection that has made the handshake, whether it may lead to a pooler.
_pooled: WeakKeyDictionary[AsyncConnection[Any], bool] = WeakKeyDictionary()
_serials = count()


class AsyncSession:
    """Runs statements, one at a time, on a connection of our own."""

    def __init__(self, connection: AsyncConnection[Any]) -> None:
        self.connection = connection
        self._commands: dict[Statement, Command] = {}
        self._kind: type[Command] | None = None

    async def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        try:
            command = self._commands.get(statement) or await self._command(statement)
            return await self.connection.wait(command.run(values))
        except (psycopg.Error, UnicodeError) as error:
            psycopg_common.raise_translated(error)

    async def _command(self, statement: Statement) -> Command:
        if (pooled := _pooled.get(self.connection)) is None:
            pooled = await self._shake_hands()
        self._kind = self._kind or await self._read_committed(pooled)
        command = self._kind(self.connection, statement)
        if not pooled:  # there, a statement's name may stand for another client's statement
            await self.connection.wait(command.prepare(b"trunkline_%d" % next(_serials)))
        self._commands[statement] = command
        return command

    async def _read_committed(self, pooled: bool) -> type[Command]:
        """Under a stricter default, calls would fail each other and handlers' transactions."""
        cursor = AsyncRawCursor(self.connection, row_factory=tuple_row)
        if not pooled:
            await cursor.execute(
                "set default_transaction_isolation = 'read committed'", prepare=False
            )
            return Command
        await cursor.execute("show default_transaction_isolation", prepare=False)
        return Command if await cursor.fetchone() == ("read committed",) else ReadCommittedCommand

    async def _shake_hands(self) -> bool:
        cursor = AsyncRawCursor(self.connection, row_factory=tuple_row)
        for query in version.QUERIES:
            await cursor.execute(query, prepare=False)
            version.check(await cursor.fetchall())
        pooled = _pooled[self.connection] = await may_be_pooled(self.connection)
        return pooled

    async def notifications(self, timeout: float | None) -> list[str]:
        """Wait for notifications, and return their payloads."""
        arrived = self.connection.notifies(timeout=timeout, stop_after=1)
        return [notification.payload async for notification in arrived]

    @asynccontextmanager
    async def waiting(self, channel: str) -> AsyncIterator["AsyncSession"]:
        """Listens, but not through a pooler, whose server connection would go on listening."""
        hears = _pooled.get(self.connection) is False or await can_listen(self.connection)
        async with self.listening(channel) if hears else nullcontext():
            yield self

    @asynccontextmanager
    async def listening(self, channel: str) -> AsyncIterator["AsyncSession"]:
        name = sql.Identifier(channel)
        await self.connection.execute(sql.SQL("listen {}").format(name), prepare=False)
        try:
            yield self
        finally:
            if psycopg_common.is_idle(self.connection):
                with suppress(psycopg.OperationalError):
                    await self.connection.execute(
                        sql.SQL("unlisten {}").format(name), prepare=False
                    )


class AsyncOwnConnections:
    """Connections to a DSN, opened as they are needed. Each statement is its own transaction.

    psycopg's pool would report a wrong password as a timeout, and keeps background tasks that
    every client would then have to close.
    """

    def __init__(self, dsn: str, limit: int = 10, **parameters: Any) -> None:
        psycopg_common.check_dsn(dsn)
        self._dsn = dsn
        self._parameters = parameters
        self._slots = AsyncSlots(limit)
        self._idle: list[AsyncSession] = []
        self._pid = os.getpid()

    @property
    def slots(self) -> Semaphore:
        return self._slots.current()

    async def _take(self) -> AsyncSession:
        if self._pid != os.getpid():  # after a fork, the sockets are the parent's
            self._idle, self._pid = [], os.getpid()
        while True:
            try:
                session = self._idle.pop()
            except IndexError:
                return await self._start(await self._connect())
            if psycopg_common.is_alive(session.connection):
                return session
            await session.connection.close()

    async def _connect(self) -> AsyncConnection[Any]:
        return await connection_class_for_async().connect(
            self._dsn,
            autocommit=True,
            prepare_threshold=None,
            client_encoding="utf8",
            fallback_application_name="trunkline",
            **self._parameters,
        )

    async def _start(self, connection: AsyncConnection[Any]) -> AsyncSession:
        if not await may_be_pooled(connection):
            connection.prepare_threshold = 1
        return AsyncSession(connection)

    async def _give_back(self, session: AsyncSession) -> None:
        if psycopg_common.is_idle(session.connection):
            self._idle.append(session)
        else:
            await session.connection.close()

    @asynccontextmanager
    async def session(self) -> AsyncIterator[AsyncSession]:
        """A session for the caller alone. It does not count towards the limit."""
        session = await self._take()
        try:
            yield session
        finally:
            await self._give_back(session)

    async def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        async with self.slots:
            session = await self._take()
            try:
                for _ in range(20):
                    try:
                        return await session.run(statement, values)
                    except psycopg_common.RETRYABLE:
                        continue
                return await session.run(statement, values)
            finally:
                await self._give_back(session)

    @asynccontextmanager
    async def listen(self, channel: str) -> AsyncIterator[AsyncSession]:
        async with self.session() as session, session.waiting(channel):
            yield session

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        if self._pid == os.getpid():
            for session in idle:
                await session.connection.close()


class AsyncBorrowedConnection(AsyncSession):
    """A caller's connection. It is never committed, closed or retried."""

    def __init__(self, connection: AsyncConnection[Any]) -> None:
        self.connection = connection
        self._cursors: dict[Statement, AsyncRawCursor[Any]] = {}

    async def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        """Through a cursor, which begins the caller's transaction and takes the caller's turn."""
        if (pooled := _pooled.get(self.connection)) is None:
            pooled = await self._shake_hands()
        # A cursor that runs the same statement again keeps its adapters. Taking it out of the
        # dictionary meanwhile keeps concurrent callers apart.
        cursor = self._cursors.pop(statement, None) or self._cursor(statement)
        try:
            await cursor.execute(
                statement.sql,
                psycopg_common.adapt(statement, values),
                binary=True,
                prepare=False if pooled else None,
            )
            rows = await cursor.fetchall()
        except (psycopg.Error, UnicodeError) as error:
            psycopg_common.raise_translated(error)
        if len(rows) < 100:  # a kept cursor keeps its result in memory
            self._cursors[statement] = cursor
        return rows

    def _cursor(self, statement: Statement) -> AsyncRawCursor[Any]:
        cursor = AsyncRawCursor(self.connection, row_factory=tuple_row)
        psycopg_common.add_adapters(cursor, statement)
        return cursor

    def listen(self, channel: str) -> AbstractAsyncContextManager[AsyncSession]:
        if not (self.connection.autocommit and psycopg_common.is_idle(self.connection)):
            raise waiting_in_transaction()
        return self._listen_beside(channel)

    @asynccontextmanager
    async def _listen_beside(self, channel: str) -> AsyncIterator[AsyncSession]:
        """Listens on a second connection, so that the caller's notifications stay the caller's."""
        info = self.connection.info
        own = AsyncOwnConnections(info.dsn, password=info.password)
        try:
            async with own.listen(channel) as session:
                session.run = self.run  # type: ignore[method-assign]  # with the caller's role
                yield session
        finally:
            await own.close()

    async def close(self) -> None:
        self._cursors.clear()


class AsyncBorrowedPool:
    """A caller's pool. Each statement is its own transaction."""

    def __init__(self, pool: AsyncConnectionPool[Any]) -> None:
        self._pool = pool

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[AsyncSession]:
        async with self._pool.connection() as connection:
            autocommit = connection.autocommit
            await connection.set_autocommit(True)
            try:
                yield AsyncBorrowedConnection(connection)
            finally:
                if psycopg_common.is_idle(connection):
                    await connection.set_autocommit(autocommit)
                else:
                    await connection.close()

    async def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        async with self._session() as session:
            return await session.run(statement, values)

    @asynccontextmanager
    async def listen(self, channel: str) -> AsyncIterator[AsyncSession]:
        async with self._session() as session, session.waiting(channel):
            yield session

    async def close(self) -> None:
        """The pool is the caller's to close."""


DRIVERS: dict[type, Callable[[Any], AsyncDriver]] = {
    str: AsyncOwnConnections,
    AsyncConnection: AsyncBorrowedConnection,
    AsyncConnectionPool: AsyncBorrowedPool,
}
