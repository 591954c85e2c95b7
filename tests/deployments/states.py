"""A database with messages in every state, and the proof that a copy of it carries on."""

import re
import subprocess
from pathlib import Path

from tests.support import Sql, ids
from trunkline import schema

STORAGES = ("shared", "dedicated", "unlogged")
LOGGED = STORAGES[:2]
LAST_ID = 3015
AVAILABLE = ["urgent", "lapsed", "ready", "has a dedupe key", "has a ttl", "next of its key"]

_PER_QUEUE = (
    "select id, state, attempt, body::text, headers, key, priority, sent_at, expires_at, errors "
    "from trunkline.peek(%s)",
    "select id, body::text, errors, reason, attempt, died_at from trunkline.dead_letters(%s)",
    "select id, body::text, attempt, archived_at from trunkline.archived(%s)",
    "select name, lease, dead_letter_queue, dedupe_window, max_leased, retention, storage, paused "
    "from trunkline.list_queues(%s)",
    "select pattern from trunkline.list_bindings(%s)",
    "select name, cron, next_tick from trunkline.list_schedules(%s)",
)


def run(server, program, *arguments, input=None):
    """Run one of PostgreSQL's programs, which must succeed, and return what it printed."""
    done = subprocess.run(
        [server.bin_dir / program, *arguments], input=input, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def psql(server, dsn, script):
    return run(server, "psql", "-Xq", "--set=ON_ERROR_STOP=1", dsn, input=script)


def fill(dsn, script=None):
    """Install with this script, or else with today's, and send the messages."""
    with Sql(dsn) as sql:
        sql.run(script or schema.install_sql(pgmq=True, mq=True))
        sql.run(Path(__file__).with_name("every_state.sql").read_text("utf-8"))


def contents(dsn, storages=STORAGES):
    """What a user can see, less the messages of the storages that are not named."""
    with Sql(dsn) as sql:
        return {
            queue: [
                [tuple(row) for row in sql.rows(query, queue)]
                for query in _PER_QUEUE[queue in STORAGES and queue not in storages :]
            ]
            for queue in sql.column("select name from trunkline.list_queues()")
        }


def catalog(server, dsn):
    """Every definition and privilege, as lines of a dump."""
    dump = run(server, "pg_dump", "--schema-only", dsn)
    dump = re.sub(r"\d{8}_\d{6}_\d{6}|\d{4}-\d\d-\d\d [\d:.]+", "TIME", dump)
    dump = re.sub(r"(?<=select ')[0-9a-f]{12}(?=')", "STAMP", dump)  # on Citus, a hash of a time
    return [line for line in dump.splitlines() if not line.startswith("\\")]


def carry_on(dsn, storages=STORAGES, last_id=LAST_ID):
    """Use up everything that `fill` left. The unlogged queue is empty unless it is named."""
    with Sql(dsn) as sql:
        client = sql.client
        assert client.upkeep()
        for queue in storages:
            _finish(sql, queue, last_id)
        if "unlogged" not in storages:
            assert client.receive("unlogged", 99) == []
            assert _ack_held(sql, "unlogged") == [False, False]
            sent = client.send("unlogged", 0, key="a", dedupe="live")
            assert sent > last_id
            assert ids(client.receive("unlogged", 99)) == [sent]

        assert client.receive("paused") == client.receive("limited") == []
        assert client.resume("paused")
        assert _ack_held(sql, "limited") == [True]
        assert _drain(client, "paused") + _drain(client, "limited") == ["paused", 2]
        assert sql.column("select message from pgmq.q_facade") == ["through pgmq"]
        assert sql.column("select message from pgmq.read('facade', 30, 9)") == ["through pgmq"]
        assert sql.column("select message from mq.dequeue(9)") == ["through mq"]

        for storage in STORAGES:
            assert client.create_queue(f"new {storage}", storage=storage, retention=60)
            assert client.send(f"new {storage}", storage) == 1
            assert _drain(client, f"new {storage}") == [storage]
        assert client.upkeep()
        assert sql.rows("select * from trunkline.overview()")
        assert sql.run("select * from trunkline.vacuum_holders()")
        assert client.drop_queue("dedicated")


def _finish(sql, queue, last_id):
    client = sql.client
    assert client.send(queue, 0, dedupe="finished") == 1
    assert client.send(queue, 0, dedupe="live") == LAST_ID - 4
    [sent] = client.publish(f"to.{queue}", "new").values()
    assert sent > last_id
    assert _drain(client, queue) == [*AVAILABLE, "new"]
    assert _ack_held(sql, queue) == [True, True]
    assert _drain(client, queue) == ["waits for its key"]
    assert client.redrive(queue) == 1
    assert _drain(client, queue) == ["dead"]
    assert [message.body for message in client.peek(queue)] == ["retried", "delayed"]
    assert len(client.archived(queue)) == len(AVAILABLE) + 6


def _ack_held(sql, queue):
    return sql.column("select trunkline.ack(queue, id, receipt) from held where queue = %s", queue)


def _drain(client, queue):
    messages = client.receive(queue, 99)
    client.ack_batch(messages)
    return [message.body for message in messages]
