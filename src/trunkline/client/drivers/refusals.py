"""Which of the database's errors are Trunkline's own, whichever library reports them."""

from typing import Any

from trunkline.errors import BY_SQLSTATE, InvalidArgument, InvalidBody, TrunklineError

_DATA_EXCEPTION = "22"
_STATEMENT_TOO_COMPLEX = "54001"


def refusal(error: Any) -> TrunklineError | None:
    """The Trunkline error, if any, for an error from psycopg, psycopg2 or asyncpg."""
    if isinstance(error, UnicodeError):
        return InvalidArgument(f"an argument is not valid text: {error}")
    if diag := getattr(error, "diag", None):
        sqlstate, parts = diag.sqlstate, (diag.message_primary, diag.message_detail)
    elif sqlstate := getattr(error, "sqlstate", None):
        parts = (error.args[0], error.detail)
    if not sqlstate:
        return None
    cause = " ".join(filter(None, parts))
    if kind := BY_SQLSTATE.get(sqlstate):
        return kind(cause)
    if sqlstate == _STATEMENT_TOO_COMPLEX:
        return InvalidBody("the JSON is nested too deeply")
    return InvalidArgument(cause) if sqlstate.startswith(_DATA_EXCEPTION) else None


def waiting_in_transaction() -> InvalidArgument:
    return InvalidArgument(
        "Waiting on this connection would hold its transaction open. "
        "Wait on a client with a DSN, a pool, an engine or an autocommit connection."
    )


def not_postgresql(vendor: str) -> InvalidArgument:
    return InvalidArgument(f"Trunkline needs PostgreSQL, and this connection is to {vendor}.")
