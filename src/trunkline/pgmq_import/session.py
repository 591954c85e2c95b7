"""The import's connection: its functions, its turn, and giving way to the application."""

import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any, TypeVar

import psycopg
from psycopg.errors import DeadlockDetected, LockNotAvailable

from trunkline._sync.client.drivers.poolers import can_listen
from trunkline.client.drivers.psycopg_common import DEFAULT_FORMATS
from trunkline.errors import InvalidArgument
from trunkline.pgmq_import.report import Busy, Observer

T = TypeVar("T")

_POLL_SECONDS = 0.05
# A role's or a database's own settings must not cut a copy short, or hide rows from it.
_SETTINGS = {
    **DEFAULT_FORMATS,
    "search_path": "pg_catalog",
    "default_transaction_isolation": "read committed",
    "statement_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "transaction_timeout": "0",  # from PostgreSQL 17 on
    "row_security": "off",
    "jit": "off",
    "synchronous_commit": "off",  # until the switch; before it, a lost commit is only done again
    "check_function_bodies": "off",
}
# Well below deadlock_timeout, so that in a deadlock the import is the one to give way.
_USUAL_LOCK_TIMEOUT = """
    select least(setting::float8 / 2000, 0.5) from pg_settings where name = 'deadlock_timeout'
"""


class Session:
    """An autocommit connection that waits at most `lock_timeout` for any lock."""

    def __init__(
        self,
        connection: psycopg.Connection[Any],
        lock_timeout: float | None,
        timeout: float,
        observer: Observer,
    ) -> None:
        self.connection = connection
        self.observer = observer
        if not can_listen(connection):  # a pooler, whose other clients would get the settings
            raise InvalidArgument("The import needs PostgreSQL's own address, and not a pooler's.")
        if lock_timeout is None:
            lock_timeout = self.value(_USUAL_LOCK_TIMEOUT)
        self._lock_timeout = lock_timeout
        self._timeout = timeout
        settings = _SETTINGS | {"lock_timeout": str(max(1, round(lock_timeout * 1000)))}
        for name, value in settings.items():
            self.rows(
                "select set_config(name, %s, false) from pg_settings where lower(name) = %s",
                value,
                name,
            )

    def load_functions(self) -> None:
        """Create the temporary functions and tables, for whichever role the import acts as."""
        for source in (files(__package__) / "sql").iterdir():
            self.connection.execute(source.read_bytes())
        self.connection.execute("grant all on all tables in schema pg_temp to public")

    def rows(self, query: str, *params: object) -> list[tuple[Any, ...]]:
        return self.connection.execute(query.encode(), params or None).fetchall()

    def column(self, query: str, *params: object) -> list[Any]:
        return [row[0] for row in self.rows(query, *params)]

    def value(self, query: str, *params: object) -> Any:
        [value] = self.column(query, *params)
        return value

    def call(self, function: str, *arguments: object) -> list[Any]:
        """Run one of the import's functions until it gets its locks, and return its values."""
        query = f"select pg_temp.{function}({', '.join(['%s'] * len(arguments))})"
        return self.patiently(lambda: self.column(query, *arguments))

    def take_turn(self) -> None:
        """Wait until no other import runs. The turn ends with the connection."""
        self._wait(
            lambda: self.value("select pg_try_advisory_lock(1953655150, 2)"),
            "another import",
            time.monotonic() + self._timeout,
        )

    def patiently(self, attempt: Callable[[], T]) -> T:
        """Repeat an attempt that fails for want of a lock."""
        deadline = None
        while True:
            try:
                return attempt()
            except (LockNotAvailable, DeadlockDetected):
                deadline = deadline or time.monotonic() + self._timeout
                self._give_way(deadline)

    def _give_way(self, deadline: float) -> None:
        """Let traffic catch up, and outwait whoever was in the way, which stalls nobody."""
        query = "select * from pg_temp.holders()"
        holders = set(self.rows(query))
        time.sleep(self._lock_timeout)
        holders.intersection_update(self.rows(query))
        names = sorted(f"process {pid}" if pid else "a prepared transaction" for _, pid in holders)
        self._wait(
            lambda: time.monotonic() < deadline and holders.isdisjoint(self.rows(query)),
            ", ".join(names) or "a gap in the traffic",
            deadline,
        )

    def _wait(self, is_over: Callable[[], bool], reason: str, deadline: float) -> None:
        if is_over():
            return
        self.observer.waiting(reason)
        while not is_over():
            if time.monotonic() >= deadline:
                raise Busy(f"Gave up waiting for {reason}.")
            time.sleep(_POLL_SECONDS)
