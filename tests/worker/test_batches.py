"""Handlers that take a list of messages."""

import asyncio

import pytest

from tests.support import ids, wait_for
from tests.worker.waiting import LEASE, live, until, wait_until_empty
from trunkline import InvalidArgument, Queue, Reject, Retry


@pytest.fixture
def batches(app, kind):
    """Registers a plain function as a batch handler of either kind."""

    def register(function, queue="q", **options):
        async def in_task(batch):
            return function(batch)

        app.batch_handler(queue, **options)(in_task if kind == "async" else function)

    return register


def test_batches_come_in_order_and_within_their_size(batches, client, drain):
    seen = []

    def handle(batch):
        seen.append(ids(batch))
        batch.clear()

    batches(handle, max_messages=64)
    sent = client.send_batch("q", range(3000))
    drain()
    assert [id for batch in seen for id in batch] == sent
    assert max(map(len, seen)) == 64
    assert live(client) == []


def test_some_messages_fail_and_the_rest_are_acked(batches, client, drain):
    def handle(batch):
        assert [message.body for message in batch] == [0, 1, 2, 3, 4]
        return {batch[1]: Reject("no"), batch[2]: Retry(after=600), batch[3]: KeyError("sku")}

    client.configure_queue("q", backoff=600)
    batches(handle, Queue("q", int))
    client.send_batch("q", [0, 1, 2, 3, "undecodable", 4])
    drain()
    assert live(client) == [(3, "delayed", 1), (4, "delayed", 1)]
    assert ids(client.dead_letters("q")) == [2, 5]


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        (lambda batch: 1 / 0, "ZeroDivisionError"),
        (lambda batch: batch[:1], "a dict from its messages"),
        (lambda batch: {batch[0].id: Reject()}, "a dict from its messages"),
        (lambda batch: {batch[0]: "failed"}, "a dict from its messages"),
    ],
)
def test_an_error_or_a_result_that_is_unclear_fails_all(app, client, drain, caplog, ending, error):
    client.configure_queue("q", max_attempts=1)
    app.batch_handler("q")(ending)
    client.send_batch("q", range(3))
    drain()
    assert ids(client.dead_letters("q", error_contains=error)) == [1, 2, 3]
    assert len(caplog.records) == 1


def test_a_batch_waits_to_fill(app, batches, client, start):
    seen = []
    batches(lambda batch: seen.append(ids(batch)), max_messages=3, max_wait=600, concurrency=2)
    running = start(app)
    for count in range(1, 5):
        client.send("q", count)
        wait_for(lambda count=count: client.stats("q").leased == count % 3)
    app.stop()
    running.result(timeout=20)
    assert (seen, live(client)) == ([[1, 2, 3]], [(4, "ready", 0)])


def test_a_batch_that_does_not_fill_starts_after_its_wait(batches, client, drain):
    seen = []
    batches(lambda batch: seen.append(ids(batch)), max_wait=0.1)
    client.send_batch("q", range(2))
    drain()
    assert seen == [[1, 2]]


def test_one_lost_lease_cancels_the_batch_and_releases_the_rest(app, client, start):
    seen = []

    @app.batch_handler("q", lease=LEASE)
    async def handle(batch):
        seen.append([(message.id, message.attempt) for message in batch])
        await until(lambda: len(batch) == 1)
        await asyncio.sleep(0)

    client.send_batch("q", range(2))
    start(app)
    wait_for(lambda: seen)
    client.cancel("q", 1)
    wait_until_empty(client)
    assert seen == [[(1, 1), (2, 1)], [(2, 1)]]


@pytest.mark.parametrize(
    "options", [{"max_messages": 0}, {"max_messages": 10_001}, {"max_wait": -1}, {"timeout": 0}]
)
def test_bad_settings_are_refused(app, options):
    with pytest.raises(InvalidArgument, match=next(iter(options))):
        app.batch_handler("q", **options)
