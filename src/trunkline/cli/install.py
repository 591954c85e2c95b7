"""`trunkline install`: put the schema in a database, or print its SQL."""

from typing import Annotated

import typer

from trunkline.cli.common import Dsn, resolve_dsn


def install(
    print_sql: Annotated[
        bool, typer.Option("--print", help="Print the SQL for a migration tool, and run nothing.")
    ] = False,
    dsn: Dsn = None,
) -> None:
    """Install the schema in a database. It is safe to repeat."""
    from trunkline import schema

    if print_sql:
        typer.echo(schema.install_sql(), nl=False)
        return
    schema.install(resolve_dsn(dsn))
    typer.echo(f"Trunkline schema version {schema.SCHEMA_VERSION} is installed.")
