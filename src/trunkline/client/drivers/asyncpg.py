"""Run statements on a caller's asyncpg connection or pool."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any
from weakref import WeakSet

import asyncpg
from asyncpg.pool import PoolConnectionProxy

from trunkline.client.drivers import Statement, portable, version
from trunkline.client.drivers.base import AsyncListener
from trunkline.client.drivers.refusals import refusal, waiting_in_transaction

_checked: WeakSet[object] = WeakSet()


class BorrowedConnection:
    """A caller's connection. It is never committed, closed or retried."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        fetch = self._connection.fetch
        # A pool wraps the same connection in a new proxy each time.
        inner = getattr(self._connection, "_con", self._connection)
        if inner not in _checked:
            for query in version.QUERIES:
                version.check(await fetch(query, record_class=asyncpg.Record))
            _checked.add(inner)
        try:
            sql, parameters = portable.call(statement, values, numbered=True)
            rows: list[Any] = await fetch(sql, *parameters, record_class=asyncpg.Record)
        except (asyncpg.PostgresError, UnicodeError) as error:
            if refused := refusal(error):
                raise refused from error
            raise
        return rows

    def listen(self, channel: str) -> AbstractAsyncContextManager[AsyncListener]:
        if self._connection.is_in_transaction():
            raise waiting_in_transaction()
        return _listening(self._connection, channel)

    async def close(self) -> None:
        """The connection is the caller's to close."""


class _Listener(BorrowedConnection):
    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._payloads: asyncio.Queue[str] = asyncio.Queue()

    def on_notification(self, _connection: object, _pid: int, _channel: str, payload: str) -> None:
        self._payloads.put_nowait(payload)

    async def notifications(self, timeout: float | None) -> list[str]:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return [await self._payloads.get()]
        return []


@asynccontextmanager
async def _listening(connection: Any, channel: str) -> AsyncIterator[AsyncListener]:
    listener = _Listener(connection)
    # A pooler answers with a process id of its own. Its server connection would go on listening.
    if await connection.fetchval("select pg_backend_pid()") != connection.get_server_pid():
        yield listener
        return
    await connection.add_listener(channel, listener.on_notification)
    try:
        yield listener
    finally:
        await connection.remove_listener(channel, listener.on_notification)


class BorrowedPool:
    """A caller's pool. Each statement is its own transaction."""

    def __init__(self, pool: "asyncpg.Pool[Any]") -> None:
        self._pool = pool

    async def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        async with self._pool.acquire() as connection:
            return await BorrowedConnection(connection).run(statement, values)

    @asynccontextmanager
    async def listen(self, channel: str) -> AsyncIterator[AsyncListener]:
        async with self._pool.acquire() as connection, _listening(connection, channel) as listener:
            yield listener

    async def close(self) -> None:
        """The pool is the caller's to close."""


DRIVERS = {
    asyncpg.Connection: BorrowedConnection,
    PoolConnectionProxy: BorrowedConnection,
    asyncpg.Pool: BorrowedPool,
}
