"""Each operation by itself: as SQL, and through each client on each driver."""

import importlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import psycopg

from benchmarks import operations, sources, timing
from benchmarks.contenders.base import Awaited, Contender
from benchmarks.contenders.table import BATCH, measure_bare
from benchmarks.model import Figures, Row, Run, Scenario
from benchmarks.operations import Operation
from benchmarks.operations.trunkline import BARE, OPERATIONS
from trunkline import AsyncClient, Client, schema

# Trunkline's own column is AsyncClient on a DSN.
SOURCES: dict[str, tuple[type, sources.Source]] = {
    "async, psycopg pool": (AsyncClient, sources.async_psycopg_pool),
    "async, asyncpg pool": (AsyncClient, sources.asyncpg_pool),
    "async, SQLAlchemy": (AsyncClient, sources.async_sqlalchemy_engine),
    "async, Django": (AsyncClient, sources.django_connection),
    "sync, DSN": (Client, sources.own),
    "sync, psycopg pool": (Client, sources.psycopg_pool),
    "sync, SQLAlchemy": (Client, sources.sqlalchemy_engine),
    "sync, Django": (Client, sources.django_connection),
}

Call = Callable[[Any], Awaitable[None]]


def _catalogue(product: str) -> Any:
    return importlib.import_module(f"{operations.__name__}.{product}")


async def _time_each(product: str, calls: dict[str, Call], client: Any, scale: float) -> Figures:
    """Each operation starts on a new queue, and `client` sets up each call."""
    catalogue, figures = _catalogue(product), {}
    for name, call in calls.items():
        await catalogue.reset(client)
        given = partial(catalogue.OPERATIONS[name].given, client)
        figures[name] = await timing.median_ms(call, given, scale)
    return figures


async def in_sql(product: str, contender: Any, scale: float) -> Figures:
    catalogue = _catalogue(product)

    async def call(name: str, operation: Operation, messages: Any) -> None:
        parameters = operations.parameters(*catalogue.keys_of(messages or []))
        query = f"select * from {operation.sql}"
        rows = conn.execute(query, parameters, prepare=True).fetchall()
        operations.check_effect(name, rows and rows[0][0])

    if product == "trunkline":
        schema.install(contender.dsn, mq=True)
    calls = {name: partial(call, name, op) for name, op in catalogue.OPERATIONS.items() if op.sql}
    with psycopg.connect(contender.dsn, autocommit=True) as conn:
        async with contender.connected():
            return await _time_each(product, calls, contender.client, scale)


async def _through(product: str, timed: Any, setter: Any, scale: float) -> Figures:
    async def call(name: str, operation: Operation, messages: Any) -> None:
        operations.check_effect(name, await operation.method(timed, messages))

    known = _catalogue(product).OPERATIONS
    calls = {name: partial(call, name, op) for name, op in known.items() if op.method}
    return await _time_each(product, calls, setter, scale)


async def through_own_client(product: str, contender: Any, scale: float) -> Figures:
    async with contender.connected():
        return await _through(product, contender.client, contender.client, scale)


async def through_driver(column: str, contender: Contender, scale: float) -> Figures:
    kind, opened = SOURCES[column]
    async with opened(contender.dsn) as source:
        client = Awaited(Client(source)) if kind is Client else AsyncClient(source)
        figures = await _through("trunkline", client, client, scale)
        await client.close()
    return figures


_NOTE = (
    f"The median of {timing.CALLS} calls, each its own commit. Batches and pages are of {BATCH}. "
    "PGMQ's `set_vt` stands beside `retry`, `extend` and `release`, and its `delete` beside `ack` "
    "and `cancel`."
)
_BARE = Run("table", partial(measure_bare, BARE))

SQL_SCENARIO = Scenario(
    title="Each SQL function",
    note=f"{_NOTE} Prepared statements, from one psycopg connection.",
    runs=[*(Run(name, partial(in_sql, name)) for name in ["trunkline", "pgmq"]), _BARE],
    rows=[Row.timed(name) for name, operation in OPERATIONS.items() if operation.sql],
)

CLIENTS_SCENARIO = Scenario(
    title="Each method, through each client and driver",
    note=f"{_NOTE} The columns Trunkline and PGMQ are their async clients on a DSN, and the ratio "
    "is between those. SQLAlchemy is an engine: on psycopg when sync, and on asyncpg when async.",
    runs=[
        *(Run(name, partial(through_own_client, name)) for name in ["trunkline", "pgmq"]),
        *(Run("trunkline", partial(through_driver, name), True, name) for name in SOURCES),
        _BARE,
    ],
    rows=[Row.timed(name) for name, operation in OPERATIONS.items() if operation.method],
)
