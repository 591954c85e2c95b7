"""One sender enqueues batches."""

from functools import partial

from benchmarks.contenders.base import Contender
from benchmarks.model import Figures, Row, Run, Scenario, check_count

BATCH = 1_000
ROW = Row(f"250 B, batches of {BATCH:,}", ratio=2)

# A second or two of work for each.
COUNTS = {
    "trunkline": 250_000,
    "trunkline:sync": 250_000,
    "graphile": 80_000,
    "pgmq": 150_000,
    "pgmq:sync": 50_000,
    "pgqueuer": 80_000,
    "awa": 40_000,
    "procrastinate": 12_000,
}
CLOSEST = ["trunkline", "trunkline:sync", "pgmq"]  # the others need no more rounds


async def measure(full_count: int, contender: Contender, scale: float) -> Figures:
    count = round(full_count * scale)
    seconds = await contender.load(count, BATCH)
    check_count("stored", contender.count_unfinished(), count)
    return {ROW.label: count / seconds}


SCENARIO = Scenario(
    title="Send in batches",
    note="One sender, one commit a batch, encoding included. "
    "Trunkline and PGMQ each show the faster of their sync and async clients.",
    runs=[
        Run(name, partial(measure, count), once=name not in CLOSEST)
        for name, count in COUNTS.items()
    ],
    rows=[ROW],
)
