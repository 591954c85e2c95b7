"""Holding a message in a handler's transaction that is REPEATABLE READ or SERIALIZABLE.

Such a transaction cannot ack a row that was renewed after its snapshot. So it locks the row as it
takes that snapshot, and renewals pass over a locked row. The lock cannot simply come first, because
a transaction may set its isolation level only before any query.
"""

import re
from asyncio import sleep
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

from psycopg import AsyncConnection, AsyncCursor, sql
from psycopg.rows import tuple_row

from trunkline.models import Message
from trunkline.worker.fetch.leases import Leases
from trunkline.worker.run.outcomes import stale_receipt

_starts_with_set = re.compile(r"\s*set\s", re.IGNORECASE).match


@dataclass
class _Watch:
    leases: Leases
    strict_by_default: bool
    strict: bool = False
    unheld: Message[Any] | None = None


_watches: WeakKeyDictionary[AsyncConnection[Any], _Watch] = WeakKeyDictionary()


async def watch(connection: AsyncConnection[Any], leases: Leases) -> None:
    """To be called on a new connection."""
    _watches[connection] = _Watch(leases, await _is_strict(connection))
    connection.cursor_factory = AsyncHoldingCursor


def lend(connection: AsyncConnection[Any], message: Message[Any]) -> None:
    """Say whose transaction begins."""
    state = _watches[connection]
    state.strict, state.unheld = state.strict_by_default, message


async def _ask(connection: AsyncConnection[Any], query: str, *values: object) -> object:
    cursor = await AsyncCursor(connection, row_factory=tuple_row).execute(query, values)
    [(value,)] = await cursor.fetchall()
    return value


async def _is_strict(connection: AsyncConnection[Any]) -> bool:
    """Asking takes no snapshot."""
    level = await _ask(connection, "show transaction_isolation")
    return level in ("repeatable read", "serializable")


async def _hold(connection: AsyncConnection[Any], message: Message[Any], leases: Leases) -> None:
    leases.paused.add(message)
    try:
        while message in leases.renewing:  # it would commit after the snapshot
            await sleep(0.002)
        delivery = message.queue, message.id, message.receipt
        if not await _ask(connection, "select trunkline.hold(%s, %s, %s)", *delivery):
            raise stale_receipt(message)
    finally:
        leases.paused.discard(message)


class AsyncHoldingCursor(AsyncCursor[Any]):
    async def execute(self, query: Any, *arguments: Any, **options: Any) -> Self:
        state = _watches[self.connection]
        if state.strict and state.unheld and not _starts_with_set(self._text(query)):
            await self._hold_if_strict(state)
        await super().execute(query, *arguments, **options)
        if self.statusmessage == "SET" and "isolation" in self._text(query).lower():
            state.strict = await _is_strict(self.connection)
            await self._hold_if_strict(state)
        return self

    async def _hold_if_strict(self, state: _Watch) -> None:
        if state.strict and (message := state.unheld):
            state.unheld = None
            await _hold(self.connection, message, state.leases)

    def _text(self, query: object) -> str:
        if isinstance(query, sql.Composable):
            return query.as_string(self)
        return query.decode(errors="replace") if isinstance(query, bytes) else str(query)
