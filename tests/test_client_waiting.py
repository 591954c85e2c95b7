"""A receive that waits."""

import time

import pytest

from tests.backlogs import behind_a_held_key
from tests.drivers.activity import OTHERS, wait_for_a_lull, wait_until_waiting
from tests.drivers.proxies import Renumbering
from tests.support import ids
from tests.worker.proxy import Proxy
from trunkline import InvalidArgument
from trunkline.client import calls

pytest_plugins = ["tests.drivers.sources"]


def test_each_thing_that_ends_a_wait(any_client, sql, connect, background):
    def woken_by(event):
        waiting = background(any_client.receive, "q", 10, wait=30)
        wait_until_waiting(sql)
        assert not waiting.done()
        event()
        [message] = waiting.result(timeout=10)
        return message

    assert woken_by(lambda: sql.client.send("q", "sent")).body == "sent"
    held = woken_by(lambda: sql.client.send("q", "sent again"))
    held = woken_by(lambda: sql.client.release(held))
    assert (held.body, held.attempt) == ("sent again", 1)
    held = woken_by(lambda: sql.client.extend(held, lease=0.05))
    assert (held.body, held.attempt) == ("sent again", 2)
    assert woken_by(lambda: sql.client.send("q", "due", delay=0.05)).body == "due"

    slow = connect().begin()
    slow.client.send("q", "late")
    assert woken_by(slow.commit).body == "late"


def test_a_wait_that_runs_out_is_empty_and_holds_no_transaction(any_client, sql, background):
    started = time.monotonic()
    waiting = background(any_client.receive, "q", wait=0.15)
    seen = set()
    while not waiting.done():
        seen.update(sql.column(f"select state {OTHERS}"))
    assert waiting.result() == []
    assert time.monotonic() - started >= 0.15
    assert "idle" in seen
    assert "idle in transaction" not in seen


def test_a_notification_ends_the_wait_before_the_next_poll(api, dsn, sql, background):
    waiting = background(api.client(dsn).receive, "q", wait=30)
    wait_for_a_lull(sql)
    sql.client.send("q", 1)
    assert ids(waiting.result(timeout=0.7)) == [1]


@pytest.mark.parametrize("notifies", [True, False])
def test_behind_a_proxy_it_listens_if_notifications_arrive(api, dsn, sql, background, notifies):
    with Renumbering(dsn, notifies) as proxy:
        waiting = background(api.client(proxy.dsn).receive, "q", wait=30)
        wait_until_waiting(sql)
        sql.run("notify trunkline, 'another queue'")
        sql.client.send("q", 1)
        assert ids(waiting.result(timeout=20)) == [1]
        assert ("trunkline" in proxy.notifications) == notifies


def test_a_wait_inside_a_transaction_is_refused(api, dsn, sql):
    sql.client.send("q", 1)
    begun = api.connection(dsn, autocommit=True)
    begun.execute("begin")
    for connection in (begun, api.connection(dsn)):
        with pytest.raises(InvalidArgument, match="hold its transaction open"):
            api.client(connection).receive("q", wait=1)
    assert sql.client.stats("q").ready == 1


def test_many_waiters_share_the_messages_and_leave_room_to_send(api, dsn, sql, background):
    client = api.client(dsn)
    waiting = [background(client.receive, "q", wait=30) for _ in range(12)]
    wait_until_waiting(sql)
    sent = [client.send("q", n) for n in range(12)]
    assert sorted(future.result(timeout=20)[0].id for future in waiting) == sent


def test_the_callers_notifications_stay_the_callers(dsn, sql, connect, background):
    listener = connect()
    listener.run("listen mine")
    waiting = background(listener.client.receive, "q", wait=30)
    wait_until_waiting(sql)
    sql.run("notify mine, 'hello'")
    sql.client.send("q", 1)
    assert ids(waiting.result(timeout=10)) == [1]
    assert [n.payload for n in listener.connection.notifies(timeout=5, stop_after=1)] == ["hello"]
    assert listener.column("select pg_listening_channels()") == ["mine"]


def test_a_receive_that_was_cut_short_is_repeated_with_no_pause(api, dsn, sql, monkeypatch):
    monkeypatch.setattr(calls, "FIRST_POLL", 300)  # a single pause would outlast the test
    monkeypatch.setattr(calls, "LAST_POLL", 600)
    behind_a_held_key(sql, "q")
    client = api.client(dsn)
    assert client.receive("q") == []
    assert client.cut_short("q")
    assert [message.body for message in client.receive("q", wait=600)] == ["unrelated"]
    assert not client.cut_short("q")


@pytest.mark.parametrize("obstacle", ["locked", "filtered", "limited"])
def test_messages_that_only_look_ready_make_no_wait_spin(api, dsn, sql, connect, obstacle):
    sql.client.send_batch("q", [1, 2])
    if obstacle == "locked":
        connect().begin().client.receive("q", 2)
    elif obstacle == "limited":
        sql.client.configure_queue("q", max_leased=1)
        sql.client.receive("q")
    wanted = 3 if obstacle == "filtered" else None
    with Proxy(dsn) as proxy:
        assert api.client(proxy.dsn).receive("q", wait=0.5, body_contains=wanted) == []
        assert proxy.statements < 50  # 9 polls of 3 statements, and setting up
