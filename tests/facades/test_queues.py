"""PGMQ queues as queues of the engine: their storage, notifications, tools and installation."""

import asyncio
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cli.commands import refusal, trunkline
from tests.facades.reading import heard, live, read, send
from tests.support import Sql, ids, refused, wait_for
from trunkline import Worker, schema


def test_each_way_to_send_notifies_once_at_commit_while_enabled(sql, connect):
    sql.run("select pgmq.create('Mixed'), pgmq.bind_topic('#', 'Mixed')")
    sql.run('listen "pgmq.q_mixed.INSERT"')
    sender = connect()
    send(sender, queue="Mixed")
    sql.run("select pgmq.enable_notify_insert('Mixed')")
    for statement in [
        "select pgmq.send('Mixed', '1')",
        "select pgmq.send('Mixed', '1', 60)",
        "select pgmq.send_batch('Mixed', array['1', '2']::jsonb[])",
        "select pgmq.send_topic('a', '1')",
        "insert into pgmq.q_mixed (vt) values (now()), (now())",
        "select trunkline.send('Mixed', '1')",
    ]:
        sender.begin().run(statement)
        assert heard(sql) == []
        sender.commit()
        assert heard(sql) == ["pgmq.q_mixed.INSERT"], statement
    sql.run("select pgmq.disable_notify_insert('Mixed')")
    send(sender, queue="Mixed")
    assert heard(sql) == []


def test_a_poll_returns_what_is_sent_while_it_waits(sql, connect):
    poller = connect()
    sleeping = "select wait_event = 'PgSleep' from pg_stat_activity where pid = %s"
    for kind in ("", "_grouped", "_grouped_rr", "_grouped_head"):
        with ThreadPoolExecutor(1) as thread:
            poll = f"select msg_id from pgmq.read{kind}_with_poll('q', 60, 1, 20, 10)"
            polled = thread.submit(poller.column, poll)
            wait_for(lambda: sql.value(sleeping, poller.pid))
            sent = send(sql, "a")
            assert polled.result() == [sent]
        sql.run("select pgmq.delete('q', %s::bigint)", sent)
    assert sql.rows("select * from pgmq.read_with_poll('q', 60, 1, 1)") == []


def test_a_partitioned_queues_retention_drops_only_archived_messages(sql):
    sql.run("select pgmq.create_partitioned('timed', '1 day', '1 millisecond')")
    sql.run("select pgmq.create_partitioned('counted', '1', '1')")
    for queue in ("timed", "counted"):
        for _ in range(4):
            send(sql, queue=queue)
        sql.run("select pgmq.archive(%s, array[1, 2])", queue)
    wait_for(lambda: sql.client.upkeep() and not sql.rows("select from pgmq.a_timed"))
    assert sql.value("select count(*) from pgmq.a_counted") == 2
    assert read(sql, queue="timed") == read(sql, queue="counted") == [3, 4]
    assert sql.column("select is_partitioned from pgmq.list_queues()") == [False, True, True]
    assert sql.column("select default_partition_length from pgmq.metrics_all()") == [None, 0, 0]

    sql.run("select pgmq.convert_archive_partitioned('q', '1 day', '7 days')")
    assert sql.client.describe_queue("q").retention.days == 7
    with refused("P0001", "premake"):
        sql.run("select pgmq.create_partitioned('bad', premake => 0)")


def test_racing_creates_make_one_queue_and_the_engine_can_drop_it(sql, connect):
    with ThreadPoolExecutor(4) as threads:
        creators = [connect() for _ in range(4)]
        list(threads.map(lambda each: each.run("select pgmq.create_unlogged('new')"), creators))
    assert sql.client.describe_queue("new").storage == "unlogged"
    assert sql.client.drop_queue("new")
    assert sql.rows("select from pg_views where viewname in ('q_new', 'a_new')") == []
    assert sql.column("select queue_name from pgmq.meta") == ["q"]


def test_create_gives_views_to_a_queue_of_the_engine_and_keeps_its_options(sql):
    sql.client.create_queue("native", max_attempts=1)
    sql.client.send("native", 1)
    sql.run("select pgmq.create('native')")
    assert live(sql, "native") == read(sql, vt=0, queue="native") == [1]
    assert read(sql, queue="native") == []
    assert ids(sql.client.dead_letters("native")) == [1]


@pytest.mark.parametrize("grouped", [False, True])
def test_a_read_obeys_pause_and_limits(sql, grouped):
    if grouped:
        sql.run("select pgmq.create_fifo_index('q')")
    send(sql), send(sql), send(sql)
    sql.client.pause("q")
    assert read(sql) == []
    sql.client.resume("q")
    sql.client.configure_queue("q", max_leased=2)
    assert (read(sql), read(sql)) == ([1, 2], [])
    sql.run("select pgmq.delete('q', 1)")
    assert read(sql) == [3]


def test_peek_explain_and_stats_see_what_the_facade_did(sql):
    send(sql), send(sql, delay=3600), send(sql), send(sql)
    read(sql, 1)
    sql.run("select pgmq.archive('q', 4)")
    assert [message.state for message in sql.client.peek("q")] == ["leased", "delayed", "ready"]
    states = [sql.client.explain("q", msg_id).state for msg_id in (1, 2, 3, 4)]
    assert states == ["leased", "delayed", "ready", "archived"]
    assert sql.client.stats("q").ready == 1


def test_a_worker_handles_whatever_the_facade_can_send(sql, dsn):
    sql.run("""
        select pgmq.send_batch('q', array['{"n": 1}', null, '3']::jsonb[],
                               array['{"trace": "t"}', null, '5']::jsonb[])""")
    app, seen = Worker(dsn), []

    @app.handler("q")
    async def handle(message):
        seen.append((message.body, message.headers))

    asyncio.run(app.run(until_empty=True))
    assert seen == [({"n": 1}, {"trace": "t"}), (None, {}), (3, {"value": 5})]
    assert live(sql) == []


def test_it_refuses_to_replace_pgmq_but_the_engine_lives_beside_it(real, empty_dsn):
    real.run("select pgmq.create('q'); select pgmq.send('q', '\"theirs\"')")
    assert "import-pgmq" in refusal(trunkline("install", "--pgmq", "--dsn", empty_dsn))
    assert real.value("select to_regnamespace('trunkline')") is None
    assert trunkline("install", "--mq", "--dsn", empty_dsn).returncode == 0
    real.client.create_queue("q")
    real.client.send("q", "ours")
    assert real.column("select message from pgmq.pop('q', 9)") == ["theirs"]
    assert [message.body for message in real.client.pop("q", 9)] == ["ours"]


def test_installing_again_reloads_the_facades_that_are_there(sql, dsn):
    send(sql)
    sql.run("drop function pgmq.pop, mq.dequeue")
    schema.install(dsn)
    assert sql.column("select msg_id from pgmq.pop('q')") == [1]
    assert sql.rows("select * from mq.dequeue(1)") == []


def test_a_dump_restores_both_facades(server, sql, dsn, empty_dsn):
    sql.run("select pgmq.enable_notify_insert('q'), pgmq.bind_topic('a.*', 'q')")
    sql.run("select pgmq.create_unlogged('other'), mq.enqueue('1'); select mq.enqueue('2')")
    sql.run("select mq.mark_completed('{1}')")
    send(sql, "a"), send(sql, "a"), send(sql, "a"), send(sql, queue="other")
    sql.run("select pgmq.archive('q', 1)")
    assert read(sql, 1, "read_grouped") == [2]

    dump = subprocess.check_output([server.bin_dir / "pg_dump", "--format=custom", dsn])
    restore = [server.bin_dir / "pg_restore", "--exit-on-error", "--no-owner", "-d", empty_dsn]
    subprocess.run(restore, input=dump, check=True)

    with Sql(empty_dsn) as restored:
        for table in ("pgmq.meta", "pgmq.q_q", "pgmq.a_q", "pgmq.q_other", "mq.queue"):
            query = f"select * from {table} order by 1"
            assert restored.rows(query) == sql.rows(query) != []
        restored.run('listen "pgmq.q_q.INSERT"')
        assert restored.value("select pgmq.send_topic('a.b', '1')") == 1
        assert heard(restored) == ["pgmq.q_q.INSERT"]
        assert read(restored, function="read_grouped") == [4]
        restored.run("delete from pgmq.q_q where msg_id = 2")
        assert read(restored, function="read_grouped") == [3]
        assert restored.column("select id from mq.dequeue(9)") == [2]
        assert restored.value("select pgmq.drop_queue('q')")


def test_a_plain_read_of_a_grouped_queue_buries_what_is_out_of_attempts(sql):
    sql.run("select pgmq.create_fifo_index('q')")
    sql.client.configure_queue("q", max_attempts=1)
    send(sql, "a"), send(sql, "a")
    assert read(sql, 1, vt=0) == [1]
    assert read(sql, 1) == [2]
    assert sql.column("select id from trunkline.dead_letters('q')") == [1]


@pytest.mark.parametrize("function", ["read_grouped", "read_grouped_rr", "read_grouped_head"])
@pytest.mark.parametrize(
    "late",
    [
        "pgmq.send('q', '2', %s::jsonb, clock_timestamp() + '10 ms')",
        "trunkline.send('q', '2', %s::jsonb, priority => 1)",
    ],
)
def test_a_message_that_came_without_a_key_waits_for_its_group(sql, connect, late, function):
    send(sql, "a")
    sender = connect()
    sender.begin()
    sender.run(f"select {late}", '{"x-pgmq-group": "a"}')
    assert read(sql, function=function) == [1]
    sender.commit()
    send(sql, "b")
    wait_for(lambda: sql.value("select vt < now() from pgmq.q_q where msg_id = 2"))
    assert read(sql, function=function) == [3]
    sql.run("select pgmq.delete('q', 1)")
    assert sql.rows(f"select msg_id, read_ct from pgmq.{function}('q', 60, 9)") == [(2, 1)]
