"""A real PostgreSQL server on this machine, for demos, development and tests."""

from trunkline.local.errors import LocalPostgresError
from trunkline.local.server import LocalPostgres
from trunkline.local.temporary import temporary_postgres

__all__ = ["LocalPostgres", "LocalPostgresError", "temporary_postgres"]
