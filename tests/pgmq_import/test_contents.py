"""What an import carries over."""

from datetime import timedelta

import pytest

from tests.pgmq_import.installations import (
    PGMQ_SQL,
    assert_copied,
    contents,
    imported,
    run_import,
    schemas,
)
from tests.support import Sql, ids, refused
from trunkline import schema
from trunkline.pgmq_import import QueueSummary

FUNCTIONS = """
    select array_agg(oid::regprocedure::text order by oid::regprocedure::text) from pg_proc
    where pronamespace = 'pgmq'::regnamespace
"""


def test_messages_keep_their_state_and_ids_go_on(sql, dsn):
    sql.run("""
        select pgmq.read('q', 600, 1);
        select pgmq.read('q', 0, 1);
        select pgmq.send('q', '{"a": 4}', '{"h": 1}'::jsonb, 600);
        select pgmq.send('q', null, '[5]'::jsonb);
        select pgmq.send('q', '6', '{"h": 2}'::jsonb), pgmq.send('q', '7') as b;
        select pgmq.archive('q', 6), pgmq.delete('q', 7)
    """)
    deadlines = "select msg_id, vt from pgmq.q_q where msg_id in (1, 2, 4) order by 1"
    queries = (deadlines, "select * from pgmq.a_q", "select * from pgmq.list_queues()")
    before = [sql.rows(query) for query in queries]

    report = imported(dsn)

    assert report.queues == [QueueSummary("q", 5, 1, 0, False, False, False)]
    assert_copied(sql)
    assert [sql.rows(query) for query in queries] == before
    assert sql.column("select id from trunkline.message where timed = 0 order by 1") == [3, 5]
    assert sql.value("select pgmq.send('q', '8')") == 8
    read = sql.rows("select msg_id, read_ct from pgmq.read('q', 600, 10)")
    assert read == [(2, 2), (3, 1), (5, 1), (8, 1)]
    assert schemas(sql) == ["pgmq", "pgmq_old", "trunkline"]


def test_the_engine_delivers_a_message_however_often_it_was_read(sql, dsn):
    sql.run("update pgmq.q_q set read_ct = 50, vt = '-infinity' where msg_id = 2")
    sql.run("update pgmq.q_q set vt = 'infinity' where msg_id = 3")
    imported(dsn)
    messages = sql.client.receive("q", 10)
    assert [(m.id, m.attempt, m.body) for m in messages] == [(1, 1, 1), (2, 51, 2)]
    sql.client.ack_batch(messages)
    assert sql.column("select msg_id from pgmq.q_q") == [3]


def test_settings_bindings_and_odd_names(sql, dsn, connect):
    odd = 'A "b" %s-é'
    sql.run("select pgmq.create(%s), pgmq.create_unlogged('fast')", odd)
    sql.run("select pgmq.bind_topic('logs.*', 'q'), pgmq.bind_topic('#', %s) as b", odd)
    sql.run("select pgmq.enable_notify_insert('q', 40), pgmq.enable_notify_insert('fast') as b")
    # As after a crash, which empties the throttles and may reset an unlogged sequence.
    sql.run("""
        select pgmq.archive('fast', pgmq.send('fast', '1'));
        alter table pgmq.q_fast alter msg_id restart;
        delete from pgmq.notify_insert_throttle where queue_name = 'fast'
    """)
    bindings = "select pattern, queue_name, bound_at from pgmq.list_topic_bindings() order by 1"
    queries = (bindings, "select * from pgmq.meta order by 1")
    before = [sql.rows(query) for query in queries]

    report = imported(dsn)

    assert any("capitals" in note for note in report.notes)
    assert [sql.rows(query) for query in queries] == before
    throttles = "select queue_name, throttle_interval_ms from pgmq.list_notify_insert_throttles()"
    assert sql.rows(throttles) == [("fast", 0), ("q", 40)]
    assert sql.value("select pgmq.send('fast', '2')") == 2
    listener = connect()
    listener.run('listen "pgmq.q_q.INSERT"')
    assert sql.value("select pgmq.send_topic('logs.error', '0')") == 2
    assert len(list(listener.connection.notifies(timeout=10, stop_after=1))) == 1
    assert sql.column("select msg_id from pgmq.pop(%s)", odd) == [1]


@pytest.mark.parametrize("missing", [["last_read_at"], ["last_read_at", "headers"]])
def test_older_shapes(sql, dsn, missing):
    sql.run("select pgmq.read('q', 600, 1); select pgmq.archive('q', 2)")
    sql.run("drop table pgmq.topic_bindings, pgmq.notify_insert_throttle")
    for column in missing:
        sql.run(f"""
            alter table pgmq.q_q drop {column}; alter table pgmq.a_q drop {column};
            alter type pgmq.message_record drop attribute {column}
        """)
    report = imported(dsn)
    assert any("gain the columns" in note for note in report.notes)
    columns = "msg_id, read_ct, enqueued_at, message"
    for table in ("q_q", "a_q"):
        assert contents(sql, f"pgmq.{table}", columns) == contents(
            sql, f"pgmq_old.{table}", columns
        )
    assert sql.rows("select msg_id, headers from pgmq.read('q', 30, 10)") == [(3, None)]
    assert run_import(dsn, drop_old=True).old_tables == "dropped"


def partition(sql):
    """Make queue `p` as PGMQ does with pg_partman: by time, and with no index on msg_id."""
    for table, column in (("q_p", "enqueued_at"), ("a_p", "archived_at")):
        sql.run(f"""
            create table pgmq.{table} (like pgmq.{table[0]}_q including defaults including identity)
                partition by range ({column});
            create table pgmq.{table}_p1 partition of pgmq.{table}
                for values from ('2000-01-01') to ('2001-01-01');
            create table pgmq.{table}_default partition of pgmq.{table} default
        """)
    sql.run("insert into pgmq.meta values ('p', true, false)")
    sql.run("select pgmq.send_batch('p', '{1,2,3,4}'::jsonb[]); select pgmq.archive('p', 1)")


def test_partitions_that_change_meanwhile(sql, dsn):
    partition(sql)
    hooks = {
        "batch": lambda: sql.run("update pgmq.q_p set enqueued_at = '2000-06-01' where msg_id = 2"),
        "Checking": lambda: sql.run("delete from pgmq.q_p_default where msg_id = 3"),
        "Switching": lambda: sql.run("""
            create table pgmq.q_p_p0 (like pgmq.q_p);
            insert into pgmq.q_p_p0 (msg_id, read_ct, enqueued_at, vt)
                values (9, 0, '1999-06-01', now());
            alter table pgmq.q_p attach partition pgmq.q_p_p0
                for values from (minvalue) to ('2000-01-01')
        """),
    }
    imported(dsn, hooks)
    assert_copied(sql, "p")
    assert sql.column("select msg_id from pgmq.q_p order by 1") == [2, 4, 9]
    assert sql.value("select pgmq.send('p', '0')") == 10
    assert sql.value("select is_partitioned from pgmq.meta where queue_name = 'p'")
    with refused("55000", "frozen"):
        sql.run("delete from pgmq_old.q_p_p0")
    assert run_import(dsn, drop_old=True).old_tables == "dropped"


def test_an_id_that_is_there_twice_is_a_problem(sql, dsn):
    partition(sql)
    sql.run("insert into pgmq.a_p select * from pgmq.a_p")
    assert "msg_id twice" in run_import(dsn).problems[0]


def test_pg_partman_is_relieved(sql, dsn, admin, admin_dsn):
    if not sql.rows("select from pg_available_extensions where name = 'pg_partman'"):
        pytest.skip(
            "this PostgreSQL has no pg_partman; on Debian 12, install postgresql-15-partman"
        )
    admin.run("create extension pg_partman")
    admin.run("select pgmq.create_partitioned('p', '1 day', '30 days')")
    admin.run("select pgmq.create_partitioned('n', '10', '100')")
    for queue in "pn":
        admin.run("select pgmq.send_batch(%s, array_fill('0'::jsonb, '{35}'))", queue)
        admin.run("select pgmq.archive(%s, 1)", queue)
    imported(admin_dsn, {"Switching": lambda: admin.run("select run_maintenance()")})
    for queue in "pn":
        assert_copied(admin, queue)
    retentions = admin.rows("select name, retention from trunkline.list_queues()")
    assert retentions == [("n", None), ("p", timedelta(days=30)), ("q", None)]
    assert admin.rows("select from part_config") == []
    assert run_import(admin_dsn, drop_old=True).old_tables == "dropped"


def test_queues_with_missing_tables(sql, dsn):
    sql.run("select pgmq.create('gone'); drop table pgmq.q_gone, pgmq.a_gone, pgmq.a_q")
    report = imported(dsn)
    assert any('"gone" is left out' in note for note in report.notes)
    assert [(queue.name, queue.messages) for queue in report.queues] == [("q", 3)]
    assert sql.value("select pgmq.archive('q', 1)")


def test_beside_native_queues_it_leaves_just_the_facade(sql, dsn, new_database):
    schema.install(dsn, mq=True)
    sql.client.create_queue("native")
    sql.client.send("native", 1)
    imported(dsn, drop_old=True)
    assert ids(sql.client.receive("native")) == [1]
    assert schemas(sql) == ["pgmq", "trunkline"]
    with Sql(new_database()) as fresh:
        schema.install(fresh.connection, pgmq=True)
        assert sql.value(FUNCTIONS) == fresh.value(FUNCTIONS)


def test_an_extension_is_dissolved(dsn, admin, admin_dsn):
    # No file for PGMQ can be added to the server, so its objects join an extension that is there.
    if not admin.rows("select from pg_available_extensions where name = 'tcn'"):
        pytest.skip("this PostgreSQL has no contrib modules")
    admin.run("drop schema pgmq cascade; create schema pgmq; create extension tcn schema pgmq")
    admin.run("alter extension tcn drop function pgmq.triggered_change_notification()")
    admin.run("drop function pgmq.triggered_change_notification()")
    admin.run(PGMQ_SQL + "; select pgmq.create('q'); select pgmq.send('q', '1')")
    admin.run("update pg_extension set extname = 'pgmq' where extname = 'tcn'")
    for member in admin.column("""
        select 'function ' || oid::regprocedure from pg_proc
        where pronamespace = 'pgmq'::regnamespace
        union all values ('table pgmq.meta'), ('table pgmq.q_q'), ('type pgmq.message_record'),
                         ('sequence pgmq.q_q_msg_id_seq')
    """):
        admin.run(f"alter extension pgmq add {member}")

    admin.run("grant usage on schema pgmq to app; grant select on pgmq.meta to app")
    assert "does not own" in run_import(dsn).problems[0]
    report = imported(admin_dsn)

    assert any("CREATE EXTENSION" in note for note in report.notes)
    assert admin.rows("select from pg_extension where extname = 'pgmq'") == []
    assert_copied(admin)
    assert run_import(admin_dsn, drop_old=True).old_tables == "dropped"


def test_the_databases_formats_do_not_change_what_is_copied(sql, dsn):
    sql.run("select pgmq.read('q', 600, 1), pgmq.send('q', %s::jsonb)", '"a\\\\b"')
    sql.run("select pgmq.archive('q', 2)")
    for setting in [
        "datestyle = german",
        "intervalstyle = iso_8601",
        "extra_float_digits = -15",
        "quote_all_identifiers = on",
        "transform_null_equals = on",
        "client_encoding = latin1",
    ]:
        sql.run(f"alter database {sql.connection.info.dbname} set {setting}")
    assert imported(dsn).queues == [QueueSummary("q", 3, 1, 0, False, False, False)]
    assert_copied(sql)
