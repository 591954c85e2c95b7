"""The WAL and the commits that a message costs, from its send to its acknowledgement."""

from functools import partial

from benchmarks import wal
from benchmarks.contenders.base import Contender
from benchmarks.model import Figures, Row, Run, Scenario, check_delivered
from benchmarks.scenarios.send import BATCH

COUNTS = {
    "trunkline": 50_000,
    "graphile": 50_000,
    "pgmq": 50_000,
    "pgqueuer": 10_000,
    "awa": 5_000,
    "procrastinate": 1_000,
}
WAL, COMMITS = ROWS = [
    Row("WAL for each message", unit="B", lower_is_better=True),
    Row("Commits for each message", unit="", lower_is_better=True),
]


async def measure(full_count: int, contender: Contender, scale: float) -> Figures:
    count = round(full_count * scale)
    with wal.written(contender.dsn) as written:
        await contender.load(count, BATCH)
        _, ids = await contender.drain(count)
    check_delivered(ids, count)
    return {WAL.label: written.size / count, COMMITS.label: written.commits / count}


SCENARIO = Scenario(
    title="WAL and commits",
    note=f"Messages are sent in batches of {BATCH:,}, and then drained as in `drain`. No "
    "checkpoint or vacuum is forced between the two. A commit counts if its transaction wrote.",
    runs=[Run(name, partial(measure, count), once=True) for name, count in COUNTS.items()],
    rows=ROWS,
)
