"""`Message.transaction()`, for async and sync handlers."""

import threading
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from typing import Any

import psycopg
from psycopg import AsyncConnection, Connection

from trunkline._sync.worker.transaction.acking import HandlerConnections
from trunkline.models import Message
from trunkline.worker.deadlines import Deadlines, cut
from trunkline.worker.fetch.leases import Leases
from trunkline.worker.registration import Settings
from trunkline.worker.transaction.acking import AsyncHandlerConnections


class Transactions:
    def __init__(self, dsn: str, deadlines: Deadlines, settings: Settings, leases: Leases) -> None:
        arguments = (dsn, deadlines, settings.database_timeout, settings.max_transactions)
        self.for_tasks = AsyncHandlerConnections(leases, *arguments)
        self.for_threads = HandlerConnections(leases, *arguments)

    def begin(self, message: Message[Any]) -> "MessageTransaction":
        return MessageTransaction(self, message)

    def take_back(self, messages: Sequence[Message[Any]]) -> None:
        """End the transactions of threads that have timed out, to free their locks and slots."""
        lent = self.for_threads.lent
        for connection, message in lent.copy().items():
            if message in messages and lent.pop(connection, None) is not None:
                self.for_threads.slots.release()
                threading.Thread(target=_end, args=[connection], daemon=True).start()

    async def close(self) -> None:
        await self.for_tasks.close()
        self.for_threads.close()


def _end(connection: Connection[Any]) -> None:
    with suppress(psycopg.Error):
        connection.cancel_safe(timeout=5)  # a server that is busy would not notice the cut
    cut(connection)


class MessageTransaction:
    _in_task: AbstractAsyncContextManager[AsyncConnection[Any]]
    _in_thread: AbstractContextManager[Connection[Any]]

    def __init__(self, connections: Transactions, message: Message[Any]) -> None:
        self._connections = connections
        self._message = message

    async def __aenter__(self) -> AsyncConnection[Any]:
        self._in_task = self._connections.for_tasks.acking(self._message)
        return await self._in_task.__aenter__()

    async def __aexit__(self, *exception: Any) -> None:
        await self._in_task.__aexit__(*exception)

    def __enter__(self) -> Connection[Any]:
        self._in_thread = self._connections.for_threads.acking(self._message)
        return self._in_thread.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._in_thread.__exit__(*exception)
