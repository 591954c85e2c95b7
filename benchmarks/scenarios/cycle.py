"""Send, receive and acknowledge through the Python client, beside PGMQ's."""

from functools import partial

from benchmarks.contenders.base import ClientContender
from benchmarks.cycling import Cycle, describe
from benchmarks.model import Figures, Row, Run, Scenario
from benchmarks.payloads import SIZES

SECONDS = 0.7
BATCHES = {"250 B": [1, 10, 100, 1_000], "20 B": [1, 100], "2 kB": [1, 100], "100 kB": [1, 10]}
CLIENTS = {"sync": ["trunkline:sync", "pgmq:sync"], "async": ["trunkline", "pgmq"]}


async def measure(
    label: str, size: str, batch: int, contender: ClientContender, scale: float
) -> Figures:
    async with contender.connected():
        cycle = Cycle(contender, SIZES[size])
        rate = await cycle.rate(batch, SECONDS * scale)
    cycle.check()
    return {label: rate}


def _case(
    size: str, batch: int, style: str, names: list[str], ratio: float | None
) -> tuple[Row, list[Run]]:
    row = Row(f"{size}, {describe(batch)}, {style}", ratio=ratio)
    return row, [Run(name, partial(measure, row.label, size, batch)) for name in names]


_CASES = [
    _case(size, batch, style, names, ratio=2 if size == "250 B" else 1.5)
    for size, batches in BATCHES.items()
    for batch in batches
    for style, names in CLIENTS.items()
] + [
    _case("250 B", batch, "held connection", ["trunkline", "pgmq:held"], None) for batch in [1, 100]
]

SCENARIO = Scenario(
    title="Send, receive and acknowledge from Python",
    note="Three calls and three commits a turn, with each client made from a DSN. PGMQ's client "
    "wraps each call in a transaction. The last rows spare its async client those round trips, by "
    "passing it a held autocommit connection as `conn=`.",
    runs=[run for _, runs in _CASES for run in runs],
    rows=[row for row, _ in _CASES],
)
