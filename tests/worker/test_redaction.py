"""The `monitor` right shows errors and hides bodies, so a stored error must not quote its body."""

import enum
import json
import uuid
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal
from urllib.parse import quote

import msgspec
import pydantic
import pytest

from trunkline import InvalidBody, Queue, Reject, Retry

CARD = "4111111111111111"
LONG = f'it\'s "é"\n{CARD} ' * 30


class Payment(pydantic.BaseModel, extra="forbid"):
    card: int = pydantic.Field(le=100)
    amount: int = 0
    limits: dict[str, int] = {}


class Checked(pydantic.BaseModel):
    card: str

    @pydantic.field_validator("card")
    @classmethod
    def check(cls, card):
        raise ValueError(f"{card} fails its checksum")


class ByCash(pydantic.BaseModel):
    by: Literal["cash"]


class ByCheque(pydantic.BaseModel):
    by: Literal["cheque"]


class Tagged(pydantic.BaseModel):
    card: Annotated[ByCash | ByCheque, pydantic.Field(discriminator="by")]


class Brand(enum.Enum):
    VISA = "visa"


class Plain(msgspec.Struct, forbid_unknown_fields=True):
    card: Brand | None = None
    kind: Literal[1, 2] = 1
    payment: Payment | None = None


@dataclass
class SelfChecked:
    card: str

    def __post_init__(self):
        raise ValueError(f"card {self.card!r} is not accepted")


class Crashing(pydantic.BaseModel):
    card: Annotated[str, pydantic.AfterValidator({}.__getitem__)]


def stored(sql):
    [letter] = sql.client.dead_letters("q")
    return letter.errors[-1]["error"]


def assert_hidden(error, *kept):
    assert "4111" not in error
    assert [words for words in kept if words not in error] == [], error


@pytest.mark.parametrize(
    ("kind", "body", "kept"),
    [
        (Payment, {"card": f"{CARD}x"}, ["card: Input should be a valid integer"]),
        (Payment, {"card": int(CARD), "amount": 100}, ["card: ", "less than or equal to 100"]),
        (Payment, {"card": LONG}, ["card: Input should be a valid integer"]),
        (Payment, {"note": CARD, "kind": "card"}, ["card: Field required", "note: Extra"]),
        (Payment, {"card": 1, "limits": {CARD: "x"}}, ["limits.<hidden>: Input should be"]),
        (Payment, [CARD], ["Input should be an object"]),
        (Checked, {"card": CARD}, ["card: Value error, <hidden> fails its checksum"]),
        (Tagged, {"card": {"by": CARD}}, ["card: Input tag '<hidden>'", "'cash'"]),
        (Crashing, {"card": CARD}, ["KeyError"]),
        (Plain, {"card": LONG}, ["Invalid enum value <hidden> - at `$.card`"]),
        (Plain, {"kind": int(CARD)}, ["Invalid enum value <hidden> - at `$.kind`"]),
        (Plain, {CARD: 1}, ["unknown field <hidden>"]),
        (Plain, {"note": CARD}, ["unknown field `note`"]),
        (Plain, {"payment": {"card": LONG}}, ["card: Input should be", "`$.payment`"]),
        (SelfChecked, {"card": LONG}, ["card '<hidden>' is not accepted"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_body_of_the_wrong_type(app, sql, drain, kind, body, kept):
    app.handler(Queue("q", kind))(print)
    sql.client.send("q", body)
    drain()
    assert_hidden(stored(sql), *kept)


def wrapping(wrap):
    def handle(message):
        try:
            Payment(card=message.body["long"])
        except pydantic.ValidationError as error:
            raise wrap(error) from None

    return handle


def wrapping_a_builtin(message):
    try:
        float(message.body["card"] + "x")
    except ValueError as error:
        raise RuntimeError(f"no amount: {error}") from error


def inserting(message):
    with message.transaction() as connection:
        connection.execute("create temp table t (card text check (card = ''))")
        connection.execute("insert into t values (%s)", [message.body["long"]])


@pydantic.validate_call
def charge(card: bool): ...


HANDLERS = {
    "model": (lambda m: Payment(**m.body), "card: Input should be less"),
    "arguments": (lambda m: charge(card=m.body["long"]), "card: Input should be a valid boolean"),
    "convert": (lambda m: msgspec.convert({"card": m.body["card"]}, Plain), "`$.card`"),
    "int": (lambda m: int(m.body["long"]), "invalid literal for int() with base 10"),
    "bytes": (lambda m: int(m.body["long"].encode()), "invalid literal for int()"),
    "key": (lambda m: {}[m.body["card"]], "KeyError: '<hidden>'"),
    "missing": (lambda m: m.body["email"], "KeyError: 'email'"),
    "enum": (lambda m: Brand(m.body["card"]), "is not a valid Brand"),
    "piece": (lambda m: date.fromisoformat(m.body["card"][:6]), "Invalid isoformat string"),
    "header": (lambda m: uuid.SafeUUID(m.headers["token"]), "is not a valid SafeUUID"),
    "url": (lambda m: float(quote(m.body["long"])), "could not convert string to float"),
    "json": (lambda m: json.loads(m.body["long"]), "JSONDecodeError: Expecting value"),
    "postgres": (inserting, 'violates check constraint "t_card_check"'),
    "reject": (wrapping(lambda error: Reject(str(error))), "card: Input should be"),
    "retry": (wrapping(lambda error: Retry(f"bad: {error!r}")), "bad: Payment is not valid"),
    "errors": (wrapping(lambda error: ValueError(error.errors())), "int_parsing"),
    "wrapped": (wrapping_a_builtin, "no amount: could not convert string to float"),
}


@pytest.mark.parametrize("name", HANDLERS)
def test_what_a_handler_calls(app, sql, drain, name):
    handler, kept = HANDLERS[name]
    app.handler("q")(handler)
    sql.client.configure_queue("q", max_attempts=1)
    sql.client.send("q", {"card": CARD, "long": LONG}, headers={"token": "t4111t"})
    drain()
    assert_hidden(stored(sql), kept)


@pytest.mark.parametrize("kind", [Reject, Retry, LookupError])
def test_a_programs_own_words_are_kept(app, sql, drain, kind):
    @app.handler("q")
    def handle(message):
        raise kind(f"no such order {message.body}")

    sql.client.configure_queue("q", max_attempts=1)
    sql.client.send("q", 118)
    drain()
    assert "no such order 118" in stored(sql)


@pytest.mark.parametrize(
    "handler",
    [lambda batch: [float(m.body) for m in reversed(batch)], lambda batch: [m.body for m in batch]],
)
def test_no_message_of_a_batch_gets_anothers_body(app, sql, drain, handler):
    app.batch_handler("q", max_messages=2, max_wait=10)(handler)
    sql.client.configure_queue("q", max_attempts=1)
    sql.client.send_batch("q", ["1", f"{CARD}x"])
    drain()
    first, second = sql.client.dead_letters("q")
    assert first.errors[0]["error"] == second.errors[0]["error"]
    assert_hidden(first.errors[0]["error"], "Error: ")


@pytest.mark.parametrize("verb", ["retry", "reject", "retry_batch", "reject_batch"])
def test_an_exception_given_to_a_client(sql, verb):
    sql.client.configure_queue("q", max_attempts=1)
    sql.client.send("q", {"card": CARD})
    [message] = sql.client.receive("q")
    with pytest.raises(pydantic.ValidationError) as caught:
        Payment(**message.body)
    getattr(sql.client, verb)([message] if "batch" in verb else message, error=caught.value)
    assert_hidden(stored(sql), "card: Input should be less")


def test_the_original_error_is_still_the_cause(sql):
    sql.client.send("q", {"card": CARD})
    [message] = sql.client.receive(Queue("q", Payment))
    with pytest.raises(InvalidBody) as caught:
        message.body  # noqa: B018
    assert_hidden(str(caught.value), "card: ")
    assert caught.value.__cause__.errors()[0]["input"] == CARD
