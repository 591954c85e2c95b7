"""Bodies, as a sender writes them and a consumer reads them."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import msgspec
import pydantic
import pytest

from tests.support import ids
from trunkline import InvalidArgument, InvalidBody, Queue
from trunkline.codec import decode_headers

pytest_plugins = ["tests.drivers.sources"]


@dataclass
class Line:
    sku: str
    weight: float = 0.0


class Parcel(msgspec.Struct, rename="camel"):
    tracking_id: UUID
    lines: list[Line]


class Customer(pydantic.BaseModel):
    full_name: str = pydantic.Field(alias="fullName")
    score: float = 0.0
    lines: list[Line] = []


@dataclass
class Order:
    customer: Customer
    parcels: dict[str, Parcel]
    total: Decimal
    placed_at: datetime


LINE = Line("ü-1", 2.5)
PARCEL = Parcel(UUID(int=7), [LINE])
CUSTOMER = Customer(fullName="Ada", lines=[LINE])
ORDER = Order(CUSTOMER, {"first": PARCEL}, Decimal("0.10"), datetime(2030, 1, 2, tzinfo=UTC))
TYPED = [
    (Line, LINE),
    (Parcel, PARCEL),
    (Customer, CUSTOMER),
    (Order, ORDER),
    (list[Customer], [CUSTOMER]),
    (Line | None, None),
]
ODD = [
    *(0, False, None, "", "123", "null", [], {}, 10**400, -(2**63) - 1, 1e308, 5e-324, -0.0, 1.0),
    *("a\0b", "𝄞 \u2028 é", "\\\"'{,}%s$1", {"": {"null": [None]}}, {"b": 1, "a": 2}),
]


def round_trip(client, queue, bodies):
    """The bodies as received, once sent singly and once in a batch."""
    for body in bodies:
        client.send(queue, body)
    client.send_batch(queue, bodies)
    return [message.body for message in client.pop(queue, 100)]


def test_odd_and_typed_bodies_come_back_as_sent(any_client):
    assert repr(round_trip(any_client, "q", ODD)) == repr(ODD * 2)
    for kind, body in TYPED:
        assert round_trip(any_client, Queue("q", kind), [body]) == [body, body]


def test_other_languages_see_plain_json(client, sql):
    client.send(Queue("q", Order), ORDER)
    lines = [{"sku": "ü-1", "weight": 2.5}]
    assert sql.value("select body from trunkline.receive('q')") == {
        "customer": {"fullName": "Ada", "score": 0.0, "lines": lines},
        "parcels": {"first": {"trackingId": str(UUID(int=7)), "lines": lines}},
        "total": "0.10",
        "placed_at": "2030-01-02T00:00:00Z",
    }


def test_what_json_cannot_hold_is_refused(client):
    cycle = []
    cycle.append(cycle)
    for body in [
        *(math.nan, math.inf, {"a": [None, -math.inf]}, (math.nan,), {math.nan}),
        *(Line("a", math.nan), Parcel(UUID(int=1), [Line("a", math.inf)])),
        *(Customer(fullName="a", score=math.nan), [Customer(fullName="a", score=math.inf)]),
        *([2**70, math.nan], [None, -math.nan]),
        *(object(), "\ud800", cycle),
    ]:
        with pytest.raises(InvalidBody):
            client.send("q", body)
        with pytest.raises(InvalidBody, match=r"bodies\[1\]"):
            client.send_batch("q", ["fine", body])
    with pytest.raises(InvalidArgument, match="headers"):
        client.send("q", 1, headers={"score": math.nan})
    assert client.stats("q").sent == 0


def test_a_null_is_not_taken_for_nan(client):
    # The second has a NaN's first bytes in MessagePack, and the third has no form there at all.
    bodies = [{"note": None, "price": 1.5}, [None, 0xCB7FF8], [None, 2**70]]
    client.send_batch("q", bodies)
    for body in bodies:
        client.send("q", body)
    assert [message.body for message in client.receive("q", 10)] == bodies * 2


def test_a_typed_queue_takes_only_what_it_can_read(client):
    for kind in (Line, Parcel, Customer):
        with pytest.raises(InvalidBody):
            client.send(Queue("q", kind), {"sku": 5})
    client.send(Queue("q", Line), {"sku": "a"})
    assert [message.body for message in client.receive(Queue("q", Line), 5)] == [Line("a")]


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (None, "1", "1e999"),
        (None, "1", r'"\ud800"'),
        (Line, '{"sku": "a"}', '{"sku": 5}'),
        (Customer, '{"fullName": "a"}', "[]"),
    ],
)
def test_an_undecodable_body_fails_alone(api, dsn, sql, kind, good, bad):
    for document in (good, bad, good):
        sql.run("select trunkline.send('q', %s::json)", document)
    client = api.client(dsn)
    assert ids(client.peek("q")) == [1, 2, 3]
    first, broken, last = client.receive(Queue("q", kind), 3)
    assert first.body == last.body
    with pytest.raises(InvalidBody, match="message 2"):
        broken.body  # noqa: B018
    client.reject(broken)
    assert [letter.raw_body for letter in client.dead_letters("q")] == [bad]


@pytest.mark.parametrize(
    "text", ["[1]", "1e5000", "[1e5000]", "[" * 50_000 + "]" * 50_000], ids=len
)
def test_headers_that_are_no_object_are_kept_under_one_name(text):
    assert msgspec.json.encode(decode_headers(text)).decode() == f'{{"value":{text}}}'
