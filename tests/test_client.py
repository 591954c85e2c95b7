"""Every operation, sync and async, on a DSN, a connection and a pool."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support import ids
from trunkline import LeaseLost, NoQueueBound, Queue

pytest_plugins = ["tests.drivers.sources"]


def states(client):
    return [message.state for message in client.peek("q")]


def test_a_message_goes_round(any_client, sql):
    before = sql.value("select clock_timestamp()")
    assert any_client.send("q", {"order": 118}, headers={"trace": "é"}, key="k", priority=1) == 1
    assert ids(sql.client.peek("q")) == [1]

    [message] = any_client.receive("q", 10, consumer="me")
    assert (message.id, message.attempt, message.body) == (1, 1, {"order": 118})
    assert (message.queue, message.key, message.priority) == ("q", "k", 1)
    assert message.headers == {"trace": "é"}
    assert before <= message.sent_at <= sql.value("select clock_timestamp()")
    assert any_client.explain("q", 1).consumer == "me"
    assert any_client.receive("q") == []
    any_client.ack(message)
    assert sql.client.peek("q") == []

    sent = any_client.send_batch("q", (n * n for n in range(150)))
    messages = any_client.receive("q", 200)
    assert [(m.id, m.body) for m in messages] == [(n + 2, n * n) for n in range(150)]
    assert messages[0].headers == {}
    assert sorted(any_client.ack_batch(messages)) == sent
    assert any_client.send_batch("q", []) == any_client.ack_batch([]) == []


def test_a_stale_receipt_changes_nothing(any_client):
    any_client.send("q", 1)
    [stale] = any_client.receive("q", lease=0)
    [current] = any_client.receive("q")
    for verb in ("ack", "retry", "extend", "release", "reject"):
        with pytest.raises(LeaseLost, match="message 1 of 'q'"):
            getattr(any_client, verb)(stale)
        assert getattr(any_client, f"{verb}_batch")([stale]) == []
    assert (current.attempt, states(any_client)) == (2, ["leased"])
    any_client.ack(current)


@pytest.fixture
def client(api, dsn, sql):
    return api.client(dsn)


def test_each_way_of_settling(client):
    client.send_batch("q", range(8))
    messages = client.receive("q", 8)
    client.retry(messages[0], delay=60, error=KeyError("sku"))
    client.release(messages[1])
    client.reject(messages[2], error="no good")
    client.extend(messages[3], lease=timedelta(hours=1))
    assert client.retry_batch(messages[4:5], delay=60) == [5]
    assert client.release_batch(messages[5:6], delay=60) == [6]
    assert client.reject_batch(messages[6:7], error="worse") == [7]
    assert client.extend_batch(messages[7:], lease=0) == [8]

    live = client.peek("q")
    assert [(m.id, m.state, m.attempt) for m in live] == [
        (1, "delayed", 1),
        (2, "ready", 0),
        (4, "leased", 1),
        (5, "delayed", 1),
        (6, "delayed", 0),
        (8, "ready", 1),
    ]
    assert live[0].errors[0]["error"] == "KeyError: 'sku'"
    assert live[2].available_at - live[2].sent_at >= timedelta(hours=1)
    stats = client.stats("q")
    assert (stats.ready, stats.delayed, stats.leased, stats.dead, stats.sent) == (2, 3, 1, 2, 8)

    assert [(d.id, d.body) for d in client.dead_letters("q")] == [(3, 2), (7, 6)]
    assert client.redrive("q", []) == client.purge_dead_letters("q", []) == 0
    assert client.redrive("q", error_contains="worse") == 1
    assert client.purge_dead_letters("q", [3]) == 1
    assert (client.cancel("q", 1), client.cancel("q", 1)) == (True, False)
    assert ids(client.pop("q", 10)) == [2, 7, 8]
    assert client.purge("q") == 3


def test_a_batch_may_mix_queues(client):
    client.create_queue("other")
    for queue in ("q", "other"):
        client.send_batch(queue, [1, 2])
    mixed = [client.receive(queue)[0] for queue in ("q", "other", "q", "other")]
    assert sorted(client.ack_batch(mixed)) == [1, 1, 2, 2]
    assert client.peek("q") == client.peek("other") == []


def test_queues_take_their_options(client):
    jobs = Queue("jobs", lease=timedelta(minutes=2), max_attempts=5, dead_letter_queue=Queue("q"))
    assert (client.create_queue(jobs), client.create_queue(jobs, backoff=1.5)) == (True, False)
    info = client.describe_queue(jobs)
    assert (info.lease.seconds, info.max_attempts, info.dead_letter_queue) == (120, 5, "q")
    client.configure_queue(jobs, max_attempts=None, dead_letter_queue=None)
    info = client.describe_queue("jobs")
    assert (info.max_attempts, info.dead_letter_queue) == (None, None)
    assert info.backoff == timedelta(seconds=1.5)

    client.send(jobs, 1)
    assert client.pause(jobs)
    assert client.receive(jobs) == []
    assert client.resume(jobs)
    assert ids(client.receive(jobs)) == [1]
    assert [info.name for info in client.list_queues()] == ["jobs", "q"]
    assert (client.drop_queue(jobs), client.drop_queue(jobs)) == (True, False)


def test_the_options_of_a_send(client):
    later = datetime.now(UTC) + timedelta(days=1)
    assert client.send("q", "old", dedupe="d", deliver_at=later) == 1
    assert client.send("q", "new", dedupe="d", replace=True) == 1
    client.send_batch(
        "q", ["a", "b"], headers={"all": 1}, headers_each=[{"own": 2}, None], keys=["k", None]
    )
    first, second, third = client.peek("q")
    assert (first.body, first.available_at) == ("new", later)
    assert (second.headers, second.key) == ({"all": 1, "own": 2}, "k")
    assert (third.headers, third.key) == ({"all": 1}, None)
    assert ids(client.receive("q", 5, body_contains="b")) == [third.id]
    assert ids(client.receive("q", 5, headers_contain={"own": 2})) == [second.id]


def test_topics_and_history(client):
    assert client.bind("q", "orders.#")
    assert [binding.pattern for binding in client.list_bindings(topic="orders")] == ["orders.#"]
    assert client.publish("orders.paid", "a") == {"q": 1}
    assert client.publish_batch("orders.paid", ["b", "c"]) == {"q": [2, 3]}
    assert client.unbind("q", "orders.#")
    for publish, body in [(client.publish, "d"), (client.publish_batch, ["d"])]:
        with pytest.raises(NoQueueBound, match=r"orders\.paid"):
            publish("orders.paid", body)
        assert publish("orders.paid", body, allow_unbound=True) == {}

    client.ack_batch(client.receive("q", 3), archive=True)
    assert [message.body for message in client.archived("q")] == ["a", "b", "c"]
    assert client.replay("q", batch=2) == 3
    assert [message.body for message in client.peek("q")] == ["a", "b", "c"]
    assert "expired messages" in [task.task for task in client.upkeep()]


def test_the_bounds_of_a_receive_a_page_and_upkeep(client):
    client.send_batch("q", ["x" * 100] * 5)
    messages = client.receive("q", 5, max_bytes=350)
    assert ids(messages) == [1, 2, 3]
    client.ack_batch(messages, archive=True)
    assert ids(client.archived("q", up_to_id=2)) == [1, 2]
    client.send_batch("q", [1, 2, 3], ttl=1e-6)
    assert {task.task: task.done for task in client.upkeep(2)}["expired messages"] == 2


def test_zero_means_zero(client):
    client.configure_queue("q", backoff=3600, max_backoff=3600)
    client.send("q", 0, delay=0)
    assert client.receive("q", 0, wait=600) == client.pop("q", 0) == []
    assert client.peek("q", max_messages=0) == []
    assert client.receive("q", lease=0)[0].attempt == 1
    client.retry(client.receive("q")[0], delay=0)
    client.extend(client.receive("q")[0], lease=timedelta(0))
    assert client.receive("q")[0].attempt == 4

    client.send("q", "expired at once", ttl=0)
    assert client.receive("q") == []
    client.configure_queue("q", backoff=0, lease=0)
    info = client.describe_queue("q")
    assert info.backoff == info.lease == timedelta(0)


def test_error_text_is_cleaned_and_cut(client):
    errors = ["a\0b", "a\udc80b", "x" * 10_000_000, ValueError("\0" * 10_000)]
    client.send_batch("q", range(4))
    for message, error in zip(client.receive("q", 4), errors, strict=True):
        client.retry(message, error=error)
    nul, surrogate, long, both = (message.errors[0]["error"] for message in client.peek("q"))
    assert (nul, surrogate, long) == (r"a\x00b", r"a\udc80b", "x" * 4000)
    assert both.startswith(r"ValueError: \x00")
    assert len(both) <= 4000
