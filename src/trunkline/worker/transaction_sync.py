# Generated from worker/transaction_async.py by tools/generate_sync.py. Edit that file.
"""A transaction that ends with a message's ack."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import sleep
from typing import Any, NoReturn

import psycopg
from psycopg import Connection
from psycopg.pq import Escaping, TransactionStatus

from trunkline.drivers import psycopg_common
from trunkline.drivers.psycopg_sync import Session
from trunkline.errors import InvalidArgument
from trunkline.models import Message
from trunkline.worker.connections_sync import Connections, run_script
from trunkline.worker.holding_sync import lend, watch
from trunkline.worker.leases import Leases
from trunkline.worker.outcomes import stale_receipt
from trunkline.worker.recovery import TRANSIENT, Backoff, is_pooled

# One round trip for both. An error in the first statement keeps the second from running.
_ACK_AND_COMMIT = b"select trunkline._stale_receipt() where not trunkline.ack(%b, %d, %d); commit"
_STALE_RECEIPT = "TL998"


def _refuse_to_end() -> NoReturn:
    raise InvalidArgument("msg.transaction() commits when its block ends. To roll back, raise.")


class HandlerConnections(Connections):
    """Handlers' own connections, apart from the worker's so that they cannot starve it."""

    def __init__(self, leases: Leases, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._leases = leases
        # Whoever takes an entry out frees its slot.
        self.lent: dict[Connection[Any], Message[Any]] = {}
        # While handlers wait for a slot, a commit begins the next transaction in the same round
        # trip. There are never more of those than waiters, so none stays open unused.
        self._waiters: deque[None] = deque()
        self._begun: deque[Session] = deque()

    def _configure(self, connection: Connection[Any]) -> None:
        """A handler's statements get no timeout."""
        connection.commit = connection.rollback = _refuse_to_end  # type: ignore[method-assign]
        watch(connection, self._leases)

    @contextmanager
    def acking(self, message: Message[Any]) -> Iterator[Connection[Any]]:
        """The ack comes last, so that the row stays free for renewals while the handler works."""
        session = self._begin(message)
        connection = session.connection
        self.lent[connection] = message
        lend(connection, message)
        committed = False
        try:
            yield connection
            self._commit(connection, message)
            committed = True
        except BaseException as error:
            self._roll_back(connection)
            self.failed(connection, error)
            raise
        finally:
            if self.lent.pop(connection, None) is None:
                connection.close()
            else:
                self._return(session, committed)

    def _begin(self, message: Message[Any]) -> Session:
        """A database that is away or full is not the message's fault, so this waits for it."""
        backoff = Backoff("begin a handler's transaction")
        while True:
            try:
                return self._borrow()
            except TRANSIENT as error:
                if message.lease_lost:
                    raise
                sleep(backoff.after(error))

    def _borrow(self) -> Session:
        """Take a slot, and a session whose transaction has begun."""
        self._waiters.append(None)
        try:
            self.slots.acquire()
        except BaseException:
            self._waiters.pop()
            if spare := self._spare():
                spare.connection.close()
            raise
        self._waiters.pop()
        try:
            return self._begun.pop()
        except IndexError:
            pass
        try:
            return self._take_and_begin()
        except BaseException:
            self.slots.release()
            raise

    def _take_and_begin(self) -> Session:
        session = self._take()
        try:
            run_script(self, session.connection, b"begin")
        except BaseException as error:
            self.failed(session.connection, error)
            session.connection.close()
            raise
        return session

    def _return(self, session: Session, committed: bool) -> None:
        try:
            if not committed or psycopg_common.is_idle(session.connection):
                self._give_back(session)
                return
            self._begun.append(session)
            if spare := self._spare():
                try:
                    self._roll_back(spare.connection)
                finally:
                    self._give_back(spare)
        finally:
            self.slots.release()

    def _spare(self) -> Session | None:
        """Take a session whose transaction was begun for a waiter that no longer needs it."""
        with suppress(IndexError):
            if len(self._begun) > len(self._waiters):
                return self._begun.pop()
        return None

    def _commit(self, connection: Connection[Any], message: Message[Any]) -> None:
        if psycopg_common.is_idle(connection):
            _refuse_to_end()
        queue = Escaping(connection.pgconn).escape_literal(message.queue.encode())
        acked_before = message._acked
        message._acked = True  # from here on, a failed renewal is no lost lease
        try:
            script = _ACK_AND_COMMIT % (queue, message.id, message.receipt)
            if self._waiters and not is_pooled(connection):  # a pooler has other clients to serve
                script += b"; begin"
            run_script(self, connection, script)
        except BaseException as error:
            message._acked = acked_before
            if isinstance(error, psycopg.Error) and error.sqlstate == _STALE_RECEIPT:
                raise stale_receipt(message) from None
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
