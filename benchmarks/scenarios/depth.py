"""The same calls on a queue that grows from empty to ten million messages."""

from typing import Any

from benchmarks import payloads, timing
from benchmarks.contenders.base import FeatureContender
from benchmarks.cycling import Cycle, describe
from benchmarks.database import settle
from benchmarks.model import Figures, Row, Run, Scenario, check_count

DEPTHS = {"empty": 0, "10k": 10_000, "1M": 1_000_000, "10M": 10_000_000}
SIZE = payloads.SIZES["20 B"]
BATCHES = [1, 100]
BULK = 10_000
SECONDS = 0.7
PURGE = "Purge (10M)"


def _cycle_label(batch: int, depth: str) -> str:
    return f"Send, receive and acknowledge, {describe(batch)} ({depth})"


async def measure(contender: FeatureContender, scale: float) -> Figures:
    async def count(_: Any) -> None:
        await contender.statistics()

    figures, waiting = {}, 0
    [bulk] = payloads.batches(BULK, BULK, SIZE)
    async with contender.connected():
        cycle = Cycle(contender, SIZE)
        for name, depth in DEPTHS.items():
            while waiting < depth * scale**2:
                waiting += len(await contender.send_batch(bulk))
            if waiting:
                settle(contender.dsn)
            for batch in BATCHES:
                figures[_cycle_label(batch, name)] = await cycle.rate(batch, SECONDS * scale)
            figures[f"Statistics ({name})"] = await timing.median_ms(
                count, contender.statistics, scale, 0, 3
            )
        cycle.check(waiting)
        figures[PURGE] = await timing.once_ms(contender.purge)
    check_count("left", contender.count_unfinished(), 0)
    return figures


SCENARIO = Scenario(
    title="Depths from empty to ten million",
    note="Through each async client, with bodies of 20 bytes. The queue is vacuumed and analysed "
    "at each depth. Past 10,000 messages Trunkline's statistics are estimates, and PGMQ's are "
    "counts. PGMQ purges with `TRUNCATE`.",
    runs=[Run(name, measure, once=True) for name in ["trunkline", "pgmq"]],
    rows=[
        *(Row(_cycle_label(batch, depth)) for batch in BATCHES for depth in DEPTHS),
        *(Row.timed(f"Statistics ({depth})") for depth in DEPTHS),
        Row.timed(PURGE),
    ],
)
