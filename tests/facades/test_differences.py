"""Where the facade departs from PGMQ on purpose. docs/pgmq.md lists these."""

from datetime import timedelta

import pytest

from tests.facades.reading import heard, live, read, send
from tests.support import Sql, refused
from trunkline import schema
from trunkline.local import temporary_postgres

GROUPED = ["read_grouped", "read_grouped_rr", "read_grouped_head"]


@pytest.fixture
def fifo(sql):
    sql.run("select pgmq.create_fifo_index('q')")


@pytest.mark.parametrize("function", GROUPED)
def test_a_group_waits_for_its_delayed_message(sql, function):
    for delay in (0, 3600, 0):
        send(sql, "a", delay)
    assert read(sql, function=function) == [1]
    sql.run("select pgmq.delete('q', 1)")
    assert read(sql, function=function) == []


@pytest.mark.parametrize("function", GROUPED)
def test_a_group_stays_with_a_reader_who_still_holds_part_of_it(sql, function):
    send(sql, "a"), send(sql, "a")
    assert read(sql, function="read_grouped") == [1, 2]
    sql.run("select pgmq.set_vt('q', 1, 0)")
    assert read(sql, function=function) == []
    sql.run("select pgmq.delete('q', 2)")
    assert read(sql, function=function) == [1]


@pytest.mark.parametrize("committed", [True, False])
def test_a_late_commit_waits_for_the_holder_of_its_group(sql, connect, fifo, committed):
    late, holder = connect().begin(), connect().begin()
    send(late, "a"), send(sql, "a")
    assert read(holder, function="read_grouped") == [2]
    if committed:
        holder.commit()
    late.commit()
    assert [read(sql, function=function) for function in GROUPED] == [[], [], []]
    holder.run("select pgmq.delete('q', 2)")
    holder.commit()
    assert read(sql, function="read_grouped") == [1]


def test_an_open_claim_holds_only_its_own_group(sql, connect, fifo):
    sql.run("select pgmq.create('other')")
    send(sql, "a"), send(sql, "b"), send(sql, "a", queue="other")
    for function in GROUPED:
        first, second = connect().begin(), connect().begin()
        assert read(first, 1, function) == [1]
        assert read(second, 9, function) == [2]
        assert read(second, 9, function, queue="other") == [1]
        first.rollback(), second.rollback()


def test_a_send_that_was_open_at_the_first_grouped_read_joins_its_group(sql, connect):
    sender = connect().begin()
    send(sql, "a"), send(sender, "a"), send(sender, "a")
    assert read(sql, function="read_grouped") == [1]
    sender.commit()
    assert read(sql, function="read_grouped") == []
    sql.run("select pgmq.delete('q', 1)")
    assert read(sql, function="read_grouped") == [2, 3]


def test_a_batch_is_sorted(sql):
    sql.run("select pgmq.send_batch('q', array_fill('1'::jsonb, '{300}'))")
    sql.run("select pgmq.set_vt('q', n, 0) from generate_series(300, 1, -3) n")
    assert read(sql, 300, vt=0) == list(range(1, 301))
    assert sql.column("select msg_id from pgmq.pop('q', 300)") == list(range(1, 301))


def test_a_small_batch_takes_the_message_that_came_back_first(sql):
    send(sql), send(sql), send(sql)
    sql.run("select pgmq.set_vt('q', 2, 0)")
    sql.run("select pgmq.set_vt('q', 1, 0)")
    assert [read(sql, 1) for _ in range(3)] == [[2], [1], [3]]


def test_delete_goes_by_id_alone_and_ends_the_next_readers_lease(sql):
    send(sql)
    assert read(sql, vt=0) == [1]
    [message] = sql.client.receive("q")
    assert sql.value("select pgmq.delete('q', 1)")
    assert sql.client.ack_batch([message]) == []


def test_a_body_that_jsonb_cannot_hold_spares_its_batch(sql):
    sql.client.send_batch("q", ["a\0b", 2])
    assert sql.column("select message from pgmq.read('q', 9, 9)") == ['"a\\u0000b"', 2]


def test_notifications_make_no_sender_wait_and_are_not_throttled(sql, connect):
    sql.run("select pgmq.enable_notify_insert('q', 3600000)")
    sql.run('listen "pgmq.q_q.INSERT"')
    first, second = connect().begin(), connect().begin()
    send(first), send(second)
    second.commit(), first.commit()
    assert len(heard(sql)) == 2
    assert read(sql) == [1, 2]
    send(first)
    assert len(heard(sql)) == 1
    sql.run("select pgmq.set_vt('q', 1, 0)")
    assert len(heard(sql)) == 1


def test_a_crash_keeps_the_settings_and_reuses_no_id():
    with temporary_postgres({"fsync": "off"}) as server:
        schema.install(server.dsn, pgmq=True)
        with Sql(server.dsn) as sql:
            sql.run("select pgmq.create_unlogged('q'), pgmq.enable_notify_insert('q', 7)")
            last = [send(sql) for _ in range(40)][-1]
            sql.run("select pgmq.archive('q', 1)")
            server.restart("immediate")
        with Sql(server.dsn) as sql:
            assert live(sql) == []
            assert sql.column("select msg_id from pgmq.a_q") == [1]
            assert sql.value("select throttle_interval_ms from pgmq.notify_insert_throttle") == 7
            sql.run('listen "pgmq.q_q.INSERT"')
            assert send(sql) > last
            assert heard(sql) == ["pgmq.q_q.INSERT"]


def test_names_are_case_sensitive_and_never_share_messages(sql):
    sql.run("select pgmq.create('Orders')")
    with refused("42P07", "would share"):
        sql.run("select pgmq.create('orders')")
    with refused("42P01", "case-sensitive"):
        send(sql, queue="orders")
    with refused("TL002"):
        sql.run("select pgmq.create('')")
    assert not sql.value("select pgmq.drop_queue('orders')")
    assert [send(sql, queue="Orders")] == live(sql, "orders")


def test_null_and_negative_counts_and_durations_are_refused(sql):
    send(sql)
    sql.run("select pgmq.bind_topic('#', 'q')")
    reads = ["read", *GROUPED]
    for template in [
        "pop('q', {})",
        "send('q', '1', {})",
        "send_batch('q', array['1']::jsonb[], {})",
        "send_batch_topic('a', array['1']::jsonb[], {})",
        "set_vt('q', 1, {})",
        "set_vt('q', array[1], {})",
        *(f"{name}('q', {rest})" for name in reads for rest in ("{}, 1", "1, {}")),
        *(f"{name}_with_poll('q', 1, 1, {rest})" for name in reads for rest in ("{}", "1, {}")),
    ]:
        for bad in ("null::integer", -1):
            with refused("TL002"):
                sql.run(f"select pgmq.{template.format(bad)}")
    for call in ("send('q', '1', null::timestamptz)", "set_vt('q', 1, null::timestamptz)"):
        with refused("TL002"):
            sql.run(f"select pgmq.{call}")
    assert sql.rows("select msg_id, read_ct from pgmq.q_q") == [(1, 0)]


def test_a_hash_matches_no_words_too(sql):
    for pattern, matching, others in [
        ("logs.#", ["logs", "logs.a", "logs.a.b"], ["logsa", "a.logs"]),
        ("a.#.b", ["a.b", "a.x.b", "a.x.y.b"], ["ab", "a.xb"]),
        ("#.z", ["z", "a.z", "a.b.z"], ["az", "z.a"]),
        ("#.#.*", ["z", "a.z"], []),
    ]:
        sql.run("select pgmq.bind_topic(%s, 'q')", pattern)
        for key in matching + others:
            assert sql.value("select pgmq.send_topic(%s, '1')", key) == (key in matching)
            shown = sql.value("select %s ~ compiled_regex from pgmq.topic_bindings", key)
            assert shown == (key in matching)
        sql.run("select pgmq.unbind_topic(%s, 'q')", pattern)


def test_deadlines_hold_across_a_daylight_saving_change(sql):
    sql.run("set timezone = 'Europe/Berlin'")
    for days in range(1, 366, 30):
        seconds = days * 86400
        sent = send(sql, delay=seconds)
        sql.run("select pgmq.set_vt('q', %s::bigint, %s::integer)", send(sql), seconds)
        send(sql), read(sql, vt=seconds)
        waits = sql.column("select vt - now() from pgmq.q_q where msg_id >= %s", sent)
        assert [round(wait / timedelta(minutes=10)) for wait in waits] == [days * 144] * 3


def test_a_time_that_has_passed_is_now_and_infinity_is_far_off(sql):
    sql.run("select pgmq.send('q', '1', now() - interval '1 day'); select pgmq.send('q', '2')")
    sql.run("select pgmq.set_vt('q', 2, timestamptz 'infinity')")
    assert sql.value("select vt = enqueued_at from pgmq.q_q where msg_id = 1")
    assert sql.client.peek("q")[1].available_at.year == 9999
    assert read(sql) == [1]


def test_purge_blocks_no_sender_and_counts_what_it_removed(sql, connect):
    send(sql)
    sender, purger = connect().begin(), connect().begin()
    send(sender)
    assert purger.value("select pgmq.purge_queue('q')") == 1
    send(sender)
    sender.commit(), purger.commit()
    assert live(sql) == [2, 3]


def test_a_publication_of_all_tables_refuses_no_call(sql, admin_dsn):
    with Sql(admin_dsn) as admin:
        admin.run("create publication everything for all tables")
    sql.run("select pgmq.enable_notify_insert('q'), pgmq.bind_topic('#', 'q')")
    send(sql)
    assert read(sql, function="read_grouped") == [1]
    assert sql.value("select pgmq.archive('q', 1)")
    assert sql.value("select pgmq.unbind_topic('#', 'q')")
    assert sql.value("select pgmq.drop_queue('q')")


def test_lengths_past_ten_thousand_are_estimates(sql):
    sql.run("select count(*) from pgmq.send_batch('q', array_fill('1'::jsonb, '{30000}'))")
    sql.run("select count(*) from pgmq.delete('q', array(select generate_series(1, 30000, 3)))")
    [metrics] = sql.rows("select * from pgmq.metrics('q')")
    assert metrics.queue_length == pytest.approx(20000, rel=0.05)
    assert metrics.total_messages == 30000


def test_the_views_take_no_truncate_index_or_row_trigger(sql):
    for statement in [
        "truncate pgmq.q_q",
        "create index on pgmq.a_q (vt)",
        """create trigger t after insert on pgmq.q_q
           for each row execute function pgmq.notify_queue_listeners()""",
    ]:
        with refused("42809"):
            sql.run(statement)
