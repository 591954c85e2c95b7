"""Each test's database has both facades, and the PGMQ queue `q`."""

from importlib.resources import files

import pytest

from tests.support import Sql
from trunkline import schema


@pytest.fixture
def dsn(new_database):
    created = new_database()
    schema.install(created, pgmq=True, mq=True)
    return created


@pytest.fixture
def sql(connect):
    connection = connect()
    connection.run("select pgmq.create('q')")
    return connection


@pytest.fixture
def real(empty_dsn):
    """A connection to a database with PGMQ itself, from the SQL that its Python client ships."""
    with Sql(empty_dsn) as connection:
        connection.run((files("pgmq") / "sql" / "pgmq.sql").read_text("utf-8"))
        yield connection
