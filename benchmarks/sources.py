"""What a client can be made from, for each driver."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from psycopg.conninfo import conninfo_to_dict

Source = Callable[[str], AbstractAsyncContextManager[Any]]


@asynccontextmanager
async def own(dsn: str) -> AsyncIterator[str]:
    yield dsn


@asynccontextmanager
async def psycopg_pool(dsn: str) -> AsyncIterator[Any]:
    from psycopg_pool import ConnectionPool

    with ConnectionPool(dsn, min_size=1) as pool:
        pool.wait()
        yield pool


@asynccontextmanager
async def async_psycopg_pool(dsn: str) -> AsyncIterator[Any]:
    from psycopg_pool import AsyncConnectionPool

    async with AsyncConnectionPool(dsn, min_size=1, open=False) as pool:
        await pool.wait()
        yield pool


@asynccontextmanager
async def asyncpg_pool(dsn: str) -> AsyncIterator[Any]:
    import asyncpg

    async with asyncpg.create_pool(dsn, min_size=1) as pool:
        yield pool


@asynccontextmanager
async def sqlalchemy_engine(dsn: str) -> AsyncIterator[Any]:
    from sqlalchemy import create_engine

    engine = create_engine(dsn.replace(":", "+psycopg:", 1))
    yield engine
    engine.dispose()


@asynccontextmanager
async def async_sqlalchemy_engine(dsn: str) -> AsyncIterator[Any]:
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(dsn.replace(":", "+asyncpg:", 1))
    yield engine
    await engine.dispose()


@asynccontextmanager
async def django_connection(dsn: str) -> AsyncIterator[Any]:
    from django.conf import settings
    from django.db import connection

    os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"  # nothing else runs in this event loop
    options = conninfo_to_dict(dsn)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
    settings.configure(DATABASES={"default": {**database, "OPTIONS": options}})
    yield connection
    connection.close()
