from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.support import ids, refused, wait_for


@pytest.fixture
def heard(sql, connect):
    """Returns the queues that were announced since it was last called."""
    listener = connect()
    payloads = []
    listener.connection.add_notify_handler(lambda notify: payloads.append(notify.payload))
    listener.run("listen trunkline")

    def collect():
        listener.run("notify trunkline, ''")  # arrives after all that committed before it
        wait_for(lambda: listener.run("select") and "" in payloads)
        names = payloads[:-1]
        payloads.clear()
        return names

    return collect


def prepare_wait(sql, queue="q"):
    return sql.column("select ready_in from trunkline.prepare_wait(%s, '10 minutes')", [queue])


def test_nothing_is_announced_while_no_consumer_waits(sql, heard):
    sql.client.create_queue("other")
    prepare_wait(sql, "other")
    sql.client.send("q", 1)
    sql.client.release_batch(sql.client.receive("q"))
    assert heard() == []


def test_every_send_wakes_a_waiting_consumer(sql, heard):
    for _ in range(3):
        prepare_wait(sql)
        sql.client.send("q", 1)
        assert heard() == ["q"]
        sql.client.pop("q")


def test_a_transaction_wakes_once_and_only_if_it_commits(sql, heard):
    prepare_wait(sql)
    for ending, announced in (("rollback", []), ("commit", ["q"])):
        sql.begin().client.send("q", 1)
        sql.client.send_batch("q", [2, 3])
        assert heard() == []
        sql.run(ending)
        assert heard() == announced


def test_the_longest_name_is_announced_whole(sql, heard):
    name = "😀" * 80
    sql.client.create_queue(name)
    prepare_wait(sql, name)
    sql.client.send(name, 1)
    assert heard() == [name]


def test_whatever_makes_a_message_available_wakes(sql, heard):
    client = sql.client
    client.bind("q", "topic")
    client.create_queue("source", dead_letter_queue="q")
    client.send("source", 0)
    client.send_batch("q", range(5))
    client.send_batch("q", range(2), key="k")
    released, retried, shortened, dead, archived, keyed = client.receive("q", 9)
    client.reject(dead)
    client.ack(archived, archive=True)
    prepare_wait(sql)
    actions = {
        "release": lambda: client.release(released),
        "retry": lambda: client.retry(retried, delay=0),
        "extend": lambda: client.extend(shortened, lease=0),
        "redrive": lambda: client.redrive("q"),
        "replay": lambda: client.replay("q"),
        "next of a key": lambda: client.ack(keyed),
        "publish": lambda: client.publish("topic", 1),
        "dedupe": lambda: client.send("q", 1, dedupe="d"),
        "forwarded": lambda: client.reject_batch(client.receive("source")),
        "resume": lambda: (client.pause("q"), heard(), client.resume("q")),
    }
    for name, action in actions.items():
        action()
        assert "q" in heard(), name


@pytest.mark.parametrize("verb", ["ack_batch", "retry_batch", "reject_batch"])
def test_room_under_a_limit_wakes(sql, heard, verb):
    sql.client.configure_queue("q", max_leased=1)
    sql.client.send_batch("q", [1, 2])
    messages = sql.client.receive("q")
    prepare_wait(sql)
    getattr(sql.client, verb)(messages)
    assert heard() == ["q"]


def test_a_waiting_consumer_is_told_when_to_look_again(sql):
    def seconds():
        [ready_in] = prepare_wait(sql)
        return ready_in / timedelta(seconds=1)

    client = sql.client
    client.send("q", 1, delay=50)
    assert client.receive("q") == []
    assert 40 < seconds() <= 50
    client.send("q", 2)
    assert seconds() == 0
    client.receive("q", lease=20)
    assert 10 < seconds() <= 20
    client.pause("q")
    assert prepare_wait(sql) == []


def test_a_delay_and_a_lapse_end_a_wait(client):
    client.send("q", 1, delay=0.1)
    assert ids(client.receive("q", lease=0.1, wait=20)) == [1]
    assert client.receive("q", wait=20)[0].attempt == 2


def test_a_send_from_before_the_wait_began_is_found(sql, connect, client):
    sender = connect().begin()
    sender.client.send("q", 1)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.receive, "q", wait=20)
        wait_for(lambda: sql.value("select pg_sequence_last_value(wakeup) from trunkline.queue"))
        sender.commit()
        assert ids(waiting.result()) == [1]


def test_open_senders_and_waiters_block_nobody(sql, connect, heard):
    sql.client.create_queue("other")
    first, second = connect().begin(), connect().begin()
    for connection, queue in ((first, "q"), (second, "other"), (first, "other"), (second, "q")):
        prepare_wait(connection, queue)
        connection.client.send(queue, 1)
    second.commit()
    assert sorted(heard()) == ["other", "q"]


@pytest.mark.parametrize(("ending", "live"), [("commit", [2]), ("rollback", [1])])
def test_a_transaction_can_be_prepared_with_wake_ups_off(sql, connect, heard, ending, live):
    client = sql.client
    client.send("q", 1, key="k")
    prepare_wait(sql)
    prepared = connect().begin()
    prepared.run("set local trunkline.notify = off")
    prepared.client.ack_batch(prepared.client.receive("q"), archive=True)
    prepared.client.send("q", 2, dedupe="d")
    prepared.run(f"prepare transaction '{ending}'")
    try:
        assert heard() == []
        for _ in range(3):
            sent = client.send_batch("q", range(500))
            assert ids(client.pop("q", 600)) == sent
    finally:
        sql.run(f"{ending} prepared '{ending}'")
    assert ids(client.receive("q", 9)) == live

    heard()
    prepared.client.send("q", "the switch ended with its transaction")
    assert heard() == ["q"]


def test_postgres_refuses_to_prepare_a_wake_up(sql):
    prepare_wait(sql)
    sql.begin().client.send("q", 1)
    with refused("0A000", "NOTIFY"):
        sql.run("prepare transaction 'woken'")
