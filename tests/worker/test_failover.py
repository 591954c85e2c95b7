"""A network that goes silent, a primary that is demoted, and a pooler in between."""

import asyncio
import time
from contextlib import closing
from queue import SimpleQueue

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from faults.site.proxy import Network
from tests.drivers.activity import OTHERS
from tests.support import Sql, wait_for
from tests.worker.waiting import LEASE, live, until, wait_until_empty
from trunkline import Worker, schema
from trunkline.worker import lifecycle
from trunkline.worker.recovery import connection_defaults

pytest_plugins = ["tests.drivers.sources"]

LISTENERS = f"select count(*) {OTHERS} and starts_with(query, 'listen')"


@pytest.fixture
def serve(start):
    """Starts a worker that acks in its own transaction, and returns it and the bodies it gets."""

    def serve(dsn, **options):
        app, bodies = Worker(dsn, **options), SimpleQueue()

        @app.handler("q")
        async def handle(message):
            async with message.transaction():
                pass
            bodies.put(message.body)

        start(app)
        wait_for(app.health)
        return app, lambda: bodies.get(timeout=20)

    return serve


def test_a_worker_recovers_from_silence(proxy, serve, sql, monkeypatch):
    monkeypatch.setattr(lifecycle, "_UPKEEP_EVERY", 0.2)
    sql.client.configure_queue("q", lease=3)  # the silence may swallow the answer to a receive
    app, handled = serve(proxy.dsn, database_timeout=1)
    sql.client.send("q", "before")
    assert handled() == "before"
    wait_for(lambda: sql.value(LISTENERS))
    proxy.go_silent()
    sql.client.send("q", "meanwhile")
    wait_for(lambda: "The database is away" in str(app.health()))
    proxy.recover()
    assert handled() == "meanwhile"
    wait_for(lambda: app.health() and sql.value(LISTENERS) == 2)  # the server still has the first


def test_a_handler_that_cannot_renew_is_told_once_its_lease_is_over(proxy, sql, start):
    app = Worker(proxy.dsn, grace=0)
    ended = []

    @app.handler("q", lease=LEASE)
    async def handle(message):
        try:
            await asyncio.sleep(30)
        finally:
            ended.append(message.lease_lost)

    sql.client.send("q", 1)
    running = start(app)
    wait_for(lambda: sql.value(f"select count(*) {OTHERS} and strpos(query, 'extend') > 0"))
    proxy.go_silent()
    assert wait_for(lambda: ended) == [True]
    app.stop()
    assert running.result(timeout=10) is None


def test_an_ack_whose_reply_is_lost_is_no_lost_lease(dsn, sql, start, caplog):
    with closing(Network([sql.connection.info.port])) as network:
        app = Worker(make_conninfo(dsn, port=network.ports[0], sslmode="disable"))

        @app.handler("q")
        async def handle(message):
            network.swallows = lambda _: not sql.client.peek("q") and "reach" not in caplog.text

        sql.client.send("q", 1)
        start(app, until_empty=True).result(timeout=20)
    assert "Could not reach queue" in caplog.text
    assert "lost its lease" not in caplog.text


def test_a_blocked_event_loop_is_not_taken_for_silence(dsn, sql, connect, start, caplog):
    app = Worker(dsn, database_timeout=1)
    holder = connect()
    waiting = f"select count(*) {OTHERS} and wait_event_type = 'Lock'"

    @app.handler("q", concurrency=2)
    async def handle(message):
        if message.id == 1:
            holder.begin().client.extend(message)  # so that its ack is caught under way
        else:
            await until(lambda: sql.value(waiting))
            holder.rollback()
            time.sleep(1.6)

    sql.client.send_batch("q", range(2))
    start(app, until_empty=True).result(timeout=20)
    assert (live(sql.client), caplog.text) == ([], "")


def test_a_worker_leaves_a_demoted_primary_for_the_next_host(serve, spare_server, dsn, sql):
    new = conninfo_to_dict(dsn)
    old_dsn = make_conninfo(dsn, port=spare_server.port)
    with Sql(spare_server.dsn) as admin:
        admin.run("create role app login password 'app-secret'")
        admin.run(f"create database {new['dbname']} owner app")
        schema.install(old_dsn)
        ports = f"{spare_server.port},{new['port']}"
        with Sql(old_dsn) as old:
            old.client.create_queue("q")
            _, handled = serve(make_conninfo(dsn, host="127.0.0.1,127.0.0.1", port=ports))
            old.client.send("q", "on the old primary")
            assert handled() == "on the old primary"
            try:
                admin.run("alter system set default_transaction_read_only = on")
                admin.run("select pg_reload_conf()")
                sql.client.configure_queue("q", max_attempts=1)
                sql.client.send("q", "on the new one")
                assert handled() == "on the new one"
                wait_for(
                    lambda: sql.value(LISTENERS) and not old.value(f"select count(*) {OTHERS}")
                )
            finally:
                admin.run("alter system reset default_transaction_read_only")
                admin.run("select pg_reload_conf()")


def test_the_users_own_connection_settings_win(monkeypatch):
    monkeypatch.setenv("PGTARGETSESSIONATTRS", "any")
    defaults = connection_defaults("postgresql:///shop?connect_timeout=30", 20)
    assert defaults == {"keepalives_idle": 20, "keepalives_interval": 5, "tcp_user_timeout": 40_000}


@pytest.mark.parametrize("direct", [False, True])
def test_behind_a_pooler_it_listens_only_on_its_own_address(
    pooled_dsn, serve, dsn, sql, caplog, direct
):
    app, handled = serve(pooled_dsn, listen_dsn=dsn if direct else None)
    wait_for(lambda: sql.value(LISTENERS) if direct else "Set listen_dsn" in caplog.text)
    sql.client.send_batch("q", range(100))
    assert [handled() for _ in range(100)] == list(range(100))
    wait_until_empty(sql.client)
    assert len(caplog.records) == (not direct)
    with Sql(pooled_dsn) as through:  # nothing of the worker's sticks to a shared connection
        assert through.value("show statement_timeout") == "0"
        assert through.column("select pg_listening_channels()") == []
    assert app.health()


@pytest.mark.parametrize("register", ["handler", "batch_handler"])
def test_a_handler_that_gives_up_on_its_lost_lease_is_not_acked(proxy, sql, start, register):
    app, runs = Worker(proxy.dsn, database_timeout=1), []

    @getattr(app, register)("q", lease=LEASE)
    def handle(job):
        [message] = job if register == "batch_handler" else [job]
        runs.append("started")
        if len(runs) == 1:
            wait_for(lambda: message.lease_lost)
            runs.append("gave up")

    sql.client.send("q", 1)
    start(app)
    wait_for(lambda: sql.value(f"select count(*) {OTHERS} and strpos(query, 'extend') > 0"))
    proxy.go_silent()
    wait_for(lambda: "gave up" in runs)
    proxy.recover()
    wait_until_empty(sql.client)
    assert runs == ["started", "gave up", "started"]
