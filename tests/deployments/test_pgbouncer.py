"""Everything through PgBouncer in transaction mode, while its server connections change hands."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from threading import Event

import asyncpg
import psycopg
import pytest
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.ext.asyncio import create_async_engine

from tests.cli.commands import trunkline
from tests.dashboard.site import every_page, fill, root_of, serving, signed_in
from tests.drivers.callers import Caller, Django
from tests.sqs.endpoint import Endpoint, Queue
from tests.support import Sql, ids
from trunkline import AsyncClient, Client, Worker

POOL_SIZE = 3
LEFT_BEHIND = """
    select name from pg_prepared_statements
    union all select c from pg_listening_channels() c
    union all select name from pg_settings
        where source = 'session' and setting <> reset_val and name <> all(%s)
    union all select 'a lock' from pg_locks where pid = pg_backend_pid() and locktype = 'advisory'
    union all select 'a role' where current_setting('role') <> 'none'
"""
# PgBouncer sets these for each client, except the last, which asyncpg sets to look up a type.
NOT_OURS = ["application_name", "client_encoding", "DateStyle", "TimeZone", "jit"]


class Pooler:
    def __init__(self, dsn, stack):
        self.url = "postgresql://{user}:{password}@{host}:{port}/{dbname}".format_map(
            conninfo_to_dict(dsn)
        )
        self._neighbours = [stack.enter_context(Sql(dsn)) for _ in range(POOL_SIZE)]
        for neighbour in self._neighbours:
            neighbour.connection.prepare_threshold = None

    def shuffle(self):
        """The next transaction gets another server connection than the last one did."""
        for command in ("begin", "commit"):
            for neighbour in self._neighbours[:2]:
                neighbour.run(command)

    def left_behind(self):
        for neighbour in self._neighbours:
            neighbour.run("begin")
        return [name for each in self._neighbours for name in each.column(LEFT_BEHIND, NOT_OURS)]


@pytest.fixture
def pooler(pooled_dsn, sql):
    with ExitStack() as stack:
        pooler = Pooler(pooled_dsn, stack)
        yield pooler
        assert pooler.left_behind() == []


@pytest.fixture
def url(pooler):
    """The pooler's address, while others keep using it."""
    over = Event()

    def crowd():
        while not over.wait(0.01):
            pooler.shuffle()

    with ThreadPoolExecutor() as pool:
        crowding = pool.submit(crowd)
        yield pooler.url
        over.set()
        crowding.result()


def engine(create, driver, **connect_args):
    return lambda url: create(
        url.replace("postgresql:", f"postgresql+{driver}:"), connect_args=connect_args
    )


# What asyncpg and SQLAlchemy are given here, they need for any query through this pooler.
SOURCES = {
    "dsn": (Client, str),
    "dsn-async": (AsyncClient, str),
    "psycopg": (Client, partial(psycopg.connect, autocommit=True)),
    "psycopg-async": (
        AsyncClient,
        partial(psycopg.AsyncConnection.connect, autocommit=True),
    ),
    "asyncpg": (AsyncClient, partial(asyncpg.connect, statement_cache_size=0)),
    "sqlalchemy-psycopg2": (Client, engine(sqlalchemy.create_engine, "psycopg2")),
    "sqlalchemy-psycopg": (
        Client,
        engine(sqlalchemy.create_engine, "psycopg", prepare_threshold=None),
    ),
    "sqlalchemy-asyncpg": (
        AsyncClient,
        engine(
            create_async_engine,
            "asyncpg",
            statement_cache_size=0,
            prepared_statement_cache_size=0,
            prepared_statement_name_func=str,
        ),
    ),
}


def open_caller(name, url):
    if name == "django":
        return Django(url, "default")
    caller = Caller()
    caller.kind, connect = SOURCES[name]
    caller.source = caller.do(connect, url)
    return caller


@pytest.mark.parametrize("name", [*SOURCES, "django"])
def test_the_client(pooler, name):
    with open_caller(name, pooler.url) as caller:
        client = caller.kind(caller.source)

        def call(method, *arguments, **options):
            pooler.shuffle()
            return caller.do(getattr(client, method), *arguments, **options)

        for n in range(8):
            sent = [call("send", "q", n, key="k"), *call("send_batch", "q", [n, n])]
            first, *rest = received = call("receive", "q", 9)
            assert ids(received) == sent
            call("extend", first)
            call("ack", first)
            assert call("ack_batch", rest) == sent[1:]
            # With an odd number of calls, each meets both server connections.
            assert call("peek", "q") == []
        call("close")
        for ending in ("close", "dispose"):
            caller.do(getattr(caller.source, ending, list))


@pytest.mark.parametrize("name", ["dsn", "dsn-async", "psycopg", "asyncpg"])
def test_a_waiting_client(url, sql, name):
    with open_caller(name, url) as caller:
        client = caller.kind(caller.source)
        for n in range(6):
            sql.client.send("q", n, delay=0.05)
            assert [message.body for message in caller.do(client.receive, "q", wait=20)] == [n]
        caller.do(client.close)
        caller.do(getattr(caller.source, "close", list))


def test_the_worker_with_transactions_and_retries(url, sql):
    sql.run("create table done (n integer)")
    sql.client.configure_queue("q", backoff=0)
    sql.client.create_queue("threads")
    app = Worker(url)

    @app.handler("q", concurrency=4)
    async def in_a_task(message):
        async with message.transaction() as connection:
            await connection.execute("insert into done values (%s)", [message.body])
            if message.attempt == 1 and message.body % 10 == 0:
                raise ValueError("once")

    @app.handler("threads", concurrency=4)
    def in_a_thread(message):
        with message.transaction() as connection:
            connection.execute("insert into done values (%s)", [message.body])

    sql.client.send_batch("q", range(50))
    sql.client.send_batch("threads", range(50, 100))
    asyncio.run(app.run(until_empty=True))
    assert sql.column("select n from done order by n") == list(range(100))


def test_the_sqs_server(url):
    with Endpoint(url, "--no-auth") as endpoint:
        sqs = endpoint.client()
        queue = Queue(sqs, sqs.create_queue(QueueName="orders")["QueueUrl"])
        for n in range(8):
            queue.send(str(n))
            [message] = queue.receive(WaitTimeSeconds=1)
            assert message["Body"] == str(n)
            queue.delete(message)
        assert (queue.receive(WaitTimeSeconds=1), queue.counts()) == ([], (0, 0, 0))


def test_the_dashboard(url, sql):
    fill(sql.client)
    with serving(url) as (site, _), signed_in(site) as web:
        pages = [*every_page(web), web.get("metrics")]
        assert [page.url for page in pages if page.is_server_error] == []
        assert web.post("pause?queue=q", headers={"Origin": root_of(site)[:-1]}).status_code == 303
    assert sql.client.describe_queue("q").paused


def test_the_command_line(url):
    def printed(*arguments):
        done = trunkline(*arguments, "--dsn", url)
        assert done.returncode == 0, done.stderr
        return done.stdout

    printed("install", "--pgmq")
    printed("send", "q", '"through"')
    assert "through" in printed("receive", "q", "--json")
    assert "pooler" in trunkline("doctor", "--dsn", url).stdout
