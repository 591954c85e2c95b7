"""A message that kills its process becomes one dead letter, and takes no other with it."""

import asyncio
import re
import threading

import pytest

from tests.support import wait_for
from tests.worker.waiting import LEASE, live, until, wait_until_empty
from trunkline import Retry


def lapse(client, queue, times):
    """Leave on every message the marks of that many crashes."""
    for _ in range(times):
        client.receive(queue, 1000, lease=0)


@pytest.mark.parametrize(
    ("processes", "attempts", "others_attempts"), [(1, 2, 2), (2, 3, 2), (2, 2, 5)]
)
def test_the_poison_dies_and_all_its_neighbours_complete(
    spawn, client, processes, attempts, others_attempts
):
    client.configure_queue("q", max_attempts=attempts, lease=LEASE)
    client.create_queue("other", max_attempts=others_attempts, lease=LEASE)
    client.pause("q"), client.pause("other")
    sent = {("other", id) for id in client.send_batch("other", range(400))}
    sent |= {("q", id) for id in client.send_batch("q", [*range(100), "poison", *range(300)])}
    supervisor = spawn("poisoned", "--processes", str(processes))
    wait_for(lambda: supervisor.output.count("Handling") == processes)
    client.resume("other"), client.resume("q")
    wait_for(lambda: not client.peek("q") and not client.peek("other"), timeout=60)

    [letter] = client.dead_letters("q") + client.dead_letters("other")
    assert (letter.body, letter.reason, letter.attempt) == ("poison", "exhausted", attempts)
    done = {(queue, int(id)) for queue, id in re.findall(r"done (\w+) (\d+)", supervisor.output)}
    assert done == sent - {("q", 101)}
    assert supervisor.output.count("killed by signal 9") == attempts
    assert "so that it can run alone" in supervisor.output


@pytest.mark.parametrize("poison_too", [False, True])
def test_neighbours_on_their_last_attempt_outlive_the_first_crash(spawn, client, poison_too):
    client.configure_queue("q", max_attempts=2, lease=LEASE)
    client.create_queue("other")
    client.send_batch("q", [*range(100), "poison", *range(100)])
    failing = client.receive("q", 1000)
    if not poison_too:
        client.release(failing.pop(100))
    client.retry_batch(failing, delay=0)
    supervisor = spawn("poisoned", "--processes", "1")
    wait_for(lambda: not client.peek("q"), timeout=60)

    [letter] = client.dead_letters("q")
    assert (letter.body, letter.reason, letter.attempt) == ("poison", "exhausted", 2)
    assert len(set(re.findall(r"done q (\d+)", supervisor.output))) == 200
    assert supervisor.output.count("killed by signal 9") == 2


def test_a_last_attempt_that_fails_is_still_the_last(handler, client, drain):
    attempts = []

    @handler()
    async def handle(message):
        attempts.append(message.attempt)
        raise Retry(after=0)

    client.configure_queue("q", max_attempts=3)
    client.send("q", 1)
    drain()
    assert (attempts, client.dead_letters("q")[0].attempt) == ([1, 2, 3], 3)


@pytest.mark.parametrize(("attempts", "lapses"), [(10, 2), (None, 2), (2, 1)])
def test_suspects_run_with_nothing_else_in_the_process(handler, client, drain, attempts, lapses):
    alone, others = [], []

    async def handle(message):
        await asyncio.sleep(0.002)
        if message.lapses:
            leased = client.stats("q").leased + client.stats("other").leased
            alone.append((leased, message.attempt))
        else:
            others.append(message.id)

    client.create_queue("other")
    for queue in ("q", "other"):
        client.configure_queue(queue, max_attempts=attempts)
        client.send_batch(queue, range(5))
        lapse(client, queue, lapses)
        client.send_batch(queue, range(50))
        handler(queue, concurrency=8)(handle)
    drain()
    assert alone == [(1, lapses + 1)] * 10
    assert len(others) == 100


def test_one_crash_serialises_nothing(handler, client, drain):
    together = []

    @handler(concurrency=5)
    async def handle(message):
        together.append(message.lapses)
        await until(lambda: len(together) == 5)

    client.send_batch("q", range(5))
    lapse(client, "q", 1)
    drain()
    assert (together, live(client)) == ([1] * 5, [])


def test_a_worker_that_waits_holds_no_suspect_and_goes_on_when_it_is_taken(
    app, client, sql, start, caplog
):
    finish = threading.Event()
    app.handler("q", concurrency=2)(lambda message: message.body == "long" and finish.wait(30))
    client.send("q", "long")
    start(app)
    wait_for(lambda: client.stats("q").leased)
    sql.begin().client.send("q", "suspect")
    lapse(sql.client, "q", 2)
    sql.commit()
    wait_for(lambda: "run alone" in caplog.text)
    client.send("q", "held up")
    assert live(client) == [(1, "leased", 1), (2, "ready", 2), (3, "ready", 0)]
    client.cancel("q", 2)
    wait_for(lambda: live(client) == [(1, "leased", 1)])
    finish.set()
    wait_until_empty(client)


def test_a_queue_with_one_attempt_is_never_prefetched(app, client, drain):
    leased = set()

    @app.handler("q", concurrency=2)
    async def handle(message):
        if message.id % 50 == 0:
            leased.add(client.stats("q").leased)

    client.configure_queue("q", max_attempts=1)
    client.send_batch("q", range(300))
    drain()
    assert max(leased) == 2
