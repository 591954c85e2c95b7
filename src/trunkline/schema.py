"""Install the engine in a database."""

from importlib.resources import files
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from trunkline.drivers import psycopg_common
from trunkline.drivers.version import SCHEMA_VERSION

__all__ = ["FACADES_PRESENT", "SCHEMA_VERSION", "install", "install_sql"]

_SQL = files("trunkline") / "sql"
FACADES_PRESENT = """
    select count(*) filter (where n.nspname = 'pgmq') > 0,
           count(*) filter (where n.nspname = 'mq') > 0
    from pg_proc p join pg_namespace n on n.oid = p.pronamespace
    where p.proname = '_trunkline_queue'
"""


def _read(folder: str) -> str:
    sources = sorted(_SQL.joinpath(*folder.split("/")).iterdir(), key=lambda file: file.name)
    return "\n".join(source.read_text("utf-8") for source in sources)


def install_sql(*, pgmq: bool = False, mq: bool = False) -> str:
    """The installation as one SQL statement, which is atomic, repeatable and safe to race."""
    facades = [name for name, wanted in {"pgmq": pgmq, "mq": mq}.items() if wanted]
    parts = {
        "version": str(SCHEMA_VERSION),
        "tables": (_SQL / "tables.sql").read_text("utf-8"),
        "functions": _read("functions") + _read("facades/sqs"),
        "facades": "\n".join(
            f"{_read(f'facades/{name}')}perform trunkline._publish_functions('{name}');"
            for name in facades
        ),
    }
    return (_SQL / "install.sql").read_text("utf-8").format_map(parts)


def install(target: str | psycopg.Connection[Any], *, pgmq: bool = False, mq: bool = False) -> None:
    """Install the engine and the facades named, or reload them along with any already there.

    On a connection, the caller commits.
    """
    if isinstance(target, str):
        psycopg_common.check_dsn(target)
        with psycopg.connect(target) as connection:
            # A rival installer's tables must be visible once its lock is released.
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            install(connection, pgmq=pgmq, mq=mq)
        return
    [(has_pgmq, has_mq)] = psycopg.Cursor(target, row_factory=tuple_row).execute(FACADES_PRESENT)
    try:
        target.execute(install_sql(pgmq=pgmq or has_pgmq, mq=mq or has_mq).encode(), prepare=False)
    except psycopg.Error as error:
        raise psycopg_common.translate(error) from None
