"""What the commands share: naming the database, and showing errors and users' text."""

import os
import re
from typing import Annotated

import typer

from trunkline.errors import TrunklineError

Dsn = Annotated[
    str | None,
    typer.Option(
        "--dsn",
        metavar="DSN",
        show_default=False,
        help="The database. Default: TRUNKLINE_DSN, DATABASE_URL, then libpq's PG* variables.",
    ),
]

_LIBPQ_VARIABLES = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE")
_PASSWORD_IN_URL = re.compile(r"(://[^\s:/@]*:)\S+(?=@)")
_PASSWORD_KEYWORD = re.compile(r"(password\s*=\s*)(?:'(?:\\.|[^'\\])*'|\S+)", re.IGNORECASE)


class CommandError(TrunklineError):
    """A command cannot do what it was asked."""


def resolve_dsn(option: str | None) -> str:
    """The DSN from `--dsn` or the environment, untouched. Empty leaves it to libpq's variables."""
    from trunkline.drivers.psycopg_common import check_dsn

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


def forget_libpq_variables() -> None:
    """For a command with its own server. PGHOSTADDR or PGSSLMODE would apply even to a full DSN."""
    for name in list(os.environ):
        if name.startswith("PG"):
            del os.environ[name]


def printable(text: str) -> str:
    """Escape control characters, so that users' text cannot drive the terminal or forge a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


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
