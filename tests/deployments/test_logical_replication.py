"""A move to another server, by the steps in docs/backups.md."""

import asyncio
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psycopg
import pytest

from tests.deployments.servers import Cluster, spend_transaction_ids, wait_until_held_up
from tests.deployments.states import carry_on, catalog, contents, fill, psql, run
from tests.support import Sql, ids, refused, wait_for
from trunkline import Worker


@pytest.fixture(scope="module")
def other():
    with Cluster({"wal_retrieve_retry_interval": "50ms"}) as cluster:
        yield cluster


class Move:
    def __init__(self, stack, server, source_admin_dsn, other):
        self._stack, self._server, self._source_dsn = stack, server, source_admin_dsn
        self._other = other
        self.source_admin = stack.enter_context(Sql(source_admin_dsn))
        with Sql(other.server.dsn) as admin:
            admin.run("drop database shop with (force)")
            admin.run("create database shop owner app")
        self.target = stack.enter_context(Sql(other.dsn))
        self.target_admin = stack.enter_context(Sql(other.admin_dsn))

    def copy_schema(self):
        dump = run(self._server, "pg_dump", "--schema-only", self._source_dsn)
        psql(self._server, self._other.admin_dsn, dump)

    def subscribe(self, tables="all tables"):
        self.source_admin.run(f"create publication move for {tables}")
        self.target_admin.run(
            f"create subscription move connection '{self._source_dsn}' publication move"
        )
        self._stack.callback(self.target_admin.run, "drop subscription if exists move")

    def wait_until_copied(self):
        copied = "select bool_and(srsubstate = 'r') from pg_subscription_rel"
        wait_for(lambda: self.target.value(copied), timeout=120)

    def finish(self):
        return self.target.value("select trunkline.finish_move()")


@pytest.fixture
def move(server, admin_dsn, other):
    with ExitStack() as stack:
        yield Move(stack, server, admin_dsn, other)


@pytest.mark.parametrize("options", ["", "with (publish_via_partition_root)"])
def test_a_move_under_traffic_loses_nothing_and_reuses_no_id(
    options, move, server, dsn, connect, other
):
    spend_transaction_ids(dsn)
    fill(dsn)
    source, slow, target = connect(), connect(), move.target
    source.client.create_queue("busy", archive=True, retention=3600)
    source.client.create_queue("fleeting", archive=True, retention=0.001)
    source.client.create_queue("volatile", storage="unlogged")
    sent, handled = [], []

    def traffic(client):
        with suppress(psycopg.errors.ReadOnlySqlTransaction):
            for n in itertools.count():
                sent.append(client.send("busy", n, key=str(n % 3) if n % 2 else None))
                if n % 5 == 4:
                    handled.extend(ids(client.pop("busy", 4)))
                    # Upkeep would open and drop partitions for this one.
                    client.send("fleeting", n)
                    client.ack_batch(client.receive("fleeting"))
                    client.upkeep()
                time.sleep(0.02)

    with ThreadPoolExecutor() as pool:
        user = connect()
        running = pool.submit(traffic, user.client)
        try:
            source.client.send("volatile", "gone before the end")
            connect().run("select trunkline.begin_move()")
            move.copy_schema()
            move.subscribe(f"all tables {options}")
            move.wait_until_copied()
            assert not move.finish()
            with refused("25006", "finish_move"):
                target.client.send("busy", "too early")

            assert source.client.pop("volatile")
            source.run("select trunkline.grant('busy', 'pg_monitor', 'consume')")
            source.run("select trunkline.revoke('shared', 'pg_monitor')")
            late = slow.begin().client.send("busy", "late")
            move.target_admin.run("alter subscription move disable")
            sealer = connect()
            sealer.run("set datestyle = 'sql, dmy'; set timezone = 'Asia/Kolkata'")
            sealing = pool.submit(sealer.run, "select trunkline.seal_move()")
            wait_until_held_up(source, sealer)
            slow.commit()
            sealing.result()
            running.result(timeout=20)
        finally:
            user.connection.close()

    with refused("25006", "have moved"):
        source.client.receive("shared")
    with refused("25006", "Change rights on the target"):
        source.client.revoke("shared", "public")
    assert not move.finish()
    move.target_admin.run("alter subscription move enable")
    wait_for(move.finish)
    move.target_admin.run("drop subscription move")

    assert contents(other.dsn) == contents(dsn)
    move.source_admin.run("drop publication move")
    source.run("select trunkline.cancel_move()")
    assert catalog(server, other.dsn) == catalog(server, dsn)
    while batch := target.client.pop("busy", 100):
        handled += ids(batch)
    assert sorted(handled) == sorted([*sent, late])
    assert target.client.send("busy", "next") > max(handled)
    carry_on(other.dsn)


def test_a_worker_rides_out_the_seal(dsn, sql, caplog):
    app, handled = Worker(dsn), []
    app.handler("q")(lambda message: handled.append(message.body))

    sql.run("select trunkline.begin_move()")

    async def work():
        async with app:
            sql.client.send("q", 1, delay=0.2)
            sql.run("select trunkline.seal_move()")
            await asyncio.to_thread(wait_for, lambda: "have moved" in caplog.text)
            sql.run("select trunkline.cancel_move()")
            await asyncio.to_thread(wait_for, lambda: not sql.client.peek("q"))

    asyncio.run(work())
    assert handled == [1]


def test_a_subscription_that_lacks_a_table_is_refused(move, sql):
    sql.run("select trunkline.begin_move()")
    move.copy_schema()
    move.subscribe("table trunkline.move_cargo, trunkline.queue")
    sql.run("select trunkline.seal_move()")
    with refused("55000", "no subscription.*trunkline.message_0"):
        move.finish()
    with refused("55000", "is the target"):
        move.target.run("select trunkline.cancel_move()")


def test_the_target_of_a_cancelled_move_cannot_finish(move, sql):
    sql.run("select trunkline.begin_move()")
    move.copy_schema()
    move.subscribe()
    move.wait_until_copied()
    sql.run("select trunkline.seal_move()")
    sql.run("select trunkline.cancel_move()")
    sql.client.send("q", "with an id that the seal knew nothing of")
    wait_for(lambda: move.target.value("select exists (select from trunkline.message)"), timeout=60)
    assert not move.finish()


@pytest.mark.parametrize("sealed", [False, True])
def test_a_cancelled_move_leaves_no_trace(server, dsn, sql, connect, sealed):
    before = catalog(server, dsn)
    sql.run("select trunkline.begin_move()")
    for call in ("create_queue('new')", "drop_queue('q')", "begin_move()", "finish_move()"):
        with refused("55000", "move"):
            sql.run(f"select trunkline.{call}")
    with refused("55P03", "new retention"):
        sql.client.configure_queue("q", retention=60)
    assert not sql.client.create_queue("q", lease=5)
    assert sql.client.send("q", 1) == 1

    if sealed:
        sql.begin().run("select trunkline.seal_move()")
        sql.rollback()
        old = connect().begin("repeatable read")
        old.run("select 1")
        sql.run("select trunkline.seal_move()")
        with refused("25006"):
            old.client.send("q", "from an older snapshot")
        old.rollback()
    sql.run("select trunkline.cancel_move()")
    assert catalog(server, dsn) == before
    assert ids(sql.client.receive("q", 9)) == [1]
