from contextlib import ExitStack

import pytest

from tests.pgmq_import.installations import PGMQ_SQL
from tests.support import Sql


@pytest.fixture
def dsn(empty_dsn):
    """A database with a real PGMQ, and no Trunkline."""
    with Sql(empty_dsn) as sql:
        sql.run(PGMQ_SQL)
    return empty_dsn


@pytest.fixture
def sql(connect):
    """A connection to that database, whose queue `q` has messages 1 to 3."""
    connection = connect()
    connection.run("select pgmq.create('q'); select pgmq.send_batch('q', '{1,2,3}'::jsonb[])")
    return connection


@pytest.fixture
def admin(admin_dsn):
    with Sql(admin_dsn) as connection:
        yield connection


@pytest.fixture
def as_role(admin, admin_dsn):
    """Creates a role, and returns a connection that acts as it."""
    with ExitStack() as stack:

        def create(name):
            admin.run(f"create role {name}")
            stack.callback(admin.run, f"drop owned by {name} cascade; drop role {name}")
            connection = stack.enter_context(Sql(admin_dsn))
            connection.run(f"set role {name}")
            return connection

        yield create
