"""Bodies, as a sender writes them and a consumer reads them."""

import json
import math
import tracemalloc
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import IntEnum
from itertools import count, repeat
from typing import Annotated, Any, Literal
from uuid import UUID

import msgspec
import pydantic
import pytest
from django.utils.datastructures import MultiValueDict
from django.utils.safestring import SafeString
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ids
from trunkline import BatchTooLarge, InvalidArgument, InvalidBody, Queue
from trunkline.codec import UNTYPED, decode_headers, writing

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


class Text(str):
    def __str__(self):
        return "something else"


class Whole(int):
    def __repr__(self):
        return "something else"


class Real(float):
    pass


class Evens(list):
    def __iter__(self):
        return (n for n in super().__iter__() if n % 2 == 0)


def reordered():
    ordered = OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    return ordered


LIKE_JSON = [
    *(SafeString("<p>"), Text("a"), Whole(3), Real(1.5), IntEnum("Level", "low").low),
    *(reordered(), MultiValueDict({"a": [1, 2]}), Evens([1, 2]), namedtuple("Pair", "a b")(1, 2)),
    {True: 1, False: 2, None: 3, 4: 4, 1e-7: 5, Text("a"): 6, Whole(7): 7, 2**70: 8},
    *(10**4299, -(10**4298), 1e300, -1.5e16, 5e-324, "1e300,", json.loads("[" * 300 + "]" * 300)),
]


def test_what_json_takes_arrives_as_json_would_deliver_it(client):
    bodies = [*LIKE_JSON, *({"in": [None, value]} for value in LIKE_JSON)]
    assert repr(round_trip(client, "q", bodies)) == repr(json.loads(json.dumps(bodies * 2)))


def test_so_do_headers(client):
    every = [MultiValueDict({"a": [1, 2]}), *({"h": value} for value in LIKE_JSON)]
    client.send_batch("q", [0] * len(every), headers_each=every)
    for message, sent in zip(client.pop("q", 100), json.loads(json.dumps(every)), strict=True):
        assert json.dumps(message.headers, sort_keys=True) == json.dumps(sent, sort_keys=True)


def test_a_subclass_in_a_typed_body_is_sent(client):
    assert round_trip(client, Queue("q", Line), [Line(Text("a"), Real(2))]) == [Line("a", 2)] * 2


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({1: "a", "1": "b"}, "both be written as '1'"),
        ({None: "a", "null": "b"}, "both be written as 'null'"),
        ({math.nan: 1}, "no way to write nan"),
        (Real("inf"), "no way to write inf"),
        (Line("a", Real("inf")), "no way to write inf"),
        (MultiValueDict({"a": [math.nan]}), "no way to write nan"),
        (-(10**4299), "4,300 characters"),
        ("\ud83d\ude00", "surrogates"),
        ({"\ud800": 1}, "surrogates"),
    ],
    ids=count(),
)
def test_what_would_change_is_refused_with_the_cause(client, value, cause):
    with pytest.raises(InvalidBody, match=cause):
        client.send("q", value)
    with pytest.raises(InvalidBody, match=cause):
        client.send_batch("q", [[value]])
    with pytest.raises(InvalidArgument, match=cause):
        client.send("q", 1, headers={"h": value})


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.datetimes()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(SCALARS, inner))


@given(VALUES)
def test_the_fast_paths_agree_with_the_general_one(value):
    def outcome(write):
        try:
            return repr(json.loads(write()))
        except ValueError:
            return "refused"

    general = outcome(lambda: msgspec.json.encode(writing._plain(value)))
    assert outcome(lambda: UNTYPED.encode(value)) == general
    assert outcome(lambda: UNTYPED.encode_batch([value])[0]) == general


def test_a_generator_may_yield_one_object_again(client):
    body = {}
    client.send_batch("q", (body for body["n"] in range(3)))
    assert [message.body["n"] for message in client.pop("q", 3)] == [0, 1, 2]


class Login(pydantic.BaseModel):
    password: Any


class Revealed(pydantic.BaseModel):
    password: pydantic.SecretStr
    unsent: pydantic.SecretStr = pydantic.Field(pydantic.SecretStr("b"), exclude=True)

    @pydantic.field_serializer("password", when_used="json")
    def reveal(self, secret):
        return secret.get_secret_value()


class Pin(pydantic.Secret[int]):
    def _display(self):
        return "(a PIN)"


class Card(pydantic.BaseModel):
    pin: Pin


def test_a_secret_is_refused_unless_its_model_reveals_it(client):
    secret = pydantic.SecretStr("hunter2")
    for body in [
        *(secret, {"password": secret}, Line(secret), Card(pin=1234), [Login(password=secret)]),
        *(Login(password=pydantic.SecretBytes(b"a")), Login(password={"of": [Line(secret)]})),
    ]:
        with pytest.raises(InvalidBody, match="the secret would be lost"):
            client.send("q", body)
    bodies = [Revealed(password="hunter2"), Login(password="*" * 10)]
    assert round_trip(client, Queue("q", Revealed), bodies[:1]) == bodies[:1] * 2
    assert round_trip(client, Queue("q", Login), bodies[1:]) == bodies[1:] * 2


@dataclass
class Paid:
    order_id: int


@dataclass
class Refunded:
    order_id: int
    reason: str = ""


@dataclass
class Shipped:
    order_id: int


class Joined(pydantic.BaseModel):
    kind: Literal["joined"] = "joined"


class Left(pydantic.BaseModel):
    kind: Literal["left"] = "left"


@pytest.mark.parametrize(
    ("kind", "bodies"),
    [
        (Paid | Refunded, [Paid(1), Refunded(1), Refunded(1, "late")]),
        (Refunded | Paid, [Paid(1), Refunded(1)]),
        (Joined | Left | None, [Left(), Joined(), None]),
        (Annotated[Joined | Left, pydantic.Field(discriminator="kind")], [Left(), Joined()]),
        (Customer | Parcel | Paid | str, [CUSTOMER, PARCEL, Paid(1), "text"]),
        (dict[str, list[Paid | Refunded]], [{"a": [Refunded(1), Paid(2)]}]),
    ],
    ids=count(),
)
def test_a_union_gives_back_the_member_that_was_sent(client, kind, bodies):
    assert round_trip(client, Queue("q", kind), bodies) == bodies * 2


def test_a_union_refuses_what_it_would_mistake_or_cannot_read(client):
    for kind, body in [(Paid | Shipped, Shipped(1)), (list[Paid | Shipped], [Shipped(1)])]:
        with pytest.raises(InvalidBody, match="a Shipped would be received as a Paid"):
            client.send(Queue("q", kind), body)
    client.send("q", {"kind": "4111-1111"})
    [message] = client.receive(Queue("q", Paid | Left))
    with pytest.raises(InvalidBody, match=r"As Paid: .*order_id.* As Left: .*kind") as caught:
        message.body  # noqa: B018
    assert "4111" not in str(caught.value)


BIG = "x" * 1_000_000


@pytest.mark.parametrize(
    "arguments",
    [
        lambda: {"bodies": [BIG * 8] * 200},
        lambda: {"bodies": (BIG + str(n) for n in count())},
        lambda: {"bodies": repeat(1)},
        lambda: {"bodies": [1] * 2000, "headers_each": [{"h": BIG}] * 2000},
        lambda: {"bodies": [1] * 2000, "dedupes": [BIG] * 2000},
        lambda: {"bodies": [1], "keys": repeat("a")},
    ],
    ids=count(),
)
def test_an_oversized_batch_is_refused_in_bounded_memory(client, arguments):
    tracemalloc.start()
    try:
        with pytest.raises(BatchTooLarge):
            client.send_batch("q", **arguments())
        assert tracemalloc.get_traced_memory()[1] < 400 << 20
    finally:
        tracemalloc.stop()
