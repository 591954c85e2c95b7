"""How soon statistics and the dashboard answer, at five million messages and 1,000 queues."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import psycopg

from benchmarks import dashboard
from benchmarks.contenders.base import ClientContender
from benchmarks.model import Figures, Row, Run, Scenario, check_count

QUEUES, DEPTH, DEEPEST, DEAD = 1_000, 4_000, 1_000_000, 20_000
REPEATS = 9
UPKEEP = {False: "with no upkeep", True: "with upkeep"}
QUERIES = {
    "`stats()` of every queue": "select * from trunkline.stats()",
    "`stats` of the deepest queue": "select * from trunkline.stats('q0')",
    "`stats` of a keyed queue": "select * from trunkline.stats('q20')",
}
PAGES = {
    "The list of queues": "",
    "`/metrics`": "metrics",
    "The deepest queue's page": "queue?queue=q0",
    "Its messages": "messages?queue=q0",
    "One message": "message?queue=q0&id=30000",
    "Its dead letters": "dead-letters?queue=q0",
    "The workers": "workers",
}

_SEND = """
    select count(*) from trunkline.send_batch(
        %s, array_fill('{"order_id": 118}'::json, array[%s::integer]), key => %s::text)
"""
_KILL = """
    select count(*) filter (where trunkline.reject('q0', id, receipt, 'no order ' || 1000 + id))
    from trunkline.receive('q0', %s::integer)
"""
# A full hour of history, which would otherwise take an hour.
_BACKDATE = """
    insert into trunkline.reading
    select queue_id, step, estimated, at - n * step * interval '1 s', ready + n, delayed, leased,
           blocked, dead, oldest_age, sent - n, next_xid
    from trunkline.reading, generate_series(1, 89) n where step = 40 on conflict do nothing
"""


def _fill(conn: psycopg.Connection, scale: float) -> None:
    queues = max(round(QUEUES * scale), 21)
    sent = 0
    for n in range(queues):
        conn.execute("select trunkline.create_queue(%s)", [name := f"q{n}"])
        sizes = [DEPTH] if n else [round(10_000 * scale)] * ((DEEPEST + DEAD) // 10_000)
        for size in sizes:
            conn.execute(_SEND, [name, size, "key" if n and n % 20 == 0 else None])
            sent += size
        conn.execute("select count(*) from trunkline.receive(%s, 10, lease => '1 hour')", [name])
    for _ in range(20):
        conn.execute(_KILL, [round(DEAD * scale / 20)])
    [(counted,)] = conn.execute("select sum(sent) from trunkline.stats()")
    check_count("counted", counted, sent)


def _keep_up(conn: psycopg.Connection) -> None:
    while conn.execute("select from trunkline.overview() where stale").rowcount:
        conn.execute("select from trunkline.upkeep()")
    conn.execute(_BACKDATE)
    conn.execute(
        "select from trunkline.list_queues() q, "
        "trunkline.heartbeat('worker ' || right(q.name, 2), array[q.name], array[8])"
    )


def _milliseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


async def measure(contender: ClientContender, scale: float) -> Figures:
    figures = {}
    with (
        psycopg.connect(contender.dsn, autocommit=True) as conn,
        dashboard.serving(contender.dsn) as get,
    ):
        _fill(conn, scale)
        calls = {
            label: lambda query=query: conn.execute(query).fetchall()
            for label, query in QUERIES.items()
        } | {label: partial(get, path) for label, path in PAGES.items()}
        for sampled, condition in UPKEEP.items():
            if sampled:
                _keep_up(conn)
            for label, call in calls.items():
                figures[f"{label}, {condition}"] = _milliseconds(call)
    return figures


SCENARIO = Scenario(
    title="Statistics and the dashboard",
    note=f"Five million small messages: {DEEPEST:,} and {DEAD:,} dead letters in one queue, and "
    f"{DEPTH:,} in each of the other {QUEUES - 1}. One queue in 20 is keyed. Each figure is the "
    f"median of {REPEATS} calls in one round, and pages are fetched from `trunkline serve`.",
    runs=[Run("trunkline", measure, once=True)],
    rows=[
        Row(f"{label}, {condition}", unit="ms", lower_is_better=True, bound=100)
        for condition in reversed(UPKEEP.values())
        for label in QUERIES | PAGES
    ],
)
