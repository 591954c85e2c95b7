"""What a stretch of work writes to the log."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg

_COMMITS = """
    select coalesce(sum(count), 0)::bigint from pg_get_wal_stats(%s, %s, per_record => true)
    where "resource_manager/record_type" = 'Transaction/COMMIT'
"""


@dataclass
class Written:
    size: int = 0
    commits: int = 0  # of transactions that wrote


@contextmanager
def written(dsn: str) -> Iterator[Written]:
    """The figures are there once the block ends. They cover the whole server."""
    total = Written()
    with psycopg.connect(dsn, autocommit=True) as conn:
        conn.execute("create extension pg_walinspect")
        # A temporary slot keeps a checkpoint from removing the log before it is read.
        conn.execute("select pg_create_physical_replication_slot(current_database(), true, true)")
        [(start,)] = conn.execute("select pg_current_wal_flush_lsn()")
        yield total
        [(end, total.size)] = conn.execute(
            "select lsn, (lsn - %s::pg_lsn)::bigint from pg_current_wal_flush_lsn() lsn", [start]
        )
        [(total.commits,)] = conn.execute(_COMMITS, [start, end])
