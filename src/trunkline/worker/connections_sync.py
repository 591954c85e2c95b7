# Generated from worker/connections_async.py by tools/generate_sync.py. Edit that file.
"""A worker's connections: each call has a deadline, and none outlives a failover."""

from collections.abc import Sequence
from time import monotonic
from typing import Any

from psycopg import Connection, generators
from psycopg.errors import ReadOnlySqlTransaction, error_from_result
from psycopg.pq import ExecStatus

from trunkline.drivers import Statement
from trunkline.drivers.psycopg_sync import OwnConnections, Session
from trunkline.worker.deadlines import Deadlines, cut
from trunkline.worker.recovery import connection_defaults, is_pooled


class Connections(OwnConnections):
    def __init__(self, dsn: str, deadlines: Deadlines, timeout: float, limit: int = 10) -> None:
        super().__init__(dsn, limit)
        self._parameters = connection_defaults(dsn, timeout)
        self.deadlines = deadlines
        self.timeout = timeout
        self._statement_timeout = str(min(int(900 * timeout), 2**31 - 1))  # milliseconds
        self.answered_at = monotonic()

    def _start(self, connection: Connection[Any]) -> Session:
        self.deadlines.add(connection)
        self.deadlines.expect(connection, self.timeout)
        try:
            super()._start(connection)
            self._configure(connection)
        except BaseException:
            connection.close()
            raise
        finally:
            self.deadlines.answered(connection)
        return WatchedSession(connection, self)

    def _configure(self, connection: Connection[Any]) -> None:
        """The server gives up first, or a call that waits for a lock would commit unheard."""
        if not is_pooled(connection):  # there the setting would reach other clients
            connection.execute(
                "select set_config('statement_timeout', %s, false)", [self._statement_timeout]
            )

    def failed(self, connection: Connection[Any], error: BaseException) -> None:
        if connection.closed or isinstance(error, ReadOnlySqlTransaction):
            cut(connection)
            self.deadlines.cut_idle()


class WatchedSession(Session):
    def __init__(self, connection: Connection[Any], owner: Connections) -> None:
        super().__init__(connection)
        self._owner = owner

    def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        owner = self._owner
        owner.deadlines.expect(self.connection, owner.timeout)
        try:
            rows = super().run(statement, values)
        except Exception as error:
            owner.failed(self.connection, error)
            raise
        finally:
            owner.deadlines.answered(self.connection)
        owner.answered_at = monotonic()
        return rows


def run_script(owner: Connections, connection: Connection[Any], script: bytes) -> None:
    """Run statements that return nothing of interest, in one round trip and with no cursor."""
    owner.deadlines.expect(connection, owner.timeout)
    try:
        with connection.lock:
            connection.pgconn.send_query(script)
            *_, last = connection.wait(generators.execute(connection.pgconn))
    finally:
        owner.deadlines.answered(connection)
    if last.status == ExecStatus.FATAL_ERROR:
        raise error_from_result(last)
