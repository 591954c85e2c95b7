"""A handler that outlives its timeout is cancelled or told, and can no longer ack."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from tests.support import wait_for
from tests.worker.waiting import LEASE, live, until, wait_until_empty
from trunkline import Client, LeaseLost, Worker

TIMEOUT = 0.3


@pytest.fixture(autouse=True)
def one_attempt(client):
    client.configure_queue("q", max_attempts=1)


def timed_out(client):
    return [letter.id for letter in client.dead_letters("q", error_contains="did not finish in")]


def test_it_fails_the_attempt_and_refuses_a_late_ack(handler, kind, client, start, app):
    events = []

    @handler(timeout=TIMEOUT)
    async def handle(message):
        if message.body == "slow":
            try:
                await until(lambda: kind == "sync" and message.lease_lost)
            except asyncio.CancelledError:
                events.append("cancelled")
            try:
                client.ack(message)
            except LeaseLost:
                events.append("refused")

    client.send_batch("q", ["slow", "quick"])
    start(app)
    wait_until_empty(client)
    wait_for(lambda: "refused" in events)
    assert events == ["cancelled"] * (kind == "async") + ["refused"]
    assert timed_out(client) == [1] == [letter.id for letter in client.dead_letters("q")]


def test_a_handler_that_blocks_the_loop_past_its_timeout_is_not_acked(app, client, drain):
    @app.handler("q", timeout=0.05)
    async def handle(message):
        time.sleep(0.1)

    client.send("q", 1)
    drain()
    assert timed_out(client) == [1]


@pytest.mark.parametrize("bound", ["concurrency", "max_leased", "key"])
def test_a_run_keeps_its_slot_lease_and_key_until_it_ends(handler, client, start, app, bound):
    started, finish = [], threading.Event()

    @handler(timeout=0.1, lease=LEASE, concurrency=1 if bound == "concurrency" else 4)
    async def handle(message):
        started.append(message.id)
        while not finish.is_set():
            with suppress(asyncio.CancelledError):
                await until(finish.is_set)

    client.configure_queue("q", max_leased=1 if bound == "max_leased" else None)
    client.send_batch("q", range(2), key="k" if bound == "key" else None)
    start(app)
    try:
        wait_for(lambda: "1 run on queue 'q' timed out and has not ended." in app.health().problems)
        first_deadline = client.explain("q", 1).leased_until
        wait_for(lambda: client.explain("q", 1).leased_until > first_deadline)
        assert (started, timed_out(client), live(client)[0]) == ([1], [], (1, "leased", 1))
    finally:
        finish.set()
    wait_until_empty(client)
    assert (started, timed_out(client)[0]) == ([1, 2], 1)
    wait_for(app.health)


@pytest.mark.parametrize("ended_by", ["timeout", "cancel"])
@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor()], ids=["default", "own"])
def test_a_run_lasts_until_its_call_in_an_executor_ends(app, client, start, executor, ended_by):
    started, cancelled, finish = [], [], threading.Event()

    def work(message):
        started.append(message.id)
        finish.wait(30)

    @app.handler("q", concurrency=2, timeout=LEASE if ended_by == "timeout" else None)
    async def handle(message):
        try:
            await asyncio.get_running_loop().run_in_executor(executor, work, message)
        except asyncio.CancelledError:
            cancelled.append(message.id)
            raise

    app.handler("other")(lambda message: None)
    client.create_queue("other")
    client.send_batch("q", [1, 2], key="k")
    start(app)
    try:
        wait_for(lambda: started)
        if ended_by == "cancel":
            client.cancel("q", 1)
            wait_for(lambda: live(client) == [(2, "leased", 1)])
        wait_for(lambda: cancelled)
        for _ in range(3):  # the worker goes round a few times
            client.send("other", 1)
            wait_until_empty(client, "other")
        assert (started, timed_out(client)) == ([1], [])
    finally:
        finish.set()
    wait_until_empty(client)
    assert (started, timed_out(client)) == ([1, 2], [1] * (ended_by == "timeout"))


@pytest.mark.parametrize("stuck_in", ["python", "sql"])
def test_a_stuck_threads_transaction_gives_up_its_locks_and_slot(dsn, sql, start, stuck_in):
    app = Worker(dsn, max_transactions=1)
    finish, ended = threading.Event(), threading.Event()

    @app.handler("q", timeout=2 * TIMEOUT, concurrency=2)
    def handle(message):
        with suppress(psycopg.Error), message.transaction() as connection:
            connection.execute("insert into done values (1, %s)", [message.id])
            if message.id == 1:
                finish.wait(30) if stuck_in == "python" else connection.execute(
                    "select pg_sleep(30)"
                )
        if message.id == 1:
            ended.set()

    sql.run("create table done (same int primary key, id int)")
    sql.client.send("q", "stuck")
    start(app)
    wait_for(lambda: "timed out" in str(app.health()) or ended.is_set())
    sql.client.send("q", "needs its lock and its slot")
    wait_for(lambda: sql.column("select id from done"))
    finish.set()
    wait_until_empty(sql.client)
    assert (sql.column("select id from done"), timed_out(sql.client)) == ([2], [1])


def test_a_batch_times_out_together(app, client, dsn, drain):
    @app.batch_handler("q", timeout=TIMEOUT)
    async def handle(batch):
        with Client(dsn) as own:
            own.ack(batch[0])
        await asyncio.sleep(30)

    client.send_batch("q", range(3))
    drain()
    assert (timed_out(client), live(client)) == ([2, 3], [])
