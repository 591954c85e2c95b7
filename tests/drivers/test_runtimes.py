"""One client across event loops, forks and green threads."""

import asyncio
import subprocess
import sys

import pytest

from trunkline import AsyncClient

pytest_plugins = ["tests.drivers.sources"]

# Each step needs another green thread to run while one waits for the database.
GREEN = """
import sys, threading, time
dsn, patch, when = sys.argv[1:]
if when == "first":
    exec(patch)
import psycopg
from trunkline import Client
client = Client(dsn)
if when == "last":
    exec(patch)

def start(work, *arguments, **options):
    thread = threading.Thread(target=work, args=arguments, kwargs=options)
    thread.start()
    return thread

def until(query):
    with psycopg.connect(dsn, autocommit=True) as connection:
        while not connection.execute(query).fetchone()[0]:
            time.sleep(0.01)

received = []
waiting = start(lambda: received.extend(client.receive("q", wait=600)))
until("select count(*) from pg_stat_activity where state = 'idle' and query ~ 'prepare_wait'")
client.send("q", "wake")
waiting.join()
assert [message.body for message in received] == ["wake"]

with psycopg.connect(dsn) as twin:
    Client(twin).send("q", "twin", dedupe="d")
    senders = [start(client.send, "q", n, dedupe="d") for n in range(12)]
    until("select count(*) = 10 from pg_locks where not granted")
for sender in senders:
    sender.join()
assert [client.send("q", n) for n in range(3)]
"""

FORK_WHILE_BUSY = """
import os, signal, sys, threading, time
import psycopg
from trunkline import Client

client = Client(sys.argv[1])
with psycopg.connect(sys.argv[1]) as twin:
    Client(twin).send("q", "twin", dedupe="d")
    for n in range(10):
        threading.Thread(target=client.send, args=("q", n), kwargs={"dedupe": "d"}).start()
    while twin.execute("select count(*) < 10 from pg_locks where not granted").fetchone()[0]:
        time.sleep(0.01)
    if not (child := os.fork()):
        signal.alarm(30)
        client.send("q", "child")
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def test_an_async_client_serves_one_loop_after_another_and_several_at_once(dsn, sql, background):
    client = AsyncClient(dsn)

    async def more_than_it_has_connections():
        return await asyncio.gather(*(client.send("q", n) for n in range(25)))

    sent = [asyncio.run(more_than_it_has_connections()) for _ in range(2)]
    at_once = [background(asyncio.run, more_than_it_has_connections()) for _ in range(2)]
    sent += [future.result() for future in at_once]
    asyncio.run(client.close())
    assert sorted(id for ids in sent for id in ids) == list(range(1, 101))


@pytest.mark.parametrize("when", ["first", "last"])
@pytest.mark.parametrize(
    "patch",
    ["import eventlet; eventlet.monkey_patch()", "from gevent import monkey; monkey.patch_all()"],
    ids=["eventlet", "gevent"],
)
def test_green_threads_share_a_client_and_run_while_it_waits(dsn, client, patch, when):
    subprocess.run([sys.executable, "-c", GREEN, dsn, patch, when], check=True, timeout=60)
    assert [message.body for message in client.pop("q", 20)] == ["twin", 0, 1, 2]


def test_a_child_may_send_though_its_parent_had_every_connection_in_use(dsn, client):
    subprocess.run([sys.executable, "-c", FORK_WHILE_BUSY, dsn], check=True, timeout=60)
    assert [message.body for message in client.pop("q", 20)] == ["twin", "child"]
