"""What stands between a connection and PostgreSQL, and whether notifications get through it."""

import secrets
from contextlib import suppress
from typing import Any, Literal

import psycopg
from psycopg import AsyncConnection, AsyncRawCursor
from psycopg.rows import tuple_row

from trunkline.client.drivers.runtimes import connection_class_for_async

_PATIENCE = 0.5  # seconds, for a notification that has been committed
_passes: dict[str, bool] = {}  # by DSN, with no password


async def _value(connection: AsyncConnection[Any], query: str) -> object:
    cursor = AsyncRawCursor(connection, row_factory=tuple_row)
    await cursor.execute(query, prepare=False)
    return cursor.description and (await cursor.fetchall())[0][0]


async def _backend(connection: AsyncConnection[Any]) -> object:
    return await _value(connection, "select pg_backend_pid()")


async def may_be_pooled(connection: AsyncConnection[Any]) -> bool:
    """A pooler answers with a process id of its own. So do some proxies that share nothing."""
    return await _backend(connection) != connection.info.backend_pid


async def can_listen(connection: AsyncConnection[Any]) -> bool:
    """Whether an idle autocommit connection gets notifications. Each DSN is tried only once."""
    if not await may_be_pooled(connection):
        return True
    if (dsn := connection.info.dsn) not in _passes:
        try:
            _passes[dsn] = await try_notifying(connection, _PATIENCE) == "heard"
        except psycopg.OperationalError:
            if connection.closed:
                raise
            return False  # there is no room for a second connection just now
    return _passes[dsn]


async def try_notifying(
    listener: AsyncConnection[Any], patience: float
) -> Literal["heard", "unheard", "pooled"]:
    """Send a notification from a second connection, as a sender does to a consumer."""
    info = listener.info
    sender = await connection_class_for_async().connect(
        info.dsn, password=info.password, autocommit=True
    )
    async with sender:
        # A transaction pooler shows itself here, before a backend of its is left listening.
        seen = {(await _backend(listener), await _backend(sender)) for _ in range(4)}
        if len(seen) > 1 or any(one == other for one, other in seen):
            return "pooled"
        channel = f"trunkline_{secrets.token_hex(8)}"
        await _value(listener, f"listen {channel}")
        try:
            await _value(sender, f"notify {channel}")
            heard = [n.channel async for n in listener.notifies(timeout=patience, stop_after=1)]
        finally:
            with suppress(psycopg.OperationalError):
                await _value(listener, f"unlisten {channel}")
    return "heard" if channel in heard else "unheard"
