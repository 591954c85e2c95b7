"""Install the engine in a database, or upgrade it. `sql/install.sql` has the steps."""

import re
from importlib.resources import files
from typing import Any

import psycopg

from trunkline.client.drivers import psycopg_common
from trunkline.client.drivers.version import SCHEMA_VERSION

__all__ = ["SCHEMA_VERSION", "install", "install_sql"]

_SQL = files("trunkline") / "sql"
_ENGINE = ("common", "admin", "queue", "watermark", "routing", "observe", "upkeep")
_FUNCTION = re.compile(
    r"^create or replace function (\w+)\.(\w+)\([^$]*?(?:^return [^;]*|\$\$.*?\$\$[^;]*);",
    re.MULTILINE | re.DOTALL,
)
_LOAD = r"stale := trunkline._install_load(stale, '\1', '\2', $load$\n\g<0> $load$);"


def _read(path: str) -> str:
    """A file, or the files of a folder in the order of their names."""
    found = _SQL.joinpath(*path.split("/"))
    sources = sorted(found.iterdir(), key=lambda file: file.name) if found.is_dir() else [found]
    return "\n".join(source.read_text("utf-8") for source in sources)


def _load(schema: str, *folders: str) -> str:
    """Statements that run the files of these folders, which hold all of a schema's functions."""
    return (
        _FUNCTION.sub(_LOAD, "\n".join(map(_read, folders)))
        + f"perform trunkline._install_set_aside(stale, '{schema}', null);\n"
        + f"perform trunkline._publish_functions('{schema}');\n"
    )


def _when(condition: str, statements: str) -> str:
    return f"if {condition} then\n{statements}end if;\n"


def _facade(name: str, wanted: bool) -> str:
    """A facade that is already there is reloaded unasked, since it calls the engine's internals."""
    loaded_before = "select p.pronamespace from pg_proc p where p.oid = any(inherited)"
    present = f"to_regnamespace('{name}') in ({loaded_before})"
    return _when("true" if wanted else present, _load(name, f"facades/{name}"))


def _upgrade(version: int) -> str:
    return _when(f"installed < {version}", _read(f"upgrades/{version}.sql"))


def _citus(wanted: bool) -> str:
    """An installation that is distributed stays so unasked."""
    paths = ["upgrade.sql", "manifest.sql", "coordinator", "generator", "nodes", "shard"]
    paths += ["overrides/coordinator", "overrides/shard"]
    parts = {path.removesuffix(".sql"): _read(f"citus/{path}") for path in paths}
    steps = (_SQL / "citus" / "install.sql").read_text("utf-8")
    return _when(
        "true" if wanted else "to_regclass('trunkline.home') is not null",
        steps.format(version=SCHEMA_VERSION, **parts),
    )


def install_sql(*, pgmq: bool = False, mq: bool = False, citus: bool = False) -> str:
    """The installation as one SQL statement, which is atomic, repeatable and safe to race."""
    parts = {
        "version": str(SCHEMA_VERSION),
        "tables": _read("tables"),
        "installer": _read("installer"),
        "locking": _FUNCTION.sub(_LOAD, _read("admin/lock_tables.sql")),
        "upgrades": "".join(map(_upgrade, range(2, SCHEMA_VERSION + 1))),
        "engine": _load("trunkline", *_ENGINE, "facades/interface.sql", "facades/sqs"),
        "options": _facade("pgmq", pgmq) + _facade("mq", mq) + _citus(citus),
    }
    return (_SQL / "install.sql").read_text("utf-8").format_map(parts)


def install(
    target: str | psycopg.Connection[Any],
    *,
    pgmq: bool = False,
    mq: bool = False,
    citus: bool = False,
) -> None:
    """Install or upgrade the engine, the facades named, and any facade that is already there.

    `citus` distributes the tables over a Citus cluster. On a connection, the caller commits.
    """
    if isinstance(target, str):
        psycopg_common.check_dsn(target)
        with psycopg.connect(target) as connection:
            # A rival installer's tables must be visible once its lock is released.
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            install(connection, pgmq=pgmq, mq=mq, citus=citus)
        return
    try:
        target.execute(install_sql(pgmq=pgmq, mq=mq, citus=citus).encode(), prepare=False)
    except psycopg.Error as error:
        raise psycopg_common.translate(error) from None
