"""Send, receive and acknowledge through the Python client, beside PGMQ's."""

from functools import partial

from benchmarks.contenders.base import ClientContender
from benchmarks.cycling import Cycle, describe
from benchmarks.model import Figures, Row, Run, Scenario
from benchmarks.payloads import SIZES

SECONDS = 0.7
BATCHES = {
    "250 B": [1, 10, 100, 1_000, 10_000],
    "20 B": [1, 100],
    "2 kB": [1, 100],
    "100 kB": [1, 10],
    "1 MiB": [1],
}
CASES = [(size, batch) for size, batches in BATCHES.items() for batch in batches]
CLIENTS = {"sync": ["trunkline:sync", "pgmq:sync"], "async": ["trunkline", "pgmq"]}
HELD, HELD_CASES = "held connection", [("250 B", 1), ("250 B", 100)]


def _label(size: str, batch: int, style: str) -> str:
    return f"{size}, {describe(batch)}, {style}"


async def measure(
    style: str, cases: list[tuple[str, int]], contender: ClientContender, scale: float
) -> Figures:
    figures = {}
    async with contender.connected():
        for size, batch in cases:
            cycle = Cycle(contender, SIZES[size])
            figures[_label(size, batch, style)] = await cycle.rate(batch, SECONDS * scale)
            cycle.check()
            await contender.purge()  # which rids PGMQ of its dead rows
    return figures


SCENARIO = Scenario(
    title="Send, receive and acknowledge from Python",
    note="Three calls and three commits a turn, with each client made from a DSN. PGMQ's client "
    "wraps each call in a transaction. The last rows spare its async client those round trips, by "
    "passing it a held autocommit connection as `conn=`.",
    runs=[
        *(
            Run(name, partial(measure, style, CASES))
            for style in CLIENTS
            for name in CLIENTS[style]
        ),
        *(Run(name, partial(measure, HELD, HELD_CASES)) for name in ["trunkline", "pgmq:held"]),
    ],
    rows=[
        *(
            Row(_label(size, batch, style), ratio=2 if size == "250 B" else 1.5)
            for size, batch in CASES
            for style in CLIENTS
        ),
        *(Row(_label(size, batch, HELD)) for size, batch in HELD_CASES),
    ],
)
