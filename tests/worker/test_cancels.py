"""A cancel reaches a running handler with no wait for a renewal."""

import threading

import pytest

from tests.drivers.activity import OTHERS, terminate_others
from tests.drivers.proxies import Renumbering
from tests.support import wait_for
from tests.worker.waiting import live, until, wait_until_empty
from trunkline import Worker

LISTENERS = f"select count(*) {OTHERS} and starts_with(query, 'listen')"


@pytest.fixture(autouse=True)
def no_renewals(client):
    client.configure_queue("q", lease=3600)


@pytest.mark.parametrize("how", ["cancel", "cancel_batch", "purge", "unheard"])
def test_it_reaches_the_handler(app, handler, kind, sql, start, how):
    started, ended = [], []

    @handler()
    async def handle(message):
        started.append(message.id)
        try:
            await until(lambda: kind == "sync" and message.lease_lost)
        finally:
            ended.append(message.lease_lost)

    start(app)
    wait_for(lambda: sql.value(LISTENERS))
    sql.client.send("q", 1)
    wait_for(lambda: started)
    if how == "unheard":  # as while the listener is away
        sql.run("set trunkline.notify = off")
        sql.client.purge("q")
        terminate_others(sql)
    else:
        arguments = {"cancel": ", 1", "cancel_batch": ", '{1, 2}'", "purge": ""}[how]
        sql.run(f"select trunkline.{how}('q'{arguments})")
    assert wait_for(lambda: ended) == [True]


def test_it_reaches_a_handler_that_blocks_the_loop(app, sql, start):
    running = []

    @app.handler("q")
    async def handle(message):
        running.append(message)
        wait_for(lambda: message.lease_lost, timeout=30)

    start(app)
    wait_for(lambda: sql.value(LISTENERS))
    sql.client.send("q", 1)
    [message] = wait_for(lambda: running)
    sql.client.cancel("q", 1)
    wait_for(lambda: message.lease_lost)


def test_a_notification_is_only_a_hint_and_touches_only_the_ids_in_it(app, sql, start):
    running, finish = [], threading.Event()
    app.handler("q", concurrency=2)(lambda message: (running.append(message), finish.wait(30)))
    start(app)
    wait_for(lambda: sql.value(LISTENERS))
    sql.client.send_batch("q", [1, 2])
    wait_for(lambda: len(running) == 2)

    def deadline(id):
        return sql.client.explain("q", id).leased_until

    for _ in range(2):  # the first may share a round with the check that follows a late LISTEN
        before = deadline(1), deadline(2)
        for payload in ["", "x y q", "9" * 5000 + " 1 q", "1 2 other", "2 2 q"]:
            sql.run("select pg_notify('trunkline_cancel', %s)", payload)
        wait_for(lambda before=before: deadline(2) > before[1])
    assert (deadline(1), [m.lease_lost for m in running]) == (before[0], [False, False])
    finish.set()


@pytest.mark.parametrize("bound", ["key", "max_leased"])
def test_a_thread_that_goes_on_after_a_cancel_still_counts(app, client, start, bound):
    started, finish = [], threading.Event()
    app.handler("q", concurrency=4)(lambda message: (started.append(message), finish.wait(30)))
    app.handler("other")(lambda message: None)
    client.create_queue("other")
    client.configure_queue("q", max_leased=1 if bound == "max_leased" else None)
    client.send_batch("q", [1, 2], key="k" if bound == "key" else None)
    start(app)
    [first] = wait_for(lambda: started)
    client.cancel("q", 1)
    wait_for(lambda: first.lease_lost and (bound != "key" or live(client) == [(2, "leased", 1)]))
    for _ in range(3):  # the worker goes round a few times
        client.send("other", 1)
        wait_until_empty(client, "other")
    assert len(started) == 1
    finish.set()
    wait_until_empty(client)
    assert [message.id for message in started] == [1, 2]


def test_a_thread_keeps_its_key_while_its_queue_is_dropped_and_made_again(app, client, start):
    started, finish = [], threading.Event()
    app.handler("q", concurrency=4)(lambda message: (started.append(message.body), finish.wait(30)))
    client.send_batch("q", ["first", "dropped"], key="k")
    start(app)
    wait_for(lambda: started)
    client.cancel("q", 1)
    wait_for(lambda: live(client) == [(2, "leased", 1)])
    client.drop_queue("q")
    wait_for(lambda: not app.health())
    client.create_queue("q")
    client.send("q", "same key", key="k")
    client.send("q", "no key")
    wait_for(lambda: "no key" in started)
    assert started == ["first", "no key"]
    finish.set()
    wait_until_empty(client)


@pytest.mark.parametrize("notifies", [True, False])
def test_a_proxy_is_judged_by_whether_notifications_arrive(dsn, sql, start, caplog, notifies):
    running = []
    with Renumbering(dsn, notifies) as proxy:
        app = Worker(proxy.dsn, grace=0)
        app.handler("q")(lambda m: (running.append(m), wait_for(lambda: m.lease_lost)))
        sql.client.send("q", 1)
        ended = start(app)
        [message] = wait_for(lambda: running)
        if notifies:
            wait_for(lambda: sql.value(f"{LISTENERS} and strpos(query, 'cancel') > 0"))
            sql.client.cancel("q", 1)
        wait_for(lambda: message.lease_lost if notifies else "Set listen_dsn" in caplog.text)
        app.stop()
        ended.result(timeout=20)
    assert ("Set listen_dsn" in caplog.text) != notifies
