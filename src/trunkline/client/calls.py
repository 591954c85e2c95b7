"""Calls of the engine's functions: their SQL, their arguments and their result columns."""

import os
import re
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NoReturn, TypeVar

from trunkline import codec
from trunkline.client.drivers import Columns, Statement
from trunkline.codec import UNTYPED, Codec, decode_headers, decode_json, encode_object
from trunkline.errors import InvalidArgument
from trunkline.models import Duration, Message, Queue, contents_of
from trunkline.records import Record

R = TypeVar("R", bound=Record)
Call = tuple[Statement, list[Any]]
AnyQueue = Queue[Any] | str
Messages = Sequence[Message[Any]]
Headers = Mapping[str, Any]
Failure = str | BaseException | None

CHANNEL = "trunkline"
# A waiting consumer polls at intervals that double between these, in seconds.
FIRST_POLL = 0.003
LAST_POLL = 1.0

NULL = object()
"""An argument that is passed as SQL's null. None leaves the argument out."""

# The time stays in its wire format until it is read, which saves a tenth of a large receive.
DELIVERY = (
    "select id, receipt, attempt, body::text, headers::text, key, priority, "
    "timestamptz_send(sent_at), lapses from {}"
)
VALUE = "select {}"
IDS = "select array(select * from {})"
ROWS = "select * from {}"

_SURROGATE = re.compile("[\ud800-\udfff]")

# An argument's name decides its type in every function.
_TYPES = {
    name: kind
    for kind, names in {
        "text": "queue key dedupe error error_contains consumer dead_letter_queue storage topic "
        "role rights worker pattern target name cron time_zone missed",
        "boolean": "replace archive dead_letters_block_key interleave exact skip_locked alone "
        "allow_unbound",
        "integer": "max_messages max_attempts max_leased rate_limit priority per_key batch count "
        "max_bytes",
        "bigint": "id receipt after_id up_to_id",
        "interval": "lease delay ttl backoff max_backoff dedupe_window rate_period retention "
        "within",
        "timestamptz": "deliver_at died_at since until after",
        "json": "body",
        "jsonb": "headers body_contains headers_contain",
        "text[]": "keys dedupes outcomes errors queues",
        "bigint[]": "ids receipts",
        "interval[]": "delays",
        "json[]": "bodies",
        "jsonb[]": "headers_each",
    }.items()
    for name in names.split()
}


def seconds(argument: str, duration: Duration) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if isinstance(duration, bool) or not isinstance(duration, int | float) or duration != duration:
        raise InvalidArgument(f"{argument} must be a timedelta or seconds, got {duration!r}")
    return duration


def _interval(argument: str, duration: Duration | None) -> timedelta | None:
    if duration is None:
        return None
    # Too long for a timedelta is also too long for the engine, which says what the limit is.
    return timedelta(seconds=max(-1e12, min(1e12, seconds(argument, duration))))


def _instant(argument: str, time: datetime) -> datetime:
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise InvalidArgument(f"{argument} must be a datetime with a time zone, got {time!r}")
    return time


def _boolean(argument: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidArgument(f"{argument} must be bool, got {type(value).__name__}")
    return value


def _text(argument: str, value: object) -> str:
    """Checked here, because some drivers leave it to the server, which aborts the transaction."""
    if not isinstance(value, str):
        raise InvalidArgument(f"{argument} must be str, got {type(value).__name__}")
    if "\0" in value or not (value.isascii() or _SURROGATE.search(value) is None):
        raise InvalidArgument(f"{argument} must be valid text, with no NUL or lone surrogate")
    return value


def _integer(bits: int) -> Callable[[str, Any], int]:
    limit = 1 << (bits - 1)

    def check(argument: str, value: object) -> int:
        if not isinstance(value, int):
            raise InvalidArgument(f"{argument} must be int, got {type(value).__name__}")
        if not -limit < value < limit:
            raise InvalidArgument(f"{argument} is out of range")
        return int(value)

    return check


def _iterable(argument: str, values: Iterable[Any]) -> Iterable[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InvalidArgument(f"{argument} must be a list, got {type(values).__name__}")
    return values


def _listed(argument: str, values: Iterable[Any]) -> list[Any]:
    return values if type(values) is list else list(_iterable(argument, values))


def _each(convert: Callable[[str, Any], Any]) -> Callable[[str, Iterable[Any]], list[Any]]:
    def convert_each(argument: str, values: Iterable[Any]) -> list[Any]:
        converted: list[Any] = []
        size = 0
        for value in _iterable(argument, values):
            converted.append(item := None if value is None else convert(argument, value))
            size += len(item) if isinstance(item, str) else 0
            if size > codec.MAX_BATCH_BYTES or len(converted) > codec.MAX_BATCH_MESSAGES:
                raise codec.too_large(argument, size)
        return converted

    return convert_each


_CONVERTERS: dict[str, Callable[[str, Any], Any]] = {
    "text": _text,
    "boolean": _boolean,
    "integer": _integer(32),
    "bigint": _integer(64),
    "interval": _interval,
    "timestamptz": _instant,
    "json": lambda _, document: document,
    "jsonb": encode_object,
    "text[]": _each(_text),
    "bigint[]": _listed,
    "interval[]": _each(_interval),
    "json[]": lambda _, documents: documents,
    "jsonb[]": _each(encode_object),
}
_CONVERTER_OF = {name: _CONVERTERS[kind] for name, kind in _TYPES.items()}


@cache
def _statement(select: str, function: str, names: tuple[str, ...], columns: Columns) -> Statement:
    types = tuple(_TYPES[name] for name in names)
    named = ", ".join(f"{name} => ${n}::{_TYPES[name]}" for n, name in enumerate(names, 1))
    return Statement(select.replace("{}", f"trunkline.{function}({named})", 1), types, columns)


def build(select: str, function: str, arguments: Mapping[str, Any], columns: Columns = ()) -> Call:
    """A statement that calls `function` at the {} in `select`, and its parameters."""
    names = []
    values = []
    for name, value in arguments.items():
        if value is not None:
            names.append(name)
            values.append(None if value is NULL else _CONVERTER_OF[name](name, value))
    return _statement(select, function, tuple(names), columns), values


# A record's fields that are JSON. They are selected as text, and decoded here.
_JSON_FIELDS = {
    "headers": "coalesce(headers, jsonb_build_object())",
    "errors": "errors",
}
_JSON_READERS: dict[str, Callable[[str], Any]] = {"headers": decode_headers, "errors": decode_json}


@cache
def select_record(record: type[Record]) -> str:
    as_text = {"raw_body": "coalesce(body, 'null')", **_JSON_FIELDS}
    columns = (f"{as_text[f]}::text" if f in as_text else f for f in record.__struct_fields__)
    return f"select {', '.join(columns)} from {{}}"


def read_records(record: type[R], rows: list[Any]) -> list[R]:
    readers = [_JSON_READERS.get(field) for field in record.__struct_fields__]
    return [
        record(*[read(v) if read and v else v for read, v in zip(readers, row, strict=True)])
        for row in rows
    ]


def name_of(queue: Queue[Any] | str) -> str:
    if isinstance(queue, str):
        return queue
    if isinstance(queue, Queue):
        return queue.name
    raise InvalidArgument(f"queue must be a Queue or a name, got {type(queue).__name__}")


def process_name() -> str:
    """This process, as `explain` and `list_workers` show it. Every lease stores it."""
    host = socket.gethostname().partition(".")[0]
    if len(host) > 20:  # the pods of one deployment differ only at the end
        host = f"{host[:13]}~{host[-6:]}"
    return f"{host}:{os.getpid()}"


def codec_of(queue: Queue[Any] | str) -> Codec:
    return queue.codec if isinstance(queue, Queue) else UNTYPED


def queue_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A queue's options as arguments. Here None is a value: it switches an option off."""
    return {
        name: NULL if value is None else name_of(value) if name == "dead_letter_queue" else value
        for name, value in options.items()
    }


def by_queue(messages: Sequence[Message[Any]]) -> dict[str, list[Message[Any]]]:
    groups: dict[str, list[Message[Any]]] = {}
    origin = None
    for message in messages:
        if message._origin is not origin:
            origin = message._origin
            group = groups.setdefault(origin.queue, [])
        group.append(message)
    return groups


def refuse_popped(message: Message[Any]) -> NoReturn:
    raise InvalidArgument(
        f"message {message.id} of {message.queue!r} was popped, so there is nothing to settle"
    )


def error_text(error: Failure, messages: Messages = ()) -> str | None:
    """An error as text that PostgreSQL can store: cut short, with no NUL or lone surrogate."""
    if error is None:
        return None
    text = error
    if isinstance(text, BaseException):
        text = contents_of(messages).hidden_in(f"{type(text).__name__}: {text}", text)
    return text[:4000].replace("\0", "\\x00").encode(errors="backslashreplace").decode()
