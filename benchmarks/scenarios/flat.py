"""How much of its own clean rate a queue keeps under conditions that slow queues down."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import psycopg

from benchmarks import payloads
from benchmarks.contenders.base import ClientContender
from benchmarks.cycling import Cycle, describe
from benchmarks.database import settle
from benchmarks.model import Figures, Row, Run, Scenario

SECONDS = 0.8
BATCHES = [100, 1]
CHURN = 200_000  # messages that pass through beside an open transaction before the measurement
BULK = 5_000
HOUR = 3_600

# A condition is entered between the clean measurement and the second one. It yields the number
# of messages that it leaves in the queue.


@asynccontextmanager
async def backlog(
    count: int, contender: ClientContender, scale: float, delay: int | None = None, lease: int = 0
) -> AsyncIterator[int]:
    count = round(count * scale)
    for bodies in payloads.batches(count, BULK):
        await contender.send_batch(bodies, delay=delay)
        if lease:
            await contender.receive(len(bodies), lease=lease)
    settle(contender.dsn)
    yield count


@asynccontextmanager
async def open_transaction(
    statement: str | None, contender: ClientContender, scale: float
) -> AsyncIterator[int]:
    """Hold open a transaction that has run `statement`, or else has sent to the queue."""
    with psycopg.connect(contender.dsn) as conn, conn.transaction(force_rollback=True):
        if statement:
            conn.execute(statement)
        else:
            contender.send_within(conn, payloads.pool()[0])
        churn = Cycle(contender)
        for _ in range(round(CHURN * scale / BULK)):
            await churn.turn(BULK)
        yield 0
    churn.check()


CONDITIONS = {
    "300k delayed": partial(backlog, 300_000, delay=HOUR),
    "100k leased": partial(backlog, 100_000, lease=HOUR),
    "1M waiting": partial(backlog, 1_000_000),
    "open snapshot": partial(
        open_transaction, "set transaction isolation level repeatable read; select from pg_class"
    ),
    "open writer": partial(open_transaction, "create table other as select 1 as id"),
    "open sender": partial(open_transaction, None),
}


def _label(condition: str, batch: int) -> str:
    return f"{condition}, {describe(batch)}"


async def measure(condition: str, contender: ClientContender, scale: float) -> Figures:
    async with contender.connected():
        cycle = Cycle(contender)
        clean = {batch: await cycle.rate(batch, SECONDS * scale) for batch in BATCHES}
        async with CONDITIONS[condition](contender, scale) as left:
            burdened = {batch: await cycle.rate(batch, SECONDS * scale) for batch in BATCHES}
    cycle.check(left)
    return {_label(condition, batch): 100 * burdened[batch] / clean[batch] for batch in BATCHES}


SCENARIO = Scenario(
    title="Share of its own clean rate",
    note="The async client's send, receive and acknowledge cycle, before and then under each "
    f"condition. Beside an open transaction, {CHURN:,} messages pass through first. "
    "PGMQ is shown for comparison, from one round.",
    runs=[
        Run(name, partial(measure, condition), once=name == "pgmq")
        for condition in CONDITIONS
        for name in ["trunkline", "pgmq"]
    ],
    rows=[
        Row(_label(condition, batch), unit="%", bound=75)
        for condition in CONDITIONS
        for batch in BATCHES
    ],
)

FACADE_SCENARIO = Scenario(
    title="Share of its own clean rate, through the PGMQ facade",
    note="As for `flat`, with PGMQ's async client on the facade, from one round.",
    runs=[
        Run("trunkline:facade", partial(measure, condition), once=True) for condition in CONDITIONS
    ],
    rows=SCENARIO.rows,
)
