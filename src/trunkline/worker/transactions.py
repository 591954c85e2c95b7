"""`Message.transaction()`, for async and sync handlers."""

from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any

from psycopg import AsyncConnection, Connection

from trunkline.drivers.psycopg_async import AsyncOwnConnections
from trunkline.drivers.psycopg_sync import OwnConnections
from trunkline.models import Message
from trunkline.worker import transaction_async, transaction_sync


class Transactions:
    """Handlers' own connections, apart from the worker's so that they cannot starve it."""

    def __init__(self, dsn: str, limit: int) -> None:
        self.for_tasks = AsyncOwnConnections(dsn, limit)
        self.for_threads = OwnConnections(dsn, limit)

    def begin(self, message: Message[Any]) -> "MessageTransaction":
        return MessageTransaction(self, message)

    async def close(self) -> None:
        await self.for_tasks.close()
        self.for_threads.close()


class MessageTransaction:
    _in_task: AbstractAsyncContextManager[AsyncConnection[Any]]
    _in_thread: AbstractContextManager[Connection[Any]]

    def __init__(self, connections: Transactions, message: Message[Any]) -> None:
        self._connections = connections
        self._message = message

    async def __aenter__(self) -> AsyncConnection[Any]:
        self._in_task = transaction_async.acking(self._connections.for_tasks, self._message)
        return await self._in_task.__aenter__()

    async def __aexit__(self, *exception: Any) -> None:
        await self._in_task.__aexit__(*exception)

    def __enter__(self) -> Connection[Any]:
        self._in_thread = transaction_sync.acking(self._connections.for_threads, self._message)
        return self._in_thread.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._in_thread.__exit__(*exception)
