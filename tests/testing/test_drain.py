"""Draining runs the real worker, and hides nothing that its handlers raise."""

import asyncio
import logging

import pytest

from tests.backlogs import behind_a_held_key
from tests.support import Sql
from trunkline import InvalidArgument, InvalidBody, Queue, QueueNotFound, Reject, Retry, Worker
from trunkline.worker.run.timeouts import HandlerTimeout


def worker(handler, queue="q", dsn=None):
    app = Worker(dsn, listen_dsn=dsn)
    app.handler(queue)(handler)
    return app


def divide(msg):
    return 1 / msg.body


async def divide_in_a_task(msg):
    return 1 / msg.body


def test_it_follows_a_chain_on_the_test_database_whatever_the_worker_names(harness, empty_dsn):
    def count_down(msg):
        assert (app.dsn, app.listen_dsn) == (harness.dsn, None)
        if msg.body:
            harness.client.send("q", msg.body - 1)

    app = worker(count_down, dsn=empty_dsn)
    harness.client.send("q", 2)
    assert harness.drain(app) == []
    assert [message.body for message in harness.sent("q")] == [2, 1, 0]
    assert (harness.client.peek("q"), app.dsn, app.listen_dsn) == ([], empty_dsn, empty_dsn)


@pytest.mark.parametrize("handler", [divide, divide_in_a_task])
def test_an_exception_is_raised_with_its_traceback_and_the_worker_can_run_again(harness, handler):
    app = worker(handler)
    harness.client.configure_queue("q", backoff=60)
    harness.client.send("q", 0)
    with pytest.raises(ZeroDivisionError, match="queue='q', id=1, attempt=1") as caught:
        harness.drain(app)
    assert caught.traceback[-1].name == handler.__name__
    harness.skip_to_next("q")
    harness.client.send("q", 1)
    assert list(map(type, harness.drain(app, raise_errors=False))) == [ZeroDivisionError]
    assert [(m.id, m.attempt) for m in harness.client.peek("q")] == [(1, 2)]


def test_a_silenced_log_hides_nothing_and_stays_silenced(harness, monkeypatch, request):
    logger = logging.getLogger("trunkline.worker")
    monkeypatch.setattr(logger, "disabled", True)
    logging.disable()
    request.addfinalizer(lambda: logging.disable(logging.NOTSET))
    harness.client.send("q", 0)
    with pytest.raises(ZeroDivisionError):
        harness.drain(worker(divide))
    assert (logger.disabled, logger.manager.disable) == (True, logging.CRITICAL)


def test_retry_and_reject_are_outcomes_but_a_body_of_the_wrong_type_is_an_error(harness):
    def refuse(msg):
        raise Retry(after=60) if msg.body else Reject()

    app = worker(refuse, Queue("q", int))
    harness.client.send_batch("q", [0, 1])
    assert harness.drain(app) == []
    harness.client.send("q", "two")
    with pytest.raises(InvalidBody, match="In 'q', message 3 cannot be decoded"):
        harness.drain(app)
    assert harness.drain(app) == []


def test_a_dead_letter_queue_does_not_hide_a_body_of_the_wrong_type(harness):
    harness.client.create_queue("typed", dead_letter_queue="q")
    harness.client.send("typed", "two")
    app = worker(print, Queue("typed", int))
    with pytest.raises(InvalidBody, match="In 'typed', message 1 cannot be decoded"):
        harness.drain(app)
    assert harness.drain(app) == []


def test_timeouts_batches_and_hooks_hide_nothing_either(harness):
    app = Worker()
    for queue in ("slow", "batch", "dead"):
        harness.client.create_queue(queue, backoff=60)
        harness.client.send(queue, 1)

    @app.handler("slow", timeout=0.05)
    async def hang(msg):
        await asyncio.Event().wait()

    @app.handler("dead")
    def reject(msg):
        raise Reject

    app.batch_handler("batch")(lambda messages: {messages[0]: KeyError()})
    app.on_dead_letter(lambda queue, letter: 1 / 0)
    errors = harness.drain(app, raise_errors=False)
    assert set(map(type, errors)) == {HandlerTimeout, KeyError, ZeroDivisionError}


def test_async_handlers_share_the_tests_event_loop(harness):
    loops = []

    async def note(msg):
        loops.append(asyncio.get_running_loop())

    async def test():
        with pytest.raises(InvalidArgument, match="drain_async"):
            harness.drain(worker(note))
        await harness.drain_async(worker(note))
        assert loops == [asyncio.get_running_loop()]

    harness.client.send("q", 1)
    asyncio.run(test())


def test_a_queue_that_never_empties_times_out(harness):
    app = worker(lambda msg: harness.client.send("q", 1))
    harness.client.send("q", 1)
    with pytest.raises(TimeoutError, match=r"not drained after 0.3 s.\n'q' has 1 ready"):
        harness.drain(app, timeout=0.3)


def test_a_timeout_names_the_limit_that_held_the_queue_back(harness):
    harness.client.configure_queue("q", rate_limit=1, rate_period=600)
    harness.client.send_batch("q", [1, 2, 3])
    with pytest.raises(TimeoutError, match="ready, and its rate_limit lets 1 through every 600 s"):
        harness.drain(worker(divide), timeout=0.3)


def test_it_does_not_take_a_queue_for_empty_while_receives_are_cut_short(harness):
    with Sql(harness.dsn) as sql:
        behind_a_held_key(sql, "q")
    handled = []
    harness.drain(worker(lambda msg: handled.append(msg.body)))
    assert handled == ["unrelated"]


def test_the_workers_own_errors_are_raised(harness):
    with pytest.raises(QueueNotFound):
        harness.drain(worker(divide, "missing"))
    with pytest.raises(InvalidArgument, match="takes a Worker"):
        harness.drain("q")
