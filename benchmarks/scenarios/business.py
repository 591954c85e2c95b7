"""From end to end, when each message is sent in a transaction of its own that stores an order."""

import asyncio
import json
import time
from functools import partial
from typing import Any

import psycopg

from benchmarks import payloads, pgbench, wal
from benchmarks.contenders.base import QUEUE
from benchmarks.model import Figures, Row, Run, Scenario, check_count, check_delivered

CONNECTIONS = 8
EACH = 1_500
WORKER_START = 1  # seconds before the first send
RATE, WAL, COMMITS = ROWS = [
    Row("Orders stored and handled"),
    Row("WAL for each", unit="B", lower_is_better=True),
    Row("Commits for each", unit="", lower_is_better=True),
]
SENDS = {
    "trunkline": f"select trunkline.send('{QUEUE}', :body::json);",
    "pgmq": f"select pgmq.send('{QUEUE}', :body::jsonb);",
    "graphile": f"select 1 from graphile_worker.add_job('{QUEUE}', :body::json);",
    "ceiling": "",
}
_TABLE = "create table orders (id bigserial primary key, customer bigint, total numeric)"
_SCRIPT = "begin;\ninsert into orders (customer, total) values (7, 118.50);\n{}\ncommit;"


async def measure(send: str, contender: Any, scale: float) -> Figures:
    each, variables = round(EACH * scale), {"body": json.dumps(payloads.pool()[0])}
    count = each * CONNECTIONS
    sending = partial(pgbench.run, contender.dsn, _SCRIPT.format(send), variables, CONNECTIONS)
    async with await psycopg.AsyncConnection.connect(contender.dsn, autocommit=True) as watcher:
        await watcher.execute(_TABLE)
        if send:
            draining = asyncio.create_task(contender.drain(count))
            await asyncio.sleep(WORKER_START)
        with wal.written(contender.dsn) as written:
            stored, rate = await asyncio.to_thread(sending, f"--transactions={each}")
            sent = time.perf_counter()
            lag = await contender.time_emptied(watcher) - sent if send else 0
    check_count("stored", stored, count)
    if send:
        check_delivered((await draining)[1], count)
    return {
        RATE.label: count / (count / rate + lag),
        WAL.label: written.size / count,
        COMMITS.label: written.commits / count,
    }


SCENARIO = Scenario(
    title="Each message in its own business transaction",
    note=f"{CONNECTIONS} pgbench connections each insert an order and send its message by SQL in "
    "one transaction, while the worker of `drain` runs. The clock stops when every message is "
    "acknowledged. The ceiling only inserts the orders, and every figure includes them.",
    runs=[Run(name, partial(measure, send)) for name, send in SENDS.items()],
    rows=ROWS,
)
