"""An import beside a running application, and imports that are cut short."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.pgmq_import.installations import (
    Stop,
    assert_copied,
    imported,
    run_import,
    schemas,
    stop,
)
from tests.support import refused, wait_for
from trunkline.pgmq_import import Busy

SOURCES = (
    "select array_agg(prosrc order by oid) from pg_proc where pronamespace = 'pgmq'::regnamespace"
)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as executor:
        yield executor


def prepare(dsn):
    with pytest.raises(Stop):
        run_import(dsn, {"Switching": stop})


def churn(sql):
    sql.run("""
        select pgmq.send_batch('q', '{1,2,3}'::jsonb[]);
        select pgmq.archive('q', msg_id) from pgmq.read('q', 600, 1);
        select pgmq.pop('q');
        update pgmq.q_q set message = to_jsonb(random())
            where msg_id = (select max(msg_id) from pgmq.q_q);
        update pgmq.a_q set msg_id = -msg_id where msg_id = (select min(msg_id) from pgmq.a_q);
        select pgmq.read('q', 600, 1)
    """)


def test_changes_at_every_step_are_copied(sql, dsn):
    sql.run("select pgmq.send_batch('q', array_fill('0'::jsonb, '{6000}'))")
    steps = ("Counting", "Copying", "batch", "Checking", "Switching")
    imported(dsn, dict.fromkeys(steps, lambda: churn(sql)))
    assert_copied(sql)


@pytest.mark.parametrize(
    "change",
    [
        "select pgmq.purge_queue('q'); select pgmq.send('q', '4')",
        "select pgmq.drop_queue('q'); select pgmq.create('q'); select pgmq.send('q', '1')",
        """alter table pgmq.q_q disable trigger user; select pgmq.send('q', '4');
           alter table pgmq.q_q enable always trigger trunkline_import""",
    ],
)
def test_changes_that_no_trigger_sees(sql, dsn, change):
    sql.run("select pgmq.create('brief'); select pgmq.send('brief', '1')")
    hooks = {
        "Copying": lambda: sql.run("select pgmq.drop_queue('brief'), pgmq.create('late')"),
        "Switching": lambda: sql.run(change),
    }
    imported(dsn, hooks)
    assert_copied(sql)
    assert sql.column("select name from trunkline.list_queues()") == ["late", "q"]


def test_a_copy_that_falls_short_is_mended_before_the_switch(sql, dsn):
    def lose_a_change():
        sql.run("select pgmq.send('q', '4'); update trunkline_import.change set id = 99")

    imported(dsn, {"Switching": lose_a_change})
    assert_copied(sql)


def test_it_gives_way_to_an_open_transaction(sql, dsn, connect):
    prepare(dsn)
    sender = connect().begin()
    sender.run("select pgmq.send('q', '4')")
    with pytest.raises(Busy, match=f"process {sender.pid}"):
        run_import(dsn, lock_timeout=0.05, timeout=0)

    def carry_on():
        sql.run("select pgmq.send('q', '5')")
        sender.commit()

    imported(dsn, {"waiting": carry_on}, lock_timeout=0.05)
    assert sql.column("select msg_id from pgmq.read('q', 30, 9)") == [1, 2, 3, 4, 5]


def test_calls_that_waited_for_the_switch_reach_the_facade(sql, dsn, connect, pool):
    sql.run("select pgmq.create('r'), pgmq.create('s') as b, pgmq.bind_topic('t', 's')")
    sql.run("select pgmq.send_batch('r', '{1,2,3}'::jsonb[])")
    prepare(dsn)
    calls = {
        "select pgmq.send('q', '4') > 3": True,
        "insert into pgmq.q_q (vt, message) values (now(), '5') returning msg_id > 3": True,
        "select msg_id from pgmq.read('q', 600, 1)": 1,
        "select pgmq.archive('q', 2)": True,
        "select pgmq.delete('q', 3)": True,
        "select pgmq.purge_queue('r')": 3,
        "select queue_name from pgmq.metrics('q')": "q",
        "select count(*) from pgmq.create('new')": 1,
        "select count(*) from pgmq.send_batch_topic('t', '{1,2}'::jsonb[])": 2,
    }
    # The switch has all its locks when it comes to this table.
    blocker = connect().begin()
    blocker.run("lock table trunkline.watermark in share mode")
    importing = pool.submit(imported, dsn, lock_timeout=30)
    wait_for(
        lambda: sql.rows(
            "select from pg_locks where not granted and relation = 'trunkline.watermark'::regclass"
        )
    )
    results = {}
    for call in calls:
        caller = connect()
        results[call] = pool.submit(caller.value, call)
        sql.wait_until_blocked(caller)
    blocker.rollback()
    importing.result()

    assert {call: result.result() for call, result in results.items()} == calls
    assert sql.rows("select msg_id, read_ct from pgmq.q_q order by 1") == [(1, 1), (4, 0), (5, 0)]
    assert sql.rows("select msg_id, read_ct from pgmq_old.q_q") == [(1, 0), (2, 0), (3, 0)]
    assert sql.column("select queue_name from pgmq.meta order by 1") == ["new", "q", "r", "s"]


def test_prepared_statements_follow_and_the_old_tables_are_frozen(sql, dsn, connect):
    sql.run("""
        prepare send as select pgmq.send('q', '0');
        prepare take as select * from pgmq.read('q', 600, 1);
        prepare put as insert into pgmq.q_q (vt, message) values (now(), '0') returning msg_id;
        execute send; execute take; execute put
    """)
    earlier = connect().begin("repeatable read")
    earlier.run("select 1")
    imported(dsn)
    assert [sql.value(f"execute {name}") for name in ("send", "put", "take")] == [6, 7, 2]
    assert sql.value("select pgmq_old.send('q', '0')") == 8
    with refused("55000", "frozen"):
        sql.run("insert into pgmq_old.q_q (vt) values (now())")
    with refused("42P01"):
        earlier.run("select pgmq.send('q', '0')")


def test_a_polling_read_does_not_hold_up_the_switch(sql, dsn, connect, pool):
    sql.run("select pgmq.purge_queue('q')")
    prepare(dsn)
    poller = connect()
    polled = pool.submit(poller.value, "select message from pgmq.read_with_poll('q', 30, 1, 60)")
    sleeping = "select from pg_stat_activity where pid = %s and wait_event = 'PgSleep'"
    wait_for(lambda: sql.rows(sleeping, poller.pid))
    imported(dsn, timeout=10)
    sql.run("""select pgmq.send('q', '"after"')""")
    assert polled.result() == "after"


def test_busy_programs_notice_nothing(sql, dsn, connect, pool):
    sql.run("select pgmq.purge_queue('q'), pgmq.create('r')")
    sent, handled, done = [], [], threading.Event()

    def produce(connection, queues):
        while not done.is_set():
            with connection.connection.transaction():
                sent.extend((q, connection.value("select pgmq.send(%s, '0')", q)) for q in queues)

    def consume(connection, queue):
        while not done.is_set():
            for id in connection.column("select msg_id from pgmq.read(%s, 600, 5)", queue):
                assert connection.value("select pgmq.archive(%s, %s::bigint)", queue, id)
                handled.append((queue, id))

    def let_run():
        count = len(handled)
        wait_for(lambda: len(handled) > count + 50)

    programs = [pool.submit(produce, connect(), queues) for queues in ("qr", "rq")]
    programs += [pool.submit(consume, connect(), queue) for queue in "qqr"]
    try:
        let_run()
        imported(dsn, {"Switching": let_run})
        let_run()
    finally:
        done.set()
    for program in programs:
        program.result()
    left = [(q, id) for q in "qr" for id in sql.column("select msg_id from pgmq.pop(%s, 99999)", q)]
    assert Counter(handled + left) == Counter(set(sent))
    assert len(sent) == len(set(sent))
    assert sql.value("select count(*) from trunkline.archive") == len(handled)


def test_it_carries_on_after_stopping_at_each_step(sql, dsn):
    for step in ("Counting", "Copying", "batch", "Checking", "Switching"):
        with pytest.raises(Stop):
            run_import(dsn, {step: stop})
        churn(sql)
        sql.run("select pgmq.create(%s), pgmq.send(%s, '0')", step.lower(), step.lower())
    imported(dsn)
    assert_copied(sql)


@pytest.mark.parametrize("resumed", [False, True])
def test_upkeep_and_receivers_that_met_the_copy_leave_no_mark(sql, dsn, resumed):
    copy = "pgmq import: q"
    prepare(dsn)
    if resumed:
        sql.client.resume(copy)
    sql.run("select trunkline.upkeep()")
    sql.run("select trunkline.prepare_wait(array[%s]), trunkline.pop(%s, 9)", copy, copy)
    sql.run("select pgmq.read('q', 600, 1), pgmq.send('q', '4', 600)")
    imported(dsn)
    stats = sql.client.stats("q")
    assert (stats.ready, stats.leased, stats.delayed) == (2, 1, 1)
    sql.run("update trunkline.reading set at = at - interval '1 minute'")
    sql.run("select trunkline.upkeep()")
    assert sql.rows("select sent, send_rate from trunkline.overview('q')") == [(4, None)]
    assert sql.column("select distinct sent from trunkline.reading") == [4]
    assert sql.column("select msg_id from pgmq.read('q', 600, 9)") == [2, 3]


def test_a_copy_that_is_purged_just_before_the_switch_is_made_again(sql, dsn):
    imported(dsn, {"Switching": lambda: sql.client.purge("pgmq import: q")})
    assert_copied(sql)


def test_cancel_leaves_pgmq_as_it_was(sql, dsn):
    before = sql.value(SOURCES)
    prepare(dsn)
    assert run_import(dsn, cancel=True).status == "cancelled"
    assert sql.value(SOURCES) == before
    assert sql.rows("select from pg_trigger where tgname = 'trunkline_import'") == []
    assert sql.rows("select from trunkline.queue union all select from trunkline.message") == []
    assert schemas(sql) == ["pgmq", "trunkline"]
    assert sql.value("select count(*) from pgmq.q_q") == 3


def test_a_second_import_waits_for_the_first(sql, dsn, pool):
    waiting, second = threading.Event(), []

    def start_second():
        second.append(pool.submit(run_import, dsn, {"waiting": waiting.set}))
        assert waiting.wait(20)

    imported(dsn, {"Copying": start_second})
    assert second[0].result().status == "already_imported"
    assert_copied(sql)
