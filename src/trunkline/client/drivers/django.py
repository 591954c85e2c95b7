"""Run statements through Django's connections, so that `atomic()` and its wrappers apply."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any
from weakref import WeakSet

from asgiref.sync import sync_to_async
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connection, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from trunkline._sync.client.drivers.base import Listener, Polling
from trunkline.client.drivers import Statement, portable, version
from trunkline.client.drivers.base import AsyncListener, AsyncPolling
from trunkline.client.drivers.refusals import not_postgresql, refusal, waiting_in_transaction

_checked: WeakSet[object] = WeakSet()


def _run(database: BaseDatabaseWrapper, statement: Statement, values: Sequence[Any]) -> list[Any]:
    if database.vendor != "postgresql":
        raise not_postgresql(database.vendor)
    try:
        with database.cursor() as cursor:
            if database.connection not in _checked:
                for query in version.QUERIES:
                    cursor.execute(query)
                    version.check(cursor.fetchall())
                _checked.add(database.connection)
            cursor.execute(*portable.call(statement, values, numbered=False))
            return portable.read(statement, cursor.fetchall())
    except DatabaseError as error:
        # As the ORM does. Else a caller who catches this would leave `atomic()` as if it committed.
        if database.in_atomic_block:
            database.set_rollback(True)
        if refused := refusal(error.__cause__):
            raise refused from error
        raise


class Borrowed(Polling):
    """One of Django's connections. `django.db.connection` stands for the calling thread's."""

    def __init__(self, source: BaseDatabaseWrapper) -> None:
        self._source = source

    def _database(self) -> BaseDatabaseWrapper:
        return connections[DEFAULT_DB_ALIAS] if self._source is connection else self._source

    def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        return _run(self._database(), statement, values)

    def listen(self, channel: str) -> AbstractContextManager[Listener]:
        if not self._database().get_autocommit():
            raise waiting_in_transaction()
        return super().listen(channel)


class AsyncBorrowed(AsyncPolling):
    """Runs where the async ORM does: in the request's sync thread, on that thread's connection."""

    def __init__(self, source: BaseDatabaseWrapper) -> None:
        self._alias = source.alias

    async def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        return await sync_to_async(lambda: _run(connections[self._alias], statement, values))()

    @asynccontextmanager
    async def listen(self, channel: str) -> AsyncIterator[AsyncListener]:
        if not await sync_to_async(lambda: connections[self._alias].get_autocommit())():
            raise waiting_in_transaction()
        yield self


_SOURCES = (BaseDatabaseWrapper, type(connection))
DRIVERS = dict.fromkeys(_SOURCES, Borrowed)
ASYNC_DRIVERS = dict.fromkeys(_SOURCES, AsyncBorrowed)
