"""Start-up and shut-down hooks, middleware, and running inside another program."""

import asyncio
import contextvars
import signal
import threading
from datetime import timedelta

import pytest

from tests.support import ids
from tests.worker.waiting import live, until
from trunkline import (
    InvalidArgument,
    Queue,
    Reject,
    SchemaMissing,
    TrunklineError,
    Worker,
)


def test_hooks_run_in_order_around_the_handlers(app, handler, client, drain):
    events = []
    pool = contextvars.ContextVar("pool")

    @app.on_startup
    async def first():
        pool.set("the pool")
        events.append("open first")
        yield
        events.append("close first")

    @app.on_startup
    def second():
        client.create_queue("new")
        client.send("new", 1)
        yield
        events.append("close second")

    @app.on_shutdown
    async def last():
        events.append(f"shut down with {len(client.peek('new'))} left")

    @handler("new")
    async def handle(message):
        events.append(pool.get())

    drain()
    closing = ["shut down with 0 left", "close second", "close first"]
    assert events == ["open first", "the pool", *closing]


def test_a_failed_start_closes_what_was_opened(app, client, drain):
    events = []

    @app.on_startup
    def opens():
        yield
        events.append("closed")

    app.on_startup(lambda: 1 / 0)
    app.handler("q")(events.append)
    client.send("q", 1)
    with pytest.raises(ZeroDivisionError):
        drain()
    assert (events, live(client)) == (["closed"], [(1, "ready", 0)])


def test_a_stop_ends_a_start_that_hangs(app, start):
    hanging = threading.Event()

    @app.on_startup
    async def hang():
        hanging.set()
        await asyncio.sleep(600)

    app.handler("q")(print)
    running = start(app)
    assert hanging.wait(20)
    assert app.health().problems == ("The worker is starting.",)
    app.stop()
    assert running.result(timeout=20) is None


def test_middleware_wraps_skips_translates_and_swallows(app, handler, client, drain):
    tenant = contextvars.ContextVar("tenant")
    ran = []

    @app.middleware
    def outer(message):
        tenant.set("outer")
        try:
            yield
        except KeyError:
            raise Reject("translated") from None
        except ZeroDivisionError:
            pass

    @app.middleware
    def inner(message):
        if message.body == "skipped":
            raise Reject("skipped")
        tenant.set(f"{tenant.get()} inner")
        yield

    @handler()
    async def handle(message):
        ran.append((message.id, tenant.get()))
        if error := {"translated": KeyError, "swallowed": ZeroDivisionError}.get(message.body):
            raise error

    client.send_batch("q", ["fine", "skipped", "translated", "swallowed"])
    drain()
    assert ran == [(id, "outer inner") for id in (1, 3, 4)]
    assert [d.errors[0]["error"] for d in client.dead_letters("q")] == ["skipped", "translated"]
    assert live(client) == []


def test_async_middleware_wraps_async_handlers_only(app, client, drain):
    seen = []

    @app.middleware
    async def note(batch):
        seen.append(ids(batch))
        yield

    @app.batch_handler("q")
    async def handle(batch):
        return {batch[0]: Reject()}

    client.send_batch("q", range(2))
    drain()
    assert (seen, ids(client.dead_letters("q"))) == ([[1, 2]], [1])
    app.handler("plain")(print)
    with pytest.raises(InvalidArgument, match="cannot wrap the plain handler of 'plain'"):
        drain()
    with pytest.raises(InvalidArgument, match="yield"):
        app.middleware(print)


def test_declared_options_that_differ_are_warned_of(app, client, drain, caplog):
    same = {"backoff": 0.25, "max_backoff": timedelta(days=2), "max_leased": None}
    same |= {"dead_letter_queue": Queue("q"), "storage": "shared"}
    client.create_queue("declared", **same)
    app.handler(Queue("declared", lease=5, max_attempts=None, **same))(print)
    drain()
    assert [record.args for record in caplog.records] == [
        ("declared", "lease", 5, 30),
        ("declared", "max_attempts", None, 10),
    ]


def test_a_block_runs_the_worker_and_ends_gracefully(app, client):
    started = []
    programs_own = signal.getsignal(signal.SIGTERM)

    @app.handler("q")
    async def handle(message):
        started.append(message.id)
        await until(lambda: not app.health())

    async def main():
        assert not app.health()
        async with app:
            assert app.health()
            assert signal.getsignal(signal.SIGTERM) == programs_own
            client.send_batch("q", ["running", "not started"])
            await until(lambda: started)
        await until(lambda: len(asyncio.all_tasks()) == 1)

    asyncio.run(main())
    assert live(client) == [(2, "ready", 0)]


def test_a_block_raises_a_failure_on_entry_or_on_exit(dsn, empty_dsn, client, caplog):
    app = Worker(dsn)
    entered = []

    @app.handler("q")
    async def handle(message):
        for task in asyncio.all_tasks():
            if task.get_coro().__qualname__ == "Wakeups.poll":
                task.cancel()

    async def main():
        async with app:
            entered.append(client.send("q", 1))
            await until(lambda: "The worker has stopped" in caplog.text)
            assert not app.health()

    for app.dsn, error, expected in [(empty_dsn, SchemaMissing, []), (dsn, TrunklineError, [1])]:
        with pytest.raises(error):
            asyncio.run(main())
        assert entered == expected
