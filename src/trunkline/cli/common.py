"""What the commands share: options, the database, confirmation, errors and exit codes."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trunkline.errors import TrunklineError
from trunkline.humanize import printable

if TYPE_CHECKING:
    from psycopg import Connection

    from trunkline import Client

Dsn = Annotated[
    str | None,
    typer.Option(
        "--dsn",
        metavar="DSN",
        show_default=False,
        help="The database. Default: TRUNKLINE_DSN, DATABASE_URL, then libpq's PG* variables.",
    ),
]
ListenDsn = Annotated[
    str | None,
    typer.Option(
        metavar="DSN",
        envvar="TRUNKLINE_LISTEN_DSN",
        help="The server's own address, for LISTEN, when --dsn leads to a pooler.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
QueueName = Annotated[str, typer.Argument(metavar="QUEUE", help="The queue's name.")]
OfQueue = Annotated[
    str | None, typer.Option("--queue", metavar="QUEUE", help="Only those of this queue.")
]

_LIBPQ_VARIABLES = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE")
_PASSWORD_IN_URL = re.compile(r"(://[^\s:/@]*:)\S+(?=@)")
_PASSWORD_KEYWORD = re.compile(r"(password\s*=\s*)(?:'(?:\\.|[^'\\])*'|\S+)", re.IGNORECASE)


class Status(IntEnum):
    """Exit codes, beside 0 for success, 1 for an error, 2 for bad usage and 130 for Ctrl-C."""

    NOTHING_THERE = 3
    UNHEALTHY = 4
    NOT_CONFIRMED = 5
    TIMED_OUT = 6
    PIPE_CLOSED = 141


class CommandError(TrunklineError):
    """A command cannot do what it was asked."""


def resolve_dsn(option: str | None) -> str:
    """The DSN from `--dsn` or the environment, untouched. Empty leaves it to libpq's variables."""
    from trunkline.client.drivers.psycopg_common import check_dsn

    if option == "":  # probably an unset shell variable, so the fallbacks may be the wrong database
        raise CommandError("--dsn is empty.")
    sources = {
        "--dsn": option,
        "TRUNKLINE_DSN": os.environ.get("TRUNKLINE_DSN"),
        "DATABASE_URL": os.environ.get("DATABASE_URL"),
    }
    for source, dsn in sources.items():
        if not dsn:
            continue
        check_dsn(dsn, source)
        return dsn
    if any(os.environ.get(name) for name in _LIBPQ_VARIABLES):
        return ""
    raise CommandError(
        "No database is named. Pass --dsn postgresql://user@host/database, or set TRUNKLINE_DSN, "
        "DATABASE_URL or libpq's PG* variables. `trunkline dev` runs a local one."
    )


def connect(option: str | None) -> "Client":
    """A client whose calls each commit by themselves."""
    from trunkline import Client

    return Client(resolve_dsn(option))


def open_connection(option: str | None) -> "Connection[Any]":
    """An autocommit connection. It prepares no statements, so it works behind any pooler."""
    import psycopg

    return psycopg.connect(
        resolve_dsn(option),
        autocommit=True,
        prepare_threshold=None,
        client_encoding="utf8",
        fallback_application_name="trunkline",
    )


@contextmanager
def transaction(option: str | None) -> Iterator["Client"]:
    """A client whose calls commit together, when the block ends without an error."""
    from trunkline import Client

    with open_connection(option) as connection, connection.transaction():
        connection.execute("set transaction isolation level read committed")
        yield Client(connection)


def stop(status: Status, reason: str) -> typer.Exit:
    """Say why on standard error, and return the exception that ends the command."""
    typer.echo(printable(reason), err=True)
    return typer.Exit(int(status))


def confirm(action: str, yes: bool) -> None:
    """Return only if the user agrees to `action`, such as "drop the queue"."""
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise stop(
            Status.NOT_CONFIRMED,
            f"This would {action}. There is no terminal to ask on, so pass --yes to go ahead.",
        )
    typer.echo(printable(f"This will {action}. Go ahead? [y/N] "), nl=False, err=True)
    if sys.stdin.buffer.readline().strip().lower() not in (b"y", b"yes"):
        raise stop(Status.NOT_CONFIRMED, "Nothing was changed.")


def forget_libpq_variables() -> None:
    """For a command with its own server. PGHOSTADDR or PGSSLMODE would apply even to a full DSN."""
    for name in list(os.environ):
        if name.startswith("PG"):
            del os.environ[name]


def is_expected(error: Exception) -> bool:
    """Whether the message says it all, and a traceback would add nothing."""
    if isinstance(error, TrunklineError):
        return True
    from psycopg.errors import InsufficientPrivilege, OperationalError, ReadOnlySqlTransaction

    return isinstance(error, OperationalError | InsufficientPrivilege | ReadOnlySqlTransaction)


def describe(error: Exception) -> str:
    """An error's message on one line, with no password."""
    text = re.sub(r"\s*\n\s*", " ", str(error).strip())
    for pattern in (_PASSWORD_IN_URL, _PASSWORD_KEYWORD):
        text = pattern.sub(r"\1***", text)
    return printable(text)
