"""Oversized, deep and malformed requests, and fuzzing of all the parsing."""

import json
import random
import select
import tracemalloc
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from http.client import IncompleteRead
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sqs.endpoint import finish, json_headers
from trunkline.sqs import actions
from trunkline.sqs.protocol import contents, query
from trunkline.sqs.protocol.errors import SqsError
from trunkline.sqs.protocol.keys import Key
from trunkline.sqs.protocol.signature import Head, Signature

fuzz = settings(max_examples=150, derandomize=True, deadline=None, database=None)

ODD = [None, True, -1, 0, 1, 2**31, 2**64, 1.5, "", "\0", "é", "All", "x" * 2000, "%", [], {}]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"{", "SerializationException"),
        (b'{"MessageBody": "\xff"}', "SerializationException"),
        (b'{"x":' + b"[" * 1_000_000, "SerializationException"),
        (b"[]", "InvalidParameterValue"),
        (b'{"DelaySeconds": ' + b"9" * 1_000_000 + b"}", "InvalidParameterValue"),
        (b"{}", "MissingParameter"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_json(endpoint, body, code):
    status, headers, _ = endpoint.post("SendMessage", body)
    assert (status, headers["x-amzn-query-error"]) == (400, f"{code};Sender")


@pytest.mark.parametrize("framing", [{"Content-Length": 10**12}, {"Transfer-Encoding": "chunked"}])
def test_an_oversized_body_is_refused_before_its_end(endpoint, framing):
    headers = endpoint.sign(b"", json_headers("ListQueues")) | framing
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with endpoint.connect() as connection:
        connection.sendall(f"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\n{lines}\r\n".encode())
        connection.sendall(b"ffffff\r\n" + b" " * 300_000)
        assert connection.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize("opening", [b"GET /", b"POST / HTTP/1.1\r\nName: "])
def test_an_endless_head_is_cut_off(endpoint, opening):
    with endpoint.connect() as connection, pytest.raises(ConnectionError):
        connection.sendall(opening)
        for _ in range(1000):
            connection.sendall(b"x" * 65536)


def test_a_slow_client_is_cut_off_and_a_long_poll_is_not(start, queue):
    with start("--client-timeout", "1") as own, ExitStack() as stack:
        waiting = own.begin("ReceiveMessage", QueueUrl=queue.url, WaitTimeSeconds=20)
        headers = own.sign(b"", json_headers("ListQueues")) | {"Content-Length": 1000}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = f"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\n{lines}\r\n".encode()
        silent, in_head, in_body = (stack.enter_context(own.connect()) for _ in range(3))
        in_head.sendall(head[:30])
        in_body.sendall(head)
        with suppress(ConnectionError):
            while not select.select([in_body], [], [], 0.05)[0]:
                in_body.sendall(b" ")  # progress earns it no more time
            assert in_body.recv(1) == b""
        assert silent.recv(1) == in_head.recv(1) == b""
        queue.send()
        assert finish(waiting)["Messages"][0]["Body"] == "hello"


def test_a_client_that_does_not_read_its_reply_is_cut_off(start, queue, db):
    db.client.send_batch(queue.name, ["x" * 4_000_000] * 4)  # more than the sockets hold
    with start("--client-timeout", "1") as own:
        unread = own.begin("ReceiveMessage", QueueUrl=queue.url, MaxNumberOfMessages=10)
        assert select.select([unread.sock], [], [], 20)[0]
        with own.connect() as later:
            assert later.recv(1) == b""
        with pytest.raises((IncompleteRead, ConnectionError)):
            finish(unread)


@pytest.mark.parametrize(
    ("action", "piece"),
    [
        *[("", piece) for piece in [b"a&", b"a.", b"%41", b"%"]],
        ("SendMessageBatch", b'{"Id":""},'),
        ("SendMessageBatch", b"["),
    ],
)
def test_the_largest_request_is_read_in_bounded_memory(action, piece):
    body = piece * (4_000_000 // len(piece))
    tracemalloc.start()
    with suppress(SqsError):
        if action:
            actions.read(action, b'{"QueueUrl": "q", "Entries": [' + body + b'{"Id":""}]}')
        else:
            query.nest(query.split(body))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * len(body)


def invent(rng, shape, likely, name=""):
    """A value of one of botocore's shapes, with an odd one here and there."""
    if rng.random() < 0.06:
        return rng.choice(ODD)
    if name in likely:
        return likely[name]
    if shape.type_name == "structure":
        return {
            member: invent(rng, inner, likely, member)
            for member, inner in shape.members.items()
            if member in shape.required_members or rng.random() < 0.4
        }
    if shape.type_name == "list":
        return [invent(rng, shape.member, likely) for _ in range(rng.randrange(3))]
    if shape.type_name == "map":
        return {str(invent(rng, shape.key, likely)): invent(rng, shape.value, likely)}
    if shape.type_name == "string":
        return rng.choice(shape.enum or ["String", "Number", "true", "60", "a", "{}"])
    return rng.choice([0, 1, 5])


def test_no_request_built_from_the_service_model_breaks_the_server(endpoint, sqs, create, fifo):
    rng, model = random.Random(1), sqs.meta.service_model
    create(FifoQueue="true", RedrivePolicy=json.dumps({"deadLetterTargetArn": fifo.arn}))
    statuses = set()
    for queue in (create(), fifo):
        queue.send(MessageGroupId="g")
        handle = queue.receive()[0]["ReceiptHandle"]
        likely = {"QueueUrl": queue.url, "SourceArn": queue.arn, "ReceiptHandle": handle}
        likely |= {"QueueName": queue.name, "WaitTimeSeconds": 0}
        for action in sorted(set(model.operation_names) - {"DeleteQueue"}) * 15:
            request = invent(rng, model.operation_model(action).input_shape, likely)
            status, _, reply = endpoint.post(action, json.dumps(request).encode())
            assert status < 500, (action, request, reply)
            statuses.add(status)
    assert statuses >= {200, 400}


steps = st.sampled_from(
    [
        *["Attribute", "MessageAttribute", "Tag", "TagKey", "SendMessageBatchRequestEntry"],
        *["Entries", "1", "2", "٣", "", "Name", "Key", "Value", "Id", "DataType", "Action"],
    ]
)


@fuzz
@given(st.lists(st.tuples(st.lists(steps).map(".".join), st.text(max_size=5)), max_size=6))
def test_any_fields_are_read_or_refused(fields):
    fields = [("QueueUrl", "q"), *fields]
    assert query.split(urlencode(fields).encode()) == fields
    for action in actions.ACTIONS:
        try:
            assert actions.read(action, query.nest(fields))
        except SqsError as error:
            assert ElementTree.fromstring(query.failure(error, "id")) is not None


@fuzz
@given(st.binary() | st.text("%&=+\\xuN{aF0").map(str.encode))
def test_any_form_is_split_or_refused(form):
    with suppress(SqsError):
        fields = query.split(form)
        assert query.split(urlencode(fields, quote_via=quote).encode()) == fields


latin = st.text(st.characters(max_codepoint=255), max_size=8)


@fuzz
@given(latin, latin, latin, st.sampled_from(["", "0", "20279999T999999Z", None]), st.booleans())
def test_no_made_up_signature_passes(region, names, signature, stamp, presigned):
    stamp = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}" if stamp is None else stamp
    claims = {
        "Credential": f"K/{stamp[:8]}/{region}/sqs/aws4_request",
        "SignedHeaders": f"host;{names}",
        "Signature": signature,
    }
    headers, fields = {"host": names, "x-amz-date": stamp}, []
    if presigned:
        claims |= {"Algorithm": "AWS4-HMAC-SHA256", "Date": stamp, "Expires": region[:1]}
        fields = [(f"X-Amz-{name}", value) for name, value in claims.items()]
    else:
        headers["authorization"] = "AWS4-HMAC-SHA256 " + ", ".join(map("=".join, claims.items()))
    with pytest.raises(SqsError):
        Signature(Head("GET", b"/", fields, headers), {"K": Key("s", "r")}).role(b"")


def test_any_text_is_stored_as_json_that_postgresql_takes_and_returns_the_same(db):
    rng = random.Random(1)
    tokens = [
        *'{}[]",:\\ \n\t-+.eE019é',
        "true",
        "null",
        '"a"',
        "\\u",
        "d800",
        "00",
        "\x7f",
        "\xa0",
    ]
    texts = ["".join(rng.choices(tokens, k=rng.randint(1, 6))) for _ in range(30_000)]
    stored = [contents.store_body(text.encode()).decode() for text in texts]
    assert sum(map(str.__eq__, texts, stored)) > 300
    returned = db.column("select t::json::text from unnest(%s::text[]) t", stored)
    assert list(map(contents.show_body, returned)) == texts
