# Generated from drivers/psycopg_async.py by tools/generate_sync.py. Edit that file.
"""Run statements through psycopg: on a caller's connection or pool, or on our own connections."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import count
from threading import Semaphore
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg import Connection, RawCursor, sql
from psycopg.rows import tuple_row
from psycopg_pool import ConnectionPool

from trunkline.drivers import Statement, psycopg_common, version
from trunkline.drivers.base_sync import Driver as Driver
from trunkline.drivers.libpq import Command
from trunkline.drivers.refusals import waiting_in_transaction

# For each connection that has made the handshake, whether it leads to a pooler.
_pooled: WeakKeyDictionary[Connection[Any], bool] = WeakKeyDictionary()
_serials = count()


def meets_pooler(connection: Connection[Any]) -> bool:
    """A pooler answers with a process id of its own."""
    cursor = RawCursor(connection, row_factory=tuple_row)
    cursor.execute("select pg_backend_pid()", prepare=False)
    return cursor.fetchone() != (connection.info.backend_pid,)


class Session:
    """Runs statements, one at a time, on a connection of our own."""

    def __init__(self, connection: Connection[Any]) -> None:
        self.connection = connection
        self._commands: dict[Statement, Command] = {}

    def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        try:
            command = self._commands.get(statement) or self._command(statement)
            return self.connection.wait(command.run(values))
        except (psycopg.Error, UnicodeError) as error:
            psycopg_common.raise_translated(error)

    def _command(self, statement: Statement) -> Command:
        if (pooled := _pooled.get(self.connection)) is None:
            pooled = self._shake_hands()
        command = Command(self.connection, statement)
        if not pooled:  # there, a statement's name may stand for another client's statement
            self.connection.wait(command.prepare(b"trunkline_%d" % next(_serials)))
        self._commands[statement] = command
        return command

    def _shake_hands(self) -> bool:
        cursor = RawCursor(self.connection, row_factory=tuple_row)
        for query in version.QUERIES:
            cursor.execute(query, prepare=False)
            version.check(cursor.fetchall())
        pooled = _pooled[self.connection] = meets_pooler(self.connection)
        return pooled

    def notifications(self, timeout: float | None) -> list[str]:
        """Wait for notifications, and return their payloads."""
        arrived = self.connection.notifies(timeout=timeout, stop_after=1)
        return [notification.payload for notification in arrived]

    @contextmanager
    def waiting(self, channel: str) -> Iterator["Session"]:
        """Listens, but not through a pooler, whose server connection would go on listening."""
        if (pooled := _pooled.get(self.connection)) is None:
            pooled = meets_pooler(self.connection)
        with nullcontext() if pooled else self.listening(channel):
            yield self

    @contextmanager
    def listening(self, channel: str) -> Iterator["Session"]:
        name = sql.Identifier(channel)
        self.connection.execute(sql.SQL("listen {}").format(name), prepare=False)
        try:
            yield self
        finally:
            if psycopg_common.is_idle(self.connection):
                with suppress(psycopg.OperationalError):
                    self.connection.execute(sql.SQL("unlisten {}").format(name), prepare=False)


class OwnConnections:
    """Connections to a DSN, opened as they are needed. Each statement is its own transaction.

    psycopg's pool would report a wrong password as a timeout, and keeps background tasks that
    every client would then have to close.
    """

    def __init__(self, dsn: str, limit: int = 10, **parameters: Any) -> None:
        psycopg_common.check_dsn(dsn)
        self._dsn = dsn
        self._parameters = parameters
        self.slots = Semaphore(limit)
        self._idle: list[Session] = []
        self._pid = os.getpid()

    def _take(self) -> Session:
        if self._pid != os.getpid():  # after a fork, the sockets are the parent's
            self._idle, self._pid = [], os.getpid()
        while True:
            try:
                session = self._idle.pop()
            except IndexError:
                return self._start(self._connect())
            if psycopg_common.is_alive(session.connection):
                return session
            session.connection.close()

    def _connect(self) -> Connection[Any]:
        return Connection.connect(
            self._dsn,
            autocommit=True,
            prepare_threshold=None,
            client_encoding="utf8",
            fallback_application_name="trunkline",
            **self._parameters,
        )

    def _start(self, connection: Connection[Any]) -> Session:
        if not meets_pooler(connection):
            connection.prepare_threshold = 1
        return Session(connection)

    def _give_back(self, session: Session) -> None:
        if psycopg_common.is_idle(session.connection):
            self._idle.append(session)
        else:
            session.connection.close()

    @contextmanager
    def session(self) -> Iterator[Session]:
        """A session for the caller alone. It does not count towards the limit."""
        session = self._take()
        try:
            yield session
        finally:
            self._give_back(session)

    def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        with self.slots:
            session = self._take()
            try:
                for _ in range(20):
                    try:
                        return session.run(statement, values)
                    except psycopg_common.RETRYABLE:
                        continue
                return session.run(statement, values)
            finally:
                self._give_back(session)

    @contextmanager
    def listen(self, channel: str) -> Iterator[Session]:
        with self.session() as session, session.waiting(channel):
            yield session

    def close(self) -> None:
        idle, self._idle = self._idle, []
        if self._pid == os.getpid():
            for session in idle:
                session.connection.close()


class BorrowedConnection(Session):
    """A caller's connection. It is never committed, closed or retried."""

    def __init__(self, connection: Connection[Any]) -> None:
        self.connection = connection
        self._cursors: dict[Statement, RawCursor[Any]] = {}

    def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        """Through a cursor, which begins the caller's transaction and takes the caller's turn."""
        if (pooled := _pooled.get(self.connection)) is None:
            pooled = self._shake_hands()
        # A cursor that runs the same statement again keeps its adapters. Taking it out of the
        # dictionary meanwhile keeps concurrent callers apart.
        cursor = self._cursors.pop(statement, None) or self._cursor(statement)
        try:
            cursor.execute(
                statement.sql,
                psycopg_common.adapt(statement, values),
                binary=True,
                prepare=False if pooled else None,
            )
            rows = cursor.fetchall()
        except (psycopg.Error, UnicodeError) as error:
            psycopg_common.raise_translated(error)
        if len(rows) < 100:  # a kept cursor keeps its result in memory
            self._cursors[statement] = cursor
        return rows

    def _cursor(self, statement: Statement) -> RawCursor[Any]:
        cursor = RawCursor(self.connection, row_factory=tuple_row)
        if "json[]" in statement.types:
            cursor.adapters.register_dumper(
                psycopg_common.JsonArray, psycopg_common.JsonArrayDumper
            )
        return cursor

    def listen(self, channel: str) -> AbstractContextManager[Session]:
        if not (self.connection.autocommit and psycopg_common.is_idle(self.connection)):
            raise waiting_in_transaction()
        return self._listen_beside(channel)

    @contextmanager
    def _listen_beside(self, channel: str) -> Iterator[Session]:
        """Listens on a second connection, so that the caller's notifications stay the caller's."""
        info = self.connection.info
        own = OwnConnections(info.dsn, password=info.password)
        try:
            with own.listen(channel) as session:
                session.run = self.run  # type: ignore[method-assign]  # with the caller's role
                yield session
        finally:
            own.close()

    def close(self) -> None:
        self._cursors.clear()


class BorrowedPool:
    """A caller's pool. Each statement is its own transaction."""

    def __init__(self, pool: ConnectionPool[Any]) -> None:
        self._pool = pool

    @contextmanager
    def _session(self) -> Iterator[Session]:
        with self._pool.connection() as connection:
            autocommit = connection.autocommit
            connection.set_autocommit(True)
            try:
                yield BorrowedConnection(connection)
            finally:
                if psycopg_common.is_idle(connection):
                    connection.set_autocommit(autocommit)
                else:
                    connection.close()

    def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        with self._session() as session:
            return session.run(statement, values)

    @contextmanager
    def listen(self, channel: str) -> Iterator[Session]:
        with self._session() as session, session.waiting(channel):
            yield session

    def close(self) -> None:
        """The pool is the caller's to close."""


DRIVERS: dict[type, Callable[[Any], Driver]] = {
    str: OwnConnections,
    Connection: BorrowedConnection,
    ConnectionPool: BorrowedPool,
}
