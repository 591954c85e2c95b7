"""The three-function queue."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.facades.reading import heard
from tests.support import Sql, refused, wait_for
from trunkline import TrunklineError, Worker, schema


def enqueue(sql, count):
    return sql.column("select mq.enqueue(to_json(n)) from generate_series(1, %s::int) n", count)


def dequeue(sql, count):
    return sql.column("select id from mq.dequeue(messages_cnt => %s)", count)


def statuses(sql):
    return dict(sql.rows("select id, status from mq.queue"))


def test_the_text_is_kept_exactly_in_every_status(sql):
    text = '{ "b":1.0, "a":"\\u0000é", "b":2 }\n'
    sql.run("select mq.enqueue(new_message => %s::text::json)", text)
    shown = "select id, message::text, created_at from mq.queue"
    [row] = sql.rows(shown)
    assert row.message == text
    assert sql.rows("select id, message::text, created_at from mq.dequeue(1)") == [row]
    sql.run("select mq.mark_completed(message_ids => '{1}')")
    assert sql.rows(shown) == [row]
    assert sql.rows("select * from mq.queue")[0]._fields == (*row._fields, "status")


def test_messages_go_from_new_to_processing_to_completed_oldest_first(sql):
    assert enqueue(sql, 4) == [1, 2, 3, 4]
    assert (dequeue(sql, 0), dequeue(sql, 2), dequeue(sql, 1)) == ([], [1, 2], [3])
    sql.run("select mq.mark_completed('{2, 2, 99, null}')")
    for nothing_new in ("{2}", "{}", None):
        sql.run("select mq.mark_completed(%s)", nothing_new)
    assert statuses(sql) == {1: "processing", 2: "completed", 3: "processing", 4: "new"}
    sql.run("select mq.mark_completed('{1, 2, 4}', to_delete => true)")
    assert statuses(sql) == {3: "processing"}


def test_a_message_left_processing_is_new_again_however_often(sql):
    assert sql.client.describe_queue("mq").lease == timedelta(minutes=5)
    sql.run("select trunkline.configure_queue('mq', lease => '2 milliseconds')")
    enqueue(sql, 2)
    for _ in range(12):
        assert dequeue(sql, 1) == [1]
        wait_for(lambda: statuses(sql) == {1: "new", 2: "new"})


def test_an_enqueue_notifies_when_it_commits(sql, connect):
    sql.run("listen queue_new_message")
    sender = connect()
    enqueue(sender.begin(), 1)
    sender.rollback()
    assert (heard(sql), statuses(sql)) == ([], {})
    enqueue(sender, 1)
    assert heard(sql) == ["queue_new_message"]


def test_null_and_negative_arguments_are_refused(sql):
    for call in ("enqueue(null)", "dequeue(null)", "dequeue(-1)"):
        with refused("TL002"):
            sql.run(f"select mq.{call}")


def test_consumers_get_each_message_once(sql, connect):
    sent = enqueue(sql, 300)

    def drain(consumer):
        return [each for batch in iter(lambda: dequeue(consumer, 7), []) for each in batch]

    with ThreadPoolExecutor(3) as threads:
        taken = threads.map(drain, [connect() for _ in range(3)])
        assert sorted(each for ids in taken for each in ids) == sent


def test_a_worker_completes_what_it_handles(sql, dsn):
    enqueue(sql, 2)
    app = Worker(dsn)
    app.handler("mq")(lambda message: None)
    asyncio.run(app.run(until_empty=True))
    assert statuses(sql) == {1: "completed", 2: "completed"}


def test_installing_again_keeps_the_timeout(sql, dsn):
    sql.client.configure_queue("mq", lease=7)
    schema.install(dsn, mq=True)
    assert sql.client.describe_queue("mq").lease == timedelta(seconds=7)


def test_it_refuses_to_replace_a_queue_written_by_hand(empty_dsn):
    with Sql(empty_dsn) as sql:
        sql.run("create schema mq; create table mq.queue (id bigint)")
    with pytest.raises(TrunklineError, match=r"mq\.queue of its own"):
        schema.install(empty_dsn, mq=True)
