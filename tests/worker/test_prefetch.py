"""A worker holds no more than it will soon start."""

import asyncio
import threading

import pytest

from tests.support import wait_for
from tests.worker.waiting import until
from trunkline import Worker


def test_slow_handlers_hoard_nothing(app, handler, client, start):
    leased = []

    @handler(concurrency=3)
    async def handle(message):
        await asyncio.sleep(0.2)
        leased.append(client.stats("q").leased)

    client.send_batch("q", range(100))
    start(app)
    wait_for(lambda: len(leased) >= 9)
    assert max(leased) == 3


@pytest.mark.parametrize("seconds", [0.2, 30])
def test_a_fast_handler_that_turns_slow_gives_back_its_stock(app, handler, client, start, seconds):
    slow, finish = threading.Event(), threading.Event()

    @handler()
    async def handle(message):
        if message.id > 2000:
            slow.set()
            waiting = asyncio.create_task(until(finish.is_set))
            await asyncio.wait([waiting], timeout=seconds)
            waiting.cancel()

    client.send_batch("q", range(5000))
    start(app)
    assert slow.wait(20)
    try:
        assert client.stats("q").leased > 10
        wait_for(lambda: client.stats("q").leased <= 2, timeout=8)
        assert {m.attempt for m in client.receive("q", 3000)} == {1}
    finally:
        finish.set()


def test_a_turn_to_large_bodies_does_not_bring_a_full_batch_of_them(app, handler, client, start):
    seen, held = [], []
    client.send_batch("q", range(3000))
    client.send_batch("q", ["x" * 1_000_000] * 100)

    @handler()
    async def handle(message):
        seen.append(message.id)
        if message.id == 3001:
            held.extend(client.explain("q", id).state for id in range(3001, 3101))

    start(app, until_empty=True).result(timeout=40)
    assert held.count("leased") <= 50
    assert sorted(seen) == list(range(1, 3101))


def test_two_workers_run_each_message_once(dsn, client, start):
    seen = []

    async def in_task(message):
        seen.append(message.id)

    sent = [id for _ in range(3) for id in client.send_batch("q", range(10_000))]
    runs = []
    for function in (in_task, lambda message: seen.append(message.id)):
        app = Worker(dsn)
        app.handler("q", concurrency=8)(function)
        runs.append(start(app, until_empty=True))
    for running in runs:
        running.result(timeout=40)
    assert sorted(seen) == sent
    assert client.peek("q") == []
