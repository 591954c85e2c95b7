"""What a call costs with a million keyed messages, or among many and varied queues."""

import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial

import psycopg

from benchmarks import payloads
from benchmarks.contenders.base import ClientContender
from benchmarks.cycling import Cycle, describe
from benchmarks.database import settle
from benchmarks.model import Figures, Row, Run, Scenario, check_count
from trunkline import Client

SMALL, LARGE = 1_000, 1_000_000
KEY_COUNTS = {"1,000 keys": 1_000, "a million keys": 1_000_000, "one hot key": 1}
RECEIVES = 80
BATCHES = [100, 1]
SECONDS = 1.0


def _keyed_label(spread: str) -> str:
    return f"Receive 10 from 1M messages on {spread}"


def _receive_cost(client: Client, queue: str, count: int, keys: int, dsn: str) -> float:
    client.create_queue(queue)
    names = (f"key {n % keys}" for n in itertools.count())
    for bodies in payloads.batches(count, 10_000):
        client.send_batch(queue, bodies, keys=list(itertools.islice(names, len(bodies))))
    settle(dsn)
    times = []
    for _ in range(RECEIVES):
        started = time.perf_counter()
        messages = client.receive(queue, 10, per_key=10 if keys == 1 else 1)
        times.append(time.perf_counter() - started)
        check_count("received", len(client.ack_batch(messages)), 10)
    return statistics.median(times)


async def keyed(spread: str, contender: ClientContender, scale: float) -> Figures:
    with Client(contender.dsn) as client:
        small, large = (
            _receive_cost(client, f"keyed {count}", count, KEY_COUNTS[spread], contender.dsn)
            for count in (SMALL, round(LARGE * scale))
        )
    return {_keyed_label(spread): 100 * large / small}


def many_queues(dsn: str, scale: float) -> None:
    with psycopg.connect(dsn, autocommit=True) as conn:
        for start in range(0, round(10_000 * scale), 500):
            conn.execute(
                "select trunkline.create_queue('q' || n), trunkline.send('q' || n, '1'), "
                "(select count(*) from trunkline.pop('q' || n)) "
                "from generate_series(%s::integer, %s::integer) n",
                [start, start + 499],
            )


def every_feature(dsn: str, scale: float) -> None:
    with Client(dsn) as client:
        for storage in ("shared", "unlogged", "dedicated"):
            client.create_queue(
                storage, storage=storage, archive=True, retention=60, rate_limit=10**6
            )
            client.bind(storage, "orders.#")
        names = [f"key {n}" for n in range(round(5_000 * scale))]
        client.publish_batch("orders", names, keys=names, dedupes=names, priority=1, ttl=600)
        for storage in ("shared", "unlogged", "dedicated"):
            client.pop(storage, len(names))


COMPANY: dict[str, Callable[[str, float], None]] = {
    "among 10,000 queues": many_queues,
    "beside queues that use every feature": every_feature,
}


def _plain_label(company: str, batch: int) -> str:
    return f"A plain queue {company}, {describe(batch)}"


async def plain(company: str, contender: ClientContender, scale: float) -> Figures:
    async with contender.connected():
        cycle = Cycle(contender)
        alone = {batch: await cycle.rate(batch, SECONDS * scale) for batch in BATCHES}
        COMPANY[company](contender.dsn, scale)
        settle(contender.dsn)
        beside = {batch: await cycle.rate(batch, SECONDS * scale) for batch in BATCHES}
    cycle.check()
    return {_plain_label(company, batch): 100 * beside[batch] / alone[batch] for batch in BATCHES}


SCENARIO = Scenario(
    title="Cost at scale",
    note=f"The keyed rows give a receive's time as a share of its time at {SMALL:,} messages, from "
    "one round. The hot key is received in runs of 10. The other rows give the rate of the send, "
    "receive and acknowledge cycle as a share of its rate alone.",
    runs=[Run("trunkline", partial(keyed, spread), once=True) for spread in KEY_COUNTS]
    + [Run("trunkline", partial(plain, company)) for company in COMPANY],
    rows=[Row(_keyed_label(s), unit="%", lower_is_better=True, bound=200) for s in KEY_COUNTS]
    + [Row(_plain_label(c, batch), unit="%", bound=90) for c in COMPANY for batch in BATCHES],
)
