"""Queues that come and go, and handlers that are added, while a worker runs."""

import asyncio
import contextvars
import threading
from queue import SimpleQueue

import pytest
from psycopg.conninfo import make_conninfo

from tests.drivers.activity import OTHERS, wait_until_waiting
from tests.support import Sql, wait_for
from tests.worker.waiting import live, until, wait_until_empty
from trunkline import InvalidArgument, QueueNotFound, Reject, Worker

MISSING = ("""Queue 'other' cannot be served: queue "other" does not exist.""",)


@pytest.fixture
def bodies(app):
    """What the handlers of q and other have been given."""
    bodies = SimpleQueue()
    for queue in ("q", "other"):
        app.handler(queue)(lambda message: bodies.put(message.body))
    return bodies


def goes_through(client, queue, bodies):
    client.send(queue, f"to {queue}")
    assert bodies.get(timeout=20) == f"to {queue}"
    wait_until_empty(client, queue)


def test_a_missing_queue_is_reported_and_picked_up(app, bodies, client, start):
    app.on_dead_letter(lambda queue, letter: None)
    start(app)
    for _ in ("not yet made", "dropped"):
        wait_for(lambda: app.health().problems == MISSING)
        goes_through(client, "q", bodies)
        client.create_queue("other")
        goes_through(client, "other", bodies)
        wait_for(app.health)
        client.drop_queue("other")


def test_a_drop_that_is_under_way_holds_up_no_other_queue(app, bodies, sql, connect, start):
    sql.client.create_queue("other")
    start(app)
    wait_until_waiting(sql)
    dropping = connect().begin()
    dropping.client.drop_queue("other")
    blocked = f"select count(*) {OTHERS} and wait_event_type = 'Lock'"
    wait_for(lambda: sql.value(f"{blocked} and strpos(query, 'prepare_wait') > 0"))
    sql.run("set trunkline.notify = off")
    sql.client.send("q", "meanwhile")
    assert bodies.get(timeout=10) == "meanwhile"  # the poll's own timeout is longer
    dropping.commit()
    wait_for(lambda: app.health().problems == MISSING)
    goes_through(sql.client, "q", bodies)


def test_a_handler_whose_queue_is_dropped_is_told(app, handler, kind, client, start):
    running, ended = [], threading.Event()

    @handler(concurrency=2)
    async def handle(message):
        running.append(message)
        try:
            await until(lambda: kind == "sync" and message.lease_lost)
        finally:
            ended.set()

    client.send("q", 1)
    stopped = start(app)
    wait_for(lambda: running)
    client.drop_queue("q")
    assert ended.wait(20)
    app.stop()
    assert (running[0].lease_lost, stopped.result(timeout=5)) == (True, None)  # within its grace


def test_a_revoked_right_stops_only_its_queue(dsn, admin_dsn, client, start):
    role, bodies = f"consumer_{dsn.rpartition('/')[2]}", SimpleQueue()
    with Sql(admin_dsn) as admin:
        admin.run(f"create role {role} login password 'secret'")
    app = Worker(make_conninfo(dsn, user=role, password="secret"))
    for queue in ("q", "other"):
        client.create_queue(queue)
        client.grant(queue, role, "consume")
        app.handler(queue)(lambda message: bodies.put(message.body))
    start(app)
    wait_for(app.health)
    client.revoke("other", role)
    wait_for(lambda: "'other' cannot be served" in "".join(app.health().problems))
    goes_through(client, "q", bodies)
    client.grant("other", role, "consume")
    goes_through(client, "other", bodies)


def test_until_empty_fails_for_a_missing_queue_after_the_others(bodies, client, drain):
    client.send_batch("q", range(3))
    with pytest.raises(QueueNotFound):
        drain()
    assert (bodies.qsize(), live(client)) == (3, [])


def test_handlers_and_alerts_can_be_added_to_a_running_worker(app, client):
    pool, seen = contextvars.ContextVar("pool"), []

    def note(message):
        seen.append((message.queue, pool.get()))
        raise Reject

    @app.on_startup
    def add_one():
        pool.set("the pool")
        app.handler("q")(note)

    async def main():
        async with app:
            await asyncio.to_thread(app.handler("from a thread"), note)
            app.handler("from the loop")(note)
            await until(lambda: len(seen) == 3)
            app.on_dead_letter(lambda queue, letter: seen.append((queue, "died")))
            await until(lambda: len(seen) == 6)
            assert app.health()

    queues = ["q", "from a thread", "from the loop"]
    for queue in queues:
        client.create_queue(queue)
        client.send(queue, 1)
    asyncio.run(main())
    assert set(seen) == {(queue, what) for queue in queues for what in ("the pool", "died")}


def test_a_worker_may_start_bare_and_refuses_a_handler_that_it_cannot_run(app, client):
    @app.middleware
    async def around(message):
        yield

    async def handle(message):
        pass

    async def main():
        async with app:
            assert app.health().problems == ("The worker has no handlers.",)
            with pytest.raises(InvalidArgument, match="Async middleware"):
                app.handler("q")(print)
            app.handler("q")(handle)
            await until(lambda: not live(client))

    client.send("q", 1)
    asyncio.run(main())
    assert client.dead_letters("q") == []
