"""Long polling."""

import resource
import socket
import time

import pytest

from tests.backlogs import behind_a_held_key
from tests.drivers.proxies import Renumbering
from tests.sqs.endpoint import Endpoint, finish
from tests.support import wait_for


def poll(endpoint, queue, db):
    """Begin a long poll, and return once the server waits for the queue."""
    connection = endpoint.begin("ReceiveMessage", QueueUrl=queue.url, WaitTimeSeconds=20)
    wakeup = "select pg_sequence_last_value(wakeup) from trunkline.queue where name = %s"
    wait_for(lambda: db.value(wakeup, queue.name))
    return connection


def bodies(connection):
    return [message["Body"] for message in finish(connection).get("Messages", [])]


def hang_up(connection):
    """Return once the server has seen it."""
    connection.sock.shutdown(socket.SHUT_WR)
    assert connection.sock.recv(1) == b""
    connection.close()


def test_an_empty_poll_lasts_the_queues_wait_time(create):
    queue = create(ReceiveMessageWaitTimeSeconds=1)
    started = time.monotonic()
    assert queue.receive() == []
    assert time.monotonic() - started >= 1


@pytest.mark.parametrize("notify", ["on", "off"])
def test_a_send_from_sql_ends_the_wait(endpoint, queue, db, notify):
    waiting = poll(endpoint, queue, db)
    db.run(f"set trunkline.notify = {notify}")
    db.client.send(queue.name, "from SQL")
    assert bodies(waiting) == ["from SQL"]


def test_a_lapsed_lease_ends_the_wait(queue):
    queue.send()
    queue.receive(VisibilityTimeout=1)
    assert queue.bodies(WaitTimeSeconds=20) == ["hello"]


@pytest.mark.parametrize(("wait", "sends"), [(0, 7000), (20, 20_000)], ids=["short", "long"])
def test_a_poll_asks_again_when_its_receive_was_cut_short(queue, db, wait, sends):
    behind_a_held_key(db, queue.name, sends)
    assert queue.bodies(WaitTimeSeconds=wait) == ["unrelated"]


def test_it_listens_through_a_proxy_that_passes_notifications_on(sqs_dsn, db):
    with Renumbering(sqs_dsn) as proxy, Endpoint(proxy.dsn, "--no-auth"):
        wait_for(lambda: db.run("notify trunkline") and "trunkline" in proxy.notifications)


def test_deleting_the_queue_ends_the_wait(endpoint, queue, db):
    waiting = poll(endpoint, queue, db)
    queue.delete_queue()
    assert finish(waiting)["__type"].endswith("QueueDoesNotExist")


def test_a_client_that_hangs_up_while_it_waits_takes_nothing(endpoint, queue, db):
    hang_up(poll(endpoint, queue, db))
    staying = poll(endpoint, queue, db)
    queue.send()
    assert bodies(staying) == ["hello"]


@pytest.mark.parametrize("kind", ["queue", "fifo"])
def test_a_client_that_hangs_up_during_its_claim_gives_the_message_back(
    endpoint, db, request, kind
):
    queue = request.getfixturevalue(kind)
    queue.send(MessageGroupId="g")
    db.begin().run("lock trunkline.sqs_secret")
    leaving = endpoint.begin(
        "ReceiveMessage", QueueUrl=queue.url, VisibilityTimeout=600, ReceiveRequestAttemptId="a"
    )
    wait_for(lambda: db.value("select count(*) from pg_locks where not granted"))
    hang_up(leaving)
    db.rollback()
    [message] = queue.receive(WaitTimeSeconds=20)
    assert message["Attributes"]["ApproximateReceiveCount"] == "1"


def test_a_thousand_waiters_share_a_few_connections(start, queue, db):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    backends = "select pid from pg_stat_activity where usename = 'sqs_server'"
    before = set(db.column(backends))
    with start() as own:
        waiting = [poll(own, queue, db) for _ in range(1000)]
        db.client.send_batch(queue.name, list(range(1000)))
        assert sorted(int(body) for each in waiting for body in bodies(each)) == list(range(1000))
        assert 2 <= len(set(db.column(backends)) - before) <= 8


def test_stopping_answers_the_waiters(start, queue, db):
    with start() as own:
        waiting = poll(own, queue, db)
        own.process.terminate()
        assert finish(waiting) == {}
        assert own.process.wait() == 0


def test_a_hang_up_takes_nothing_from_the_retry_of_its_attempt(start, fifo, db):
    fifo.send(MessageGroupId="g")
    request = {"QueueUrl": fifo.url, "VisibilityTimeout": 600, "ReceiveRequestAttemptId": "a"}
    with start() as own:  # it finishes both requests before it stops
        db.begin().run("lock trunkline.sqs_secret")
        leaving, retry = (own.begin("ReceiveMessage", **request) for _ in range(2))
        wait_for(lambda: db.value("select count(*) >= 2 from pg_locks where not granted"))
        hang_up(leaving)
        db.rollback()
        assert bodies(retry) == ["hello"]
    assert fifo.counts() == (0, 1, 0)
