# Generated from worker/holding_async.py by tools/generate_sync.py. Edit that file.
"""Holding a message in a handler's transaction that is REPEATABLE READ or SERIALIZABLE.

Such a transaction cannot ack a row that was renewed after its snapshot. So it locks the row as it
takes that snapshot, and renewals pass over a locked row. The lock cannot simply come first, because
a transaction may set its isolation level only before any query.
"""

import re
from dataclasses import dataclass
from time import sleep
from typing import Any, Self
from weakref import WeakKeyDictionary

from psycopg import Connection, Cursor, sql
from psycopg.rows import tuple_row

from trunkline.models import Message
from trunkline.worker.leases import Leases
from trunkline.worker.outcomes import stale_receipt

_starts_with_set = re.compile(r"\s*set\s", re.IGNORECASE).match


@dataclass
class _Watch:
    leases: Leases
    strict_by_default: bool
    strict: bool = False
    unheld: Message[Any] | None = None


_watches: WeakKeyDictionary[Connection[Any], _Watch] = WeakKeyDictionary()


def watch(connection: Connection[Any], leases: Leases) -> None:
    """To be called on a new connection."""
    _watches[connection] = _Watch(leases, _is_strict(connection))
    connection.cursor_factory = HoldingCursor


def lend(connection: Connection[Any], message: Message[Any]) -> None:
    """Say whose transaction begins."""
    state = _watches[connection]
    state.strict, state.unheld = state.strict_by_default, message


def _ask(connection: Connection[Any], query: str, *values: object) -> object:
    cursor = Cursor(connection, row_factory=tuple_row).execute(query, values)
    [(value,)] = cursor.fetchall()
    return value


def _is_strict(connection: Connection[Any]) -> bool:
    """Asking takes no snapshot."""
    level = _ask(connection, "show transaction_isolation")
    return level in ("repeatable read", "serializable")


def _hold(connection: Connection[Any], message: Message[Any], leases: Leases) -> None:
    leases.paused.add(message)
    try:
        while message in leases.renewing:  # it would commit after the snapshot
            sleep(0.002)
        delivery = message.queue, message.id, message.receipt
        if not _ask(connection, "select trunkline.hold(%s, %s, %s)", *delivery):
            raise stale_receipt(message)
    finally:
        leases.paused.discard(message)


class HoldingCursor(Cursor[Any]):
    def execute(self, query: Any, *arguments: Any, **options: Any) -> Self:
        state = _watches[self.connection]
        if state.strict and state.unheld and not _starts_with_set(self._text(query)):
            self._hold_if_strict(state)
        super().execute(query, *arguments, **options)
        if self.statusmessage == "SET" and "isolation" in self._text(query).lower():
            state.strict = _is_strict(self.connection)
            self._hold_if_strict(state)
        return self

    def _hold_if_strict(self, state: _Watch) -> None:
        if state.strict and (message := state.unheld):
            state.unheld = None
            _hold(self.connection, message, state.leases)

    def _text(self, query: object) -> str:
        if isinstance(query, sql.Composable):
            return query.as_string(self)
        return query.decode(errors="replace") if isinstance(query, bytes) else str(query)
