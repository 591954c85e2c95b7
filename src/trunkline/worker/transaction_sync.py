# Generated from worker/transaction_async.py by tools/generate_sync.py. Edit that file.
"""A transaction that ends with a message's ack."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import psycopg
from psycopg import Connection
from psycopg.pq import Escaping, TransactionStatus

from trunkline.drivers import psycopg_common
from trunkline.errors import InvalidArgument, LeaseLost
from trunkline.models import Message
from trunkline.worker.connections_sync import Connections, run_script

# One round trip for both. An error in the first statement keeps the second from running.
_ACK_AND_COMMIT = b"select trunkline._ack_or_fail(%b, %d, %d); commit"
_STALE_RECEIPT = "TL998"


def _refuse_to_end() -> NoReturn:
    raise InvalidArgument("msg.transaction() commits when its block ends. To roll back, raise.")


class HandlerConnections(Connections):
    """Handlers' own connections, apart from the worker's so that they cannot starve it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Whoever takes an entry out frees its slot.
        self.lent: dict[Connection[Any], Message[Any]] = {}

    def _configure(self, connection: Connection[Any]) -> None:
        """A handler's statements get no timeout."""
        connection.commit = connection.rollback = _refuse_to_end  # type: ignore[method-assign]

    @contextmanager
    def acking(self, message: Message[Any]) -> Iterator[Connection[Any]]:
        """The ack comes last, so that the row stays free for renewals while the handler works."""
        self.slots.acquire()
        try:
            session = self._take()
        except BaseException:
            self.slots.release()
            raise
        connection = session.connection
        self.lent[connection] = message
        try:
            run_script(self, connection, b"begin")
            yield connection
            self._commit(connection, message)
        except BaseException as error:
            self._roll_back(connection)
            self.failed(connection, error)
            raise
        finally:
            if self.lent.pop(connection, None) is None:
                connection.close()
            else:
                self._give_back(session)
                self.slots.release()

    def _commit(self, connection: Connection[Any], message: Message[Any]) -> None:
        if psycopg_common.is_idle(connection):
            _refuse_to_end()
        queue = Escaping(connection.pgconn).escape_literal(message.queue.encode())
        acked_before = message._acked
        message._acked = True  # from here on, a failed renewal is no lost lease
        try:
            script = _ACK_AND_COMMIT % (queue, message.id, message.receipt)
            run_script(self, connection, script)
        except BaseException as error:
            message._acked = acked_before
            if isinstance(error, psycopg.Error) and error.sqlstate == _STALE_RECEIPT:
                raise LeaseLost(
                    f"{message!r} was already settled, or received again. "
                    "This transaction is rolled back."
                ) from None
            raise

    def _roll_back(self, connection: Connection[Any]) -> None:
        """A connection on which this fails is not used again."""
        if connection.pgconn.transaction_status == TransactionStatus.ACTIVE:
            return
        self.deadlines.expect(connection, self.timeout)
        try:
            with suppress(psycopg.Error):
                Connection.rollback(connection)
        finally:
            self.deadlines.answered(connection)
