"""Run statements through SQLAlchemy, which so begins its transaction and fires its events."""

from collections.abc import Sequence
from typing import Any, NoReturn

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, scoped_session

from trunkline._sync.client.drivers.base import Polling
from trunkline.client.drivers import Statement, portable, version
from trunkline.client.drivers.refusals import not_postgresql, refusal, waiting_in_transaction

_CHECKED = "trunkline.checked"


def run_joined(
    source: Connection | Session | scoped_session[Any], statement: Statement, values: Sequence[Any]
) -> list[Any]:
    connection = source if isinstance(source, Connection) else source.connection()
    info = connection.info  # lasts as long as the driver's connection
    if _CHECKED not in info:
        if connection.dialect.name != "postgresql":
            raise not_postgresql(connection.dialect.name)
        for query in version.QUERIES:
            version.check(list(connection.exec_driver_sql(query)))
        info[_CHECKED] = True
    numbered = connection.dialect.paramstyle == "numeric_dollar"
    try:
        result = connection.exec_driver_sql(*portable.call(statement, values, numbered=numbered))
        rows = result.fetchall()
        return list(rows) if numbered else portable.read(statement, rows)
    except (DBAPIError, UnicodeError) as error:
        cause: Any = getattr(error, "orig", error)
        # SQLAlchemy wraps asyncpg's errors twice.
        if refused := refusal(cause.__cause__ if numbered and cause is not error else cause):
            raise refused from error
        raise


def run_alone(connection: Connection, statement: Statement, values: Sequence[Any]) -> list[Any]:
    """Autocommit saves the two round trips of BEGIN and COMMIT. The pool undoes it."""
    return run_joined(connection.execution_options(isolation_level="AUTOCOMMIT"), statement, values)


class Joined:
    """A caller's connection or session. It is never flushed, committed, closed or retried."""

    def __init__(self, source: Connection | Session | scoped_session[Any]) -> None:
        self._source = source

    def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        return run_joined(self._source, statement, values)

    def listen(self, channel: str) -> NoReturn:
        raise waiting_in_transaction()

    def close(self) -> None:
        """The connection is the caller's to close."""


class BorrowedEngine(Polling):
    """A caller's engine. Each statement is its own transaction."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        with self._engine.connect() as connection:
            return run_alone(connection, statement, values)


DRIVERS = {Connection: Joined, Session: Joined, scoped_session: Joined, Engine: BorrowedEngine}
