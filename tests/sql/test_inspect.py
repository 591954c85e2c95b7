from datetime import timedelta

import pytest

from tests.sql.clock import Clock
from tests.support import ids


def counts(stats):
    return stats.ready, stats.delayed, stats.leased, stats.blocked, stats.dead


@pytest.fixture
def mixed(sql):
    """Message 1 is dead, 2 leased, 3 lapsed, 4 ready, 5 delayed, 6 ready and 7 blocked."""
    client = sql.client
    client.send_batch("q", [1, 2, 3, 4])
    client.reject(client.receive("q", 2)[0])
    client.receive("q", lease=0)
    client.send("q", 5, delay=3600)
    client.send_batch("q", [6, 7], key="k")
    return client


def test_peek_shows_every_live_message_and_takes_no_lease(mixed):
    assert [(message.id, message.state) for message in mixed.peek("q")] == [
        (2, "leased"),
        (3, "ready"),
        (4, "ready"),
        (5, "delayed"),
        (6, "ready"),
        (7, "blocked"),
    ]
    assert [(m.id, m.attempt) for m in mixed.receive("q", 9)] == [(3, 2), (4, 1), (6, 1)]


def test_peek_pages_by_id(mixed):
    pages = [ids(mixed.peek("q", after_id=after, max_messages=3)) for after in (0, 4, 7, 2**63 - 1)]
    assert pages == [[2, 3, 4], [5, 6, 7], [], []]
    assert mixed.peek("q", max_messages=0) == []


def test_stats_count_each_state(mixed):
    stats = mixed.stats("q")
    assert (counts(stats), stats.sent, stats.estimated) == ((3, 1, 1, 1, 1), 7, False)


def test_stats_without_a_name_cover_every_queue(sql, mixed):
    mixed.create_queue("empty")
    empty, full = sql.rows("select * from trunkline.stats()")
    assert (empty.name, counts(empty), empty.oldest_age, empty.sent) == ("empty", (0,) * 5, None, 0)
    assert (full.name, counts(full)) == ("q", (3, 1, 1, 1, 1))


def test_looking_writes_nothing_and_waits_for_nobody(sql, connect, mixed):
    connect().begin().client.purge("q")
    sql.begin().run("set transaction read only")
    assert len(mixed.peek("q")) == 6
    assert mixed.stats("q").dead == len(mixed.dead_letters("q")) == 1
    assert mixed.explain("q", 7).behind == 6
    assert mixed.archived("q") == mixed.list_bindings() == []
    assert sql.value("select pg_current_xact_id_if_assigned()") is None


def test_the_oldest_age_ignores_messages_that_are_not_available(sql):
    client = sql.client
    client.send("q", 1, delay=3600)
    client.send("q", 2)
    [held] = client.receive("q")
    assert client.stats("q").oldest_age is None
    for make_available in (lambda: client.send("q", 3), lambda: client.release(held)):
        start = sql.value("select now()")
        make_available()
        assert timedelta(0) < client.stats("q").oldest_age < sql.value("select now()") - start
        client.pop("q")


def test_the_oldest_age_ignores_a_message_that_waits_for_a_delayed_one(sql):
    sql.client.send("q", 1, key="k", delay=3600)
    sql.client.send("q", 2, key="k")
    stats = sql.client.stats("q")
    assert (counts(stats), stats.oldest_age) == ((0, 1, 0, 1, 0), None)


def test_a_lease_far_behind_the_head_is_still_seen(sql):
    client = sql.client
    client.send_batch("q", range(2000))
    client.receive("q", lease=3600)
    while client.pop("q", 450):
        pass
    assert (ids(client.peek("q")), counts(client.stats("q"))) == ([1], (0, 0, 1, 0, 0))


def test_large_counts_are_estimates_unless_exact(sql):
    client = sql.client
    for delay in (0, 0, 0, 3600, 3600):
        client.send_batch("q", range(8000), delay=delay)
    client.receive("q", 100)
    estimate, exact = client.stats("q"), client.stats("q", exact=True)
    assert (counts(exact), exact.estimated) == ((23_900, 16_000, 100, 0, 0), False)
    assert estimate.estimated
    assert counts(estimate) == pytest.approx(counts(exact), rel=0.1)


def test_looking_misses_nothing_below_the_inspect_watermark(sql, connect):
    client, clock = sql.client, Clock(sql)

    def move_on():
        for _ in range(3):
            client.send_batch("q", range(150), priority=1)
            clock.advance(10_000)
            assert len(client.pop("q", 150)) == 150
            client.upkeep()
        raised = "select max(from_id) from trunkline.watermark where scan = 'inspect'"
        assert sql.value(raised) > client.send("q", 0) - 200
        client.cancel("q", client.stats("q").sent)

    def assert_live(expected):
        stats = client.stats("q")
        assert ids(client.peek("q")) == expected
        assert ids(client.peek("q", after_id=expected[0])) == expected[1:]
        assert stats.ready + stats.delayed + stats.leased == len(expected)

    client.send_batch("q", ["dies", "leased"])
    dies, leased = client.receive("q", 2, lease=3600)
    client.reject(dies)
    client.extend(leased, lease=3600)
    client.send("q", "delayed", delay=3600)
    sender, redriver = connect().begin(), connect().begin()
    sender.client.send("q", "late", delay=3600)
    redriver.client.redrive("q")
    move_on()
    assert_live([2, 3])
    sender.commit()
    assert_live([2, 3, 4])
    redriver.commit()
    assert_live([1, 2, 3, 4])
    move_on()
    assert_live([1, 2, 3, 4])
