"""Pointing a Django project at a test's database."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from psycopg.conninfo import conninfo_to_dict

from trunkline.client.drivers.psycopg_common import check_dsn

# The other options describe the project's own server, or would keep connections to it.
_KEPT_OPTIONS = ("isolation_level", "server_side_binding")


@contextmanager
def use_database(dsn: str, alias: str = DEFAULT_DB_ALIAS) -> Iterator[None]:
    """Make an entry of DATABASES lead to `dsn`, in every thread, until the block ends."""
    check_dsn(dsn)
    parts = conninfo_to_dict(dsn)
    settings = connections[alias].settings_dict
    before = settings.copy()
    kept = {name: value for name, value in before["OPTIONS"].items() if name in _KEPT_OPTIONS}
    opened: set[BaseDatabaseWrapper] = set()

    def note(connection: BaseDatabaseWrapper, **_: Any) -> None:
        if connection.alias == alias:
            opened.add(connection)

    connections[alias].close()
    settings.update(
        {name: parts.pop(name.lower(), "") for name in ("USER", "PASSWORD", "HOST", "PORT")}
    )
    settings.update(NAME=parts.pop("dbname", ""), OPTIONS=kept | parts)
    connection_created.connect(note)
    try:
        yield
    finally:
        connection_created.disconnect(note)
        # The async ORM's thread outlives a test, and would bring its connection to the next.
        for connection in opened:
            connection.inc_thread_sharing()
            connection.close()
            connection.dec_thread_sharing()
        settings.update(before)
