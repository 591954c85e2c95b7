"""Whatever a handler raises, or does to its tasks, the worker goes on or ends with an error."""

import asyncio
import logging
import sys
from collections.abc import Mapping
from dataclasses import dataclass

import pytest

from tests.support import ids
from tests.worker.waiting import live
from trunkline import Queue, Reject, Retry, TrunklineError


class NoAttributes(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


class NoText(BaseException):
    def __str__(self):
        raise SystemExit

    __repr__ = __str__


class NothingAtAll(Exception):
    def __getattribute__(self, name):
        raise RuntimeError(name)


class BareRetry(Retry):
    def __init__(self):
        pass


class BadDelay(Retry):
    def __init__(self):
        self.after = "soon"


class MuteReject(Reject):
    def __str__(self):
        raise KeyError


def caused_by_an_odd_one():
    error = ValueError("plain")
    error.__cause__ = NoAttributes()
    return error


ODD = [NoAttributes, NoText, NothingAtAll, BareRetry, BadDelay, caused_by_an_odd_one]
ODD += [KeyboardInterrupt, GeneratorExit, StopIteration, MuteReject]


def test_an_exception_that_trips_whoever_reads_it_fails_only_its_message(app, kind, client, drain):
    done = []

    def handle(message):
        if message.body < len(ODD):
            raise ODD[message.body]()
        done.append(message.body)

    async def handle_async(message):
        handle(message)

    app.handler("q")(handle if kind == "sync" else handle_async)
    client.configure_queue("q", max_attempts=1)
    client.send_batch("q", range(len(ODD) + 1))
    drain()
    letters = client.dead_letters("q")
    assert done == [len(ODD)]
    assert [letter.reason for letter in letters] == ["exhausted"] * (len(ODD) - 1) + ["rejected"]
    assert "NoAttributes" in letters[0].errors[0]["error"]


def test_a_log_handler_that_raises_stops_nothing(handler, client, drain, request):
    class Broken(logging.Handler):
        def emit(self, record):
            raise OSError("the log is full")

    @handler()
    async def handle(message):
        1 / message.body

    logger, broken = logging.getLogger("trunkline"), Broken(logging.WARNING)
    logger.addHandler(broken)
    request.addfinalizer(lambda: logger.removeHandler(broken))
    client.configure_queue("q", max_attempts=1)
    client.send_batch("q", [0, 1])
    drain()
    [letter] = client.dead_letters("q", error_contains="ZeroDivisionError")
    assert (letter.id, live(client)) == (1, [])


@dataclass
class Exiting:
    code: int

    def __post_init__(self):
        if self.code:
            sys.exit(self.code)


class BrokenResult(Mapping):
    __len__ = __getitem__ = __iter__ = lambda *_: 1 / 0


def test_a_type_a_batchs_result_and_a_hook_may_raise_anything_too(app, kind, client, drain):
    def handle(batch):
        return BrokenResult() if batch[0].id == 2 else None

    async def handle_async(batch):
        return handle(batch)

    reported = []

    @app.on_dead_letter
    async def alert(queue, letter):
        reported.append(letter.id)
        raise SystemExit if letter.id == 1 else asyncio.CancelledError

    app.batch_handler(Queue("q", Exiting), max_messages=1)(
        handle if kind == "sync" else handle_async
    )
    client.configure_queue("q", max_attempts=1)
    client.send_batch("q", [{"code": 1}, {"code": 0}, {"code": 0}])
    drain()
    assert (ids(client.dead_letters("q")), sorted(reported), live(client)) == ([1, 2], [1, 2], [])


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
def test_an_exit_in_a_task_that_a_handler_starts_fails_only_its_message(app, client, drain, error):
    async def part(message):
        if message.body:
            raise error

    @app.handler("q")
    async def handle(message):
        asyncio.create_task(part(message)).cancel()  # before it starts
        await asyncio.gather(part(message))

    client.configure_queue("q", max_attempts=1)
    client.send_batch("q", [1, 0])
    drain()
    assert (ids(client.dead_letters("q", error_contains=error.__name__)), live(client)) == ([1], [])


def tasks_in(function):
    others = asyncio.all_tasks() - {asyncio.current_task()}
    return [task for task in others if task.get_coro().__qualname__ == function]


def test_runners_that_are_cancelled_before_they_start_lose_no_slot(app, client, drain):
    cancelled = []

    @app.handler("q", concurrency=3)
    async def handle(message):
        if message.id < 10:
            cancelled.extend(task.cancel() for task in tasks_in("TaskRunners._run"))

    client.send_batch("q", range(20))
    drain()
    assert cancelled
    assert (live(client), client.dead_letters("q")) == ([], [])


def test_a_cancel_that_one_handler_left_behind_spends_no_other_attempt(app, client, drain):
    tasks, done = [], []

    @app.handler("q", concurrency=1)
    async def handle(message):
        if tasks:
            tasks[-1].cancel()  # as a timer that the last handler set would
        tasks.append(asyncio.current_task())
        await asyncio.sleep(0)
        done.append((message.body, message.attempt))

    client.send_batch("q", range(200))
    drain()
    assert sorted(done) == [(body, 1) for body in range(200)]
    assert len(tasks) > 200


def test_a_handler_that_cancels_itself_spends_its_attempt(app, client, drain):
    client.configure_queue("q", max_attempts=3, backoff=0)

    @app.handler("q", concurrency=1)
    async def handle(message):
        if message.body == 150:
            asyncio.current_task().cancel()
            await asyncio.sleep(0)

    client.send_batch("q", range(200))
    drain()
    assert [letter.body for letter in client.dead_letters("q")] == [150]


@pytest.mark.parametrize("victim", ["Consumer.run", "Wakeups.listen", "Run._beat"])
def test_a_worker_whose_own_task_is_cancelled_ends_with_an_error(app, client, start, victim):
    @app.handler("q")
    async def handle(message):
        [task] = tasks_in(victim)
        task.cancel()

    client.send("q", 1)
    with pytest.raises(TrunklineError, match="cancelled the worker's tasks"):
        start(app).result(timeout=20)
