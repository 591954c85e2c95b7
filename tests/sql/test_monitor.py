from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.sql.clock import HOUR, SECOND, Clock
from tests.support import ids, refused


@pytest.fixture
def clock(sql):
    return Clock(sql)


def overview(sql):
    return {row.name: row for row in sql.rows("select * from trunkline.overview()")}


def counts(row):
    return row.ready, row.delayed, row.leased, row.blocked, row.dead


def sample(sql, batch=10_000):
    return sql.value("select done from trunkline.upkeep(%s) where task = 'sampled queues'", batch)


def many_queues(sql, count):
    sql.run("select trunkline.create_queue('q' || n) from generate_series(1, %s) n", count)


def kill(sql, *errors):
    for error in errors:
        sql.client.send("q", 1)
        sql.client.reject(*sql.client.receive("q"), error=error)


def test_without_upkeep_counts_are_live_and_there_are_no_rates(sql):
    kill(sql, "x")
    sql.client.send_batch("q", [1, 2], key="k")
    sql.client.send("q", 3, delay=60)
    row = overview(sql)["q"]
    assert (counts(row), row.sent, row.estimated) == ((1, 1, 0, 1, 1), 4, False)
    assert (row.stale, row.sampled, row.sampled_at, row.send_rate) == (True, False, None, None)


def test_rates_come_from_ids_and_depths(sql, clock):
    assert (sample(sql), sample(sql)) == (1, 0)
    sql.client.send_batch("q", range(100))
    sql.client.pop("q", 30)
    clock.advance(10 * SECOND)
    sample(sql)
    row = overview(sql)["q"]
    assert (row.send_rate, row.finish_rate, row.stale) == (10, 3, False)
    history = sql.rows("select * from trunkline.history('q', '15 minutes')")
    assert [(s.ready, s.send_rate, s.finish_rate) for s in history] == [
        (0, None, None),
        (70, 10, 3),
    ]
    assert history[-1].oldest_age == timedelta(seconds=10)


def test_many_queues_are_read_from_samples_until_those_are_stale(sql, clock):
    many_queues(sql, 60)
    assert [sample(sql, 40) for _ in range(3)] == [40, 21, 0]
    sql.client.send_batch("q", range(7))
    row = overview(sql)["q"]
    assert (row.ready, row.sampled, row.stale) == (0, True, False)
    assert sql.value("select ready from trunkline.overview('q')") == 7
    clock.advance(61 * SECOND)
    row = overview(sql)["q"]
    assert (row.ready, row.sampled, row.stale, row.send_rate) == (7, False, True, None)


def test_a_small_share_of_the_budget_still_estimates_well(sql):
    many_queues(sql, 200)
    sql.client.send("q", 0, delay=3600)
    sql.client.send_batch("q", range(9000))
    sql.client.receive("q", 200)
    sql.client.send_batch("q", range(3000), delay=3600)
    row = overview(sql)["q"]
    assert row.estimated
    assert (row.ready, row.delayed) == pytest.approx((8800, 3001), rel=0.05)
    assert 0 < row.leased <= 200


def test_history_is_bounded_and_goes_with_its_queue(sql, clock):
    for _ in range(120):
        clock.advance(10 * SECOND)
        sample(sql)
    sizes = dict(sql.rows("select step, count(*) from trunkline.reading group by 1"))
    assert (sizes[10], sizes[40]) == (90, 31)
    assert len(sql.rows("select from trunkline.history('q', '1 hour')")) == 31
    clock.advance(2 * HOUR)
    assert sql.rows("select from trunkline.history('q', '1 hour')") == []
    sql.client.drop_queue("q")
    assert sql.value("select count(*) from trunkline.reading") == 0


def test_sampling_gives_way_to_a_drop(sql, connect):
    connect().begin().client.drop_queue("q")
    assert sample(sql) == 0


def test_a_worker_is_listed_until_it_falls_silent(sql, clock):
    assert not overview(sql)["q"].has_consumer
    beat = sql.rows("select * from trunkline.heartbeat('w', '{q}', '{8}')")
    assert beat == [("q",)]
    [worker] = sql.rows("select * from trunkline.list_workers()")
    assert (worker.name, worker.queue_name, worker.concurrency, worker.alive) == ("w", "q", 8, True)
    assert (overview(sql)["q"].workers, overview(sql)["q"].has_consumer) == (1, True)
    clock.advance(30 * SECOND)
    assert sql.column("select alive from trunkline.list_workers('q')") == [False]
    assert not overview(sql)["q"].has_consumer
    clock.advance(HOUR)
    sample(sql)
    assert sql.value("select count(*) from trunkline.worker") == 0


def test_a_plain_receive_counts_as_a_consumer(sql, clock):
    sql.client.receive("q")
    assert overview(sql)["q"].has_consumer
    clock.advance(100 * SECOND)
    assert not overview(sql)["q"].has_consumer


@pytest.mark.parametrize(
    "call",
    [
        "heartbeat(null, '{q}', '{1}')",
        "heartbeat('w', '{q}', '{1,2}')",
        "heartbeat('w', '{q}', '{null}')",
        "heartbeat('w', null, '{1}')",
        "history('q', '-1 second')",
        "history(null)",
        "redrive_cause('q', null)",
    ],
)
def test_bad_arguments_are_refused(sql, call):
    with refused("TL002"):
        sql.run(f"select trunkline.{call}")


def test_dead_letters_group_by_cause_and_redrive_by_it(sql):
    kill(sql, "no order 10231\nline 1", "HTTP 502", "no order 99817\nline 2", "HTTP 5021", None)
    causes = sql.rows("select cause, letters, examples from trunkline.dead_letter_causes('q')")
    assert causes == [
        ("no order #", 2, [3, 1]),
        ("HTTP #", 1, [4]),
        ("HTTP 502", 1, [2]),
        ("rejected", 1, [5]),
    ]
    assert sql.value("select trunkline.redrive_cause('q', 'no order #')") == 2
    assert sql.value("select trunkline.redrive_cause('q', 'HTTP')") == 0
    assert ids(sql.client.peek("q")) == [1, 3]


def test_causes_are_partial_for_many_letters_but_a_redrive_takes_all(sql):
    for _ in range(2):
        sql.client.send_batch("q", range(5100))
        sql.client.reject_batch(sql.client.receive("q", 5100), error="down")
    [cause] = sql.rows("select * from trunkline.dead_letter_causes('q')")
    assert (cause.letters, cause.partial) == (2000, True)
    assert sql.value("select trunkline.redrive_cause('q', 'down')") == 10_200


def test_an_open_snapshot_holds_vacuum(sql, connect):
    holder = connect().begin("repeatable read")
    holder.run("select 1")
    sql.client.send("q", 1)
    oldest = sql.rows("select * from trunkline.vacuum_holders()")[0]
    assert (oldest.kind, oldest.name) == ("transaction", str(holder.pid))
    assert oldest.xid_age >= 1
    assert oldest.age > timedelta(0)


def test_a_hidden_session_is_dated_from_the_samples(sql, admin_dsn, clock):
    with type(sql)(admin_dsn) as holder:
        holder.begin("repeatable read").run("select 1")
        sql.client.send("q", 1)
        sample(sql)
        clock.advance(HOUR)
        age = sql.value(
            "select age from trunkline.vacuum_holders() where name = %s::text", holder.pid
        )
    assert age == timedelta(hours=1)


def test_the_overview_does_not_wait_for_a_queue_that_is_being_dropped(sql, connect):
    sql.client.create_queue("doomed")
    sql.client.send("q", 1)
    connect().begin().client.drop_queue("doomed")
    sql.run("set statement_timeout = '10s'")
    assert {name: row.sent for name, row in overview(sql).items()} == {"doomed": None, "q": 1}


def test_a_negative_concurrency_is_refused(sql):
    with refused("TL002", "concurrency"):
        sql.run("select trunkline.heartbeat('w', '{q}', '{-1}')")


def test_stats_that_waited_for_a_drop_finds_no_queue(sql, connect):
    dropper, reader = connect().begin(), connect()
    dropper.client.drop_queue("q")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(reader.rows, "select * from trunkline.stats('q')")
        sql.wait_until_blocked(reader)
        dropper.commit()
        with refused("TL001"):
            waiting.result()
