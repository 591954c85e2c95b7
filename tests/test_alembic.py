"""The one-line install in an Alembic migration."""

import asyncio
import io

import psycopg
import pytest
import sqlalchemy
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy.ext.asyncio import create_async_engine

from tests.support import Sql
from trunkline import schema
from trunkline.alembic import install

DEFINITIONS = """
    select pg_get_functiondef(oid) from pg_proc
    where pronamespace::regnamespace::text in ('trunkline', 'mq') and prokind = 'f' order by 1
"""


def migrate(context, **facades):
    with Operations.context(context), context.begin_transaction():
        install(**facades)


def online(dsn, driver, **facades):
    def on(connection):
        migrate(MigrationContext.configure(connection), **facades)

    async def with_asyncpg():
        async with create_async_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            await connection.run_sync(on)

    url = dsn.replace("postgresql:", f"postgresql+{driver}:")
    if driver == "asyncpg":
        asyncio.run(with_asyncpg())
    else:
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            on(connection)


def definitions(dsn):
    with Sql(dsn) as sql:
        return sql.column(DEFINITIONS)


@pytest.fixture
def expected(dsn):
    schema.install(dsn, mq=True)
    return definitions(dsn)


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "asyncpg"])
def test_online_installs_exactly_and_reloads_the_facades_there(driver, empty_dsn, expected):
    online(empty_dsn, driver, mq=True)
    with Sql(empty_dsn) as sql:
        sql.run("alter function mq._trunkline_queue cost 7")
    online(empty_dsn, driver)
    assert definitions(empty_dsn) == expected


def test_offline_writes_a_script_that_installs_exactly(empty_dsn, expected):
    script = io.StringIO()
    options = {"as_sql": True, "output_buffer": script}
    migrate(MigrationContext.configure(dialect_name="postgresql", opts=options), mq=True)
    with psycopg.connect(empty_dsn, autocommit=True) as connection:
        connection.execute(script.getvalue())
    assert definitions(empty_dsn) == expected
