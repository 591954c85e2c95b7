"""The rule for messages that crash their consumer."""

import pytest

from tests.sql.clock import HOUR, Clock


@pytest.fixture
def crash(sql):
    """Lets every lease lapse."""
    clock = Clock(sql)
    sql.client.send("q", 0)
    return lambda: clock.advance(HOUR)


def take(sql, alone=False):
    call = "select attempt, status from trunkline.exchange_guarded('q', '{}', '{}', alone => %s)"
    return [tuple(row) for row in sql.rows(call, alone)]


def test_after_two_lapses_a_message_runs_only_alone(sql, crash):
    for attempt in (1, 2):
        assert take(sql) == [(attempt, None)]
        crash()
    assert take(sql) == take(sql) == [(3, "spared")]
    assert take(sql, alone=True) == [(3, "suspect")]
    assert take(sql) == []


def test_after_one_lapse_a_last_attempt_runs_only_alone(sql, crash):
    sql.client.configure_queue("q", max_attempts=2)
    take(sql)
    crash()
    assert take(sql) == [(2, "spared")]
    assert take(sql, alone=True) == [(2, "suspect")]
    crash()
    assert take(sql, alone=True) == []
    assert [letter.reason for letter in sql.client.dead_letters("q")] == ["exhausted"]


def test_a_last_attempt_outlives_a_first_crash(sql, crash):
    sql.client.configure_queue("q", max_attempts=2)
    sql.client.retry_batch(sql.client.receive("q"), delay=0)
    assert take(sql) == [(2, None)]
    crash()
    assert take(sql, alone=True) == [(2, "suspect")]


def test_a_queue_with_one_attempt_runs_nothing_twice(sql, crash):
    sql.client.configure_queue("q", max_attempts=1)
    assert take(sql) == [(1, None)]
    crash()
    assert take(sql, alone=True) == []


def test_stale_receipts_come_first(sql, crash):
    rows = sql.rows("select id, status from trunkline.exchange_guarded('q', '{9}', '{1}')")
    assert rows == [(9, "stale"), (1, None)]
