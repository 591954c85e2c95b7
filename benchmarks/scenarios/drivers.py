"""A single send through each driver, beside a plain INSERT through the same one."""

import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import msgspec
import psycopg

from benchmarks import payloads, sources
from benchmarks.contenders.base import QUEUE, Contender
from benchmarks.contenders.table import Table
from benchmarks.model import Figures, Row, Run, Scenario, check_count
from trunkline import AsyncClient, Client

SPELLS = 9
CALLS = 100
BODY = payloads.pool()[0]
INSERT = "insert into plain (body) values (cast({} as json)) returning id"

# A driver yields two functions, each of which makes one transaction: the INSERT, and the send.
Turn = Callable[[], Awaitable[None]]
Pair = AsyncIterator[tuple[Turn, Turn]]


def _text() -> str:
    return msgspec.json.encode(BODY).decode()


def _blocking(
    begin: Callable[[], Any], source: Any, insert: Callable[[], Any]
) -> tuple[Turn, Turn]:
    async def turn(work: Callable[[], Any]) -> None:
        with begin():
            work()

    return partial(turn, insert), partial(turn, lambda: Client(source).send(QUEUE, BODY))


def _awaiting(
    begin: Callable[[], Any], source: Any, insert: Callable[[], Any]
) -> tuple[Turn, Turn]:
    async def turn(work: Callable[[], Any]) -> None:
        async with begin():
            await work()

    return partial(turn, insert), partial(turn, lambda: AsyncClient(source).send(QUEUE, BODY))


@asynccontextmanager
async def on_psycopg(dsn: str) -> Pair:
    with psycopg.connect(dsn, autocommit=True) as conn:
        query = INSERT.format("%s")
        yield _blocking(conn.transaction, conn, lambda: conn.execute(query, [_text()]).fetchone())


@asynccontextmanager
async def on_async_psycopg(dsn: str) -> Pair:
    async with await psycopg.AsyncConnection.connect(dsn, autocommit=True) as conn:
        query = INSERT.format("%s")

        async def insert() -> None:
            await (await conn.execute(query, [_text()])).fetchone()

        yield _awaiting(conn.transaction, conn, insert)


@asynccontextmanager
async def on_asyncpg(dsn: str) -> Pair:
    import asyncpg

    conn = await asyncpg.connect(dsn)
    query = INSERT.format("$1")
    yield _awaiting(conn.transaction, conn, lambda: conn.fetchval(query, _text()))
    await conn.close()


@asynccontextmanager
async def on_sqlalchemy(dsn: str) -> Pair:
    from sqlalchemy import orm, text

    query = text(INSERT.format(":body"))
    async with sources.sqlalchemy_engine(dsn) as engine:
        with orm.Session(engine) as session:
            yield _blocking(
                session.begin, session, lambda: session.scalar(query, {"body": _text()})
            )


@asynccontextmanager
async def on_async_sqlalchemy(dsn: str) -> Pair:
    from sqlalchemy import text
    from sqlalchemy.ext.asyncio import AsyncSession

    query = text(INSERT.format(":body"))
    async with sources.async_sqlalchemy_engine(dsn) as engine, AsyncSession(engine) as session:
        yield _awaiting(session.begin, session, lambda: session.scalar(query, {"body": _text()}))


@asynccontextmanager
async def on_django(dsn: str) -> Pair:
    from django.db import transaction

    def insert() -> None:
        with connection.cursor() as cursor:
            cursor.execute(INSERT.format("%s"), [_text()])
            cursor.fetchone()

    async with sources.django_connection(dsn) as connection:
        yield _blocking(transaction.atomic, connection, insert)


DRIVERS = {
    "psycopg": on_psycopg,
    "psycopg, async": on_async_psycopg,
    "asyncpg": on_asyncpg,
    "SQLAlchemy on psycopg": on_sqlalchemy,
    "SQLAlchemy on asyncpg": on_async_sqlalchemy,
    "Django": on_django,
}


async def _seconds(turn: Turn, calls: int) -> float:
    started = time.perf_counter()
    for _ in range(calls):
        await turn()
    return time.perf_counter() - started


async def measure(driver: str, contender: Contender, scale: float) -> Figures:
    await Table(contender.dsn).install()
    calls = round(CALLS * scale)
    async with DRIVERS[driver](contender.dsn) as (insert, send):
        shares = [
            await _seconds(insert, calls) / await _seconds(send, calls) for _ in range(SPELLS)
        ]
    check_count("stored", contender.count_unfinished(), calls * SPELLS)
    return {driver: 100 * statistics.median(shares)}


SCENARIO = Scenario(
    title="A single send through each driver",
    note="The rate of transactions that make a client and send one message, as a share of the rate "
    "of those that INSERT the same body into a plain table through the same driver.",
    runs=[Run("trunkline", partial(measure, driver)) for driver in DRIVERS],
    rows=[Row(driver, unit="%", bound=80) for driver in DRIVERS],
)
