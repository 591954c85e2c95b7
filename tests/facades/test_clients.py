"""PGMQ's own clients, unmodified, against the facade."""

import asyncio
import inspect
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pgmq
import pytest
from pgmq.notify_listener import AsyncNotificationListener, SyncNotificationListener

from tests.facades.reading import live, send
from tests.support import wait_for

HERE = Path(__file__).parent
CLIENTS = ["PGMQueue", "AsyncPGMQueue", "SQLAlchemyPGMQueue", "SQLAlchemyAsyncPGMQueue"]


def msg_ids(messages):
    return [message.msg_id for message in messages]


async def tour(call):
    await call("create_queue", "jobs")
    await call("create_queue", "scratch", unlogged=True)
    await call("create_partitioned_queue", "parts")
    assert await call("drop_queue", "parts")
    assert [queue.is_unlogged for queue in await call("list_queues")] == [False, True]

    assert await call("send", "jobs", {"n": 1}, headers={"trace": "t"}) == 1
    assert await call("send_batch", "jobs", [{"n": n} for n in range(2, 7)]) == [2, 3, 4, 5, 6]
    assert await call("send", "jobs", {"n": 7}, delay=3600) == 7
    first = await call("read", "jobs", vt=3600)
    assert (first.message, first.headers, first.read_ct) == ({"n": 1}, {"trace": "t"}, 1)
    assert (await call("read", "jobs", conditional={"n": 4})).msg_id == 4
    assert msg_ids(await call("read_batch", "jobs", batch_size=2)) == [2, 3]
    assert (await call("pop", "jobs")).msg_id == 5
    assert (await call("set_vt", "jobs", 1, 0)).msg_id == 1
    assert msg_ids(await call("read_with_poll", "jobs", qty=9)) == [1, 6]
    assert await call("archive", "jobs", 1)
    assert await call("archive_batch", "jobs", [2, 99]) == [2]
    assert await call("delete", "jobs", 3)
    assert await call("delete_batch", "jobs", [4, 99]) == [4]
    metrics = await call("metrics", "jobs")
    assert (metrics.queue_length, metrics.total_messages) == (2, 7)
    assert len(await call("metrics_all")) == 2
    assert await call("purge", "jobs") == 2

    await call("create_fifo_index", "jobs")
    await call("send_batch", "jobs", [{}] * 4, headers=[{"x-pgmq-group": key} for key in "aabb"])
    assert msg_ids(await call("read_grouped_rr", "jobs", vt=3600, qty=4)) == [8, 10, 9, 11]
    await call("set_vt", "jobs", [8, 9, 10, 11], 0)
    assert msg_ids(await call("read_grouped_with_poll", "jobs", qty=3)) == [8, 9, 10]

    await call("bind_topic", "orders.*", "scratch")
    assert [route.queue_name for route in await call("test_routing", "orders.new")] == ["scratch"]
    assert await call("send_topic", "orders.new", {}) == 1
    assert msg_ids(await call("send_batch_topic", "orders.new", [{}, {}])) == [2, 3]
    assert len(await call("list_topic_bindings")) == 1
    assert await call("unbind_topic", "orders.*", "scratch")

    await call("enable_notify", "jobs")
    await call("update_notify", "jobs", 7)
    assert [each.throttle_interval_ms for each in await call("list_notify_throttles")] == [7]
    await call("disable_notify", "jobs")


@pytest.mark.filterwarnings("ignore:list_queues")
@pytest.mark.parametrize("name", CLIENTS)
def test_the_python_clients(dsn, name):
    client = getattr(pgmq, name)(conn_string=dsn, init_extension=False)

    async def call(method, *arguments, **options):
        result = getattr(client, method)(*arguments, **options)
        return await result if inspect.isawaitable(result) else result

    async def main():
        if "Async" in name:
            await call("init")
        try:
            await tour(call)
        finally:
            await call("dispose" if name == "SQLAlchemyPGMQueue" else "close")

    asyncio.run(main())


def test_the_notification_listeners(sql, dsn):
    client = pgmq.PGMQueue(conn_string=dsn, init_extension=False)
    client.enable_notify("q")
    plain, awaited = SyncNotificationListener(client), AsyncNotificationListener(client)
    heard = set()

    def on_plain(_):
        heard.add("plain")
        plain.stop()

    async def on_awaited(_):
        heard.add("awaited")
        awaited.stop()

    with ThreadPoolExecutor(2) as threads:
        threads.submit(plain.listen, "q", on_plain, timeout=20)
        threads.submit(asyncio.run, asyncio.wait_for(awaited.listen("q", on_awaited), 20))
        wait_for(lambda: send(sql) and heard == {"plain", "awaited"})
    client.close()


@pytest.mark.skipif(not shutil.which("npm"), reason="pgmq-js needs node and npm")
def test_pgmq_js_does_the_same_on_both(dsn, connect, real, empty_dsn, tmp_path):
    project = shutil.copytree(HERE / "pgmq_js", tmp_path / "project")
    install = ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
    subprocess.run(install, cwd=project, check=True)
    for target, sql in [(empty_dsn, real), (dsn, connect())]:
        subprocess.run(["node", "tour.js", target], cwd=project, check=True)
        assert sql.column("select msg_id from pgmq.a_js order by 1") == [1, 2]


@pytest.mark.parametrize("transport", ["TransportPGMQ", "TransportPsycopg"])
def test_a_celery_worker(sql, dsn, transport):
    sql.run("create table done (number int, retries int)")
    env = os.environ | {"TRUNKLINE_DSN": dsn, "TRANSPORT": f"kombu_pgmq.transport:{transport}"}
    subprocess.run([sys.executable, "celery_app.py"], cwd=HERE, env=env, check=True)
    assert len(live(sql, "celery")) == 10

    command = "-m celery --app celery_app worker --pool solo --without-mingle"
    with subprocess.Popen([sys.executable, *command.split()], cwd=HERE, env=env) as worker:
        try:
            wait_for(lambda: live(sql, "celery") == [], timeout=60)
        finally:
            worker.terminate()
    assert sql.rows("select * from done order by 1") == [(n, int(n == 0)) for n in range(10)]
