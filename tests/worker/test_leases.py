"""A lease lasts as long as its handler, and no longer than its process."""

import asyncio
import signal
import threading
import time

import pytest

from tests.support import wait_for
from tests.worker.waiting import LEASE, live, until, wait_until_empty


@pytest.fixture(autouse=True)
def short_lease(client):
    client.configure_queue("q", lease=LEASE)


@pytest.mark.parametrize("name", ["in_task", "in_thread", "in_blocked_loop"])
def test_a_slow_handler_keeps_its_lease_also_after_sigterm(spawn, client, name):
    client.send_batch("q", ["slow"])
    worker = spawn(name)
    worker.wait_for("started 1")
    assert client.receive("q", wait=LEASE / 2) == []
    worker.terminate()
    assert client.receive("q", wait=1.3 * LEASE) == []
    worker.let_finish()
    assert worker.wait(20) == 0
    assert live(client) == []
    assert worker.output.count("started") == 1


def test_a_killed_workers_message_goes_to_another(spawn, client):
    client.send("q", 1)
    first = spawn("in_task")
    first.wait_for("started 1")
    second = spawn("in_task")
    first.kill()
    second.wait_for("started 1")
    [message] = client.peek("q")
    assert (message.attempt, message.errors[0]["error"]) == (2, "the lease lapsed")


def test_a_frozen_workers_late_ack_is_refused(spawn, client):
    client.send("q", 1)
    worker = spawn("in_thread")
    worker.wait_for("started 1")
    worker.send_signal(signal.SIGSTOP)
    [taken] = client.receive("q", wait=20, lease=60)
    worker.let_finish()
    worker.send_signal(signal.SIGCONT)
    worker.wait_for("lost its lease")
    assert live(client) == [(1, "leased", 2)]
    client.ack(taken)


def test_answers_that_were_kept_waiting_past_their_lease_are_not_run(app, client):
    """As when a handler keeps the interpreter's lock while two fetches are under way."""
    ran = []
    app.handler("q")(ran.append)
    client.send_batch("q", [1, 2])
    answers = client.receive("q", 2, lease=3600)
    client.pause("q")

    async def deliver():
        async with app:
            for message in answers:
                app._run.consumers[0].holdings.accept([message], 60, time.monotonic() - 61, False)
            await until(lambda: all(state != "leased" for _, state, _ in live(client)))

    asyncio.run(deliver())
    assert (ran, [attempt for *_, attempt in live(client)]) == ([], [0, 0])


def test_a_handler_that_loses_its_lease_is_cancelled_or_told(app, handler, kind, client, start):
    started, ended = [], []

    @handler()
    async def handle(message):
        started.append(message.id)
        try:
            await until(lambda: message.body == "next" or (kind == "sync" and message.lease_lost))
        finally:
            ended.append((message.id, message.lease_lost))

    client.send_batch("q", ["lost", "next"])
    start(app)
    wait_for(lambda: started)
    client.cancel("q", 1)
    wait_until_empty(client)
    assert ended == [(1, True), (2, False)]


def test_a_locked_message_holds_up_no_other_renewal(app, client, connect, start):
    finish = threading.Event()
    app.handler("q", concurrency=2)(lambda message: finish.wait(30))
    client.send_batch("q", ["locked", "beside it"])
    start(app)
    wait_for(lambda: client.stats("q").leased == 2)
    holder = connect().begin()
    holder.client.cancel("q", 1)
    taken = client.receive("q", wait=1.5 * LEASE)
    holder.commit()
    finish.set()
    assert taken == []
