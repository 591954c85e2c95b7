"""The record of sends, and what the assertions on it say."""

from dataclasses import dataclass
from datetime import date, timedelta
from unittest.mock import ANY

import pytest

from trunkline import InvalidArgument, Queue, QueueNotFound
from trunkline.testing import Harness


@dataclass
class Invoice:
    order: int
    day: date


def failure(check, *arguments, **named):
    with pytest.raises(AssertionError) as caught:
        check(*arguments, **named)
    return str(caught.value).splitlines()


def test_a_send_counts_from_its_commit_and_outlasts_its_message(harness, sql):
    sql.begin().client.send("q", "undone")
    sql.rollback()
    sql.begin().client.send("q", "kept")
    harness.assert_nothing_sent()
    sql.commit()
    sql.client.reject(*sql.client.receive("q"))
    sql.client.redrive("q")
    sql.client.pop("q")
    assert [message.body for message in harness.sent("q")] == ["kept"]
    harness.forget_sent()
    harness.assert_nothing_sent("q")


def test_every_way_of_sending_is_recorded_in_order(harness):
    client = harness.client
    client.create_queue("own", storage="dedicated")
    client.bind("own", "#")
    client.send_batch("q", [1, 2])
    client.publish("news", 3)
    client.send("q", "replaced", dedupe="d")
    client.send("q", 4, dedupe="d", replace=True)
    client.send("q", "duplicate", dedupe="d")
    assert [(m.queue, m.body) for m in harness.sent()] == [("q", 1), ("q", 2), ("own", 3), ("q", 4)]


def test_what_matches(harness):
    invoices, body = Queue("q", Invoice), Invoice(7, date(2030, 1, 2))
    options = {"key": "k", "dedupe": "d", "priority": 1, "delay": timedelta(hours=1)}
    id = harness.client.send(invoices, body, headers={"a": 1, "b": 2}, **options)
    [found] = harness.assert_sent(invoices, body, headers={"a": 1}, **options)
    assert (found.id, found.body) == (id, body)
    harness.assert_sent("q", body, delay=3600)
    harness.assert_sent(invoices, {"order": 7, "day": "2030-01-02"})
    harness.assert_sent(invoices, {"order": 7, "day": ANY})
    harness.assert_sent(invoices, Invoice(ANY, body.day))
    harness.assert_sent(invoices, None, times=0)
    harness.assert_sent(invoices, key=None, times=0)


def test_failures_show_the_nearest_message_first_and_how_each_differs(harness):
    assert "has committed" in failure(harness.assert_sent, "q")[1]
    harness.client.send("q", {"other": 1}, delay=60)
    harness.client.send("q", {"order": {"id": 8}})
    assert failure(harness.assert_sent, "q", {"order": {"id": 7}}, delay=0) == [
        "Expected 1 message on 'q' with body={'order': {'id': 7}}, delay=0, found 0.",
        "  message 2: {'order': {'id': 8}}",
        "    body['order']['id'] is 8, not 7",
        "  message 1: {'other': 1}",
        "    body['order'] is missing",
        "    body['other'] is 1, and was not expected",
        "    delay is 0:01:00, not 0:00:00",
    ]
    harness.client.send_batch("q", ["x" * 10_000] * 20)
    lines = failure(harness.assert_nothing_sent)
    assert (lines[0], lines[-1]) == ("Expected 0 messages on 'q', found 22.", "  and 12 more")
    assert max(map(len, lines)) < 400


def test_a_misspelling_cannot_pass(harness):
    with pytest.raises(QueueNotFound):
        harness.assert_nothing_sent("qq")
    with pytest.raises(TypeError, match="keys"):
        harness.assert_sent("q", times=0, keys="k")


def test_a_database_that_was_not_prepared_is_refused(dsn):
    with pytest.raises(InvalidArgument, match="not a test database"):
        Harness(dsn)


def test_an_unlogged_queue_records_only_its_messages(harness):
    harness.client.create_queue("fleeting", storage="unlogged")
    harness.assert_nothing_sent()
    harness.client.send("fleeting", 1)
    assert [message.body for message in harness.sent()] == [1]
