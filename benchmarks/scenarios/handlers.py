"""One worker process empties a queue, with handlers that are more like real ones."""

import asyncio
from array import array
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import psycopg

from benchmarks.contenders.base import HandlerContender
from benchmarks.contenders.ceiling import Ceiling
from benchmarks.model import Figures, Row, Run, Scenario, check_count, check_delivered
from benchmarks.payloads import Order
from benchmarks.scenarios.drain import preload

SLEEP, SLEEPERS, WRITERS = 0.01, 500, 10
INSERT = "insert into done values (%s)"

SYNC, TYPED, SLOW, WRITING, BATCHED = ROWS = [
    Row("Plain function", ratio=2, of_ceiling=0.8),
    Row("Typed body", ratio=2, of_ceiling=0.8),
    Row("10 ms, 500 at once", ratio=2, of_ceiling=0.8),
    Row("A row and the ack in one commit", ratio=2, of_ceiling=0.8),
    Row("Batches of 1,000"),
]

Ids = array
Work = Callable[[HandlerContender, Ids, asyncio.Event], Coroutine[Any, Any, None]]


async def plain(contender: HandlerContender, ids: Ids, stop: asyncio.Event) -> None:
    def handler(job: Any) -> None:
        ids.append(job.id)

    await contender.work_plain(handler, stop)


async def typed(contender: HandlerContender, ids: Ids, stop: asyncio.Event) -> None:
    async def handler(job: Any) -> None:
        if job.body.order_id:
            ids.append(job.id)

    await contender.work_typed(handler, stop, Order)


async def batched(contender: HandlerContender, ids: Ids, stop: asyncio.Event) -> None:
    async def handler(jobs: list[Any]) -> None:
        ids.extend([job.id for job in jobs])

    await contender.work_in_batches(handler, stop)


async def slow(contender: HandlerContender, ids: Ids, stop: asyncio.Event) -> None:
    async def handler(job: Any) -> None:
        await asyncio.sleep(SLEEP)
        ids.append(job.id)

    await contender.work_concurrently(handler, stop, SLEEPERS)


async def writing(contender: Any, ids: Ids, stop: asyncio.Event) -> None:
    await contender.work_writing(INSERT, ids.append, stop, WRITERS)


async def drain(work: Work, contender: HandlerContender, count: int) -> float:
    await preload(contender, count)
    seconds, ids = await contender.time_work(partial(work, contender), count)
    check_delivered(ids, count)
    return seconds


async def only_sleep(ceiling: Ceiling, count: int) -> float:
    return await ceiling.repeat(lambda _: asyncio.sleep(SLEEP), count, SLEEPERS)


async def only_write(ceiling: Ceiling, count: int) -> float:
    return await ceiling.write(INSERT, count, WRITERS)


async def measure(
    row: Row, timed: Callable[[Any, int], Awaitable[float]], size: int, contender: Any, scale: float
) -> Figures:
    count = round(size * scale)
    with psycopg.connect(contender.dsn, autocommit=True) as conn:
        conn.execute("create table done (id bigint)")
        seconds = await timed(contender, count)
        [(written,)] = conn.execute("select count(*) from done")
    check_count("written", written, count if row == WRITING else 0)
    return {row.label: count / seconds}


# A second or two of work for each.
_QUICK_HANDLERS = {"trunkline": 300_000, "pgmq": 150_000, "ceiling:driver": 300_000}
_RUNS = [
    (SYNC, partial(drain, plain), _QUICK_HANDLERS),
    (TYPED, partial(drain, typed), _QUICK_HANDLERS),
    (SLOW, partial(drain, slow), {"trunkline": 80_000, "pgmq": 40_000, "pgqueuer": 10_000}),
    (SLOW, only_sleep, {"ceiling": 40_000}),
    (WRITING, partial(drain, writing), {"trunkline": 10_000, "pgmq": 8_000}),
    (BATCHED, partial(drain, batched), {"trunkline": 200_000, "pgmq": 100_000}),
    (WRITING, only_write, {"ceiling": 12_000}),
]

SCENARIO = Scenario(
    title="Drain a backlog with other kinds of handler",
    note="Timed as `drain` is, beside the fastest Python peer there, a hand-batched PGMQ loop on "
    "asyncpg. It calls the plain function with no thread, and decodes with msgspec. In the first "
    "two rows the ceiling is such a loop on psycopg and Trunkline's SQL. In the others it is the "
    "handler's work with no queue: the sleeps, or the inserts on ten psycopg connections.",
    runs=[
        Run(name, partial(measure, row, timed, size), once=name == "pgqueuer")
        for row, timed, sizes in _RUNS
        for name, size in sizes.items()
    ],
    rows=ROWS,
)
