"""An idle worker finds new work, also after losing its connections."""

import asyncio
import threading
import time
from queue import SimpleQueue

import pytest

from tests.backlogs import behind_a_held_key
from tests.drivers.activity import OTHERS, terminate_others, wait_for_a_lull, wait_until_waiting
from tests.support import Sql, wait_for
from tests.worker.waiting import LEASE, live, wait_until_empty
from trunkline import Client, Worker
from trunkline.client.drivers.psycopg import AsyncOwnConnections
from trunkline.worker.fetch import wakeups
from trunkline.worker.fetch.wakeups import Wakeups

pytest_plugins = ["tests.drivers.sources"]


@pytest.fixture
def handled(app, start):
    """Starts a worker, and returns a function that waits for the next body that it handles."""
    bodies = SimpleQueue()

    @app.handler("q")
    async def handle(message):
        bodies.put(message.body)

    start(app)
    return lambda: bodies.get(timeout=20)


def test_each_thing_that_wakes_a_worker(handled, sql, connect):
    client = sql.client
    for n in range(30):
        client.send("q", n)
        assert handled() == n

    def hold(body, lease):
        sql.begin()
        client.send("q", body)
        [message] = client.receive("q", lease=lease)
        sql.commit()
        wait_until_waiting(sql)
        return message

    client.send("q", "due", delay=0.1)
    assert handled() == "due"
    hold("lapsed", 0.1)
    assert handled() == "lapsed"
    client.release(hold("released", 600))
    assert handled() == "released"
    client.reject(hold("redriven", 600))
    client.redrive("q")
    assert handled() == "redriven"

    slow = connect().begin()
    slow.client.send("q", "late")
    client.send("q", "beside an open sender")
    assert handled() == "beside an open sender"
    wait_until_waiting(sql)
    slow.commit()
    assert handled() == "late"

    sql.run("set trunkline.notify = off")
    wait_until_waiting(sql)
    client.send("q", "unannounced")
    assert handled() == "unannounced"


def test_senders_are_asked_to_notify_only_once_steady_traffic_ends(dsn, sql):
    awaited = "select coalesce(trunkline._is_awaited(q), false) from trunkline.queue q"

    class Consumer:
        queue, dry, received = "q", True, 0

        def __init__(self):
            self.woken = asyncio.Queue()

        def wake(self):
            self.dry = False
            self.woken.put_nowait(None)

    async def main():
        connections, consumer = AsyncOwnConnections(dsn), Consumer()
        wakeups = Wakeups(connections, connections, trusted=False)
        wakeups.add(consumer)
        polling = asyncio.create_task(wakeups.poll())

        def fetched(count):
            consumer.dry, consumer.received = True, consumer.received + count
            wakeups.note(consumer)

        for _ in range(8):
            fetched(1)
        for count in [1, 0] * 10:
            await consumer.woken.get()
            assert not sql.value(awaited)
            fetched(count)
        while not sql.value(awaited):
            if not consumer.dry:
                fetched(0)
            await asyncio.sleep(0.005)
        polling.cancel()
        await asyncio.wait([polling])
        await connections.close()

    asyncio.run(asyncio.wait_for(main(), 30))


@pytest.fixture
def no_polls(monkeypatch):
    monkeypatch.setattr(Wakeups, "poll", lambda self: asyncio.Event().wait())


def test_a_listener_that_died_listens_again(no_polls, handled, sql, caplog):
    listeners = f"select count(*) {OTHERS} and starts_with(query, 'listen')"
    wait_for(lambda: sql.value(listeners))
    terminate_others(sql)
    sql.client.send("q", "while it was away")
    assert handled() == "while it was away"
    for body in ("only a notification can tell", "and again"):
        wait_for(lambda: sql.value(listeners))
        wait_until_empty(sql.client)  # or the ack's call could fetch it
        sql.run("select trunkline.prepare_wait('{q}', '1 minute')")
        sql.client.send("q", body)
        assert handled() == body
    assert "app-secret" not in caplog.text


def test_an_ack_that_loses_its_connection_is_retried(app, sql, connect, start):
    runs, finish = [], threading.Event()
    app.handler("q")(lambda message: (runs.append(message.id), finish.wait(30)))
    sql.client.send("q", 1)
    start(app)
    wait_for(lambda: runs)
    connect().begin().client.cancel("q", 1)  # holds the row, so that the ack is caught under way
    finish.set()
    wait_for(lambda: sql.value(f"select count(*) {OTHERS} and wait_event_type = 'Lock'"))
    terminate_others(sql)
    wait_until_empty(sql.client)
    assert runs == [1]


def test_renewal_outlives_its_connection(app, sql, start):
    finish = threading.Event()
    app.handler("q", lease=LEASE)(lambda message: finish.wait(30))
    sql.client.send("q", 1)
    start(app)
    wait_for(lambda: sql.value(f"select count(*) {OTHERS} and strpos(query, 'extend') > 0"))
    terminate_others(sql)
    assert sql.client.receive("q", wait=1.3 * LEASE) == []
    assert live(sql.client) == [(1, "leased", 1)]
    finish.set()


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_effects_happen_once_across_a_restart(spare_server, start, mode):
    app = Worker(spare_server.dsn)
    seen = []

    @app.handler(mode, concurrency=4)
    async def handle(message):
        async with message.transaction() as connection:
            await connection.execute(f"insert into {mode} values (%s)", [message.id])
        seen.append(message.id)

    with Sql(spare_server.dsn) as sql, Client(spare_server.dsn) as client:
        sql.run(f"create table {mode} (id bigint)")
        client.create_queue(mode, lease=LEASE, backoff=0.05, max_attempts=None)
        sent = client.send_batch(mode, range(500))
        running = start(app)
        wait_for(lambda: len(seen) > 50)
        spare_server.restart(mode)
        sent.append(client.send(mode, "afterwards"))
        wait_until_empty(client, mode)
    with Sql(spare_server.dsn) as sql:
        assert sql.column(f"select id from {mode} order by id") == sent
    assert not running.done()


def test_a_worker_stops_while_the_database_is_down(spare_server, start, caplog):
    app = Worker(spare_server.dsn, grace=600)
    app.handler("down")(lambda message: None)
    with Client(spare_server.dsn) as client:
        client.create_queue("down")
        client.send("down", 1)
        running = start(app)
        wait_until_empty(client, "down")
    spare_server.stop()
    try:
        wait_for(lambda: "will try again" in caplog.text)
        app.stop()
        assert running.result(timeout=20) is None
    finally:
        spare_server.start()


def test_an_idle_worker_on_100_queues_makes_about_a_query_a_second(proxy, sql, start):
    app, handled = Worker(proxy.dsn), threading.Event()
    for number in range(100):
        sql.client.create_queue(f"q{number}")
        app.handler(f"q{number}")(lambda message: handled.set())
    start(app)
    wait_for_a_lull(sql)
    # As happens once a minute.
    sql.run("update trunkline.watermark set from_time = now() - interval '1 hour'")
    before, since = proxy.statements, time.monotonic()
    raised = "select count(*) from trunkline.watermark where from_time > now() - interval '1 min'"
    wait_for(lambda: sql.value(raised) > 10)
    assert proxy.statements - before <= time.monotonic() - since + 3
    sql.client.send("q99", 1)
    assert handled.wait(20)


def test_a_queue_is_served_while_the_poll_for_all_queues_fails(handled, sql):
    sql.run("""
        create or replace function trunkline._next_available(
            q trunkline.queue, w trunkline.watermark, until timestamptz
        ) returns timestamptz language plpgsql as $$ begin raise connection_failure; end $$
    """)
    sql.client.send("q", "due", delay=1)
    assert handled() == "due"


def test_receives_that_are_cut_short_follow_each_other_with_no_pause(app, sql, start, monkeypatch):
    monkeypatch.setattr(wakeups, "_LONGEST_FRUITLESS_PAUSE", 3600)
    monkeypatch.setattr(wakeups, "_BACKOFF", 1e6)  # so that a second pause would never end
    behind_a_held_key(sql, "q")
    bodies = SimpleQueue()
    app.handler("q")(lambda message: bodies.put(message.body))
    start(app)
    assert bodies.get(timeout=30) == "unrelated"


def test_a_worker_does_not_spin_on_messages_that_are_only_locked(proxy, sql, connect, start):
    app = Worker(proxy.dsn)
    app.handler("q")(lambda message: None)
    sql.client.send("q", 1)
    holder = connect().begin()
    holder.client.receive("q")
    start(app)
    wait_for(lambda: proxy.statements > 45)  # its pauses have grown by then
    before, since = proxy.statements, time.monotonic()
    wait_for(lambda: proxy.statements >= before + 10)
    assert time.monotonic() - since > 0.5  # a slow machine only makes it longer
    holder.rollback()
    wait_until_empty(sql.client)
