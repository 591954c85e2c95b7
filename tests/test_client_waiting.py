"""A receive that waits."""

import time

import pytest

from tests.drivers.activity import OTHERS, wait_for_a_lull, wait_until_waiting
from tests.drivers.proxies import Renumbering
from tests.support import ids
from trunkline import InvalidArgument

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
