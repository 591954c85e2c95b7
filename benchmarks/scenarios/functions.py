"""Each `pgmq.*` function by itself, on PGMQ and on the facade."""

import json
import statistics
import time
from functools import partial

import psycopg

from benchmarks import payloads
from benchmarks.contenders.base import QUEUE, Contender
from benchmarks.database import settle
from benchmarks.model import Figures, Row, Run, Scenario

DEPTHS = {"empty": 0, "1M": 1_000_000}
CALLS_EACH = 150
SECONDS_EACH = 0.5
GROUPS = 1_000

# In the order they run. $1 counts the calls from 1, and $2 is a body.
_ID, _TEN = "$1 + {}", "array(select generate_series($1 * 10 + {0}, $1 * 10 + {0} + 9))"
_BODIES = "array_fill($2, '{10}')"
CALLS = {
    "read": f"read('{QUEUE}', 600, 10)",
    "read, conditional": f"read('{QUEUE}', 600, 10, '{{\"gift\": true}}')",
    "read_with_poll": f"read_with_poll('{QUEUE}', 600, 10, 1, 1)",
    "set_vt": f"set_vt('{QUEUE}', {_ID.format(0)}, 600)",
    "set_vt, 10": f"set_vt('{QUEUE}', {_TEN.format(6_000)}, 600)",
    "delete": f"delete('{QUEUE}', {_ID.format(200)})",
    "delete, 10": f"delete('{QUEUE}', {_TEN.format(2_000)})",
    "archive": f"archive('{QUEUE}', {_ID.format(400)})",
    "archive, 10": f"archive('{QUEUE}', {_TEN.format(4_000)})",
    "pop": f"pop('{QUEUE}')",
    "metrics": f"metrics('{QUEUE}')",
    "metrics_all": "metrics_all()",
    "list_queues": "list_queues()",
    "read_grouped": f"read_grouped('{QUEUE}', 0, 10)",
    "read_grouped_rr": f"read_grouped_rr('{QUEUE}', 0, 10)",
    "read_grouped_head": f"read_grouped_head('{QUEUE}', 0, 10)",
    "send": "send('other', $2)",
    "send, delayed": "send('other', $2, 60)",
    "send_batch, 10": f"send_batch('other', {_BODIES})",
    "send_topic": "send_topic('orders.paid', $2)",
    "send_batch_topic, 10": f"send_batch_topic('orders.paid', {_BODIES})",
    "create": "create('new_' || $1)",
    "bind_topic": "bind_topic('new.' || $1, 'new_' || $1)",
    "test_routing": "test_routing('orders.paid')",
    "list_topic_bindings": "list_topic_bindings('other')",
    "unbind_topic": "unbind_topic('new.' || $1, 'new_' || $1)",
    "create_fifo_index": "create_fifo_index('new_' || $1)",
    "enable_notify_insert": "enable_notify_insert('new_' || $1)",
    "disable_notify_insert": "disable_notify_insert('new_' || $1)",
    "purge_queue": "purge_queue('new_' || $1)",
    "drop_queue": "drop_queue('new_' || $1)",
}
_WHEN_FULL = [name for name, call in CALLS.items() if QUEUE in call]
_WHEN_EMPTY = [name for name in CALLS if name != "read_with_poll"]  # that one would only wait


def _label(name: str, depth: str) -> str:
    return f"{name} ({depth})"


def _names(depth: str) -> list[str]:
    return _WHEN_FULL if DEPTHS[depth] else _WHEN_EMPTY


def _fill(conn: psycopg.Connection, count: int) -> None:
    bodies = [json.dumps(body) for body in payloads.pool()[:GROUPS]]
    headers = [json.dumps({"x-pgmq-group": str(group)}) for group in range(GROUPS)]
    conn.execute(
        "select count(*) from generate_series(1, %s) n, "
        "pgmq.send_batch(%s || left(n::text, 0), %s::jsonb[], %s::jsonb[])",
        [count // GROUPS, QUEUE, bodies, headers],
    )


def _median_ms(cursor: psycopg.RawCursor, call: str) -> float:
    query = f"select r.* from (select $1::bigint, $2::jsonb) typed, pgmq.{call} r"
    body = json.dumps(payloads.pool()[0])
    # `create` must run as often as the calls that use its queues.
    deadline = time.monotonic() + (60 if "new_" in call else SECONDS_EACH)
    times: list[float] = []
    while len(times) < CALLS_EACH and (len(times) < 3 or time.monotonic() < deadline):
        started = time.perf_counter()
        cursor.execute(query, [len(times) + 1, body], prepare=True)
        times.append(time.perf_counter() - started)
    return 1_000 * statistics.median(times)


async def measure(depth: str, contender: Contender, scale: float) -> Figures:
    with psycopg.connect(contender.dsn, autocommit=True) as conn:
        conn.execute("select pgmq.create('other'), pgmq.bind_topic('orders.*', 'other')")
        _fill(conn, round(DEPTHS[depth] * scale))
        settle(contender.dsn)
        cursor = psycopg.RawCursor(conn)
        figures = {}
        for name in _names(depth):
            if name == "read_grouped":  # what the plain reads hold would block every group
                conn.execute(f"delete from pgmq.q_{QUEUE} where vt > now()")
            figures[_label(name, depth)] = _median_ms(cursor, CALLS[name])
        return figures


SCENARIO = Scenario(
    title="Each pgmq.* function",
    note="The median time of a call from one connection, on an empty queue and on one with a "
    f"million messages in {GROUPS:,} groups. The million is measured once. The facade's "
    "first grouped read of a queue also gives each message its key, which the median leaves out.",
    runs=[
        Run(name, partial(measure, depth), once=bool(count))
        for depth, count in DEPTHS.items()
        for name in ["trunkline:facade", "pgmq"]
    ],
    rows=[Row.timed(_label(name, depth), ratio=1) for depth in DEPTHS for name in _names(depth)],
)
