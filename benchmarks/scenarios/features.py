"""Keyed draining, archiving and publishing, each beside PGMQ's way of doing it."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from benchmarks import payloads
from benchmarks.contenders.base import FeatureContender
from benchmarks.database import settle
from benchmarks.model import Figures, Row, Run, Scenario, check_count, check_delivered

BATCH = 100
KEYS = 1_000
KEYED_BACKLOG = 100_000
ARCHIVED = 60_000
SUBSCRIBERS = 10
PUBLISHED = {1: 600, BATCH: 10_000}


async def _drain(
    contender: FeatureContender,
    count: int,
    receive: Callable[[int], Awaitable[list[Any]]],
    finish: Callable[[list[Any]], Awaitable[None]],
) -> float:
    settle(contender.dsn)
    ids: list[int] = []
    started = time.perf_counter()
    while messages := await receive(BATCH):
        await finish(messages)
        ids += contender.ids_of(messages)
    rate = count / (time.perf_counter() - started)
    check_delivered(ids, count)
    return rate


async def keyed(contender: FeatureContender, scale: float) -> float:
    count = round(KEYED_BACKLOG * scale)
    for bodies in payloads.batches(count, 5_000):
        await contender.send_keyed(bodies, [f"key {n % KEYS}" for n in range(len(bodies))])
    return await _drain(contender, count, contender.receive_keyed, contender.ack_batch)


async def archiving(contender: FeatureContender, scale: float) -> float:
    count = round(ARCHIVED * scale)
    for bodies in payloads.batches(count, 5_000):
        await contender.send_batch(bodies)
    return await _drain(contender, count, contender.receive, contender.archive_batch)


async def publishing(batch: int, contender: FeatureContender, scale: float) -> float:
    for number in range(SUBSCRIBERS):
        await contender.subscribe(f"subscriber_{number}", "orders.*")
    count = round(PUBLISHED[batch] * scale)
    batches = payloads.batches(count, batch)
    copies = 0
    started = time.perf_counter()
    for bodies in batches:
        copies += await contender.publish("orders.paid", bodies)
    rate = count / (time.perf_counter() - started)
    check_count("stored", copies, count * SUBSCRIBERS)
    return rate


WORK = {
    f"Drain {KEYED_BACKLOG:,} messages on {KEYS:,} keys": keyed,
    "Receive and archive": archiving,
    f"Publish to {SUBSCRIBERS} queues, one at a time": partial(publishing, 1),
    f"Publish to {SUBSCRIBERS} queues, batches of {BATCH}": partial(publishing, BATCH),
}


async def measure(label: str, contender: FeatureContender, scale: float) -> Figures:
    async with contender.connected():
        return {label: await WORK[label](contender, scale)}


SCENARIO = Scenario(
    title="Keys, archive and topics",
    note=f"Through each async client, in batches of {BATCH} unless a row says otherwise. PGMQ "
    "reads keys with `read_grouped_head`, the fastest of its grouped reads, whose cost grows "
    "with the backlog. At 20,000 messages the two are close.",
    runs=[
        Run(name, partial(measure, label), once=work is keyed and name == "pgmq")
        for label, work in WORK.items()
        for name in ["trunkline", "pgmq"]
    ],
    rows=[Row(label, ratio=2) for label in WORK],
)
