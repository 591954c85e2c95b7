"""Seeded message bodies: order events that vary as real ones do."""

import functools
import itertools
import json
import random
from collections.abc import Iterator
from typing import Any

import msgspec

Body = dict[str, Any]

SIZES = {"20 B": 20, "250 B": 250, "2 kB": 2_000, "100 kB": 100_000, "1 MiB": 2**20}
TYPICAL = SIZES["250 B"]

_EVENTS = ["order.placed", "order.paid", "order.shipped", "order.refunded", "invoice.due"]
_NAMES = ["ada", "bjorn", "chidi", "dolores", "emeka", "farah", "gus", "hiroko", "ines", "jun"]
_GOODS = ["kettle", "desk lamp", "notebook", "wool socks", "bicycle pump", "teapot", "cable"]
_COLOURS = ["red", "slate", "olive", "white", "navy", "amber"]


class Customer(msgspec.Struct):
    id: int
    email: str


class Item(msgspec.Struct):
    sku: str
    name: str
    quantity: int
    price: float


class Order(msgspec.Struct):
    """The type of a typical body."""

    order_id: int
    event: str
    at: int
    trace: str
    customer: Customer
    gift: bool
    items: list[Item]


@functools.cache
def pool(size: int = TYPICAL) -> list[Body]:
    """Distinct bodies of about `size` bytes as compact JSON, the same in every process."""
    rng = random.Random(size)
    return [_body(rng, size) for _ in range(min(2_000, 2_000_000 // size))]


def stream(size: int = TYPICAL) -> Iterator[Body]:
    """The pool, round and round, so that no run pays for making bodies."""
    return itertools.cycle(pool(size))


def batches(count: int, batch: int, size: int = TYPICAL) -> list[list[Body]]:
    """`count` bodies, in lists of at most `batch`."""
    bodies = stream(size)
    return [
        list(itertools.islice(bodies, min(batch, count - start)))
        for start in range(0, count, batch)
    ]


def _body(rng: random.Random, size: int) -> Body:
    body: Body = {"order_id": rng.randrange(1_000_000, 10_000_000)}
    if size <= _length(body):
        return body
    body |= {
        "event": rng.choice(_EVENTS),
        "at": rng.randrange(1_750_000_000, 1_780_000_000),
        "trace": f"{rng.getrandbits(96):024x}",
        "customer": {
            "id": rng.randrange(1_000_000),
            "email": f"{rng.choice(_NAMES)}{rng.randrange(1_000)}@example.com",
        },
        "gift": rng.random() < 0.1,
        "items": [],
    }
    room = size - _length(body)
    while room > (length := _length(item := _item(rng))) / 2:
        body["items"].append(item)
        room -= length + 1
    return body


def _item(rng: random.Random) -> Body:
    return {
        "sku": f"{rng.getrandbits(32):08X}",
        "name": f"{rng.choice(_COLOURS)} {rng.choice(_GOODS)}",
        "quantity": rng.randint(1, 12),
        "price": rng.randrange(99, 25_000) / 100,
    }


def _length(body: Body) -> int:
    return len(json.dumps(body, separators=(",", ":")))
