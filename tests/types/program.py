"""A user's program for the type checkers. They must refuse just the lines marked `wrong`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, assert_type

import pydantic

from trunkline import Client, Message, Queue, Worker


@dataclass
class Paid:
    order_id: int


@dataclass
class Refunded:
    reason: str


class Signup(pydantic.BaseModel):
    email: str


Event = Paid | Refunded
app = Worker()
paid = Queue("paid", Paid)
signups = Queue("signups", Signup, max_attempts=3)
events = Queue("events", Paid | Refunded)
anything = Queue("anything")

assert_type(paid, Queue[Paid])
assert_type(anything, Queue[Any])
assert_type(events, Queue[Paid | Refunded])
assert_type(Queue("aliased", Event), Queue[Paid | Refunded])
assert_type(Queue("optional", Signup | None), Queue[Signup | None])
assert_type(Queue("lists", list[Paid]), Queue[list[Paid]])
assert_type(Queue("words", Literal["a", "b"]), Queue[Literal["a", "b"]])
declared: Queue[Event] = Queue("declared", Paid | Refunded)


def produce(client: Client) -> None:
    client.send(paid, Paid(1))
    client.send(events, Refunded("late"))
    mixed: list[Event] = [Paid(1), Refunded("late")]
    client.send_batch(events, mixed)
    client.send("named", {"any": "thing"})
    client.send(paid, Refunded("late"))  # wrong
    client.send(events, Signup(email="a"))  # wrong
    assert_type(client.receive(events)[0].body, Paid | Refunded)


@app.handler(paid)
async def exact(msg: Message[Paid]) -> int:
    return msg.body.order_id


@app.handler(paid)
def wider(msg: Message[Paid | Refunded], verbose: bool = False) -> None: ...


@app.handler(events)
def union(msg: Message[Event]) -> None: ...


@app.handler(signups)
def unchecked(msg: Message[Any]) -> None: ...


@app.handler(anything)
def untyped_queue(msg: Message[Paid]) -> None: ...


@app.handler("named")
def named_queue(msg: Message[Paid]) -> None: ...


@app.handler(paid)
@app.handler(events)
@app.handler("named")
def for_several(msg: Message[Event]) -> None: ...


@app.handler(events)
@app.handler(paid)
def for_several_in_another_order(msg: Message[Event]) -> None: ...


@app.batch_handler(paid)
def batch(messages: list[Message[Paid]]) -> None: ...


@app.batch_handler(paid)
def wider_batch(messages: Sequence[Message[Event]]) -> None: ...


@app.handler(events)
def unannotated(msg): ...  # type: ignore[no-untyped-def]


@app.batch_handler(events)
def union_batch(messages: list[Message[Event]]) -> None: ...


@app.batch_handler(paid)
def unchecked_batch(messages: list[Message[Any]]) -> None: ...


@app.batch_handler("named")
def named_batch(messages: list[Message[Paid]]) -> None: ...


@app.handler(paid)  # wrong
async def other_type(msg: Message[Refunded]) -> None: ...


@app.handler(events)  # wrong
def part_of_the_union(msg: Message[Paid]) -> None: ...


@app.handler(signups)  # wrong
@app.handler(paid)
def right_for_one_of_two(msg: Message[Paid]) -> None: ...


@app.handler(paid)  # wrong
def takes_the_body(body: Paid) -> None: ...


@app.handler("named")  # wrong
def takes_a_batch(messages: list[Message[Paid]]) -> None: ...


@app.handler(paid)  # wrong
def takes_too_much(msg: Message[Paid], more: int) -> None: ...


@app.batch_handler(paid)  # wrong
def batch_of_another_type(messages: list[Message[Refunded]]) -> None: ...


@app.batch_handler(paid)  # wrong
def takes_one(msg: Message[Paid]) -> None: ...


async def call_a_handler(msg: Message[Paid]) -> None:
    assert_type(await exact(msg), int)
    wider(msg)
