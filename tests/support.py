"""Helpers that tests share."""

import time
from contextlib import contextmanager

import psycopg
import pytest
from psycopg.rows import namedtuple_row

from trunkline import Client


class Sql:
    """An autocommit connection, with a client bound to it."""

    def __init__(self, dsn):
        self.connection = psycopg.connect(dsn, autocommit=True, row_factory=namedtuple_row)
        self.client = Client(self.connection)
        self.pid = self.connection.info.backend_pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def run(self, query, *params):
        return self.connection.execute(query, params or None)

    def rows(self, query, *params):
        return self.run(query, *params).fetchall()

    def column(self, query, *params):
        return [row[0] for row in self.rows(query, *params)]

    def value(self, query, *params):
        [value] = self.column(query, *params)
        return value

    def begin(self, isolation="read committed"):
        """Open a transaction in which waiting for a lock is a failure."""
        self.run(f"begin isolation level {isolation}")
        self.run("set local lock_timeout = '3s'")
        return self

    def commit(self):
        self.run("commit")

    def rollback(self):
        self.run("rollback")

    def wait_until_blocked(self, other):
        wait_for(lambda: self.value("select pg_blocking_pids(%s) <> '{}'", other.pid))


def wait_for(condition, timeout=20):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def ids(messages):
    return [message.id for message in messages]


@contextmanager
def refused(sqlstate, match=None):
    with pytest.raises(psycopg.Error, match=match) as caught:
        yield
    assert caught.value.sqlstate == sqlstate, caught.value
