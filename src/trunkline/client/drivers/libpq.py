"""Statements on a connection of our own, with no cursor.

A cursor works out each parameter's type at every call, which takes over twice the time of the rest.
"""

from collections.abc import Sequence
from typing import Any

from psycopg import BaseConnection, generators
from psycopg.abc import PQGen
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult

from trunkline.client.drivers import Statement, wire

_FAILED, _BINARY = ExecStatus.FATAL_ERROR, Format.BINARY


def _checked(results: list[PGresult]) -> PGresult:
    if results[0].status == _FAILED:
        raise error_from_result(results[0])
    if len(results) > 1:  # the rows came, and then the commit failed
        raise error_from_result(results[1])
    return results[0]


class Command:
    """One statement on one connection. Its generators are for the connection's `wait`."""

    def __init__(self, connection: BaseConnection[Any], statement: Statement) -> None:
        self._pgconn = connection.pgconn
        self._sql = statement.sql.encode()
        self._encoders = [wire.ENCODERS[kind][0] for kind in statement.types]
        self._formats = [wire.ENCODERS[kind][1] for kind in statement.types]
        self._loader = Transformer(connection)
        self._name = b""

    def prepare(self, name: bytes) -> PQGen[None]:
        self._pgconn.send_prepare(name, self._sql)
        _checked((yield from generators.execute(self._pgconn)))
        self._name = name

    def run(self, values: Sequence[Any]) -> PQGen[list[Any]]:
        pgconn, loader = self._pgconn, self._loader
        parameters = [
            None if value is None else encode(value)
            for encode, value in zip(self._encoders, values, strict=True)
        ]
        if self._name:
            pgconn.send_query_prepared(self._name, parameters, self._formats, _BINARY)
        else:
            pgconn.send_query_params(self._sql, parameters, None, self._formats, _BINARY)
        result = _checked((yield from generators.execute(pgconn)))
        try:
            loader.set_pgresult(result)
            return loader.load_rows(0, result.ntuples, tuple)
        finally:
            result.clear()  # the loader keeps hold of it


class ReadCommittedCommand(Command):
    """For a connection through a pooler, where a setting would reach other clients."""

    def run(self, values: Sequence[Any]) -> PQGen[list[Any]]:
        yield from self._say(b"begin isolation level read committed")
        try:
            rows = yield from super().run(values)
        except Exception:
            if self._pgconn.transaction_status == TransactionStatus.INERROR:
                yield from self._say(b"rollback")
            raise
        yield from self._say(b"commit")
        return rows

    def _say(self, command: bytes) -> PQGen[None]:
        self._pgconn.send_query(command)
        _checked((yield from generators.execute(self._pgconn)))
