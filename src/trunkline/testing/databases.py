"""Databases for tests: making them, copying them and throwing them away."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import SQL, Identifier

from trunkline import schema
from trunkline.client.drivers.psycopg_common import check_dsn
from trunkline.errors import InvalidArgument

_DISCONNECT = "select pg_terminate_backend(pid) from pg_stat_activity where datname = %s"


def prepare_database(dsn: str) -> None:
    """Install the engine and what a `Harness` needs. Only for a database that tests may ruin."""
    schema.install(dsn)
    with psycopg.connect(dsn, client_encoding="utf8") as connection:
        connection.execute((files("trunkline.testing") / "testing.sql").read_bytes())


class Databases:
    """Makes databases on a server. It drops, copies and disconnects only those that it made."""

    def __init__(self, url: str) -> None:
        check_dsn(url)
        if not url.startswith(("postgresql://", "postgres://")):
            raise InvalidArgument("The server for tests must be a URL that starts postgresql://")
        self._url = urlsplit(url)
        self._admin = psycopg.connect(url, autocommit=True)
        self._made: set[str] = set()

    def close(self) -> None:
        self._admin.close()

    @contextmanager
    def temporary(self, template: str | None = None) -> Iterator[str]:
        """Yield the URL of a new database: an empty one, or a copy of the one at `template`."""
        source = "template0"
        if template is not None:
            source = str(conninfo_to_dict(template).get("dbname"))
            if source not in self._made:
                raise InvalidArgument("trunkline_template must return the DSN that it was given.")
            # A migration may have left a pool open, and a database in use cannot be copied.
            self._admin.execute(_DISCONNECT, [source])
        name = f"trunkline_test_{secrets.token_hex(8)}"
        create = SQL("create database {} template {}")
        self._admin.execute(create.format(Identifier(name), Identifier(source)))
        self._made.add(name)
        try:
            yield self._url_of(name)
        finally:
            self._admin.execute(SQL("drop database {} with (force)").format(Identifier(name)))

    def _url_of(self, name: str) -> str:
        # To libpq, a `dbname` parameter beats the path.
        kept = [
            pair for pair in parse_qsl(self._url.query.replace("+", "%2B")) if pair[0] != "dbname"
        ]
        query = urlencode(kept, quote_via=quote)
        return f"postgresql://{self._url.netloc}/{name}?{query}".removesuffix("?")
