"""Sending in bulk and draining with a worker, for bodies from 20 bytes to 1 MiB."""

from functools import partial

from benchmarks import payloads
from benchmarks.contenders.base import PythonContender
from benchmarks.database import settle
from benchmarks.model import Figures, Row, Run, Scenario, check_delivered

# For each size: how many messages, and how many to a batch.
WORK = {"20 B": (150_000, 1_000), "2 kB": (30_000, 1_000), "100 kB": (800, 20), "1 MiB": (80, 2)}


async def measure(size: str, contender: PythonContender, scale: float) -> Figures:
    count, batch = WORK[size]
    count = round(count * scale)
    sending = await contender.load(count, batch, payloads.SIZES[size])
    settle(contender.dsn)
    draining, ids = await contender.drain(count)
    check_delivered(ids, count)
    return {f"Send, {size}": count / sending, f"Drain, {size}": count / draining}


SCENARIO = Scenario(
    title="Bodies from 20 bytes to 1 MiB",
    note="As `send` and `drain`, beside the fastest peer in those, in batches of at most 2 MiB. "
    "`cycle` has the same sizes through the clients, and batches from 1 to 10,000.",
    runs=[Run(name, partial(measure, size)) for size in WORK for name in ["trunkline", "pgmq"]],
    rows=[Row(f"{work}, {size}") for work in ["Send", "Drain"] for size in WORK],
)
