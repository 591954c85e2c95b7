from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

from tests.support import ids, refused
from trunkline.errors import LeaseLost

OPTIONS = {
    "lease": timedelta(seconds=5),
    "max_attempts": 3,
    "backoff": timedelta(seconds=2),
    "max_backoff": timedelta(minutes=1),
    "dead_letter_queue": "q",
    "dedupe_window": timedelta(minutes=5),
    "max_leased": 7,
    "rate_limit": 100,
    "rate_period": timedelta(seconds=10),
    "archive": True,
    "retention": timedelta(days=7),
}


def options(client, queue):
    info = client.describe_queue(queue)
    return {name: getattr(info, name) for name in OPTIONS}


def test_a_new_queue_has_the_defaults(sql):
    [queue] = sql.rows("select * from trunkline.list_queues()")
    assert (queue.name, queue.lease, queue.max_attempts) == ("q", timedelta(seconds=30), 10)
    assert (queue.storage, queue.paused, queue.archive) == ("shared", False, False)
    assert (queue.retention, queue.dead_letters_block_key) == (None, False)


def test_creating_again_keeps_the_messages_and_the_options_left_out(sql):
    assert sql.client.create_queue("jobs", **OPTIONS)
    sql.client.send("jobs", 1)
    assert not sql.value("select trunkline.create_queue('jobs')")
    assert options(sql.client, "jobs") == OPTIONS
    assert not sql.value("select trunkline.create_queue('jobs', max_attempts => 4)")
    assert options(sql.client, "jobs") == OPTIONS | {"max_attempts": 4}
    assert ids(sql.client.peek("jobs")) == [1]


def test_null_switches_an_option_off(sql):
    sql.client.create_queue("jobs", **OPTIONS)
    off = dict.fromkeys(
        ["max_attempts", "dead_letter_queue", "max_leased", "rate_limit", "retention"]
    )
    sql.client.configure_queue("jobs", **off)
    assert options(sql.client, "jobs") == OPTIONS | off


def test_names_are_taken_as_they_are(sql):
    names = ["Orders", "orders", "orders ", "a.b-c/d", "x'; \"--", "%s", "é" * 80, "😀" * 80]
    names += ["n" * 79 + "a", "n" * 79 + "b"]
    for name in names:
        assert sql.client.create_queue(name)
        assert sql.client.send(name, name) == 1
    for name in names:
        assert [message.body for message in sql.client.receive(name, 10)] == [name]
    assert [queue.name for queue in sql.client.list_queues()] == sorted([*names, "q"])


@pytest.mark.parametrize("storage", ["shared", "unlogged", "dedicated"])
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_creators_may_race(connect, ending, storage):
    first, second = connect().begin(), connect().begin()
    assert first.client.create_queue("jobs", storage=storage)
    with ThreadPoolExecutor() as pool:
        created = pool.submit(second.client.create_queue, "jobs", storage=storage)
        first.wait_until_blocked(second)
        first.run(ending)
        assert created.result() == (ending == "rollback")
    assert second.client.send("jobs", 1) == 1


def test_declaring_a_queue_as_it_is_waits_for_nobody(sql, connect):
    sql.client.create_queue("jobs", **OPTIONS)
    for _ in range(2):
        assert not connect().begin().client.create_queue("jobs", **OPTIONS)


def test_two_changes_to_different_options_both_hold(sql, connect):
    first, second = connect().begin(), connect().begin()
    first.client.configure_queue("q", max_attempts=3)
    with ThreadPoolExecutor() as pool:
        changed = pool.submit(second.client.configure_queue, "q", lease=7)
        sql.wait_until_blocked(second)
        first.commit()
        changed.result()
    second.commit()
    queue = sql.client.describe_queue("q")
    assert (queue.max_attempts, queue.lease) == (3, timedelta(seconds=7))


def test_an_open_change_of_options_stops_no_traffic(sql, connect):
    sql.begin().client.configure_queue("q", lease=1, archive=True, retention=60, max_leased=3)
    sql.client.pause("q")
    user = connect().begin()
    user.client.send("q", 1)
    assert user.client.ack_batch(user.client.receive("q"), archive=True) == [1]


def test_a_paused_queue_sends_and_settles_but_delivers_nothing(sql):
    client = sql.client
    client.send_batch("q", [1, 2])
    [held] = client.receive("q")
    assert (client.pause("q"), client.pause("q")) == (True, False)
    client.send("q", 3)
    client.ack(held)
    assert client.receive("q") == client.pop("q") == []
    assert not client.create_queue("q", lease=9)
    assert client.describe_queue("q").paused
    assert (client.resume("q"), client.resume("q")) == (True, False)
    assert ids(client.receive("q", 10)) == [2, 3]


def test_purge_counts_every_live_message_and_keeps_the_rest(sql):
    client = sql.client
    client.create_queue("other")
    client.send("other", 0)
    client.send_batch("q", range(4))
    dead, archived, held = client.receive("q", 3)
    client.reject(dead)
    client.ack(archived, archive=True)
    client.send("q", 0, delay=60)
    client.send_batch("q", [0, 0], key="k")
    assert (client.purge("q"), client.purge("q")) == (5, 0)
    assert client.peek("q") == []
    assert (ids(client.dead_letters("q")), ids(client.archived("q"))) == ([1], [2])
    assert ids(client.peek("other")) == [1]
    with pytest.raises(LeaseLost):
        client.ack(held)
    assert client.send("q", 0, key="k") == 8
    assert ids(client.receive("q")) == [8]


def test_purge_and_senders_do_not_wait_for_each_other(sql, connect):
    sql.client.send_batch("q", [1, 2], key="k")
    early, purger, late = connect().begin(), connect().begin(), connect().begin()
    early.client.send("q", 3)
    assert purger.client.purge("q") == 2
    late.client.send("q", 4, key="k")
    for connection in (early, late, purger):
        connection.commit()
    assert ids(sql.client.receive("q", 10)) == [3, 4]


@pytest.mark.parametrize(("settle", "purged"), [("ack", 1), ("extend", 2), ("release", 2)])
def test_purge_counts_truly_beside_an_open_consumer(sql, connect, settle, purged):
    sql.client.send_batch("q", [1, 2])
    consumer, purger = connect().begin(), connect().begin()
    getattr(consumer.client, settle)(sql.client.receive("q")[0])
    with ThreadPoolExecutor() as pool:
        count = pool.submit(purger.client.purge, "q")
        sql.wait_until_blocked(purger)
        consumer.commit()
        assert count.result() == purged
    assert purger.client.peek("q") == []


def test_drop_leaves_nothing_behind(sql):
    def contents():
        relations = sql.rows("""
            select oid::regclass::text as name, relkind from pg_class
            where relnamespace = 'trunkline'::regnamespace and relkind in ('r', 'S')
        """)
        return {name: sql.value(f"select count(*) from {name}") for name, _ in relations}

    client = sql.client
    before = contents()
    client.create_queue("jobs", archive=True, dedupe_window=60, max_leased=9)
    client.bind("jobs", "#")
    client.send_batch("jobs", range(4), keys=list("abcc"), dedupes=list("wxyz"))
    archived, dead, _ = client.receive("jobs", 3)
    client.ack(archived)
    client.reject(dead)
    assert (client.drop_queue("jobs"), client.drop_queue("jobs")) == (True, False)
    assert contents() == before


def test_a_receipt_from_a_dropped_queue_is_stale_in_its_successor(sql):
    sql.client.send("q", "old")
    [old] = sql.client.receive("q")
    sql.client.drop_queue("q")
    sql.client.create_queue("q")
    assert sql.client.send("q", "new") == old.id
    sql.client.receive("q")
    assert sql.client.ack_batch([old]) == []


def test_drop_waits_for_an_open_sender_and_takes_its_message(sql, connect):
    sender, dropper = connect().begin(), connect().begin()
    sender.client.send("q", 1)
    with ThreadPoolExecutor() as pool:
        dropped = pool.submit(dropper.client.drop_queue, "q")
        sql.wait_until_blocked(dropper)
        sender.commit()
        assert dropped.result()
    dropper.commit()
    assert sql.value("select count(*) from trunkline.message") == 0


def test_a_send_that_loses_to_a_drop_fails_and_leaves_nothing(sql, connect):
    sender = connect().begin()
    sql.begin().client.drop_queue("q")
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(sender.value, "select trunkline.send('q', '1')")
        sql.wait_until_blocked(sender)
        sql.commit()
        with pytest.raises(psycopg.DatabaseError):
            sent.result()
    sender.commit()
    assert sql.value("select count(*) from trunkline.message") == 0
    with refused("TL001"):
        sender.run("select trunkline.send('q', '1')")


def test_an_open_drop_stops_no_other_queue(sql, connect):
    sql.client.create_queue("doomed", storage="dedicated")
    sql.begin().client.drop_queue("doomed")
    user = connect().begin()
    user.client.send("q", 1)
    assert user.client.ack_batch(user.client.receive("q"), archive=True) == [1]
