"""Parameters in PostgreSQL's own formats, for connections that speak UTF-8."""

from collections.abc import Callable
from datetime import timedelta
from struct import Struct
from typing import Any

from psycopg import adapters
from psycopg.pq import Format

from trunkline.client.drivers import portable

Encoder = Callable[[Any], bytes]

_array_header = Struct("!iiIii").pack
_length = Struct("!i").pack
_interval = Struct("!qii").pack
_NULL_ITEM = _length(-1)
_JSON = adapters.types["json"].oid


def json_array(documents: list[bytes]) -> bytes:
    """The binary form needs no escaping, and so is several times faster."""
    parts = [_array_header(1, 0, _JSON, len(documents), 1)] * (2 * len(documents) + 1)
    parts[1::2] = map(_length, map(len, documents))
    parts[2::2] = documents
    return b"".join(parts)


def array_of(kind: str, encode: Encoder) -> Encoder:
    oid = adapters.types[kind].oid

    def encode_all(values: list[Any]) -> bytes:
        items = [None if value is None else encode(value) for value in values]
        parts = [_NULL_ITEM if item is None else _length(len(item)) + item for item in items]
        return _array_header(1, None in items, oid, len(items), 1) + b"".join(parts)

    return encode_all


def _jsonb(text: str) -> bytes:
    return b"\x01" + text.encode()


def _duration(value: timedelta) -> bytes:
    return _interval(value.seconds * 1_000_000 + value.microseconds, value.days, 0)


# Whatever could hold a NUL is binary, because libpq would end a text parameter there.
ENCODERS: dict[str, tuple[Encoder, Format]] = {
    "text": (str.encode, Format.BINARY),
    "boolean": (b"%d".__mod__, Format.TEXT),
    "integer": (b"%d".__mod__, Format.TEXT),
    "bigint": (b"%d".__mod__, Format.TEXT),
    "interval": (_duration, Format.BINARY),
    "timestamptz": (lambda time: time.isoformat().encode(), Format.TEXT),
    "json": (bytes, Format.BINARY),
    "jsonb": (_jsonb, Format.BINARY),
    "text[]": (array_of("text", str.encode), Format.BINARY),
    "bigint[]": (lambda numbers: portable.bigints(numbers).encode(), Format.TEXT),
    "interval[]": (array_of("interval", _duration), Format.BINARY),
    "json[]": (json_array, Format.BINARY),
    "jsonb[]": (array_of("jsonb", _jsonb), Format.BINARY),
}
