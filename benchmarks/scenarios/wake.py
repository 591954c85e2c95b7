"""How long an idle worker takes to start on a new message."""

import asyncio
import random
import statistics

from benchmarks.contenders.base import Contender
from benchmarks.model import Figures, Row, Run, Scenario, check_delivered
from benchmarks.process import in_fresh_process

COUNT = 300
WARM_UP = 25
WORKER_START = 0.5  # seconds before the first send

MEDIAN = Row("median", unit="ms", lower_is_better=True, ratio=1)
P99 = Row("99th percentile", unit="ms", lower_is_better=True, ratio=1)


async def measure(contender: Contender, scale: float) -> Figures:
    rng = random.Random(0)
    count = WARM_UP + round(COUNT * scale)
    gaps = [WORKER_START] + [rng.uniform(0.010, 0.030) for _ in range(count - 1)]
    sender = type(contender)(contender.dsn)
    stamps, _ = await asyncio.gather(
        contender.listen(count), asyncio.to_thread(in_fresh_process, sender.trickle, gaps)
    )
    check_delivered([sent for sent, _ in stamps], count)
    waits = [(started - sent) / 1e6 for sent, started in sorted(stamps)[WARM_UP:]]
    percentiles = statistics.quantiles(waits, n=100, method="inclusive")
    return {MEDIAN.label: percentiles[49], P99.label: percentiles[98]}


SCENARIO = Scenario(
    title="From send to handler start, with the worker idle",
    note=f"{COUNT} messages from another process, 10 to 30 ms apart, each stamped with the "
    "monotonic clock just before its send call.",
    runs=[
        Run(name, measure, once=name in ("awa", "procrastinate"))
        for name in ["trunkline", "graphile", "pgqueuer", "awa", "procrastinate"]
    ],
    rows=[MEDIAN, P99],
)
