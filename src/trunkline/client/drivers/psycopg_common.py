"""What the sync and async psycopg drivers share: parameters, errors and connection checks."""

import select
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import psycopg
from psycopg import pq
from psycopg.adapt import Dumper
from psycopg.conninfo import conninfo_to_dict

from trunkline.client.drivers import Statement, portable, wire
from trunkline.client.drivers.refusals import refusal
from trunkline.errors import InvalidArgument

# A statement that is its own transaction had no effect when it ends in one of these.
RETRYABLE = (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected)


class JsonArray(list[bytes]):
    """JSON documents in UTF-8, to be sent as a json[]."""


class JsonArrayDumper(Dumper):
    format = pq.Format.BINARY
    oid = psycopg.adapters.types["json"].array_oid

    def dump(self, obj: list[bytes]) -> bytes:
        if self.connection and (encoding := self.connection.info.encoding) != "utf-8":
            obj = [document.decode().encode(encoding) for document in obj]
        return wire.json_array(obj)


_ADAPTERS: dict[str, Callable[[Any], object]] = {
    "json": bytes.decode,
    "json[]": JsonArray,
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
    if sys.platform == "win32":
        return not select.select([connection.pgconn.socket], [], [], 0)[0]
    poller = select.poll()
    poller.register(connection.pgconn.socket, select.POLLIN)
    return not poller.poll(0)


def is_idle(connection: psycopg.BaseConnection[Any]) -> bool:
    return connection.pgconn.transaction_status == pq.TransactionStatus.IDLE
