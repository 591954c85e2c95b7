"""What holds for a client on any library. Each caller has JSON codecs that must not be used."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
import sqlalchemy
from django import db
from django.test import override_settings
from sqlalchemy import orm

from tests.drivers.activity import OTHERS, wait_until_waiting
from tests.drivers.callers import JOINING, POOLS, open_caller
from tests.support import ids
from tests.test_client_errors import REFUSALS
from trunkline import (
    AsyncClient,
    Client,
    InvalidArgument,
    InvalidBody,
    LeaseLost,
    QueueNotFound,
    SchemaMissing,
)

pytest_plugins = ["tests.drivers.sources"]

AWKWARD = "100% %s %(a)s :name ::x $1 {} 'q' \"d\" \\ , é 🙂 \x1e NULL"

everywhere = pytest.mark.parametrize("caller", JOINING | POOLS, indirect=True)
joining = pytest.mark.parametrize("caller", JOINING, indirect=True)


def only(*names):
    return pytest.mark.parametrize("caller", names, indirect=True)


@pytest.fixture
def caller(request, dsn, sql):
    with open_caller(request.param, dsn) as opened:
        yield opened


class Undo(Exception):
    pass


class Recording:
    def __init__(self, client):
        self._client = client
        self.called = set()

    def __getattr__(self, name):
        self.called.add(name)
        return getattr(self._client, name)


def use_queues(client):
    assert client.create_queue("other", lease=90.5, max_attempts=None, archive=True)
    client.configure_queue("other", dead_letter_queue="q")
    info = client.describe_queue("other")
    assert (info.lease, info.max_attempts) == (timedelta(seconds=90.5), None)
    assert info.created_at.utcoffset() is not None
    assert [queue.name for queue in client.list_queues()] == ["other", "q"]
    client.grant("other", "pg_monitor", "monitor")
    assert client.list_grants("other") == {"pg_monitor": ["monitor"]}
    client.revoke("other", "pg_monitor")
    assert (client.pause("other"), client.resume("other")) == (True, True)
    assert (client.purge("other"), client.drop_queue("other")) == (0, True)


def use_messages(client):
    bodies = [AWKWARD, {AWKWARD: "\0"}, None, 0, False, "", "123", 10**400]
    headers = {AWKWARD: AWKWARD}
    assert client.send("q", AWKWARD, headers=headers, key=AWKWARD, dedupe=AWKWARD) == 1
    [message] = client.receive("q", headers_contain=headers, lease=60, consumer="50%")
    assert (message.body, message.headers, message.key) == (AWKWARD, headers, AWKWARD)
    assert abs(message.sent_at - datetime.now(UTC)) < timedelta(minutes=5)
    client.extend(message, lease=120)
    client.retry(message, delay=0, error="50% :x")
    [live] = client.peek("q")
    assert (live.body, live.headers, live.errors[0]["error"]) == (AWKWARD, headers, "50% :x")
    assert client.explain("q", 1).errors == live.errors
    client.release(client.receive("q")[0])
    client.reject(client.receive("q")[0], error="no")
    assert [letter.body for letter in client.dead_letters("q")] == [AWKWARD]
    assert client.redrive("q", [1]) == 1
    client.ack(client.receive("q")[0], archive=True)
    with pytest.raises(LeaseLost):
        client.ack(message)

    rest = [None] * (len(bodies) - 1)
    sent = client.send_batch("q", bodies, keys=[AWKWARD, *rest], headers_each=[headers, *rest])
    batch = client.receive("q", 100)
    assert [(m.id, m.body) for m in batch] == list(zip(sent, bodies, strict=True))
    assert (batch[0].key, batch[0].headers, batch[1].headers) == (AWKWARD, headers, {})
    assert sorted(client.extend_batch(batch)) == sent
    for position, verb in enumerate(["ack", "retry", "release", "reject"]):
        assert getattr(client, f"{verb}_batch")([batch[position]]) == [sent[position]]
    assert client.purge_dead_letters("q") == 1
    assert (client.cancel("q", sent[1]), client.cancel_batch("q", [])) == (True, [])
    assert ids(client.pop("q", 100)) == [sent[2]]
    assert (client.stats("q").leased, client.send_batch("q", [])) == (4, [])
    assert [m.body for m in client.archived("q")] == [AWKWARD]
    assert client.replay("q") == 1


def use_topics_and_schedules(client):
    assert client.bind("q", "a.#")
    assert [binding.pattern for binding in client.list_bindings()] == ["a.#"]
    assert client.cut_short("q") is False
    assert client.publish_batch("x.y.z", [0], allow_unbound=True) == {}
    first = client.publish("a.b", 1, deliver_at=datetime.now(UTC) + timedelta(hours=1))["q"]
    assert client.publish_batch("a", [2, 3], dedupes=[None, None]) == {"q": [first + 1, first + 2]}
    assert client.unbind("q", "a.#")
    assert client.schedule("daily", "q", "0 0 * * *", {"a": AWKWARD}, ttl=5)
    [schedule] = client.list_schedules()
    assert (schedule.body, schedule.headers) == ({"a": AWKWARD}, {})
    assert client.next_ticks("0 0 * * *", count=1) == [schedule.next_tick]
    assert client.unschedule("daily")
    assert client.upkeep()


def use_monitoring(client):
    assert [row.name for row in client.overview()] == ["q"]
    assert all(sample.at.utcoffset() is not None for sample in client.history("q"))
    assert client.list_workers("q") == []
    assert all(holder.kind for holder in client.vacuum_holders())
    [message] = client.receive("q")
    client.reject(message, error="no stock")
    assert ids(client.dead_letters_by_id("q", [message.id])) == [message.id]
    [found] = client.dead_letter_causes("q")
    assert client.redrive_cause("q", found.cause) == 1


@everywhere
def test_every_method(caller):
    client = Recording(caller.client)
    use_queues(client)
    use_messages(client)
    use_topics_and_schedules(client)
    use_monitoring(client)
    client.close()
    assert client.called == {name for name in dir(Client) if not name.startswith("_")}
    assert client.stats("q").sent == 13


@everywhere
def test_bad_input_has_its_own_error(caller, sql):
    for kind, words, call in REFUSALS:
        if words == "nope":  # one of them waits, which a session may not
            continue
        with pytest.raises(kind, match=words):
            call(caller.client)
        caller.recover()
    assert sql.client.peek("q") == []


@only("asyncpg-connection")
def test_raw_json_cannot_pass_for_two_bodies(caller):
    with pytest.raises(InvalidBody):
        caller.client.send_batch("q", [msgspec.Raw(b"1\x1e2")])


@joining
def test_calls_commit_and_roll_back_with_the_caller(caller, sql):
    sql.run("create table orders (id int)")
    client = caller.client

    def committed():
        return sql.column("select id from orders"), [m.body for m in sql.client.peek("q")]

    with pytest.raises(Undo), caller.transaction():
        client.send("q", "the first statement")
        raise Undo
    with caller.transaction():
        with pytest.raises(InvalidArgument, match="hold its transaction open"):
            client.receive("q", wait=1)
        client.send("q", "kept")
        caller.execute("insert into orders values (1)")
        with pytest.raises(Undo), caller.savepoint():
            client.send_batch("q", ["undone"])
            raise Undo
        with pytest.raises(QueueNotFound), caller.savepoint():
            client.send("nope", 1)
        client.close()
        assert committed() == ([], [])
    assert committed() == ([1], ["kept"])

    [message] = sql.client.receive("q")
    with pytest.raises(Undo), caller.transaction():
        client.ack(message)
        raise Undo
    assert committed() == ([1], ["kept"])
    with caller.transaction():
        caller.execute("delete from orders")
        client.ack(message)
    assert committed() == ([], [])


@everywhere
def test_the_schema_is_checked_once_for_each_connection(caller, sql):
    sql.run("alter function trunkline.schema_version rename to hidden")
    with pytest.raises(SchemaMissing):
        caller.client.send("q", 1)
    caller.recover()
    sql.run("alter function trunkline.hidden rename to schema_version")
    assert caller.client.send("q", 1) == 1
    sql.run("update trunkline.installation set schema_version = 99")
    assert caller.client.send("q", 2) == 2


@only(*POOLS, "asyncpg-connection", "django-default", "django-async")
def test_outside_a_transaction_a_call_commits_and_a_receive_may_wait(caller, sql):
    caller.client.send("q", 1, delay=0.1)
    assert ids(sql.client.peek("q")) == [1]
    assert ids(caller.client.receive("q", wait=30)) == [1]
    assert caller.client.receive("q", wait=0.02) == []
    assert set(sql.column(f"select state {OTHERS}")) == {"idle"}


@only("asyncpg-pool")
def test_asyncpg_hears_a_send(caller, sql, background):
    waiting = background(caller.client.receive, "q", wait=30)
    wait_until_waiting(sql)
    sql.client.send("q", 1)
    assert ids(waiting.result(timeout=10)) == [1]


@only("sqlalchemy-psycopg2-engine")
def test_an_engine_sees_the_calls_and_gets_its_connection_back_as_it_was(caller, sql):
    seen = []
    sqlalchemy.event.listen(caller.engine, "before_cursor_execute", lambda *a: seen.append(a[2]))
    caller.client.send("q", 1)
    assert "trunkline.send" in seen[-1]
    with caller.engine.connect() as connection:
        Client(connection).send("q", "never committed")
    assert ids(sql.client.peek("q")) == [1]


@only("django-default")
def test_an_error_caught_inside_atomic_does_not_pass_for_a_commit(caller):
    committed = []
    with caller.transaction():
        db.transaction.on_commit(lambda: committed.append(True))
        with pytest.raises(QueueNotFound):
            caller.client.send("nope", 1)
    assert committed == []


@only("django-default")
def test_times_have_a_zone_even_where_djangos_have_none(caller, sql):
    sql.client.send("q", 1)
    with override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo"):
        assert caller.client.peek("q") == sql.client.peek("q")


@only("asyncpg-proxy", "sqlalchemy-psycopg-session", "sqlalchemy-asyncpg-session")
def test_the_other_client_names_the_right_one(caller):
    other = Client if caller.kind is AsyncClient else AsyncClient
    with pytest.raises(InvalidArgument, match=f"Use {caller.kind.__name__} "):
        other(caller.source)


@only("django-default")
def test_a_near_miss_names_the_remedy(caller):
    for source, remedy in [(orm.sessionmaker(), "Call it"), (db.connections, r"\[alias\]")]:
        with pytest.raises(InvalidArgument, match=remedy):
            Client(source)
    for source in (db.connections["lite"], sqlalchemy.create_engine("sqlite://")):
        with pytest.raises(InvalidArgument, match="needs PostgreSQL"):
            Client(source).send("q", 1)


def test_no_library_is_imported_unless_it_is_used(dsn, sql):
    program = (
        "import sys, trunkline; trunkline.AsyncClient; trunkline.Client(sys.argv[1]).send('q', 1);"
        "print(*{'asyncpg', 'sqlalchemy', 'django', 'asgiref'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, dsn], text=True) == "\n"
