"""A client on a DSN: what it passes on, what it hides, and what it survives."""

import asyncio
import logging
import subprocess
import sys
import traceback

import psycopg
import pytest

from tests.drivers.activity import OTHERS, terminate_others, wait_until_waiting
from tests.support import ids, wait_for
from trunkline import AsyncClient, Client, InvalidArgument, Worker

pytest_plugins = ["tests.drivers.sources"]

FORK = """
import os, sys
from trunkline import Client

with Client(sys.argv[1]) as client:
    client.send("q", "before")
    child = os.fork()
    sent = {client.send("q", n): n for n in range(100)}
    stored = {message.id: message.body for message in client.peek("q", max_messages=500)}
    assert sent.items() <= stored.items()
    if child:
        assert os.waitpid(child, 0)[1] == 0
        client.send("q", "after")
"""


def test_a_dsn_reaches_the_driver_untouched(api, server, dsn, sql, monkeypatch):
    monkeypatch.setenv("PGDATABASE", "not_this_one")
    monkeypatch.setenv("TRUNKLINE_DSN", f"{dsn}_missing")
    address = f"127.0.0.1:{server.port}"
    several = dsn.replace(address, f"{address},{address}").replace("app-secret", "app%2Dsecret")
    client = api.client(f"{several}?application_name=shop%20one&target_session_attrs=read-write")
    assert client.send("q", 1) == 1
    assert sql.column(f"select application_name {OTHERS}") == ["shop one"]
    assert api.client(psycopg.conninfo.make_conninfo(dsn)).send("q", 2) == 2
    with pytest.raises(psycopg.OperationalError, match="SSL"):
        api.client(f"{dsn}?sslmode=require").send("q", 3)


def test_no_password_shows(api, dsn, sql, caplog):
    caplog.set_level(logging.DEBUG)
    client = api.client(dsn)
    client.send("q", 1)
    shown = [repr(client.target), repr(client.receive("q")), repr(Worker(dsn))]
    for suffix in ("-wrong", "%zz", "/x"):
        with pytest.raises((psycopg.OperationalError, InvalidArgument)) as caught:
            api.client(dsn.replace("secret@", f"secret{suffix}@")).send("q", 1)
        shown += traceback.format_exception(caught.value)
    assert "password authentication failed" in "".join(shown)
    assert "app-secret" not in "".join(shown) + caplog.text


def test_connections_open_on_use_and_close_with_the_client(api, dsn, sql):
    client = api.client(dsn)
    assert sql.value(f"select count(*) {OTHERS}") == 0
    for n in range(5):
        client.send("q", n)
    assert sql.value(f"select count(*) {OTHERS}") == 1
    client.close()
    wait_for(lambda: sql.value(f"select count(*) {OTHERS}") == 0)


def test_threads_share_a_client(any_client, background):
    def cycle(thread):
        sent = {any_client.send("q", [thread, n]): [thread, n] for n in range(10)}
        received = []
        while messages := any_client.receive("q", 3):
            received += [(message.id, message.body) for message in messages]
            assert sorted(any_client.ack_batch(messages)) == ids(messages)
        return sent.items(), received

    results = [future.result() for future in [background(cycle, n) for n in range(12)]]
    sent, received = (
        sorted(x for each in side for x in each) for side in zip(*results, strict=True)
    )
    assert len(sent) == 120
    assert received == sent


def test_a_forked_child_leaves_its_parents_connection_alone(dsn, client):
    subprocess.run([sys.executable, "-c", FORK, dsn], check=True, timeout=60)
    assert client.stats("q").ready == 202


def test_a_dead_connection_is_replaced(api, dsn, sql):
    client = api.client(dsn)
    client.send("q", 1)
    assert terminate_others(sql) == 1
    assert ids(client.receive("q")) == [1]


def test_a_client_outlives_a_restart(api, spare_server):
    client = api.client(spare_server.dsn)
    client.create_queue("restarted")
    client.send("restarted", "before")
    [message] = client.receive("restarted")
    spare_server.restart("immediate")
    client.ack(message)
    spare_server.stop()
    with pytest.raises(psycopg.OperationalError):
        client.send("restarted", "while it is down")
    spare_server.start()
    client.send("restarted", "after")
    assert [message.body for message in client.pop("restarted", 5)] == ["after"]


def test_cancelled_calls_leave_the_client_usable(dsn, sql, connect):
    async def cancel(calls, once):
        tasks = [asyncio.create_task(call) for call in calls]
        await asyncio.to_thread(once)
        for task in tasks:
            task.cancel()
        results = await asyncio.gather(*tasks, return_exceptions=True)
        assert all(isinstance(result, asyncio.CancelledError) for result in results)

    def blocked(calls):
        query = f"select count(*) {OTHERS} and wait_event_type = 'Lock'"
        wait_for(lambda: sql.value(query) == calls)

    async def main():
        async with AsyncClient(dsn) as client:
            await cancel([client.receive("q", wait=60)], lambda: wait_until_waiting(sql))
            twin = connect().begin()
            twin.client.send("q", "twin", dedupe="d")
            sends = [client.send("q", "cancelled", dedupe="d") for _ in range(12)]
            await cancel(sends, lambda: blocked(10))
            blocked(0)
            twin.rollback()
            await client.send("q", "after")
            return [message.body for message in await client.receive("q", 20)]

    assert asyncio.run(main()) == ["after"]


def test_a_stricter_default_isolation_does_not_fail_calls(dsn, sql, background):
    sql.client.send_batch("q", range(200))
    with Client(f"{dsn}?options=-c%20default_transaction_isolation%3Dserializable") as client:

        def drain():
            acked = []
            while messages := client.receive("q", 5):
                acked += client.ack_batch(messages)
            return acked

        drains = [background(drain) for _ in range(3)]
        assert sorted(id for future in drains for id in future.result()) == list(range(1, 201))
