"""What a handler is given, and what becomes of its message."""

import asyncio
import contextvars
import threading
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

import pytest

from tests.support import wait_for
from tests.worker.waiting import live, until, wait_until_empty
from trunkline import InvalidArgument, Queue, Reject, Retry, Worker


@dataclass
class Invoice:
    order_id: int


def test_one_at_a_time_is_in_order(handler, client, drain):
    seen = []

    @handler(Queue("q", Invoice))
    async def handle(message):
        seen.append((message.body.order_id, message.attempt))

    client.send_batch("q", map(Invoice, range(2000)))
    drain()
    assert seen == [(n, 1) for n in range(2000)]
    assert live(client) == []


def test_concurrency_is_reached_and_never_passed(handler, client, drain):
    running, levels = set(), []

    @handler(concurrency=5)
    async def handle(message):
        running.add(message.id)
        levels.append(len(running))
        await until(lambda: 5 in levels)
        await asyncio.sleep(0.001)
        running.remove(message.id)

    client.send_batch("q", range(300))
    drain()
    assert (max(levels), len(levels)) == (5, 300)


def test_a_key_stays_in_order_across_retries(handler, client, drain):
    events = defaultdict(list)

    @handler(concurrency=8)
    async def handle(message):
        if message.body % 7 == 0 and message.attempt == 1:
            raise Retry(after=0)
        events[message.key].append(message.body)
        await asyncio.sleep(0)
        events[message.key].append(message.body)

    client.send_batch("q", range(100), keys=[str(n % 5) for n in range(100)])
    drain()
    assert events == {str(key): sorted([*range(key, 100, 5)] * 2) for key in range(5)}


def test_each_way_that_a_run_ends(handler, client, drain, caplog):
    endings = [
        Retry("busy", after=timedelta(hours=2)),
        Retry(),
        Reject("no such order"),
        KeyError("sku"),
        asyncio.CancelledError(),
        ValueError("a\0b\udc80" + "x" * 10_000_000),
    ]

    @handler()
    async def handle(message):
        if message.body < len(endings):
            raise endings[message.body]

    client.configure_queue("q", backoff=600, max_backoff=600)
    client.send_batch("q", range(len(endings) + 1))
    drain()
    assert live(client) == [(id, "delayed", 1) for id in (1, 2, 4, 5, 6)]
    later, backed_off, failed, cancelled, dirty = client.peek("q")

    def pause(message):
        return (message.available_at - datetime.fromisoformat(message.errors[0]["at"])).seconds

    assert (later.errors[0]["error"], pause(later)) == ("busy", 7200)
    assert 300 <= pause(backed_off) <= 600
    assert failed.errors[0]["error"].startswith("KeyError: 'sku'\n")
    assert "in handle" in failed.errors[0]["error"]
    assert "CancelledError" in cancelled.errors[0]["error"]
    assert dirty.errors[0]["error"].startswith(r"ValueError: a\x00b\udc80xxx")
    [letter] = client.dead_letters("q")
    assert (letter.id, letter.reason, letter.errors[0]["error"]) == (3, "rejected", "no such order")
    assert "KeyError: 'sku'" in caplog.text


class Odd(BaseException):
    pass


@pytest.mark.parametrize("error", [RuntimeError, Odd, SystemExit])
def test_a_message_that_always_fails_dies_alone(handler, client, drain, error):
    done = []

    @handler()
    async def handle(message):
        if message.body == "poison":
            raise error
        done.append(message.id)

    client.configure_queue("q", max_attempts=3, backoff=0)
    client.send_batch("q", ["fine", "poison", "fine"])
    drain()
    [letter] = client.dead_letters("q")
    assert (done, letter.id, letter.reason, len(letter.errors)) == ([1, 3], 2, "exhausted", 3)


def test_an_undecodable_body_dies_without_running(handler, client, drain):
    seen = []

    @handler(Queue("q", Invoice), concurrency=3)
    async def handle(message):
        seen.append(message.id)

    client.send_batch("q", [Invoice(1), {"order_id": "x"}, Invoice(3), None])
    drain()
    assert sorted(seen) == [1, 3]
    assert [d.id for d in client.dead_letters("q", error_contains="cannot be decoded")] == [2, 4]


def test_context_variables_start_afresh_for_each_message(app, kind, client):
    tenant = contextvars.ContextVar("tenant")
    seen = []

    def handle(message):
        seen.append(tenant.get())
        if message.body % 3:
            tenant.set(message.body)

    async def handle_async(message):
        handle(message)

    async def main():
        tenant.set("the program's")
        await app.run(until_empty=True)

    app.handler("q", concurrency=2)(handle if kind == "sync" else handle_async)
    client.send_batch("q", range(500))
    asyncio.run(main())
    assert seen == ["the program's"] * 500


def test_a_stuck_handler_holds_up_no_other_queue(app, client, start):
    finish = threading.Event()
    app.handler("q")(lambda message: finish.wait(30))
    app.handler("other")(lambda message: None)
    client.create_queue("other")
    client.send("q", 1)
    start(app)
    wait_for(lambda: client.stats("q").leased)
    client.send_batch("other", range(10))
    wait_until_empty(client, "other")
    assert live(client) == [(1, "leased", 1)]
    finish.set()


def test_a_plain_function_that_returns_an_awaitable_is_not_acked(app, client, drain):
    class Work:
        def __await__(self):
            yield

    app.handler("q")(lambda message: Work())
    client.send("q", 1)
    drain()
    assert "async def" in client.peek("q")[0].errors[0]["error"]


def test_what_cannot_be_a_handler_is_refused():
    def generator(message):
        yield

    async def async_generator(message):
        yield

    for wrong in (generator, async_generator, "handle"):
        with pytest.raises(InvalidArgument):
            Worker().handler("q")(wrong)


def test_bad_settings_are_refused():
    app = Worker()
    app.handler("q")(print)
    for words, call in [
        ("already has a handler", lambda: app.handler(Queue("q"))(print)),
        ("concurrency", lambda: app.handler("other", concurrency=0)),
        ("queue", lambda: app.handler(print)),
        ("lease", lambda: app.handler("other", lease=-5)),
        ("no DSN", lambda: asyncio.run(app.run())),
        ("grace", lambda: Worker(grace=-1)),
        ("after", lambda: Retry(after=-1)),
    ]:
        with pytest.raises(InvalidArgument, match=words):
            call()


def test_a_failure_cannot_forge_a_line_in_the_programs_own_log(handler, client, drain, caplog):
    @handler()
    def handle(message):
        raise ValueError(message.body)

    client.send("q", "\x1b[2J\nforged")
    drain()
    assert r"ValueError: \x1b[2J" in caplog.text
    assert "\nforged" not in caplog.text
