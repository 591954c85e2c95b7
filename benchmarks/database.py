"""The server that every contender shares, and the fresh database that each run gets."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg
from psycopg import sql

VERSION = 18
SETTINGS = {
    "fsync": "on",
    "synchronous_commit": "on",
    "full_page_writes": "on",
    "shared_buffers": "1GB",
    "max_wal_size": "8GB",
}

_FILLED_TABLES = """
    select oid::regclass::text from pg_class
    where relkind = 'r' and pg_relation_size(oid) > 0
      and relnamespace not in ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
"""


@contextmanager
def server(dsn: str | None, settings: Mapping[str, str] = SETTINGS) -> Iterator[str]:
    """Yield `dsn`, or else the URL of a temporary local server."""
    if dsn:
        yield dsn
        return
    from trunkline.local import temporary_postgres

    with temporary_postgres(settings=settings, version=VERSION) as local:
        yield local.dsn


@contextmanager
def fresh_database(server_dsn: str) -> Iterator[str]:
    """Yield the URL of a new database, and drop it afterwards."""
    name = f"trunkline_bench_{secrets.token_hex(4)}"
    with psycopg.connect(server_dsn, autocommit=True) as conn:
        conn.execute(sql.SQL("create database {}").format(sql.Identifier(name)))
        try:
            yield urlsplit(server_dsn)._replace(path=f"/{name}").geturl()
        finally:
            conn.execute(sql.SQL("drop database {} with (force)").format(sql.Identifier(name)))


def settle(dsn: str) -> None:
    """Do now the vacuum and checkpoint that a bulk load would bring on in mid-measurement.

    Empty tables are left alone, as autovacuum leaves them: statistics that say "no rows" would
    mislead the planner once they fill.
    """
    with psycopg.connect(dsn, autocommit=True) as conn:
        for (table,) in conn.execute(_FILLED_TABLES).fetchall():
            conn.execute(sql.SQL("vacuum (analyze) {}").format(sql.SQL(table)))
        conn.execute("checkpoint")
