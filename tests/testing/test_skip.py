"""Skipping ahead moves everything that the engine times."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support import Sql, ids, refused
from trunkline import InvalidArgument, schema

HOUR = timedelta(hours=1)


def test_delays_backoff_and_leases_end_on_time(harness):
    client = harness.client
    client.configure_queue("q", lease=HOUR, backoff=HOUR, max_backoff=HOUR)
    client.send("q", 1, delay=HOUR)
    harness.skip(0.9 * HOUR)
    assert client.receive("q") == []
    harness.skip(0.1 * HOUR)
    client.retry(*client.receive("q"))
    assert timedelta(minutes=10) < harness.skip_to_next("q") < 2 * HOUR
    assert [m.attempt for m in client.receive("q")] == [2]
    assert 0.9 * HOUR < harness.skip_to_next("q") <= HOUR
    assert [m.attempt for m in client.receive("q")] == [3]
    assert harness.now() - datetime.now(UTC) > 2 * HOUR


def test_messages_that_the_floor_has_passed_come_back(harness, sql):
    client = harness.client
    client.send("q", "late", delay=HOUR)
    client.send_batch("q", range(1000))
    held, *others = client.receive("q", 1000, lease=HOUR)
    client.ack_batch(others)
    assert client.receive("q") == []
    assert sql.value("select max(from_id) from trunkline.watermark") > held.id
    harness.skip(HOUR)
    assert ids(sql.client.receive("q", 10)) == [1, held.id]


def test_ttl_dedupe_windows_rates_and_retention_pass(harness):
    client = harness.client
    client.configure_queue(
        "q", dedupe_window=HOUR, rate_limit=1, rate_period=HOUR, archive=True, retention=HOUR
    )
    first = client.send("q", 1, dedupe="d")
    client.send("q", 2, ttl=HOUR)
    client.pop("q")
    assert (client.receive("q"), client.send("q", 3, dedupe="d")) == ([], first)
    assert len(client.archived("q")) == 1
    harness.skip(2 * HOUR)
    assert [(m.body, m.reason) for m in client.dead_letters("q")] == [(2, "expired")]
    assert client.archived("q") == []
    client.send("q", 3, dedupe="d")
    assert [m.body for m in client.receive("q")] == [3]


@pytest.mark.parametrize("missed", ["latest", "all", "none"])
def test_every_tick_on_the_way_is_sent(harness, missed):
    harness.client.schedule("daily", "q", "30 9 * * *", {}, missed=missed)
    expected = harness.client.next_ticks("30 9 * * *", count=4)
    harness.skip(72 * HOUR)
    harness.skip_to_next("q")
    ticks = [message.headers["schedule"]["tick"] for message in harness.sent("q")]
    assert list(map(datetime.fromisoformat, ticks)) == expected


def test_it_holds_after_a_reinstall_and_for_the_pgmq_facade(harness, sql):
    harness.skip(1)
    schema.install(harness.dsn, pgmq=True)
    sql.run("select pgmq.create('p')")
    sql.run("select pgmq.send('p', '{}', 3600)")
    assert sql.rows("select * from pgmq.read('p', 30, 1)") == []
    harness.skip(HOUR)
    assert len(sql.rows("select * from pgmq.read('p', 30, 1)")) == 1
    harness.assert_sent("p", {})


def test_refusals(harness, admin_dsn):
    harness.client.send("q", 1)
    with pytest.raises(AssertionError, match=r"Nothing in 'q' waits.* 1 ready"):
        harness.skip_to_next("q")
    for duration in (-1, float("inf"), "1h", None):
        with pytest.raises(InvalidArgument):
            harness.skip(duration)
    with Sql(admin_dsn) as stranger, refused("42501"):
        stranger.run("set role pg_monitor")
        stranger.run("select trunkline_testing.skip_to(now() + '1 day')")
