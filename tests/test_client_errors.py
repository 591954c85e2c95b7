"""Bad input gets its own error, and changes nothing."""

import math
from datetime import UTC, datetime

import pytest

from trunkline import (
    AsyncClient,
    BatchTooLarge,
    BodyTooLarge,
    Client,
    InvalidArgument,
    Queue,
    QueueNotFound,
    SchemaMismatch,
    SchemaMissing,
    schema,
)

pytest_plugins = ["tests.drivers.sources"]

REFUSALS = [
    (QueueNotFound, '"Q" does not exist', lambda c: c.send("Q", 1)),
    (QueueNotFound, "nope", lambda c: c.receive("nope", wait=600)),
    (QueueNotFound, "nope", lambda c: c.describe_queue("nope")),
    (InvalidArgument, "queue", lambda c: c.send(None, 1)),
    (InvalidArgument, "queue", lambda c: c.create_queue("")),
    (InvalidArgument, "queue", lambda c: c.create_queue("x" * 81)),
    (InvalidArgument, "NUL", lambda c: c.create_queue("a\0b")),
    (InvalidArgument, "max_attempts", lambda c: c.create_queue("new", max_attempts=0)),
    (InvalidArgument, "lease", lambda c: c.create_queue("new", lease=None)),
    (InvalidArgument, "delay", lambda c: c.send("q", 1, delay=-1)),
    (InvalidArgument, "delay", lambda c: c.send("q", 1, delay="5")),
    (InvalidArgument, "delay", lambda c: c.send("q", 1, delay=True)),
    (InvalidArgument, "delay", lambda c: c.send("q", 1, delay=math.nan)),
    (InvalidArgument, "delay", lambda c: c.send("q", 1, delay=math.inf)),
    (InvalidArgument, "time zone", lambda c: c.send("q", 1, deliver_at=datetime(2030, 1, 1))),
    (InvalidArgument, "delay", lambda c: c.send("q", 1, delay=1, deliver_at=datetime.now(UTC))),
    (InvalidArgument, "priority", lambda c: c.send("q", 1, priority=3)),
    (InvalidArgument, "out of range", lambda c: c.send("q", 1, priority=2**40)),
    (InvalidArgument, "key", lambda c: c.send("q", 1, key="")),
    (InvalidArgument, "key", lambda c: c.send("q", 1, key=7)),
    (InvalidArgument, "text", lambda c: c.send("q", 1, key="\ud800")),
    (InvalidArgument, "headers", lambda c: c.send("q", 1, headers=["a"])),
    (InvalidArgument, "u0000", lambda c: c.send("q", 1, headers={"a": "\0"})),
    (InvalidArgument, "bodies", lambda c: c.send_batch("q", {"one": "body"})),
    (InvalidArgument, "keys", lambda c: c.send_batch("q", [1, 2], keys=["a"])),
    (InvalidArgument, "keys", lambda c: c.send_batch("q", [1, 2], keys="ab")),
    (InvalidArgument, "max_messages", lambda c: c.receive("q", -1)),
    (InvalidArgument, "max_messages", lambda c: c.receive("q", None)),
    (InvalidArgument, "max_messages", lambda c: c.receive("q", 1.5)),
    (InvalidArgument, "max_messages", lambda c: c.pop("q", None)),
    (InvalidArgument, "lease", lambda c: c.receive("q", lease=-1)),
    (InvalidArgument, "wait", lambda c: c.receive("q", wait=-1)),
    (InvalidArgument, "wait", lambda c: c.receive("q", wait="1")),
    (InvalidArgument, "ids", lambda c: c.cancel("q", None)),
    (BatchTooLarge, "10000", lambda c: c.receive("q", 10_001)),
    (BatchTooLarge, "10000", lambda c: c.send_batch("q", range(10_001))),
    (BodyTooLarge, "8 MiB", lambda c: c.send("q", "x" * (8 << 20))),
    (BodyTooLarge, r"bodies\[1\]", lambda c: c.send_batch("q", [1, "x" * (8 << 20)])),
    (BodyTooLarge, "headers", lambda c: c.send("q", 1, headers={"a": "x" * (1 << 20)})),
    (TypeError, "'dealy'.*delay", lambda c: c.send("q", 1, dealy=5)),
    (TypeError, "'leese'.*lease", lambda c: Queue("q", leese=5)),
]


def test_each_bad_input_has_its_error_and_changes_nothing(any_client):
    any_client.send("q", "untouched")
    before = any_client.peek("q"), any_client.list_queues()
    for kind, words, call in REFUSALS:
        with pytest.raises(kind, match=words):
            call(any_client)
    assert (any_client.peek("q"), any_client.list_queues()) == before


def test_ids_must_be_a_list(client):
    client.send_batch("q", ["first", "second"])
    for wrong in ("12", b"\1\2", 12):
        with pytest.raises(InvalidArgument, match="ids"):
            client.cancel_batch("q", wrong)
    assert client.stats("q").ready == 2


def test_the_limits_themselves_are_allowed(client):
    largest = "x" * ((8 << 20) - 2)
    client.send("q", largest)
    assert client.pop("q")[0].body == largest
    client.send_batch("q", range(10_000))
    assert len(client.ack_batch(client.receive("q", 10_000))) == 10_000


def test_a_popped_message_has_no_ack_and_no_transaction(client):
    client.send("q", 1)
    [message] = client.pop("q")
    with pytest.raises(InvalidArgument, match="was popped"):
        client.ack(message)
    with pytest.raises(InvalidArgument, match="was popped"):
        client.retry_batch([message])
    with pytest.raises(InvalidArgument, match="handlers"):
        message.transaction()


def test_a_missing_schema_is_named_until_it_is_installed(api, empty_dsn):
    clients = [api.client_on(kind, empty_dsn) for kind in ("dsn", "connection", "pool")]
    for client in clients:
        with pytest.raises(SchemaMissing, match="trunkline install"):
            client.send("q", 1)
    schema.install(empty_dsn)
    assert [client.list_queues() for client in clients] == [[], [], []]


def test_another_schema_version_names_the_remedy(api, dsn, sql):
    for version, remedy in [(99, "Upgrade the package"), (0, "trunkline install")]:
        sql.run("update trunkline.installation set schema_version = %s", version)
        for kind in ("dsn", "connection", "pool"):
            with pytest.raises(SchemaMismatch, match=f"version {version}.*{remedy}"):
                api.client_on(kind, dsn).send("q", 1)


def test_the_wrong_source_names_the_right_one(api, dsn):
    wrong, right = (Client, "AsyncClient") if api.is_async else (AsyncClient, "Client")
    for source in (api.connection(dsn), api.pool(dsn)):
        with pytest.raises(InvalidArgument, match=f"Use {right} "):
            wrong(source.target)
    with pytest.raises(InvalidArgument, match="takes a DSN"):
        api.client(None)
