"""Run statements through SQLAlchemy's asyncio layer, which wraps its sync objects."""

from collections.abc import Sequence
from typing import Any, NoReturn

from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession, async_scoped_session

from trunkline.client.drivers import Statement
from trunkline.client.drivers.base import AsyncPolling
from trunkline.client.drivers.refusals import waiting_in_transaction
from trunkline.client.drivers.sqlalchemy_sync import run_alone, run_joined


class AsyncJoined:
    """A caller's connection or session. It is never flushed, committed, closed or retried."""

    def __init__(self, source: AsyncConnection | AsyncSession | async_scoped_session[Any]) -> None:
        self._source = source

    async def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        source = self._source() if isinstance(self._source, async_scoped_session) else self._source
        return await source.run_sync(run_joined, statement, values)

    def listen(self, channel: str) -> NoReturn:
        raise waiting_in_transaction()

    async def close(self) -> None:
        """The connection is the caller's to close."""


class AsyncBorrowedEngine(AsyncPolling):
    """A caller's engine. Each statement is its own transaction."""

    def __init__(self, engine: AsyncEngine) -> None:
        self._engine = engine

    async def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        async with self._engine.connect() as connection:
            return await connection.run_sync(run_alone, statement, values)


DRIVERS = {
    AsyncConnection: AsyncJoined,
    AsyncSession: AsyncJoined,
    async_scoped_session: AsyncJoined,
    AsyncEngine: AsyncBorrowedEngine,
}
