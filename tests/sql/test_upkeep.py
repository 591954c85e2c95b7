from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from tests.sql.clock import HOUR, Clock
from tests.support import ids, wait_for

BRIEF = 0.05


def upkeep(sql, batch=10_000):
    return {row.task: row for row in sql.rows("select * from trunkline.upkeep(%s)", batch)}


def archive(client, queue="q", count=1):
    client.send_batch(queue, range(count))
    return client.ack_batch(client.receive(queue, count), archive=True)


def outlast(sql, seconds):
    """Return once the server's clock has moved on by this much."""
    sql.run("select pg_sleep(%s)", seconds)


def partitions(sql):
    return set(sql.column("select distinct tableoid from trunkline.archive"))


def exist(sql, tables):
    return sql.value("select count(*) > 0 from pg_class where oid = any(%s)", list(tables))


def test_it_buries_expired_messages_that_no_receive_meets(sql):
    client = sql.client
    client.create_queue("paused", storage="dedicated")
    client.pause("paused")
    for queue in ("q", "paused"):
        client.send(queue, 1, key="k", ttl=3600)
        client.send(queue, 2, key="k", ttl=0)
        client.send(queue, 3, delay=3600, ttl=0)
    assert upkeep(sql)["expired messages"].done == 4
    for queue in ("q", "paused"):
        assert (ids(client.peek(queue)), ids(client.dead_letters(queue))) == ([1], [2, 3])


def test_it_works_in_bounded_rounds_and_says_when_more_is_left(sql):
    clock = Clock(sql)
    sql.client.send_batch("q", range(5), ttl=0, dedupes=list("abcde"))
    clock.advance(HOUR)
    rounds = [upkeep(sql, 2) for _ in range(4)]
    for task in ("expired messages", "forgotten dedupe keys"):
        progress = [(tasks[task].done, tasks[task].more) for tasks in rounds]
        assert progress == [(2, True), (2, True), (1, False), (0, False)]


def test_of_ten_at_once_one_works(sql, connect):
    sql.client.send_batch("q", range(5), ttl=0)
    runners = [connect().begin() for _ in range(10)]
    start = Barrier(10)

    def run(runner):
        start.wait()
        return upkeep(runner)

    with ThreadPoolExecutor(10) as pool:
        [worked] = filter(None, pool.map(run, runners))
    assert worked["expired messages"].done == 5
    for runner in runners:
        runner.commit()
    assert upkeep(sql)["expired messages"].done == 0


def test_retention_drops_whole_partitions_and_nothing_else(sql):
    client = sql.client
    client.configure_queue("q", retention=BRIEF)
    client.create_queue("long", retention=3600)
    client.create_queue("forever")
    archive(client, count=100)
    old = partitions(sql)
    archive(client, "long")
    archive(client, "forever")
    client.send_batch("q", ["dead", "leased", "ready"])
    client.reject(client.receive("q", 2)[0])
    outlast(sql, 3 * BRIEF)

    tasks = upkeep(sql)
    assert (client.archived("q"), exist(sql, old)) == ([], False)
    assert (tasks["dropped periods"].done, tasks["trimmed archive"].done) == (1, 0)
    assert ids(client.archived("long")) == ids(client.archived("forever")) == [1]
    assert (len(client.peek("q")), len(client.dead_letters("q"))) == (2, 1)


@pytest.mark.parametrize("retention", [None, 3600])
def test_a_retention_that_was_lifted_or_lengthened_removes_nothing(sql, retention):
    sql.client.configure_queue("q", retention=BRIEF)
    archive(sql.client)
    sql.client.configure_queue("q", retention=retention)
    outlast(sql, 3 * BRIEF)
    for _ in range(2):
        upkeep(sql)
    assert ids(sql.client.archived("q")) == [1]


def test_a_new_retention_reaches_older_rows_and_spares_their_neighbours(sql):
    client = sql.client
    client.create_queue("forever")
    archive(client, count=5)
    archive(client, "forever")
    client.configure_queue("q", retention=BRIEF)
    wait_for(lambda: upkeep(sql, 2) and not client.archived("q"))
    assert ids(client.archived("forever")) == [1]


def test_after_a_long_gap_it_catches_up_and_keeps_what_is_recent(sql):
    sql.client.configure_queue("q", retention=0.5)
    archive(sql.client, count=3)
    outlast(sql, 0.7)
    recent = archive(sql.client)
    upkeep(sql)
    assert ids(sql.client.archived("q")) == recent


@pytest.mark.parametrize("locked", ["the archive", "its partition"])
def test_it_gives_way_to_a_reader_and_acks_keep_flowing(sql, connect, locked):
    client = sql.client
    client.configure_queue("q", retention=BRIEF)
    archive(client)
    old = partitions(sql)
    table = sql.value("select tableoid::regclass::text from trunkline.archive")
    reader = connect().begin()
    reader.run(f"select from {'trunkline.archive' if locked == 'the archive' else table}")
    outlast(sql, 2 * BRIEF)

    runner = connect().begin()
    runner.run("set local statement_timeout = '2s'")
    assert upkeep(runner)["dropped periods"].done == 0
    assert archive(sql.begin().client) == [2]
    for connection in (sql, runner, reader):
        connection.commit()
    wait_for(lambda: upkeep(sql) and not exist(sql, old))


def test_it_keeps_the_partition_that_an_open_ack_writes_to(sql, connect):
    """To upkeep that partition looks empty, and no queue has its retention any more."""
    sql.client.configure_queue("q", retention=3600)
    consumer = connect().begin()
    archive(consumer.client)
    sql.client.configure_queue("q", retention=7200)
    upkeep(sql)
    consumer.commit()
    upkeep(sql)
    assert ids(sql.client.archived("q")) == [1]


def test_an_ack_that_waited_for_a_drop_of_partitions_succeeds(sql, connect):
    sql.client.configure_queue("q", retention=BRIEF)
    archive(sql.client)
    outlast(sql, 2 * BRIEF)
    runner, consumer = connect().begin(), connect().begin()
    assert upkeep(runner)["dropped periods"].done == 1
    with ThreadPoolExecutor() as pool:
        acked = pool.submit(archive, consumer.client)
        sql.wait_until_blocked(consumer)
        runner.commit()
        assert acked.result() == [2]


def test_an_old_snapshot_can_archive_after_its_partition_was_dropped(sql, connect):
    sql.client.configure_queue("q", retention=BRIEF)
    archive(sql.client)
    consumer = connect().begin("repeatable read")
    consumer.client.peek("q")
    wait_for(lambda: upkeep(sql)["dropped periods"].done)
    assert archive(consumer.client) == [2]


def test_an_open_round_makes_no_sender_wait(sql, connect):
    client, clock = sql.client, Clock(sql)
    client.configure_queue("q", retention=BRIEF, archive=True, dedupe_window=BRIEF)
    client.send("q", 1, dedupe="spent")
    client.pop("q")
    client.send("q", 2, key="k", dedupe="expired", ttl=0)
    clock.advance(HOUR)
    tasks = upkeep(connect().begin())
    assert (tasks["expired messages"].done, tasks["forgotten dedupe keys"].done) == (1, 2)
    assert sql.begin().client.send_batch("q", [3, 4], key="k", dedupes=["spent", "expired"]) == [
        3,
        4,
    ]


def test_it_waits_for_no_open_consumer(sql, connect):
    sql.client.send("q", 1, ttl=0)
    assert connect().begin().client.receive("q") == []
    assert upkeep(sql.begin())["expired messages"].done == 0


def test_locked_expired_messages_do_not_keep_others_from_expiring(sql, connect):
    sent = sql.client.send_batch("q", range(3), ttl=0)
    connect().begin().client.cancel_batch("q", sent[:2])
    sql.run("select trunkline.upkeep(2)")
    assert [letter.id for letter in sql.client.dead_letters("q")] == sent[2:]
