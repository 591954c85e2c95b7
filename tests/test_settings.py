"""Settings of a database or role that change how text, arrays, times or encodings are written."""

import asyncio
import json
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from tests.cli.conftest import no_database_named, run  # noqa: F401
from tests.dashboard.conftest import visit  # noqa: F401
from tests.dashboard.site import every_page, fill, words
from tests.drivers.callers import open_caller
from tests.sqs.endpoint import Endpoint
from tests.sqs.endpoint import Queue as SqsQueue
from trunkline import Client, InvalidArgument, Worker, schema
from trunkline.testing import Harness, prepare_database

# ruff: noqa: F811

TEXT = 'NULL é \\ \\\' "x" {a,b} 50%'
WHEN = datetime(2101, 2, 3, 4, 5, 6, 789012, UTC)
LONG = timedelta(days=2, seconds=3, microseconds=500)
PROFILES = {
    "styles": {
        "datestyle": "German, DMY",
        "intervalstyle": "iso_8601",
        "timezone": "Asia/Kathmandu",
        "timezone_abbreviations": "India",
        "bytea_output": "escape",
        "extra_float_digits": "-15",
        "quote_all_identifiers": "on",
        "transform_null_equals": "on",
        "backslash_quote": "off",
        "search_path": "",
        "client_encoding": "LATIN1",
        "default_transaction_isolation": "serializable",
    },
    "literals": {"standard_conforming_strings": "off", "array_nulls": "off"},
    "latin1": {"encoding": "LATIN1", "datestyle": "SQL, MDY", "intervalstyle": "sql_standard"},
    "sql_ascii": {"encoding": "SQL_ASCII", "intervalstyle": "postgres_verbose"},
}
DRIVERS = [
    "psycopg-sync",
    "psycopg-async",
    "asyncpg-pool",
    "sqlalchemy-psycopg-session",
    "sqlalchemy-psycopg2-engine",
    "sqlalchemy-asyncpg-engine",
    "django-default",
    "django-alias",
]


@pytest.fixture(params=PROFILES)
def profile(request):
    return request.param


@pytest.fixture
def dsn(profile, server, empty_dsn):
    """The settings come before the installation."""
    settings, name = dict(PROFILES[profile]), empty_dsn.rpartition("/")[2]
    with psycopg.connect(server.dsn, autocommit=True) as admin:
        if encoding := settings.pop("encoding", None):
            admin.execute(f"drop database {name}")
            admin.execute(
                f"create database {name} owner app template template0 "
                f"encoding {encoding} locale 'C'"
            )
        for setting, value in settings.items():
            admin.execute(f"alter database {name} set {setting} = '{value}'")
    schema.install(empty_dsn)
    return empty_dsn


@pytest.fixture
def client(dsn):
    with Client(dsn) as opened:
        yield opened


def tour(client, queue):
    client.create_queue(queue, lease=LONG, archive=True)
    info = client.describe_queue(queue)
    assert (info.name, info.lease) == (queue, LONG)
    assert abs(info.created_at - datetime.now(UTC)) < timedelta(minutes=5)

    keys, headers = [None, "NULL", TEXT], [{TEXT: TEXT}, None, {}]
    client.send_batch(queue, [TEXT, 0.1, None], keys=keys, headers_each=headers, dedupes=[None] * 3)
    late = client.send(queue, TEXT, deliver_at=WHEN)
    assert client.peek(queue, after_id=late - 1)[0].available_at == WHEN
    assert client.explain(queue, late).next_run_at == WHEN
    messages = client.receive(queue, 10)
    assert [(m.body, m.key, m.headers) for m in messages] == [
        (TEXT, None, {TEXT: TEXT}),
        (0.1, "NULL", {}),
        (None, TEXT, {}),
    ]
    assert abs(messages[0].sent_at - info.created_at) < timedelta(minutes=5)
    client.reject(messages[0], error=TEXT)
    assert len(client.ack_batch(messages[1:])) == 2
    [letter] = client.dead_letters_by_id(queue, [messages[0].id], error_contains=TEXT)
    assert datetime.fromisoformat(letter.errors[0]["at"]) >= letter.sent_at
    assert [cause.letters for cause in client.dead_letter_causes(queue)] == [1]
    assert client.replay(queue, since=info.created_at, batch=1) == 2
    assert client.stats(queue).oldest_age < timedelta(minutes=5)
    client.upkeep()
    assert [row.name for row in client.overview(queue)] == [queue]
    assert all(sample.at >= info.created_at - LONG for sample in client.history(queue, span=LONG))

    client.schedule(queue, queue, "0 0 * * *", TEXT, ttl=LONG)
    assert [(each.body, each.ttl) for each in client.list_schedules(queue)] == [(TEXT, LONG)]
    assert client.next_ticks("0 0 * * *", count=1, after=WHEN) == [datetime(2101, 2, 4, tzinfo=UTC)]


def test_every_driver(dsn, client, profile):
    tour(client, f"own {TEXT}")
    for name in DRIVERS:
        needs_utf8 = profile == "sql_ascii" and "sqlalchemy-psycopg" in name
        source = f"{dsn}?client_encoding=utf8" if needs_utf8 else dsn
        with open_caller(name, source) as caller, ExitStack() as stack:
            if "session" in name:
                stack.enter_context(caller.transaction())
            tour(caller.client, f"{name} {TEXT}")
            if "session" not in name:
                caller.client.create_queue("idle")
                caller.client.send("idle", 1, delay=0.05)
                assert [m.body for m in caller.client.receive("idle", wait=20)] == [1]


@pytest.mark.parametrize("profile", ["styles"])
def test_months_and_years_are_as_long_in_text_as_in_binary(dsn, client, sql):
    sql.run("select trunkline.configure_queue('q', retention => '1 year 2 months')")
    with open_caller("django-default", dsn) as caller:
        assert caller.client.describe_queue("q") == client.describe_queue("q")


def test_the_worker(dsn, client):
    app, dead = Worker(dsn), []
    app.on_dead_letter(lambda queue, letter: dead.append((queue, letter.body, letter.errors)))

    @app.handler(TEXT)
    def handle(message):
        with message.transaction() as connection:
            connection.execute("select 1")
            if message.body == TEXT:
                raise RuntimeError(f"{TEXT} 🙂")

    client.create_queue(TEXT, max_attempts=2, backoff=0)
    client.send_batch(TEXT, [1, TEXT, 2], keys=[None, TEXT, None])
    asyncio.run(app.run(until_empty=True))
    [(queue, body, errors)] = dead
    assert (queue, body, client.peek(TEXT)) == (TEXT, TEXT, [])
    assert [f"RuntimeError: {TEXT} " in each["error"] for each in errors] == [True, True]


def test_the_command_line(run, client):
    assert run("queue", "create", TEXT, "--lease", "90s").returncode == 0
    assert run("send", TEXT, "--json", stdin=json.dumps(TEXT).encode()).returncode == 0
    assert [message["body"] for message in run("peek", TEXT, "--json").json] == [TEXT]
    client.send(TEXT, 2, deliver_at=WHEN)
    assert datetime.fromisoformat(run("explain", TEXT, 2, "--json").json["next_run_at"]) == WHEN
    assert json.loads(run("receive", TEXT, "--json").stdout)["body"] == TEXT
    for command in (["upkeep"], ["queue", "list"], ["top", "--json"], ["explain", TEXT, 1]):
        assert run(*command).returncode == 0
    findings = json.loads(run("doctor", "--json").stdout)
    assert "consumers" in str(findings)
    assert "unchecked" not in str(findings)


def test_the_dashboard(dsn, client, visit):
    fill(client, TEXT, error=TEXT)
    for pad in ("", "x"):  # one of the two previews ends inside a character's bytes
        client.send(TEXT, pad + "é" * 110_000)
    client.upkeep()
    web = visit()
    pages = [*every_page(web, TEXT), web.get("/metrics")]
    assert [page.url for page in pages if page.is_server_error] == []
    assert TEXT in words(web.get("/dead-letters", params={"queue": TEXT}))
    assert "éé" in words(web.get("/message", params={"queue": TEXT, "id": 7}))


def test_the_sqs_server(dsn):
    with Endpoint(dsn, "--no-auth") as endpoint:
        sqs = endpoint.client()
        made = sqs.create_queue(QueueName="q.fifo", Attributes={"FifoQueue": "true"})
        queue = SqsQueue(sqs, made["QueueUrl"])
        attributes = {
            "text": {"DataType": "String", "StringValue": TEXT},
            "bytes": {"DataType": "Binary", "BinaryValue": b"\0\\\xff"},
        }
        ids = {"MessageGroupId": "NULL", "MessageDeduplicationId": "\\'"}
        queue.send(TEXT, MessageAttributes=attributes, **ids)
        [message] = queue.receive()
        assert (message["Body"], message["MessageAttributes"]) == (TEXT, attributes)
        now = datetime.now(UTC).timestamp()
        assert abs(int(message["Attributes"]["SentTimestamp"]) / 1000 - now) < 300
        assert abs(int(queue.attributes()["CreatedTimestamp"]) - now) < 300
        assert queue.attributes()["VisibilityTimeout"] == "30"
        queue.delete(message)
        assert queue.counts() == (0, 0, 0)


def test_the_test_harness(dsn):
    prepare_database(dsn)
    with Harness(dsn) as harness:
        harness.client.create_queue(TEXT)
        harness.client.send(TEXT, TEXT, delay=LONG)
        assert [sent.body for sent in harness.sent(TEXT)] == [TEXT]
        harness.skip(LONG)
        assert [message.body for message in harness.client.receive(TEXT)] == [TEXT]


@pytest.mark.parametrize("profile", ["latin1"])
def test_a_character_that_the_database_lacks_is_refused(client):
    client.create_queue("q")
    with pytest.raises(InvalidArgument, match="LATIN1"):
        client.send("q", "🙂")
