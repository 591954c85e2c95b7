"""Receives and acks by hand, at every isolation level, and sometimes too late."""

from contextlib import suppress
from functools import partial
from time import monotonic

import psycopg
from psycopg import Connection

from faults.receiving import receive, receive_uncommitted, settle
from faults.roles import Part
from faults.workload import ISOLATION_LEVELS, LEASE, Messages

_SHORT_LEASE = 0.02


def _step(part: Part, connection: Connection) -> None:
    history, style = part.history, part.rng.random()
    messages: Messages = []
    if style < 0.3:
        began_at = monotonic()
        with suppress(psycopg.errors.SerializationFailure), connection.transaction():
            _choose_isolation(part, connection)
            if style < 0.1:
                with connection.transaction(force_rollback=True):
                    settle(history, connection, receive_uncommitted(history, connection, began_at))
            messages = receive_uncommitted(history, connection, began_at)
            settle(history, connection, messages)
    else:
        late: Messages = []
        if style < 0.45:
            late = receive(history, connection, _SHORT_LEASE)
            part.stopping.wait(2 * _SHORT_LEASE)
        messages = receive(history, connection, LEASE)
        part.stopping.wait(0.03 if messages else 0)
        for batch in (late, messages):
            _settle_committed(part, connection, batch)
    if len(messages) < 10:
        part.stopping.wait(0.1)


def _settle_committed(part: Part, connection: Connection, messages: Messages) -> None:
    while messages:
        with suppress(psycopg.errors.SerializationFailure):
            with connection.transaction():
                _choose_isolation(part, connection)
                settle(part.history, connection, messages)
            return


def _choose_isolation(part: Part, connection: Connection) -> None:
    connection.execute(f"set transaction isolation level {part.rng.choice(ISOLATION_LEVELS)}")


def play(part: Part) -> None:
    part.repeat(partial(_step, part))
