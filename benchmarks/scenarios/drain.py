"""One worker process empties a queue."""

from functools import partial

from benchmarks.contenders.base import Contender
from benchmarks.database import settle
from benchmarks.model import Figures, Row, Run, Scenario, check_delivered

ROW = Row("250 B, empty handler", ratio=3)

# A few seconds of work for each.
BACKLOGS = {
    "trunkline": 500_000,
    "graphile": 160_000,
    "pgmq": 200_000,
    "pgqueuer": 50_000,
    "awa": 20_000,
    "procrastinate": 1_500,
}
CLOSEST = ["trunkline", "graphile", "pgmq"]  # the others are too far behind to need more rounds


async def preload(contender: Contender, count: int) -> None:
    await contender.load(count, batch=5_000)
    settle(contender.dsn)


async def measure(backlog: int, contender: Contender, scale: float) -> Figures:
    count = round(backlog * scale)
    await preload(contender, count)
    seconds, ids = await contender.drain(count)
    check_delivered(ids, count)
    return {ROW.label: count / seconds}


SCENARIO = Scenario(
    title="Drain a backlog with one worker process",
    note="Timed from the worker's start until the database shows every message acknowledged. "
    "PGMQ has no worker, so its figure is a hand-batched loop on asyncpg.",
    runs=[
        Run(name, partial(measure, backlog), once=name not in CLOSEST)
        for name, backlog in BACKLOGS.items()
    ],
    rows=[ROW],
)
