"""One real PostgreSQL for the run, and a fresh database, with an ordinary owner, for each test."""

import itertools
from contextlib import ExitStack
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.support import Sql
from trunkline import Client, schema
from trunkline.local import temporary_postgres

_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def server():
    settings = {"fsync": "off", "max_prepared_transactions": "10", "wal_level": "logical"}
    with temporary_postgres(settings) as running:
        with psycopg.connect(running.dsn, autocommit=True) as admin:
            admin.execute("create role app login password 'app-secret'")
            admin.execute("create database installed owner app")
        schema.install(_dsn(running, "installed"))
        yield running


def _dsn(server, database):
    return f"postgresql://app:app-secret@127.0.0.1:{server.port}/{database}"


@pytest.fixture
def new_database(server):
    """Makes databases, empty or with the engine installed, and returns their DSNs."""
    with psycopg.connect(server.dsn, autocommit=True) as admin:
        names = []

        def create(installed=True):
            names.append(f"test_{next(_numbers)}")
            template = "installed" if installed else "template0"
            admin.execute(f"create database {names[-1]} owner app template {template}")
            return _dsn(server, names[-1])

        yield create
        for name in names:
            admin.execute(f"drop database {name} with (force)")


@pytest.fixture
def dsn(new_database):
    return new_database()


@pytest.fixture
def empty_dsn(new_database):
    return new_database(installed=False)


@pytest.fixture
def admin_dsn(server, dsn):
    """A superuser's DSN for the test's database."""
    return urlsplit(server.dsn)._replace(path=urlsplit(dsn).path).geturl()


@pytest.fixture
def connect(dsn):
    """Opens autocommit connections to the database. Call `.begin()` on one to hold it open."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Sql(dsn))


@pytest.fixture
def sql(connect):
    """A connection to a database that has the queue `q`."""
    connection = connect()
    connection.value("select trunkline.create_queue('q')")
    return connection


@pytest.fixture
def client(dsn, sql):
    with Client(dsn) as opened:
        yield opened
