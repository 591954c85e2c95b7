"""What the sync and async psycopg drivers share: parameters, errors and connection checks."""

import json
import select
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import psycopg
from psycopg import pq
from psycopg.adapt import Buffer, Dumper, Loader
from psycopg.conninfo import conninfo_to_dict

from trunkline.client.drivers import Statement, portable, wire
from trunkline.client.drivers.refusals import refusal
from trunkline.errors import InvalidArgument

# A statement that is its own transaction had no effect when it ends in one of these.
RETRYABLE = (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected)

DEFAULT_FORMATS = {
    "array_nulls": "on",
    "datestyle": "iso",
    "extra_float_digits": "1",
    "intervalstyle": "postgres",
    "quote_all_identifiers": "off",
    "standard_conforming_strings": "on",
    "transform_null_equals": "off",
}


class JsonArray(list[bytes]):
    """JSON documents in UTF-8, to be sent as a json[]."""


class TextArray(list[str | None]):
    """Sent in binary, because with array_nulls off a None would arrive as the text NULL."""


class _ArrayDumper(Dumper):
    format = pq.Format.BINARY

    @property
    def encoding(self) -> str:
        """psycopg says "ascii" for SQL_ASCII, which stores any bytes. Ours are UTF-8."""
        encoding = self.connection.info.encoding if self.connection else "ascii"
        return "utf-8" if encoding == "ascii" else encoding


class _JsonArrayDumper(_ArrayDumper):
    oid = psycopg.adapters.types["json"].array_oid

    def dump(self, obj: list[bytes]) -> bytes:
        if (encoding := self.encoding) != "utf-8":
            obj = [document.decode().encode(encoding) for document in obj]
        return wire.json_array(obj)


class _TextArrayDumper(_ArrayDumper):
    oid = psycopg.adapters.types["text"].array_oid

    def dump(self, obj: list[str | None]) -> bytes:
        encoding = self.encoding
        return wire.array_of("text", lambda text: text.encode(encoding))(obj)


class _Utf8Loader(Loader):
    format = pq.Format.BINARY

    def load(self, data: Buffer) -> str:
        return str(data, "utf-8", "replace")


def add_adapters(
    cursor: psycopg.Cursor[Any] | psycopg.AsyncCursor[Any], statement: Statement
) -> None:
    """For a cursor of ours on a caller's connection."""
    if "json[]" in statement.types:
        cursor.adapters.register_dumper(JsonArray, _JsonArrayDumper)
    if "text[]" in statement.types or "jsonb[]" in statement.types:
        cursor.adapters.register_dumper(TextArray, _TextArrayDumper)
    if cursor.connection.pgconn.parameter_status(b"client_encoding") == b"SQL_ASCII":
        for kind in ("text", "name"):  # psycopg would return bytes
            cursor.adapters.register_loader(kind, _Utf8Loader)


_ADAPTERS: dict[str, Callable[[Any], object]] = {
    "json": bytes.decode,
    "json[]": JsonArray,
    "text[]": TextArray,
    "jsonb[]": TextArray,
    "bigint[]": portable.bigints,
}


def adapt(statement: Statement, values: Sequence[Any]) -> list[Any]:
    return [
        _ADAPTERS[kind](value) if kind in _ADAPTERS else value
        for kind, value in zip(statement.types, values, strict=True)
    ]


def translate(error: psycopg.Error | UnicodeError) -> Exception:
    """The Trunkline error for a refusal, or else the driver's own."""
    if refused := refusal(error):
        return refused
    return InvalidArgument(str(error)) if isinstance(error, psycopg.DataError) else error


def raise_translated(error: psycopg.Error | UnicodeError) -> NoReturn:
    if (translated := translate(error)) is error:
        raise error
    raise translated from error


def use_default_formats(connection: psycopg.Connection[Any], *, local: bool = False) -> None:
    """For a tool's own connection, whose SQL and whose reading of text assume the defaults."""
    connection.execute(
        "select set_config(key, value, %s) from json_each_text(%s::json)",
        [local, json.dumps(DEFAULT_FORMATS)],
    )


def check_dsn(dsn: str, source: str = "The string") -> None:
    """Refuse a malformed DSN here, because libpq's own complaints quote it, password and all."""
    try:
        parts = conninfo_to_dict(dsn)
    except (psycopg.ProgrammingError, UnicodeError):
        parts = {"port": "malformed"}
    # An unescaped @ or / makes libpq take part of the password for the host or the port.
    hosts = str(parts.get("host", "")).split(",")
    ports = str(parts.get("port", "")).split(",")
    if any("@" in host and not host.startswith(("/", "@")) for host in hosts) or any(
        port and not port.isdecimal() for port in ports
    ):
        raise InvalidArgument(
            f"{source} is not a PostgreSQL DSN. Write postgresql://user@host:5432/database, "
            "and percent-encode any @, / or % in a password."
        ) from None


def is_alive(connection: psycopg.BaseConnection[Any]) -> bool:
    """An idle connection has nothing to read, unless the server has hung up on it."""
    if connection.closed:
        return False
    if not hasattr(select, "poll"):  # on Windows, and under eventlet
        return not select.select([connection.pgconn.socket], [], [], 0)[0]
    poller = select.poll()
    poller.register(connection.pgconn.socket, select.POLLIN)
    return not poller.poll(0)


def is_idle(connection: psycopg.BaseConnection[Any]) -> bool:
    return connection.pgconn.transaction_status == pq.TransactionStatus.IDLE


def codec_for(server_encoding: str) -> str:
    """A codec that writes only what such a database can store. Some CJK ones would write more."""
    if server_encoding in ("UTF8", "SQL_ASCII"):
        return "utf-8"
    if server_encoding.startswith(("LATIN", "WIN", "ISO_8859")):
        return server_encoding.replace("WIN", "cp")
    return "ascii"
