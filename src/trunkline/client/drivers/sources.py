"""Choose the driver for what a client was given, and import no library that the user has not."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from trunkline._sync.client.drivers.base import Driver
from trunkline.client.drivers.base import AsyncDriver
from trunkline.errors import InvalidArgument

if TYPE_CHECKING:
    import asyncpg
    import psycopg
    import psycopg_pool
    import sqlalchemy
    from django.db.backends.base.base import BaseDatabaseWrapper
    from sqlalchemy import orm
    from sqlalchemy.ext import asyncio

Source: TypeAlias = """(
    str | psycopg.Connection[Any] | psycopg_pool.ConnectionPool[Any] | BaseDatabaseWrapper
    | sqlalchemy.Connection | sqlalchemy.Engine | orm.Session | orm.scoped_session[Any]
)"""
AsyncSource: TypeAlias = """(
    str | psycopg.AsyncConnection[Any] | psycopg_pool.AsyncConnectionPool[Any] | BaseDatabaseWrapper
    | asyncpg.Connection[Any] | asyncpg.pool.PoolConnectionProxy[Any] | asyncpg.Pool[Any]
    | asyncio.AsyncConnection | asyncio.AsyncEngine | asyncio.AsyncSession
    | asyncio.async_scoped_session[Any]
)"""

# By the start of a class's module: the table, in a module of ours, from classes to their drivers.
_TABLES = {
    "Client": {
        ("builtins", "psycopg"): "_sync.client.drivers.psycopg.DRIVERS",
        ("sqlalchemy.",): "client.drivers.sqlalchemy_sync.DRIVERS",
        ("django.db.", "django.utils.connection"): "client.drivers.django.DRIVERS",
    },
    "AsyncClient": {
        ("builtins", "psycopg"): "client.drivers.psycopg.DRIVERS",
        ("asyncpg.",): "client.drivers.asyncpg.DRIVERS",
        ("sqlalchemy.ext.asyncio.",): "client.drivers.sqlalchemy_async.DRIVERS",
        ("django.db.", "django.utils.connection"): "client.drivers.django.ASYNC_DRIVERS",
    },
}
_NEAR_MISSES = {
    "sessionmaker": "Call it, and pass the session.",
    "async_sessionmaker": "Call it, and pass the session to AsyncClient.",
    "ConnectionHandler": "Pass connections[alias].",
    "PoolAcquireContext": "Pass the pool, or the connection from `async with pool.acquire()`.",
    "coroutine": "Await it first.",
    "URL": "Pass an engine.",
}


@cache
def _find(client: str, kind: type) -> Callable[[Any], Any] | None:
    for base in kind.__mro__:
        for prefixes, table in _TABLES[client].items():
            if base.__module__.startswith(prefixes):
                module, name = table.rsplit(".", 1)
                drivers = getattr(import_module(f"trunkline.{module}"), name)
                if base in drivers:
                    return cast(Callable[[Any], Any], drivers[base])
    return None


def _driver(client: str, source: object) -> Any:
    kind: type = type(source)
    if driver := _find(client, kind):
        return driver(source)
    name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}".removeprefix("builtins.")
    [other] = _TABLES.keys() - {client}
    if _find(other, kind):
        raise InvalidArgument(f"{client} cannot use {name}. Use {other} for that.")
    raise InvalidArgument(
        f"{client} takes a DSN, or a connection, pool, session or engine of psycopg 3, asyncpg, "
        f"SQLAlchemy or Django. Got {name}. {_NEAR_MISSES.get(kind.__name__, '')}".rstrip()
    )


def driver_for_sync(source: Source) -> Driver:
    driver: Driver = _driver("Client", source)
    return driver


def driver_for_async(source: AsyncSource) -> AsyncDriver:
    driver: AsyncDriver = _driver("AsyncClient", source)
    return driver
