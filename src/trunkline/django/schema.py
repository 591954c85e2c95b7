"""Install the engine through one of Django's connections."""

from typing import Any

from django.db import router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.migrations.operations.base import Operation
from django.db.migrations.recorder import MigrationRecorder

from trunkline import schema


def _is_wanted(database: BaseDatabaseWrapper) -> bool:
    return database.vendor == "postgresql" and router.allow_migrate(database.alias, "trunkline")


def is_migrated(database: BaseDatabaseWrapper) -> bool:
    if not _is_wanted(database):
        return False
    return ("trunkline", "0001_initial") in MigrationRecorder(database).applied_migrations()


def install(database: BaseDatabaseWrapper) -> None:
    with database.cursor() as cursor:
        cursor.execute(schema.install_sql())


class Install(Operation):
    """Installs the engine in each PostgreSQL database that the routers allow."""

    def state_forwards(self, app_label: str, state: Any) -> None:
        """No model changes."""

    def database_forwards(self, app_label: str, schema_editor: Any, *_: Any, **__: Any) -> None:
        if not _is_wanted(schema_editor.connection):
            return
        if schema_editor.collect_sql:
            schema_editor.execute(schema.install_sql().rstrip(), params=None)
        else:
            install(schema_editor.connection)

    def database_backwards(self, app_label: str, schema_editor: Any, *_: Any, **__: Any) -> None:
        """The schema stays, because other programs may have messages in it."""

    def describe(self) -> str:
        return "Install Trunkline"
