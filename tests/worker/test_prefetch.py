"""A worker holds no more than it will soon start."""

import asyncio
import threading

import pytest

from tests.drivers.activity import OTHERS
from tests.support import wait_for
from tests.worker.waiting import live, until, wait_until_empty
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


def test_a_batch_that_is_not_full_takes_its_whole_slot(app, client, start):
    sizes, finish = [], threading.Event()

    @app.batch_handler("q")
    def handle(batch):
        sizes.append(len(batch))
        finish.wait(30)

    app.handler("other")(lambda message: None)
    client.create_queue("other")
    client.send("q", 0)
    start(app)
    wait_for(lambda: sizes)
    client.send_batch("q", range(90))
    for _ in range(3):  # the worker goes round a few times
        client.send("other", 1)
        wait_until_empty(client, "other")
    assert client.stats("q").leased == 1
    finish.set()
    wait_until_empty(client)
    assert sizes == [1, 90]


def test_large_bodies_make_smaller_batches_that_do_not_wait_to_fill(app, sql, start):
    sizes = []
    app.batch_handler("q", max_wait=600)(lambda batch: sizes.append(len(batch)))
    sql.run("select trunkline.send('q', to_json(repeat('x', 4000000))) from generate_series(1, 30)")
    start(app)
    assert 4_000_000 * wait_for(lambda: sizes)[0] <= (64 + 16) << 20


def test_a_handler_that_blocks_the_loop_holds_only_its_own_message(app, client, start):
    seen, finish, blocks_at = [], threading.Event(), 2000

    @app.handler("q", concurrency=2)
    async def handle(message):
        seen.append((message.id, message.attempt))
        if message.id == blocks_at:
            finish.wait(30)

    client.configure_queue("q", lease=3600)
    sent = client.send_batch("q", range(5000))
    running = start(app, until_empty=True)
    try:
        wait_for(lambda: (blocks_at, 1) in seen)
        wait_for(lambda: client.stats("q").leased == 1)
    finally:
        finish.set()
    running.result(timeout=20)
    assert sorted(seen) == [(id, 1) for id in sent]


def test_an_answer_that_comes_while_the_loop_is_blocked_is_given_back(app, sql, connect, start):
    seen, go, blocked, finish = [], threading.Event(), threading.Event(), threading.Event()

    @app.handler("q")
    async def handle(message):
        seen.append((message.id, message.attempt))
        await until(go.is_set)

    @app.handler("blocking")
    async def block(message):
        blocked.set()
        finish.wait(30)

    sql.client.create_queue("blocking")
    sql.client.configure_queue("q", lease=3600)
    sql.client.send_batch("q", [1, 2])
    running = start(app, until_empty=True)
    wait_for(lambda: seen)
    holder = connect().begin()  # keeps the call that acks the first and fetches the second waiting
    holder.run("select from trunkline.message where id = 1 for update")
    go.set()
    wait_for(lambda: sql.value(f"select count(*) {OTHERS} and wait_event_type = 'Lock'"))
    sql.client.send("blocking", 1)
    assert blocked.wait(20)
    holder.rollback()
    wait_for(lambda: live(sql.client) == [(2, "ready", 0)])
    finish.set()
    running.result(timeout=20)
    assert seen == [(1, 1), (2, 1)]
