"""`Message.transaction()`: a handler's writes and its ack are one commit."""

import threading
from unittest.mock import ANY

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.drivers.activity import OTHERS
from tests.support import wait_for
from tests.worker.waiting import LEASE, live, until, wait_until_empty
from trunkline import Worker

INSERT = "insert into done values (%s, %s)"


@pytest.fixture
def writing(app, kind, sql):
    """Registers a handler that writes a row in its transaction, and calls the test's hooks."""
    sql.run("create table done (id int, attempt int, unique (id) deferrable initially deferred)")
    sql.client.configure_queue("q", max_attempts=2, backoff=0)

    def register(inside=id, after=id, worker=app, first=None, **options):
        async def in_task(message):
            async with message.transaction() as connection:
                if first:
                    await connection.execute(first)
                await connection.execute(INSERT, [message.id, message.attempt])
                inside(message)
            after(message)

        def in_thread(message):
            with message.transaction() as connection:
                if first:
                    connection.execute(first)
                connection.execute(INSERT, [message.id, message.attempt])
                inside(message)
            after(message)

        worker.handler("q", **options)(in_task if kind == "async" else in_thread)

    return register


def done(sql):
    return sql.rows("select * from done order by id")


def fail_once(message):
    if message.attempt == 1:
        raise RuntimeError("the first try")


def test_the_writes_and_the_ack_commit_together(writing, sql, drain):
    seen = []

    def look(message):
        seen.append((done(sql), live(sql.client)))

    writing(inside=look, after=look)
    sql.client.send("q", 1)
    drain()
    assert seen == [([], [(1, "leased", 1)]), ([(1, 1)], [])]


def test_an_exception_rolls_back_and_retries(writing, sql, drain):
    writing(inside=fail_once)
    sql.client.send("q", 1)
    drain()
    assert (done(sql), live(sql.client)) == ([(1, 2)], [])


def test_an_exception_after_the_commit_retries_nothing(writing, sql, drain, caplog):
    writing(after=fail_once)
    sql.client.send("q", 1)
    drain()
    assert (done(sql), live(sql.client), sql.client.dead_letters("q")) == ([(1, 1)], [], [])
    assert "the first try" in caplog.text


def test_a_commit_that_fails_is_a_failed_attempt(writing, sql, drain):
    writing()
    sql.run(INSERT, 1, 0)
    sql.client.send("q", 1)
    drain()
    [letter] = sql.client.dead_letters("q", error_contains=psycopg.errors.UniqueViolation.__name__)
    assert (letter.attempt, done(sql)) == (2, [(1, 0)])


def test_a_stale_lease_rolls_back(writing, sql, drain, caplog):
    def lose(message):
        sql.client.extend(message, lease=0)
        sql.client.receive("q")

    writing(inside=lose)
    sql.client.send("q", 1)
    drain()
    assert (done(sql), live(sql.client)) == ([], [(1, "leased", 2)])
    assert "LeaseLost" in caplog.text


def test_the_lease_is_renewed_inside_a_transaction(writing, app, client, sql, start):
    finish = threading.Event()
    writing(inside=lambda message: finish.wait(30), lease=LEASE)
    client.send("q", 1)
    start(app)
    wait_for(lambda: client.stats("q").leased)
    assert client.receive("q", wait=1.3 * LEASE) == []
    finish.set()
    wait_until_empty(client)
    assert done(sql) == [(1, 1)]


@pytest.mark.parametrize(
    ("default", "chosen"),
    [
        ("read committed", "repeatable read"),
        ("read committed", "serializable"),
        ("repeatable read", None),
        ("repeatable read", "serializable"),
    ],
)
def test_a_strict_transaction_outlasts_its_lease(writing, dsn, client, sql, start, default, chosen):
    escaped = default.replace(" ", r"\ ")
    app = Worker(make_conninfo(dsn, options=f"-c default_transaction_isolation={escaped}"))
    started, finish = threading.Event(), threading.Event()
    writing(
        inside=lambda message: (started.set(), finish.wait(30)),
        first=chosen and f"set transaction isolation level {chosen}",
        worker=app,
        lease=LEASE,
    )
    client.send("q", 1)
    start(app)
    assert started.wait(20)
    assert client.receive("q", wait=1.3 * LEASE) == []
    finish.set()
    wait_until_empty(client)
    assert done(sql) == [(1, 1)]


def test_a_strict_transaction_waits_for_a_renewal_under_way(app, sql, connect, start, caplog):
    sql.run("""
        create function gate() returns trigger language plpgsql as $$
        begin perform pg_advisory_xact_lock_shared(1); return new; end $$;
        create trigger gate after update on trunkline.message for each row
        when (old.receipt = new.receipt) execute function public.gate()""")
    gate, attempts = connect().begin(), []
    gate.run("select pg_advisory_xact_lock(1)")

    @app.handler("q", lease=12)
    def handle(message):
        attempts.append(message.attempt)
        wait_for(lambda: sql.value(f"select count(*) {OTHERS} and wait_event = 'advisory'"))
        threading.Timer(0.3, gate.commit).start()
        with message.transaction() as connection:
            connection.execute("set transaction isolation level repeatable read")

    sql.client.send("q", 1)
    start(app, until_empty=True).result(timeout=60)
    assert (attempts, live(sql.client), caplog.text) == ([1], [], "")


def test_waiting_for_a_connection_spends_no_attempt(app, kind, sql, start, caplog):
    started, full = threading.Event(), threading.Event()

    async def in_task(message):
        started.set()
        await until(full.is_set)
        async with message.transaction():
            pass

    def in_thread(message):
        started.set()
        full.wait(30)
        with message.transaction():
            pass

    app.handler("q")(in_task if kind == "async" else in_thread)
    sql.client.configure_queue("q", max_attempts=1)
    sql.client.send("q", 1)
    start(app)
    assert started.wait(20)
    limit = f"alter database {sql.connection.info.dbname} connection limit"
    sql.run(f"{limit} 0")
    full.set()
    wait_for(lambda: "Could not begin a handler's transaction" in caplog.text)
    sql.run(f"{limit} -1")
    wait_until_empty(sql.client)
    assert sql.client.dead_letters("q") == []


def test_many_handlers_share_few_connections(writing, dsn, sql, start):
    app = Worker(dsn, max_transactions=2)
    sql.run("alter table done add column pid int default pg_backend_pid()")
    writing(worker=app, concurrency=10)
    sql.client.send_batch("q", range(100))
    start(app, until_empty=True).result(timeout=20)
    assert sql.value("select count(*) from done") == 100
    assert sql.value("select count(distinct pid) from done") <= 2


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_handler_cannot_end_the_transaction_early(app, sql, drain, ending):
    @app.handler("it's \\ é")
    def handle(message):
        with message.transaction() as connection:
            connection.execute("insert into done values (%s)", [message.body])
            with connection.transaction(force_rollback=True):  # a savepoint is fine
                connection.execute("insert into done values ('undone')")
            if message.body == "early":
                getattr(connection, ending)()

    sql.run("create table done (body text)")
    sql.client.create_queue("it's \\ é", max_attempts=1)
    sql.client.send_batch("it's \\ é", ["early", "fine"])
    drain()
    [letter] = sql.client.dead_letters("it's \\ é", error_contains="To roll back, raise")
    assert (letter.body, sql.column("select body from done")) == ("early", ["fine"])


def test_a_transaction_begun_for_a_waiter_is_fresh_and_none_stays_open(writing, dsn, sql, start):
    app = Worker(dsn, max_transactions=3)
    sql.run("alter table done add column xid xid8 default pg_current_xact_id()")
    writing(worker=app, inside=lambda m: m.id % 3 or fail_once(m), concurrency=10)
    sql.client.send_batch("q", range(100))
    start(app)
    wait_until_empty(sql.client)
    assert done(sql)[:3] == [(1, 1, ANY), (2, 1, ANY), (3, 2, ANY)]
    assert sql.value("select count(distinct xid::text) from done") == 100
    wait_for(lambda: not sql.value(f"select count(*) {OTHERS} and state = 'idle in transaction'"))
