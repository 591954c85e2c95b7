"""Install the engine in a database."""

from importlib.resources import files
from typing import Any

import psycopg

from trunkline.drivers import psycopg_common
from trunkline.drivers.version import SCHEMA_VERSION

__all__ = ["SCHEMA_VERSION", "install", "install_sql"]

_SQL = files("trunkline") / "sql"


def install_sql() -> str:
    """The installation as one SQL statement, which is atomic, repeatable and safe to race."""
    functions = sorted((_SQL / "functions").iterdir(), key=lambda file: file.name)
    parts = {
        "version": str(SCHEMA_VERSION),
        "tables": (_SQL / "tables.sql").read_text("utf-8"),
        "functions": "\n".join(file.read_text("utf-8") for file in functions),
        "finish": (_SQL / "finish.sql").read_text("utf-8"),
    }
    return (_SQL / "install.sql").read_text("utf-8").format_map(parts)


def install(target: str | psycopg.Connection[Any]) -> None:
    """Install the engine, or reload its functions. On a connection, the caller commits."""
    if isinstance(target, str):
        psycopg_common.check_dsn(target)
        with psycopg.connect(target) as connection:
            # A rival installer's tables must be visible once its lock is released.
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            install(connection)
        return
    try:
        target.execute(install_sql().encode(), prepare=False)
    except psycopg.Error as error:
        raise psycopg_common.translate(error) from None
