"""`trunkline import-pgmq` on a PGMQ that is in use."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import psycopg

from benchmarks import payloads
from benchmarks.contenders.base import QUEUE, Contender
from benchmarks.database import settle
from benchmarks.model import Figures, Row, Run, Scenario, check_count

PAUSE = 0.002  # seconds between the client's turns
_SEND = "select pgmq.send_batch(%(queue)s, array_fill(%(body)s::jsonb, array[%(count)s::integer]))"
_ARCHIVE = "select pgmq.archive(%(queue)s, array(select generate_series(1, %(count)s::bigint)))"
# Each case's queues, the messages in each, and the statements that put them there.
CASES = {
    "1M live messages": (1, 1_000_000, [_SEND]),
    "1M archived messages": (1, 1_000_000, [_SEND, _ARCHIVE]),
    "300 queues of 10 messages": (300, 10, [_SEND]),
}


def _rows(case: str) -> list[Row]:
    return [Row.timed(f"{case}: {figure}") for figure in ["the command", "the longest turn"]]


def _longest_turn(dsn: str, body: str, stop: Event) -> float:
    longest = 0.0
    with psycopg.connect(dsn, autocommit=True) as conn:
        while not stop.wait(PAUSE):
            started = time.perf_counter()
            conn.execute("select pgmq.send(%s, %s::jsonb)", [QUEUE, body])
            [(id,)] = conn.execute("select msg_id from pgmq.read(%s, 30, 1)", [QUEUE])
            conn.execute("select pgmq.archive(%s, %s::bigint)", [QUEUE, id])
            longest = max(longest, time.perf_counter() - started)
    return longest


async def measure(case: str, contender: Contender, scale: float) -> Figures:
    queues, each, statements = CASES[case]
    body, count, stop = json.dumps(payloads.pool()[0]), max(1, round(each * scale)), Event()
    names = [f"old_{n}" for n in range(queues)]
    with psycopg.connect(contender.dsn, autocommit=True) as conn, ThreadPoolExecutor() as pool:
        for name in names:
            conn.execute("select pgmq.create(%s)", [name])
            for statement in statements:
                conn.execute(statement, {"queue": name, "body": body, "count": count})
        settle(contender.dsn)
        traffic = pool.submit(_longest_turn, contender.dsn, body, stop)
        command = [sys.executable, "-m", "trunkline", "import-pgmq", "--yes", "--json"]
        started = time.perf_counter()
        try:
            subprocess.run([*command, "--dsn", contender.dsn], check=True, stdout=subprocess.PIPE)
        finally:
            stop.set()
        seconds = time.perf_counter() - started, traffic.result()
        [(stored,)] = conn.execute(
            "select count(*) from trunkline.queue q, "
            "(select queue_id from trunkline.message union all "
            " select queue_id from trunkline.archive) m "
            "where m.queue_id = q.id and q.name = any(%s)",
            [names],
        )
    check_count("imported", stored, queues * count)
    return {row.label: 1_000 * figure for row, figure in zip(_rows(case), seconds, strict=True)}


SCENARIO = Scenario(
    title="Importing PGMQ",
    note="One client sends, reads and archives a message at a time throughout, and the switch "
    "pauses it for at most its longest turn.",
    runs=[Run("pgmq", partial(measure, case), once=True, column="trunkline") for case in CASES],
    rows=[row for case in CASES for row in _rows(case)],
)
