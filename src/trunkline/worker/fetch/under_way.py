"""A call that another thread can finish, should a handler block the event loop while it waits.

Its answer would otherwise lie unread, with messages that are leased and that nobody renews.
"""

import selectors
from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

from psycopg import AsyncConnection
from psycopg.abc import PQGen
from psycopg.waiting import Ready

from trunkline.client.drivers import Statement
from trunkline.worker.connections import AsyncConnections, AsyncWatchedSession
from trunkline.worker.deadlines import Deadlines

Rows = list[Any]

_PATIENCE = 0.02  # seconds, for the next piece of an answer


class UnderWay(list[Any]):
    """A statement's values, to be given to `SharingConnections.run`."""

    def __init__(self, values: Sequence[Any]) -> None:
        super().__init__(values)
        self._lock = Lock()
        self._steps: PQGen[Rows] | None = None
        self._result: Rows | Exception | None = None

    def share(
        self, steps: PQGen[Rows], connection: AsyncConnection[Any], deadlines: Deadlines
    ) -> PQGen[Rows]:
        self._connection, self._deadlines, self._result = connection, deadlines, None
        ready: Any = None
        try:
            while True:
                with self._lock:
                    if self._result is None:
                        self._step(steps, ready)
                    if isinstance(self._result, Exception):
                        raise self._result
                    if self._result is not None:
                        return self._result
                ready = yield self._awaited
        finally:
            with self._lock:
                self._steps = self._result = None

    def take_over(self, use: Callable[[Rows], Rows]) -> None:
        """If the answer has come, hand it to `use`, whose result the caller gets in its place."""
        with self._lock:
            while steps := self._steps:
                with selectors.DefaultSelector() as selector:  # psycopg uses the same flags
                    selector.register(self._connection.pgconn.socket, self._awaited)
                    events = selector.select(_PATIENCE)
                if not events:
                    return
                self._step(steps, Ready(events[0][1]))
                if self._result is not None:
                    self._deadlines.expect(self._connection, float("inf"))
                if isinstance(self._result, list):
                    self._result = use(self._result)

    def _step(self, steps: PQGen[Rows], ready: Any) -> None:
        self._steps = None
        try:
            self._awaited, self._steps = steps.send(ready), steps
        except StopIteration as end:
            self._result = end.value
        except Exception as error:
            self._result = error


class SharingConnections(AsyncConnections):
    async def _start(self, connection: AsyncConnection[Any]) -> AsyncWatchedSession:
        await super()._start(connection)
        return _Session(connection, self)


class _Session(AsyncWatchedSession):
    async def _command(self, statement: Statement) -> Any:
        command = await super()._command(statement)
        run, connection, deadlines = command.run, self.connection, self._owner.deadlines

        def shared(values: Sequence[Any]) -> PQGen[Rows]:
            steps = run(values)
            return (
                values.share(steps, connection, deadlines)
                if isinstance(values, UnderWay)
                else steps
            )

        command.run = shared  # type: ignore[method-assign]
        return command
