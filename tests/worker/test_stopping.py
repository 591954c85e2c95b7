"""How a worker ends."""

import asyncio
import signal
import threading
from subprocess import TimeoutExpired

import pytest

from tests.support import wait_for
from tests.worker.waiting import live, until
from trunkline import InvalidArgument, Retry, Worker


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_running_handler_finish(spawn, client, sent):
    client.send_batch("q", ["running", "not started"])
    worker = spawn("in_task")
    worker.wait_for("started 1")
    worker.send_signal(sent)
    with pytest.raises(TimeoutExpired):
        worker.wait(0.3)
    worker.let_finish()
    assert worker.wait(20) == 0
    assert live(client) == [(2, "ready", 0)]
    assert "Traceback" not in worker.output


def test_a_stop_gives_back_what_has_not_started(app, handler, client, start):
    started, finish = [], threading.Event()

    @handler()
    async def handle(message):
        started.append(message.id)
        if message.id == 1000:
            await until(finish.is_set)

    client.send_batch("q", range(1500))
    running = start(app)
    wait_for(lambda: len(started) == 1000)
    app.stop()
    wait_for(lambda: client.stats("q").leased == 1)
    assert not running.done()
    finish.set()
    running.result(timeout=20)
    left = client.peek("q", max_messages=1500)
    assert len(started) == 1000
    assert [m.id for m in left] == list(range(1001, 1501))
    assert {(m.state, m.attempt, len(m.errors)) for m in left} == {("ready", 0, 0)}


@pytest.mark.parametrize(
    ("name", "left"), [("hurried_task", (1, "ready", 0)), ("hurried_thread", (1, "leased", 1))]
)
def test_after_the_grace_time_a_task_is_released_and_a_thread_left(spawn, client, name, left):
    client.send("q", 1)
    worker = spawn(name)
    worker.wait_for("started 1")
    worker.terminate()
    assert worker.wait(20) == 0
    assert "grace time is over" in worker.output
    assert live(client) == [left]


def test_cancelling_run_stops_gracefully(app, handler, client):
    started, finish = threading.Event(), threading.Event()

    @handler()
    async def handle(message):
        started.set()
        await until(finish.is_set)

    async def main():
        running = asyncio.create_task(app.run())
        await until(started.is_set)
        with pytest.raises(InvalidArgument, match="already running"):
            await app.run()
        running.cancel()
        assert (await asyncio.wait([running], timeout=0.1))[1] == {running}
        finish.set()
        with pytest.raises(asyncio.CancelledError):
            await running
        await until(lambda: len(asyncio.all_tasks()) == 1)

    client.send_batch("q", ["running", "not started"])
    asyncio.run(main())
    assert live(client) == [(2, "ready", 0)]


def test_a_worker_runs_again_and_leaves_nothing_behind(app, handler, client, sql, drain, caplog):
    def others():
        return sql.value("select numbackends from pg_stat_database where datname = current_catalog")

    @handler(concurrency=3)
    async def handle(message):
        await asyncio.sleep(0)

    client.send("q", 0)
    threads, connections = set(threading.enumerate()), others()
    for _ in range(10):
        client.send_batch("q", range(5))
        drain()
        assert live(client) == []
    wait_for(lambda: set(threading.enumerate()) <= threads and others() == connections)
    assert caplog.text == ""


def test_a_thread_that_is_left_behind_is_told(dsn, client, start):
    app, running = Worker(dsn, grace=0), []

    @app.handler("q")
    def handle(message):
        running.append(message)
        wait_for(lambda: message.lease_lost)

    client.send("q", 1)
    ended = start(app)
    [message] = wait_for(lambda: running)
    app.stop()
    ended.result(timeout=20)
    assert message.lease_lost
    assert live(client) == [(1, "leased", 1)]


def test_a_stop_before_run_is_not_lost(app, start):
    app.handler("q")(print)
    app.stop()
    assert start(app).result(timeout=20) is None


def test_until_empty_follows_work_from_queue_to_queue(app, client, drain):
    hops = []

    def pass_on(message):
        hops.append(message.body)
        if message.body < 10:
            client.send("other" if message.queue == "q" else "q", message.body + 1)

    client.create_queue("other")
    app.handler("q")(pass_on)
    app.handler("other")(pass_on)
    client.send("q", 0)
    drain()
    assert hops == list(range(11))


def test_until_empty_leaves_what_is_not_available(app, client, drain):
    def later(message):
        raise Retry(after=600)

    client.send_batch("q", ["held elsewhere", "behind it", "retried"], keys=["k", "k", None])
    client.send("q", "delayed", delay=600)
    client.receive("q")
    client.create_queue("paused")
    client.pause("paused")
    client.send("paused", 1)
    app.handler("q")(later)
    app.handler("paused")(later)
    drain()
    assert live(client) == [
        (1, "leased", 1),
        (2, "blocked", 0),
        (3, "delayed", 1),
        (4, "delayed", 0),
    ]
    assert client.peek("paused")[0].attempt == 0
