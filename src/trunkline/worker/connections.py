"""A worker's connections: each call has a deadline, and none outlives a failover."""

from collections.abc import Sequence
from time import monotonic
from typing import Any

from psycopg import AsyncConnection, generators
from psycopg.errors import ReadOnlySqlTransaction, error_from_result
from psycopg.pq import ExecStatus

from trunkline.client.drivers import Statement, psycopg_common
from trunkline.client.drivers.psycopg import AsyncOwnConnections, AsyncSession
from trunkline.worker.deadlines import Deadlines, cut
from trunkline.worker.recovery import connection_defaults, is_pooled


class AsyncConnections(AsyncOwnConnections):
    def __init__(self, dsn: str, deadlines: Deadlines, timeout: float, limit: int = 10) -> None:
        super().__init__(dsn, limit)
        self._parameters = connection_defaults(dsn, timeout)
        self.deadlines = deadlines
        self.timeout = timeout
        self._statement_timeout = str(min(int(900 * timeout), 2**31 - 1))  # milliseconds
        self.answered_at = monotonic()
        self._codec = "ascii"

    async def _start(self, connection: AsyncConnection[Any]) -> AsyncSession:
        self.deadlines.add(connection)
        self.deadlines.expect(connection, self.timeout)
        try:
            await super()._start(connection)
            await self._configure(connection)
        except BaseException:
            await connection.close()
            raise
        finally:
            self.deadlines.answered(connection)
        self._codec = psycopg_common.codec_for(
            connection.info.parameter_status("server_encoding") or ""
        )
        return AsyncWatchedSession(connection, self)

    async def _configure(self, connection: AsyncConnection[Any]) -> None:
        """The server gives up first, or a call that waits for a lock would commit unheard."""
        if not is_pooled(connection):  # there the setting would reach other clients
            await connection.execute(
                "select set_config('statement_timeout', %s, false)", [self._statement_timeout]
            )

    async def _give_back(self, session: AsyncSession) -> None:
        if session.connection in self.deadlines.outdated:
            await session.connection.close()
        else:
            await super()._give_back(session)

    def storable(self, text: str | None) -> str | None:
        """With an escape for each character that the database's encoding lacks."""
        return text and text.encode(self._codec, "backslashreplace").decode(self._codec)

    def failed(self, connection: AsyncConnection[Any], error: BaseException) -> None:
        if connection.closed or isinstance(error, ReadOnlySqlTransaction):
            cut(connection)
            self.deadlines.cut_idle()


class AsyncWatchedSession(AsyncSession):
    def __init__(self, connection: AsyncConnection[Any], owner: AsyncConnections) -> None:
        super().__init__(connection)
        self._owner = owner

    async def run(self, statement: Statement, values: Sequence[Any]) -> list[Any]:
        owner = self._owner
        owner.deadlines.expect(self.connection, owner.timeout)
        try:
            rows = await super().run(statement, values)
        except Exception as error:
            owner.failed(self.connection, error)
            raise
        finally:
            owner.deadlines.answered(self.connection)
        owner.answered_at = monotonic()
        return rows


async def run_script(
    owner: AsyncConnections, connection: AsyncConnection[Any], script: bytes
) -> None:
    """Run statements that return nothing of interest, in one round trip and with no cursor."""
    owner.deadlines.expect(connection, owner.timeout)
    try:
        async with connection.lock:
            connection.pgconn.send_query(script)
            *_, last = await connection.wait(generators.execute(connection.pgconn))
    finally:
        owner.deadlines.answered(connection)
    if last.status == ExecStatus.FATAL_ERROR:
        raise error_from_result(last)
